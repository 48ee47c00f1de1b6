"""The usual ways in which an application writes a database's value into a document."""

import base64
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from updater.clock import DAY
from updater.values.date_formats import write_date
from updater.values.parsing import (
    EPOCH,
    MICROSECONDS,
    as_postgres_time,
    encode_json,
    is_number,
    parse_datetime,
    parse_interval,
    parse_json,
    parse_point,
    parse_range,
    to_microseconds,
)
from updater.values.types import ColumnType

# Takes a column's values and returns them respelt. A NULL, or a value that has no such spelling, stays as it is.
Spelling = Callable[[Sequence[Any]], list[Any]]
# Takes one value. It may lose some of it, or raise one of UNREADABLE, so its result must be checked.
Conversion = Callable[[Any], Any]
# What a conversion gives for a field that is left out.
ABSENT: Any = object()

# The engine's named formats that are not the ISO 8601 of `spellings_for`, and what applications write besides.
_TIME_PATTERNS = (
    *("yyyy-MM-dd", "yyyy-MM-ddX", "yyyy-MM-dd HH:mm:ss", "yyyy-MM-dd HH:mm:ss.SSSSSS", "yyyy/MM/dd", "yyyyMMdd"),
    *("yyyy-MM-dd'T'HH:mm:ss.SSSSSSSSSX", "yyyy-MM-dd'T'HH:mm:ss.SSSZ", "yyyy-MM-dd'T'HH:mm:ssZ"),
    *("yyyyMMdd'T'HHmmss.SSSX", "yyyyMMdd'T'HHmmssX", "yyyy/MM/dd HH:mm:ss"),
)
# Leaves out `infinity`, years before Christ and years of five digits.
_is_ordinary_time = re.compile(r"\d{4}-[-\d]{5}T[\d:.]+(\+00:00)?").fullmatch


def spellings_for(column: ColumnType) -> list[Spelling]:
    """The spellings besides the database's own. Each keeps the value, at the precision that it writes."""
    if column.kind not in ("instant", "datetime"):
        return []
    end = -len("+00:00") if column.kind == "instant" else None
    iso = [partial(_iso, end, digits, zone) for digits in (None, 6, 3, 0) for zone in ("Z", "+00:00", "")]
    return [*iso, _epoch_milliseconds]


def _iso(end: int | None, digits: int | None, zone: str, values: Sequence[Any]) -> list[Any]:
    """With no `digits`, the fraction of a second has as many as it needs."""
    length = len("2000-01-01T00:00:00") + (digits + 1 if digits else 0)

    def respell(value: Any) -> Any:
        if not (value and _is_ordinary_time(value)):
            return value
        padded = value[:end] + ("000000" if "." in value else ".000000")
        return (value[:end] if digits is None else padded[:length]) + zone

    # Most values need only be cut, which is several times quicker. Those that end in "BC" cannot be.
    cut = end if digits is None else length
    min_length = length - (end or 0)
    return [
        value[:cut] + zone
        if value and len(value) >= min_length and value[10] == "T" and value[-1] != "C"
        else respell(value)
        for value in values
    ]


def _epoch_milliseconds(values: Sequence[Any]) -> list[Any]:
    """A date field may read a number of a few digits as a year, so the days around 1 January 1970 are left alone."""
    millisecond = timedelta(milliseconds=1)
    return [
        (datetime.fromisoformat(value).replace(tzinfo=UTC) - EPOCH) // millisecond
        if value and _is_ordinary_time(value) and not "1969-12" < value < "1970-02"
        else value
        for value in values
    ]


def conversions(mapping: Any) -> list[Conversion]:
    """Every way to write a value of any type under this mapping, for a repair. The first leaves it as it is."""
    times = [partial(_respelt_time, spelling) for spelling in spellings_for(ColumnType("instant"))]
    patterns = [partial(write_date, pattern) for pattern in (*_date_formats(mapping), *_TIME_PATTERNS)]
    empties: list[Any] = [ABSENT, None, {}, []]
    return [
        lambda value: value,
        *(partial(_replace_empty, empty) for empty in empties),
        lambda value: ABSENT,
        lambda value: _as_decimal(float(value)),
        _as_integer,
        lambda value: encode_json(value).decode(),
        lambda value: repr(float(value)),
        lambda value: [value],
        *times,
        # Python's isoformat() leaves out a fraction of zero, and otherwise writes six digits.
        lambda value: parse_datetime(value).isoformat(),
        lambda value: parse_datetime(value).isoformat().removesuffix("+00:00"),
        lambda value: to_microseconds(value) // MICROSECONDS,
        to_microseconds,
        lambda value: to_microseconds(value) // (DAY * MICROSECONDS),
        *patterns,
        lambda value: value.rstrip(" "),
        lambda value: value.upper(),
        lambda value: value.replace("-", ""),
        lambda value: base64.b64encode(bytes.fromhex(value.removeprefix("\\x"))).decode(),
        lambda value: value.removeprefix("\\x"),
        parse_json,
        parse_interval,
        lambda value: int(parse_interval(value) * MICROSECONDS),
        lambda value: dict(zip(("lon", "lat"), map(_as_decimal, parse_point(value)), strict=True)),
        lambda value: list(map(_as_decimal, parse_point(value))),
        _as_range,
    ]


def _replace_empty(replacement: Any, value: Any) -> Any:
    if value not in (None, [], {}):
        raise ValueError("not empty")
    return replacement


def _as_integer(value: Any) -> int:
    if Decimal(value) % 1:
        raise ValueError("not whole")
    return int(value)


def _as_decimal(number: float) -> Decimal:
    if not math.isfinite(number):
        raise ValueError("JSON has no such number")
    return Decimal(repr(number))


def _respelt_time(spelling: Spelling, value: str) -> Any:
    """Applies the spelling to any text of a time, such as a date or a time inside JSON."""
    return spelling([as_postgres_time(value) + "+00:00"])[0]


def _date_formats(mapping: Any) -> Iterator[str]:
    """Yields the date formats of the field, and of the fields inside it."""
    for name, inner in mapping.items() if isinstance(mapping, dict) else ():
        yield from inner.split("||") if name == "format" and isinstance(inner, str) else _date_formats(inner)


def _as_range(value: str) -> dict[str, Any]:
    ends = zip(("gt", "lt"), parse_range(value), strict=True)
    return {
        name + "e" * end.is_included: parse_json(end.value) if is_number(end.value) else end.value.replace(" ", "T")
        for name, end in ends
        if end.value is not None
    }
