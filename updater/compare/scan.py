"""Reads both sides whole, and gives every record a verdict: by the fast path if it can, or else by the exact rules."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import msgpack

from updater.background import in_background, map_ahead, read_ahead
from updater.compare.fast_path import Flags, MirrorDigests, Numbers, Plan, digest_mirror, find_in, hash_keys, repeats_in
from updater.compare.rules import RecordDiff, init_hint
from updater.compare.sides import LOOKUP_BATCH_SIZE, Sides, recheck
from updater.database.table import PAGE_BYTES, Page, Row
from updater.errors import ServiceError, UsageError
from updater.progress import Progress
from updater.search.reading import Hit
from updater.spool import Spool
from updater.values.keys import Key, TextSet

_LOOKUPS_IN_FLIGHT = 2
# Pages are joined up to these sizes, since a look-up of a few documents costs nearly as much as one of hundreds.
_MAX_JOINED_KEYS, _MAX_JOINED_SUSPECTS = 20_000, 200


class Batch(NamedTuple):
    """Records that are in sync by the fast path, and those that the exact rules judged."""

    sync: Sequence[Key] = ()
    diffs: Sequence[RecordDiff] = ()
    # The rows that were read on the way, in order, with their times of change.
    keys: Sequence[Key] = ()
    changed_at: Sequence[float | None] = ()


class _Suspects(NamedTuple):
    batch: Batch
    # Rows that are not surely in sync, each with its position.
    rows: dict[Key, tuple[Row, int]]
    # Keys that may have more rows than were read, with their positions.
    maybe_repeated: dict[Key, int]
    size: int

    def join(self, later: "_Suspects") -> "_Suspects":
        one, other = self.batch, later.batch
        batch = Batch([*one.sync, *other.sync], (), [*one.keys, *other.keys], [*one.changed_at, *other.changed_at])
        return _Suspects(
            batch, self.rows | later.rows, self.maybe_repeated | later.maybe_repeated, self.size + later.size
        )


class Scan:
    """Iterate once, and close it."""

    def __init__(self, sides: Sides, progress: Progress) -> None:
        self._sides, self._progress = sides, progress
        self._files = contextlib.ExitStack()
        self._pages, self._mirror_ids = self._spool(), self._spool()
        self._row_hashes: Numbers = np.zeros(0, np.int64)
        self._late_rows = TextSet()
        self._is_closed = threading.Event()
        self.documents = 0
        # On the monotonic clock.
        self.rows_read_at = 0.0

    def close(self) -> None:
        self._is_closed.set()
        self._files.close()

    def has_rows(self, keys: Sequence[Key]) -> list[bool]:
        was_read = self._has_rows(hash_keys(keys)).tolist()
        return [found or key in self._late_rows for key, found in zip(keys, was_read, strict=True)]

    def __iter__(self) -> Iterator[Batch]:
        """If the database fails halfway, this still yields the differences among the rows that it gave."""
        plan = Plan(self._sides.rules.columns, self._sample())
        self._progress.begin("Reading both sides", 2 * self._sides.mirror.fields.count)
        reading_rows = in_background(partial(self._read_rows, plan))
        mirror = self._sides.mirror.scan(plan.shape, partial(self._read_documents, plan))
        failure = reading_rows.result()
        self.documents = len(mirror.key_hashes)
        without_rows = np.concatenate([part[~self._has_rows(part)] for part in _in_parts(mirror.key_hashes)])
        self._progress.begin("Comparing", len(self._row_hashes))
        if not failure:
            self._require_common_id(len(without_rows))
        # The next batch is compared while the caller stores this one.
        return read_ahead(self._compare(plan, mirror, without_rows, failure))

    def _compare(
        self, plan: Plan, mirror: MirrorDigests, without_rows: Numbers, failure: ServiceError | None
    ) -> Iterator[Batch]:
        maybe_repeated: dict[Key, int] = {}
        for batch, more in map_ahead(self._judge, _joined(self._suspects(plan, mirror)), _LOOKUPS_IN_FLIGHT):
            self._progress.advance(len(batch.keys))
            yield batch._replace(sync=()) if failure else batch
            maybe_repeated |= more
            if len(maybe_repeated) >= LOOKUP_BATCH_SIZE and not failure:
                yield from self._look_up(maybe_repeated)
                maybe_repeated = {}
        if failure:
            raise failure
        yield from self._look_up(maybe_repeated)
        # A row that was inserted behind the reader's back is compared like any other, and is not `extra`.
        for keys in self._ids_of(without_rows):
            yield from self._look_up(dict.fromkeys(keys))

    def _has_rows(self, key_hashes: Numbers) -> Flags:
        return find_in(self._row_hashes, key_hashes)[1]

    def _spool(self) -> Spool:
        return self._files.enter_context(contextlib.closing(Spool()))

    def _sample(self) -> list[tuple[Row, Hit]]:
        hits = {hit.id: hit for hit in self._sides.mirror.fields.sample if not hit.too_large}
        rows = next(self._sides.table.look_up(list(hits)), {})
        return [(found[0], hits[key]) for key, found in rows.items() if found and not found[0].too_large]

    def _read_rows(self, plan: Plan) -> ServiceError | None:
        hashes, failure = bytearray(), None
        try:
            for page in read_ahead(self._sides.table.pages()):
                if self._is_closed.is_set():
                    break
                digests, key_hashes = plan.digest_rows(page).tobytes(), hash_keys(page.keys).tobytes()
                self._pages.write(msgpack.encode((page, key_hashes, digests)))
                hashes += key_hashes
                self._progress.advance(len(page.keys))
        except ServiceError as error:
            failure = error
        self._row_hashes, self.rows_read_at = np.frombuffer(hashes, np.int64), time.monotonic()
        self._row_hashes.sort()
        return failure

    def _read_documents(self, plan: Plan, pages: Iterator[list[Hit]]) -> MirrorDigests:
        def counting() -> Iterator[list[Hit]]:
            for page in pages:
                yield page
                self._progress.advance(len(page))

        self._mirror_ids = self._spool()
        return digest_mirror(plan, counting(), self._mirror_ids, self._spool())

    def _read_back(self) -> Iterator[tuple[Page, bytes, bytes]]:
        return map(msgpack.Decoder(tuple[Page, bytes, bytes]).decode, self._pages)

    def _require_common_id(self, documents_without_rows: int) -> None:
        sides = self._sides
        if sides.needs_common_id and 0 < self.documents == documents_without_rows:
            ours, theirs = next(self._read_back())[0].keys[0], msgpack.decode(next(iter(self._mirror_ids)))[0]
            raise UsageError(
                f"The two sides have no id in common: the database has {ours!r}, and {sides.profile.words.mirror} has "
                f"{theirs!r}. Name the key with --key, or its form with --set idFormat=...{init_hint(sides.profile)}"
            )

    def _suspects(self, plan: Plan, mirror: MirrorDigests) -> Iterator[_Suspects]:
        repeated, met, position = repeats_in(self._row_hashes), TextSet(), 0
        for page, key_hashes, digests in self._read_back():
            keys, hashes = page.keys, np.frombuffer(key_hashes, np.int64)
            is_sync = mirror.in_sync(plan, page, hashes, np.frombuffer(digests, np.int64))
            may_repeat = find_in(repeated, hashes)[1]
            # The next page starts after the last key, so it skips any further rows of that key.
            may_repeat[-1] = True
            places = np.flatnonzero(~is_sync & ~may_repeat).tolist()
            rows = page.rows(places) if places else []
            yield _Suspects(
                Batch(list(compress(keys, (is_sync & ~may_repeat).tolist())), (), keys, page.times_of_change),
                {row.key: (row, position + at) for row, at in zip(rows, places, strict=True)},
                {keys[at]: position + at for at in np.flatnonzero(may_repeat).tolist() if met.add_new(keys[at])},
                sum(map(len, page.columns.values())),
            )
            position += len(keys)

    def _judge(self, suspects: _Suspects) -> tuple[Batch, dict[Key, int]]:
        diffs = []
        for found in self._sides.mirror.look_up(list(suspects.rows)) if suspects.rows else ():
            for key, hits in found.items():
                row, position = suspects.rows[key]
                diffs.append(self._sides.rules.diff(key, [row], hits))
                diffs[-1].position = position
        return suspects.batch._replace(diffs=diffs), suspects.maybe_repeated

    def _look_up(self, positions: Mapping[Key, int | None]) -> Iterator[Batch]:
        for diffs in recheck(self._sides, list(positions)):
            for diff in diffs:
                diff.position = positions[diff.key]
            self._late_rows.update(diff.key for diff in diffs if diff.rows)
            self._progress.advance(0)
            yield Batch(diffs=diffs)

    def _ids_of(self, key_hashes: Numbers) -> Iterator[list[Key]]:
        """The mirror's ids that have these hashes, which are in order."""
        found: list[Key] = []
        met = TextSet()
        for keys in map(msgpack.decode, self._mirror_ids if len(key_hashes) else ()):
            found += filter(met.add_new, compress(keys, find_in(key_hashes, hash_keys(keys))[1].tolist()))
            if len(found) >= LOOKUP_BATCH_SIZE:
                yield found
                found = []
        yield found


def _in_parts(numbers: Numbers) -> list[Numbers]:
    """A search needs several times the memory of the numbers that it looks for."""
    return np.array_split(numbers, len(numbers) // 100_000 + 1)


def _joined(pages: Iterator[_Suspects]) -> Iterator[_Suspects]:
    for joined in pages:
        while (
            len(joined.batch.keys) < _MAX_JOINED_KEYS
            and len(joined.rows) < _MAX_JOINED_SUSPECTS
            and joined.size < PAGE_BYTES
            and (page := next(pages, None))
        ):
            joined = joined.join(page)
        yield joined
