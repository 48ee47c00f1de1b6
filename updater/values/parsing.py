"""Reads the spellings of numbers, times, lists, ranges and points. Each function raises one of UNREADABLE."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from updater.clock import DAY, HOUR, MINUTE

UNREADABLE = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError, RecursionError)
MICROSECONDS = 1_000_000
# Debezium writes a date as days since 1970. This many reach past the year 9999.
_MAX_DAYS = 3_000_000

# Microseconds since 1970, and the precision in microseconds.
Reading = tuple[int, int]

_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)


def json_parser(shape: Any = Any, float_hook: Callable[[str], Any] | None = Decimal) -> Callable[[bytes | str], Any]:
    """Keeps every digit. Half a surrogate pair, which both servers store as it came, reads as U+FFFD."""
    decode = msgspec.json.Decoder(shape, float_hook=float_hook).decode

    def parse(text: bytes | str) -> Any:
        try:
            return decode(text)
        except msgspec.DecodeError:
            data = text.encode() if isinstance(text, str) else text
            return decode(_ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data))

    return parse


parse_json = json_parser()
encode_json = msgspec.json.Encoder(decimal_format="number").encode
encode_sorted_json = msgspec.json.Encoder(decimal_format="number", order="deterministic").encode

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)\s*", re.ASCII | re.IGNORECASE)
_FRACTION = re.compile(r":\d\d[.,](\d+)")
_ZONE_NAME = re.compile(r" ?(UTC|GMT)$|\[.*\]$|(?<=^.{10})Z$")
_ARRAY_TOKEN = re.compile(r'\s*(?:([{},])|"((?:[^"\\]|\\.)*)"|([^{},"]+))', re.DOTALL)
_RANGE = re.compile(r'([\[(])"?([^",]*)"?, ?"?([^",]*)"?([\])])')
_POINT = re.compile(r"(POINT ?\(|\()? ?([-+.\w]+)(?: ?, ?| )([-+.\w]+) ?\)?", re.IGNORECASE)
_POSTGRES_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) (?:days?,? ?|(?=\d+:)))?"
    r"(?:([-+]?)(\d+):(\d+):([\d.]+))?"
)
_ISO_INTERVAL = re.compile(
    r"P(?:(-?\d+)Y)?(?:(-?\d+)M)?(?:(-?\d+)D)?(?:T()(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?[\d.]+)S)?)?"
)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def parse_number(value: Any) -> Decimal:
    kind = type(value)
    if kind is Decimal or kind is int or (kind is str and _NUMBER.fullmatch(value)):
        return Decimal(value)
    if kind is float:
        return Decimal(repr(value))
    raise ValueError("not a number")


def parse_money(value: Any) -> Decimal:
    """Also reads PostgreSQL's `-$1,200.75`."""
    if type(value) is Decimal or type(value) is int:
        return Decimal(value)
    return parse_number(value.replace("$", "").replace(",", "") if type(value) is str and "$" in value else value)


