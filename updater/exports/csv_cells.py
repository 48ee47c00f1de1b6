"""Reads numbers, booleans and dates as databases and spreadsheets spell them in a cell.

A cell that is not of its column's type stays text, so the engine rejects that record and names the field.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import ClassVar

from updater.errors import ExportRefused
from updater.exports.json_boundaries import check_limits
from updater.exports.json_cursor import decode
from updater.exports.json_errors import UNREADABLE
from updater.exports.limits import quote_start
from updater.exports.value_kinds import all_dates, plain_numbers

Cells = Sequence[str]
"""Of one column, with no white space around any."""
Batches = Callable[[], Iterable[tuple[Cells, Sequence[int]]]]
"""Reads one column again from its start: its cells in batches, with their lines."""
Readings = dict[str | None, object]
"""A cell's value under each choice that gives it one, or under None if the choice makes no difference."""

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_MAX_NUMBER_CHARACTERS = 1000


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands} \u00a0\u202f'\u2019]\d{{3}})+|\d*"
    return re.compile(rf"([-+\u2212]?)(?=[{mark}]?\d)({whole})(?:[{mark}](\d*))?([eE][-+]?\d{{1,3}})?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}

_DATE = re.compile(
    r"(\d{1,4})([-/. ]) ?(\d\d?|[a-z]{3,9})\2 ?(\d{1,4})"
    r"(?:(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d)([.,]\d{1,9})?)? ?([ap]m)? ?(Z|UTC|[-+]\d\d(?::?\d\d(?::\d\d)?)?)?)?",
    re.ASCII | re.IGNORECASE,
)
_DAY_NUMBER = re.compile(r"[1-9]\d{4}(?:[.,]\d{1,20})?", re.ASCII)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {key: str(number) for number, name in enumerate(_MONTHS.split(), 1) for key in (name, name[:3])}
# Excel reads 29 as 2029, and 30 as 1930.
_LAST_SHORT_YEAR = 2029
_ISO_SHAPE = re.compile(r"0000-00-00(?:[T ]00:00(?::00(?:\.0{1,9})?)?(?:Z|[-+]00(?::?00(?::00)?)?)?)?")
_FINISHED_SHAPE = re.compile(r"0000-00-00(?:T00:00:00(?:\.0{1,9})?(?:Z|[-+]00:00)?)?")
_COPY_SHAPE = re.compile(r"0000-00-00 00:00:00(?:\.0{1,9})?")
_COPY_ZONED_SHAPE = re.compile(r"0000-00-00 00:00:00(?:\.0{1,9})?[-+]00")


def read_booleans(cells: Cells, _lines: Sequence[int]) -> Sequence[object]:
    values = {cell: _BOOLEANS.get(cell.lower(), cell) for cell in set(cells)}
    return list(map(values.__getitem__, cells))


def read_objects(cells: Cells, _lines: Sequence[int]) -> Sequence[object]:
    """COPY writes a json column as its text."""

    def read(cell: str) -> object:
        with suppress(*UNREADABLE):
            check_limits(text := cell.encode())
            return decode(text)
        return cell

    return list(map(read, cells))


def are_iso_dates(cells: Cells) -> bool:
    return all_dates(cells, _ISO_SHAPE)


class _AmbiguousColumn:
    """A column whose cells may have several readings, such as 1,234 or 01/02/2024, of which one holds throughout.

    Unless dataset.json chooses it, a cell that has only one reading does.
    """

    key: ClassVar[str]

    def __init__(self, name: str, choice: str | None, batches: Batches) -> None:
        self._name = name
        self._choice = choice
        self._batches = batches
        self._is_given = choice is not None
        self._shown_by = ""

    def _readings(self, cell: str) -> Readings:
        raise NotImplementedError

    def _default(self, cell: str) -> str | None:
        return None

    def _read_each(self, cells: Cells, lines: Sequence[int]) -> list[object]:
        values: dict[str, object] = {"": ""}
        for cell, line in zip(cells, lines, strict=True):
            if cell not in values:
                values[cell] = self._read(cell, line, (cells, lines))
        return list(map(values.__getitem__, cells))

    def _read(self, cell: str, line: int, batch: tuple[Cells, Sequence[int]]) -> object:
        readings = self._readings(cell)
        if None in readings:
            return readings[None]
        if not readings:
            return cell
        if self._choice is None and not self._learn([batch]) and not self._learn(self._batches()):
            self._choice = self._default(cell)
            if self._choice is None:
                raise self._refusal(f"{_shown(cell, line)}, which can be read in several ways", readings)
        if self._choice not in readings and not self._is_given:
            raise self._refusal(f"both {self._shown_by} and {_shown(cell, line)}", [self._choice, *readings])
        return readings.get(self._choice, cell)

    def _learn(self, batches: Iterable[tuple[Cells, Sequence[int]]]) -> bool:
        for cells, lines in batches:
            for cell in dict.fromkeys(cells):
                readings = self._readings(cell)
                if len(readings) == 1 and None not in readings:
                    [self._choice], self._shown_by = readings, _shown(cell, lines[cells.index(cell)])
                    return True
        return False

    def _refusal(self, what: str, choices: Iterable[str | None]) -> ExportRefused:
        lines = " or ".join(f'"{self.key}": "{choice}"' for choice in choices)
        return ExportRefused(
            f"The export's column {quote_start(self._name.encode())} has {what}. Add {lines} to dataset.json."
        )


def _shown(cell: str, line: int) -> str:
    return f"{quote_start(cell.encode())} in line {line:,}"


class NumberColumn(_AmbiguousColumn):
    key = "decimalMark"

    def __init__(
        self, name: str, decimal_mark: str | None, batches: Batches, writes_points: Callable[[], bool]
    ) -> None:
        super().__init__(name, decimal_mark, batches)
        self._writes_points = writes_points

    def __call__(self, cells: Cells, lines: Sequence[int]) -> Sequence[object]:
        numbers = plain_numbers(cells, self._choice)
        return self._read_each(cells, lines) if numbers is None else numbers

    def _readings(self, cell: str) -> Readings:
        readings: Readings = {}
        for mark, pattern in _NUMBERS.items():
            if len(cell) <= _MAX_NUMBER_CHARACTERS and (match := pattern.fullmatch(cell)):
                sign, whole, fraction, exponent = match.groups("")
                digits = ("" if sign in ("", "+") else "-") + (re.sub(r"\D", "", whole) or "0")
                readings[mark] = Decimal(f"{digits}.{fraction}{exponent}") if fraction or exponent else int(digits)
        return readings if "." in cell or "," in cell or not readings else {None: readings["."]}

    def _default(self, cell: str) -> str | None:
        return "." if "." in cell and self._writes_points() else None


class DateColumn(_AmbiguousColumn):
    """Gives ISO 8601, in the form that the engine reads by default."""

    key = "dateOrder"

    def __call__(self, cells: Cells, lines: Sequence[int]) -> Sequence[object]:
        if all_dates(cells, _FINISHED_SHAPE):
            return cells
        # COPY's timestamps are common enough to be worth a short cut.
        if all_dates(cells, _COPY_SHAPE):
            return [cell.replace(" ", "T") for cell in cells]
        if all_dates(cells, _COPY_ZONED_SHAPE):
            return [cell and cell.replace(" ", "T") + ":00" for cell in cells]
        return self._read_each(cells, lines)

    def _readings(self, cell: str) -> Readings:
        # The engine would take these two for milliseconds since 1970.
        if _DAY_NUMBER.fullmatch(cell):
            return {None: _from_day_number(cell)}
        if len(cell) == len("YYYYMMDD") and cell.isdigit():
            cell = f"{cell[:4]}-{cell[4:6]}-{cell[6:]}"
        if not (match := _DATE.fullmatch(cell)):
            return {}
        first, _, middle, last, *clock = match.groups("")
        month_name = _MONTH_NUMBERS.get(middle.lower())
        spellings: dict[str | None, tuple[str, str, str]]
        if len(first) == 4:
            spellings = {None: (first, month_name or middle, last)}
        elif month_name:
            spellings = {None: (last, month_name, first)}
        elif first.zfill(2) == middle.zfill(2) and self._choice != "ymd":
            spellings = {None: (last, middle, first)}
        else:
            spellings = {"dmy": (last, middle, first), "mdy": (last, first, middle)}
            # A short year first is rare, so it is read only where dataset.json asks for it.
            if self._choice == "ymd":
                spellings["ymd"] = (first, middle, last)
        time = _iso_time(*clock)
        return {order: moment for order, parts in spellings.items() if (moment := _iso_moment(*parts, time))}


def _from_day_number(cell: str) -> str:
    """A spreadsheet writes a date that has lost its format as the days since 30 December 1899."""
    seconds = round(float(cell.replace(",", ".")) * 86_400)
    moment = datetime.fromisoformat("1899-12-30") + timedelta(seconds=seconds)
    return moment.date().isoformat() if cell.isdigit() else moment.isoformat()


def _iso_time(hour: str, minute: str, second: str, fraction: str, half: str, zone: str) -> str:
    if not hour:
        return ""
    hours = int(hour) % 12 + (12 if half.lower() == "pm" else 0) if half and int(hour) <= 12 else int(hour)
    if zone.isalpha():
        zone = "Z"
    elif zone:
        zone = f"{zone[:3]}:{zone[3:].removeprefix(':') or '00'}"
    return f"T{hours:02}:{minute}:{second or '00'}{fraction.replace(',', '.')}{zone}"


def _iso_moment(year: str, month: str, day: str, time: str) -> str | None:
    if len(year) == 2:
        year = str(_LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - int(year)) % 100)
    moment = f"{year}-{month:0>2}-{day:0>2}{time}"
    with suppress(ValueError):
        if len(year) == 4 and len(day) <= 2 and datetime.fromisoformat(moment):
            return moment
    return None
