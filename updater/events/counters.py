"""Counts events in Redis, with one hash for each name and resolution as the Gaia event service stores them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from redis import Redis, ResponseError

from updater.background import batched
from updater.clock import DAY
from updater.settings.parsers import RESOLUTION_SECONDS

# Redis counts in 64 bits.
MAX_NUMBER = 2**63 - 1
_READ_BATCH_SIZE = 2000
_PRUNE_BATCH_SIZE = 1000
# Each name takes eight keys that never expire, so a client that puts an id in the name could fill Redis.
MAX_NAMES = 10_000
NAMES_KEY = "updater:event-names"
TOO_MANY_NAMES = "too many names"
# Rolls count under `<prefix>-compared`, `<prefix>-unsync` and `<prefix>-unsync-<field>`. This set holds the prefixes.
_PREFIXES_KEY = "updater:roll-counter-prefixes"
_ROLL_SUFFIX = re.compile(r"(?=-compared$|-unsync$|-unsync-)")
RESERVED_NAME = "reserved name"

# A script is not rolled back when a command fails, so this one undoes an event that only some resolutions took.
_ADD = """
local function add(amount, buckets, name, prefixes, is_reserved)
    for _, prefix in ipairs(prefixes) do
        is_reserved = is_reserved or redis.call('SISMEMBER', KEYS[2], prefix) == 1
    end
    if is_reserved then return ARGV[4] end
    -- The widest buckets are kept longest. A name that has one is known, whoever first counted it.
    local is_new = redis.call('EXISTS', buckets[#buckets][1]) == 0 and redis.call('SISMEMBER', KEYS[1], name) == 0
    if is_new and redis.call('SCARD', KEYS[1]) >= tonumber(ARGV[2]) then return ARGV[3] end
    for position, bucket in ipairs(buckets) do
        local reply = redis.pcall('HINCRBY', bucket[1], bucket[2], amount)
        if type(reply) == 'table' then
            for done = 1, position - 1 do redis.pcall('HINCRBY', buckets[done][1], buckets[done][2], '-' .. amount) end
            return bucket[1] .. ': ' .. reply.err
        end
    end
    if is_new then redis.call('SADD', KEYS[1], name) end
    return ''
end

local errors = {}
for number, event in ipairs(cjson.decode(ARGV[1])) do errors[number] = add(unpack(event)) end
return errors
"""


class Event(NamedTuple):
    name: str
    increment: int
    timestamp: int


class Bucket(msgspec.Struct, gc=False):
    count: int
    timestamp: int


def reserve_roll_counters(redis: Redis, prefix: str) -> None:
    """From now on, no service that shares this Redis takes a push to the counters of that prefix."""
    redis.sadd(_PREFIXES_KEY, _dashed(prefix))


def _dashed(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", name)


def add_events(redis: Redis, events: Sequence[Event], reserved_prefixes: Collection[str] = ()) -> list[str]:
    """One atomic round trip. Gives, for each event, why Redis did not count it, or an empty text.

    A new name is refused with TOO_MANY_NAMES once MAX_NAMES have been added.
    A roll's counter is refused with RESERVED_NAME, if its prefix is in `reserved_prefixes` or reserved in Redis.
    """
    given = []
    for name, increment, timestamp in events:
        # As text, since Lua's numbers are not exact beyond 53 bits.
        buckets = [(key, str(start)) for key, start in buckets_of(name, timestamp)]
        prefixes = [name[: suffix.start()] for suffix in _ROLL_SUFFIX.finditer(name)]
        is_reserved = any(prefix in map(_dashed, reserved_prefixes) for prefix in prefixes)
        given.append((str(increment), buckets, name, prefixes, is_reserved))
    arguments = (msgspec.json.encode(given), str(MAX_NAMES), TOO_MANY_NAMES, RESERVED_NAME)
    errors: list[str] = redis.eval(_ADD, 2, NAMES_KEY, _PREFIXES_KEY, *arguments)
    return errors


def bucket_starts(start: int, end: int, resolution: str) -> range:
    """Both ends are rounded down and included."""
    width = RESOLUTION_SECONDS[resolution]
    return range(start - start % width, end + 1, width) if start <= end else range(0)


def read_buckets(redis: Redis, name: str, resolution: str, starts: range) -> Iterator[list[Bucket]]:
    """A part at a time, so that a long range neither fills our memory nor holds Redis up."""
    key = counter_key(name, resolution)
    for offset in range(0, len(starts), _READ_BATCH_SIZE):
        some = starts[offset : offset + _READ_BATCH_SIZE]
        counts: Any = redis.hmget(key, some)
        try:
            buckets = [Bucket(int(count) if count else 0, start) for count, start in zip(counts, some, strict=True)]
        except ValueError:
            raise ResponseError(f"{key} holds a count that is not a number") from None
        yield buckets


def counter_key(name: str, resolution: str) -> str:
    return f"gaia:{name}:{resolution}"


def buckets_of(name: str, timestamp: int) -> list[tuple[str, int]]:
    """The key and field of every bucket that an event at this time falls in."""
    return [(counter_key(name, each), timestamp - timestamp % width) for each, width in RESOLUTION_SECONDS.items()]


def prune_buckets(redis: Redis, days_by_resolution: Mapping[str, float], now: float) -> int:
    """Deletes the buckets that ended before their resolution's days, in short commands. Returns how many."""
    deleted = 0
    for key in redis.scan_iter(counter_key("*", "*"), count=_PRUNE_BATCH_SIZE, _type="hash"):
        resolution = key.rpartition(":")[2]
        if resolution in days_by_resolution:
            latest_start = now - days_by_resolution[resolution] * DAY - RESOLUTION_SECONDS[resolution]
            fields = (field for field, _ in redis.hscan_iter(key, count=_PRUNE_BATCH_SIZE))
            old = (field for field in fields if field.isdecimal() and int(field) <= latest_start)
            for some in batched(old, _PRUNE_BATCH_SIZE):
                deleted += redis.hdel(key, *some)
    return deleted