def parse_datetime(text: str) -> datetime:
    """A time with no zone is read as UTC, as the engine does."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = datetime.fromisoformat(_ZONE_NAME.sub("", text.strip().upper()).replace("/", "-"))
    return moment if moment.tzinfo else datetime.combine(moment, moment.time(), UTC)


def to_microseconds(text: str) -> int:
    gap = parse_datetime(text) - EPOCH
    return (gap.days * DAY + gap.seconds) * MICROSECONDS + gap.microseconds


def as_postgres_time(text: str) -> str:
    """As `to_json` writes that time in UTC, without the zone."""
    moment = parse_datetime(text).astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat(timespec="microseconds").rstrip("0").removesuffix(".")


def since_epoch(number: Decimal, unit: int) -> Reading:
    return round(number * unit), max(unit // 10 ** min(decimals(number), 6), 1)


def parse_time(value: Any, kind: str, near: int = 0) -> Reading:
    """Reads a time of a column of this kind, where no format says how.

    A number may count seconds, or thousandths down to nanoseconds, so the reading closest to `near` wins.
    """
    if kind == "date" and type(value) is int and abs(value) < _MAX_DAYS:
        return value * DAY * MICROSECONDS, MICROSECONDS
    if kind == "time" and type(value) is str and ":" in value and value[4:5] != "-":
        value = f"1970-01-01T{value}"
    if type(value) is str and (":" in value or not _NUMBER.fullmatch(value)):
        fraction = _FRACTION.search(value)
        digits = len(fraction[1]) if fraction else 0
        return to_microseconds(value), 10 ** max(6 - digits, 0)
    if type(value) is int and near > 1000 * MICROSECONDS:
        # The usual cases, without the slow arithmetic below.
        for unit in (1000, 1, MICROSECONDS):
            if abs(value * unit - near) < near >> 1:
                return value * unit, unit
        if abs(value // 1000 - near) < near >> 1:
            return value // 1000, 1
    number = parse_number(value)
    if number.adjusted() > 20:
        raise ValueError("too large for a time")
    return since_epoch(number, min((1000, MICROSECONDS, 1), key=lambda unit: abs(number * unit - near)))


def parse_interval(value: Any, month: Decimal | int = 30) -> Decimal:
    """Returns seconds. A month has 30 days, as in PostgreSQL. Django writes a day and an hour as `1 01:00:00`."""
    match = type(value) is str and value and (_POSTGRES_INTERVAL.fullmatch(value) or _ISO_INTERVAL.fullmatch(value))
    if not match:
        return parse_number(value)
    years, months, days, hours, minutes, seconds = (Decimal(match[group] or 0) for group in (1, 2, 3, 5, 6, 7))
    time = hours * HOUR + minutes * MINUTE + seconds
    return ((years * 12 + months) * month + days) * DAY + (-time if match[4] == "-" else time)


def parse_list(text: str) -> list[Any]:
    """Reads a JSON array, or PostgreSQL's `{a,"b c",NULL}`."""
    if text.startswith("["):
        return list(parse_json(text))
    if not (text.startswith("{") and text.endswith("}")):
        raise ValueError("not a list")
    open_lists: list[list[Any]] = [[]]
    for mark, quoted, bare in _ARRAY_TOKEN.findall(text):
        if mark == "{":
            open_lists.append([])
        elif mark == "}":
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        elif bare:
            open_lists[-1].append(None if bare.strip().upper() == "NULL" else bare.strip())
        elif not mark:
            open_lists[-1].append(re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL))
    [[items]] = open_lists
    return list(items)


class End(NamedTuple):
    """One end of a range. Its value is None if the range is open on that side."""

    value: Any
    is_included: bool


def parse_range(value: Any) -> tuple[End, End]:
    """Reads PostgreSQL's `[2,6)`, or the engine's `{"gte": 2, "lt": 6}`."""
    if type(value) is dict:
        if value.keys() - {"gt", "gte", "lt", "lte"}:
            raise ValueError("not a range")
        low, high = (End(value.get(f"{name}e", value.get(name)), f"{name}e" in value) for name in ("gt", "lt"))
        return low, high
    if not (match := _RANGE.fullmatch(value)):
        raise ValueError("not a range")
    first, last = (None if text.lstrip("-").lower() in ("", "infinity") else text for text in (match[2], match[3]))
    return End(first, match[1] == "["), End(last, match[4] == "]")


def parse_point(value: Any, is_geographic: bool = True) -> tuple[float, float]:
    """Returns x and y, or longitude and latitude. The engine's `lat,lon` text is the only form in reverse."""
    if type(value) is dict:
        value = value.get("coordinates") or [value.get("lon", value.get("x")), value.get("lat", value.get("y"))]
    elif type(value) is str:
        if not (match := _POINT.fullmatch(value)):
            raise ValueError("not a point")
        value = [match[3], match[2]] if is_geographic and not match[1] else [match[2], match[3]]
    x, y = value
    return float(parse_number(x)), float(parse_number(y))


def decimals(number: Decimal) -> int:
    """How many digits are written after the point."""
    return max(-int(number.as_tuple().exponent), 0)
