"""Turns the rows of a CSV export into records.

A file has one way of writing numbers and one of writing dates, which any cell may show. So it is read twice. The
first pass finds those, and the types of the unmapped columns. The second converts the cells.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import chain, compress, repeat
from operator import itemgetter, not_
from types import EllipsisType
from typing import IO, Any, NamedTuple

from updater.errors import ExportRefused
from updater.exports import csv_cells
from updater.exports.csv_cells import UNIT, UNREADABLE, Cells, UnclearCentury, Values, read_numbers
from updater.exports.csv_rows import CsvTable, Rows, column_key
from updater.exports.datasets import Dataset
from updater.exports.limits import quote_start
from updater.exports.value_kinds import NO_KIND, Kind, number_kinds
from updater.values.paths import mapped_fields

COLUMN_TYPES, READING = "columnTypes", "reading"
"""The keys in an index's `_meta` for the types of unmapped columns, and for the decimal mark and date order."""


class _CellType(NamedTuple):
    read: Callable[[Cells, str], Values]
    noun: str
    key: str = ""
    """The key of dataset.json that its reading depends on."""


_CELL_TYPES = {
    "whole": _CellType(csv_cells.read_whole_numbers, "a whole number", "decimalMark"),
    "number": _CellType(read_numbers, "a number", "decimalMark"),
    "date": _CellType(csv_cells.read_dates, "a date", "dateOrder"),
    "boolean": _CellType(csv_cells.read_booleans, "true or false"),
    "object": _CellType(csv_cells.read_objects, "JSON"),
}
_MAPPED_TYPES = {
    **dict.fromkeys(("long", "integer", "short", "byte", "unsigned_long"), "whole"),
    **dict.fromkeys(("double", "float", "half_float", "scaled_float"), "number"),
    **dict.fromkeys(("object", "nested", "flattened", "flat_object"), "object"),
    **dict.fromkeys(("date", "date_nanos"), "date"),
    "boolean": "boolean",
}
_CHOICES = {"decimalMark": (".", ","), "dateOrder": ("dmy", "mdy", "ymd"), "": ("",)}
_DEPENDS_ON_CHOICE = {"decimalMark": re.compile(r"[.,]"), "dateOrder": re.compile(r"\n(?!\d{4}|\n|$)")}
_TOTAL = re.compile(r"((grand )?totals?|sum(me|a)?|somme|gesamt|razem):?", re.IGNORECASE)


class BadRow(NamedTuple):
    """A row that is no record, or has cells that cannot be read."""

    reason: str
    record: dict[str, Any]
    unread: tuple[tuple[str, str], ...] = ()
    """The column and the reason for each cell that stays text, which a transform may still mend."""


@dataclass
class _Column:
    """What the first pass learns of a column. A *choice* is one decimal mark or date order.

    Example cells are kept as text for a message: the value, its line and its column.
    """

    name: str
    type: str | None
    """None while an unmapped column has had only empty cells."""
    is_mapped: bool
    first_cell: str = ""
    evidence: dict[str, str] = field(default_factory=dict)
    """By choice, a cell that only this choice can read."""
    ambiguous: str = ""
    """A cell whose value depends on the choice."""
    units: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=dict)
    """Of an unmapped column's numbers, by decimal mark."""

    @property
    def key(self) -> str:
        return _CELL_TYPES[self.type].key if self.type in _CELL_TYPES else ""

    def add(self, cells: Cells, lines: Sequence[int], choices: Sequence[str], live_choice: str | None) -> None:
        """Reads a batch with each choice in turn, and stops early if the others can add no evidence."""
        read, joined = _CELL_TYPES[self.type or ""].read, "\n" + "\n".join(cells)
        if self.key == "decimalMark" and re.search(r"[^-0-9.,\n]", joined):
            self._note_units(cells, lines)
        depends = _DEPENDS_ON_CHOICE[self.key].search(joined)
        if self.is_mapped and not (depends and len(choices) > 1):
            return
        readings: dict[str, Values] = {}
        for choice in sorted(choices, key=self.evidence.__contains__, reverse=True):
            values = readings[choice] = read(cells, choice)
            if self.type == "number" and not self.is_mapped:
                for each in [choice] if depends else choices:
                    self.kinds[each] = number_kinds(values, self.kinds.get(each, NO_KIND))
            is_settled = len(choices) == 1 or (choice in self.evidence and live_choice in (None, choice))
            if (is_settled or not depends) and EllipsisType not in set(map(type, values)):
                return
        self._note_evidence(cells, lines, readings)

    def _note_units(self, cells: Cells, lines: Sequence[int]) -> None:
        for cell, line in zip(cells, lines, strict=True):
            unit = UNIT.search(cell)
            if unit and unit[0] not in self.units and any(read_numbers([cell], mark) != [UNREADABLE] for mark in ".,"):
                self.units[unit[0]] = _named(cell, line, self.name)

    def _note_evidence(self, cells: Cells, lines: Sequence[int], readings: dict[str, Values]) -> None:
        for cell, line, *values in zip(cells, lines, *readings.values(), strict=True):
            fitting = {choice: each for choice, each in zip(readings, values, strict=True) if each is not UNREADABLE}
            # A year of two digits comes first only before a hyphen, as in Poland, unless dataset.json says so.
            if len(readings) > 1 and "-" not in cell[:3]:
                fitting.pop("ymd", None)
            if not fitting and not self.is_mapped:
                self.type = "text"
            elif len(fitting) == 1 and min(fitting) not in self.evidence:
                self.evidence[min(fitting)] = _named(cell, line, self.name)
            elif not self.ambiguous and len(set(fitting.values())) > 1:
                self.ambiguous = _named(cell, line, self.name)

    def final_kinds(self, reading: Mapping[str, str]) -> Kind:
        """Settles the type of an unmapped column, once the file's reading is known."""
        choice = reading.get(self.key, _CHOICES[self.key][0])
        kinds = self.kinds.get(choice, NO_KIND)
        # An amount stays text, since a number would lose its currency.
        if self.evidence.keys() - {choice} or self.units or kinds & (Kind.BEYOND_LONG | Kind.BEYOND_DOUBLE):
            self.type = "text"
        others = {"boolean": Kind.BOOLEAN, "date": Kind.ISO_DATE, "text": Kind.TEXT | Kind.LIKE_A_DATE}
        return others.get(self.type or "", kinds)


class CsvRecords:
    """Gives a dict or a BadRow for each row. `meta` is what `infer` gave for this export, or empty."""

    def __init__(self, stream: IO[bytes], dataset: Dataset, meta: Mapping[str, Any]) -> None:
        self._dataset = dataset
        self._stream = stream
        self._fields = dict(mapped_fields(dataset.mappings))
        self._meta = meta
        self._given = {"decimalMark": dataset.decimal_mark, "dateOrder": dataset.date_order}

    @cached_property
    def _table(self) -> CsvTable:
        """Opened late, so that a refusal comes while reading, as it does for the other formats."""
        return CsvTable(self._stream, self._dataset)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A column such as `Unit Price` takes the mapped name `unitPrice`, unless another column has that name."""
        header, fields = self._table.header, [*self._dataset.id_keys, *self._fields]
        exact, taken = set(fields), set(header)
        free = {column_key(name): name for name in reversed(fields) if name not in taken}
        return tuple(name if name in exact else free.pop(column_key(name), name) for name in header)

    @cached_property
    def _id_columns(self) -> list[int]:
        """The columns that must be filled. There are none with a transform, since that may make the id."""
        return [
            at for at, name in enumerate(self.names) if name in self._dataset.id_keys and not self._dataset.transform
        ]

    def infer(self, live_reading: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Kind]]:
        """What to keep in `_meta`, and the kinds of values in each unmapped column. Raises ExportRefused."""
        columns = [_Column(name, _cell_type(self._fields.get(name)), name in self._fields) for name in self.names]
        for rows in self._table.rows():
            undecided = [column.key or (not column.is_mapped and column.type != "text") for column in columns]
            if not any(undecided):
                break
            for column, cells in compress(zip(columns, self._columns(rows)[0], strict=True), undecided):
                filled = list(filter(None, stripped := _stripped(cells)))
                if filled and not column.is_mapped:
                    guess = csv_cells.guess_type(filled, is_id=column.name in self._dataset.id_keys)
                    column.type = guess if column.type in (None, guess) else "text"
                if filled and column.key:
                    given = self._given[column.key]
                    column.add(
                        stripped, rows.lines, [given] if given else _CHOICES[column.key], live_reading.get(column.key)
                    )
                    column.first_cell = column.first_cell or filled[0]
        # A timestamp in PostgreSQL's format shows that COPY wrote the file, and COPY uses a decimal point.
        is_dump = any(
            each.type == "date" and each.first_cell and csv_cells.are_copy_instants([each.first_cell])
            for each in columns
        )
        for column in columns:
            if column.is_mapped and len(column.units) > 1:
                raise ExportRefused(
                    f"The export has both {' and '.join(list(column.units.values())[:2])}, whose units differ. "
                    "Give that column one currency, or have it read as text."
                )
        reading = {}
        for key, given in self._given.items():
            relevant = [column for column in columns if column.key == key]
            if choice := given or self._choose(key, relevant, live_reading.get(key), is_dump=is_dump):
                reading[key] = choice
        unmapped = [column for column in columns if not column.is_mapped]
        kinds = {column.name: column.final_kinds(reading) for column in unmapped}
        return {COLUMN_TYPES: {column.name: column.type or "text" for column in unmapped}, READING: reading}, kinds

    def _choose(self, key: str, columns: list[_Column], live_choice: str | None, *, is_dump: bool) -> str | None:
        """The file's decimal mark or date order. None if no cell depends on it."""
        advice = self._dataset.advice(key, *_CHOICES[key])
        evidence = {choice: cell for column in reversed(columns) for choice, cell in column.evidence.items()}
        # An unmapped amount stays text, so it needs no reading.
        ambiguous = [column for column in columns if column.ambiguous and (column.is_mapped or not column.units)]
        undecided = [column.ambiguous for column in ambiguous if not column.evidence]
        choices = set(evidence)
        if key == "decimalMark" and len(choices) > 1 and not undecided:
            # No cell is ambiguous. An unmapped column with the other mark holds lists or versions, and stays text.
            mapped = {choice for column in columns if column.is_mapped for choice in column.evidence}
            choices = mapped or ({"."} if self._table.delimiter == "," else choices)
        if len(choices) > 1:
            raise ExportRefused(f"The export has both {' and '.join(evidence.values())}. Correct one, or {advice}.")
        if not choices and undecided:
            if key == "decimalMark" and is_dump and self._table.delimiter != ";" and live_choice != ",":
                return "."
            raise ExportRefused(
                f"The export has {undecided[0]}, which can be read in several ways. To choose, {advice}."
            )
        choice = min(choices, default=None)
        if choice and ambiguous and live_choice not in (None, choice):
            raise ExportRefused(
                f"The export's reading differs from the live index's, which has {key} {live_choice!r}: "
                f"{evidence[choice]} shows {choice!r}, and that changes {ambiguous[0].ambiguous}. "
                f"Correct it, or {advice}."
            )
        return choice

    def __iter__(self) -> Iterator[object]:
        return chain.from_iterable(self._batches())

    def _batches(self) -> Iterator[list[object]]:
        meta = self._meta if READING in self._meta else self.infer({})[0]
        types = [_CELL_TYPES.get(_cell_type(self._fields.get(name)) or meta[COLUMN_TYPES][name]) for name in self.names]
        for rows in self._table.rows():
            columns, unusable = self._columns(rows)
            unread: dict[int, list[tuple[str, str]]] = {}
            values: list[Values] = list(columns)
            for at, cell_type in enumerate(types):
                if cell_type:
                    columns[at] = _stripped(columns[at])
                    choice = meta[READING].get(cell_type.key, _CHOICES[cell_type.key][0])
                    values[at] = self._read(self.names[at], cell_type, choice, columns[at], rows.lines, unread)
            records: list[Any] = list(map(dict, map(zip, repeat(self.names), zip(*values, strict=True))))
            for name, cells in zip(self.names, columns, strict=True):
                for record in () if all(cells) else compress(records, map(not_, cells)):
                    del record[name]
            for at, reasons in unread.items():
                records[at] = BadRow(reasons[0][1], records[at], tuple(reasons))
            for at, reason in unusable.items():
                records[at] = BadRow(
                    f"line {rows.lines[at]:,} {reason}", dict(zip(self.names, rows.cells[at], strict=False))
                )
            yield records

    def _read(
        self, name: str, cell_type: _CellType, choice: str, cells: Cells, lines: list[int], unread: dict[int, Any]
    ) -> Values:
        """A cell that cannot be read stays text. It goes in `unread`, unless the mapping leaves it to the engine."""
        values = cell_type.read(cells, choice)
        if not {EllipsisType, UnclearCentury} & set(map(type, values)):
            return values
        definition = self._fields.get(name, {})
        ignores = definition.get("ignore_malformed", self._dataset.settings.get("mapping.ignore_malformed"))
        is_lenient = ignores in (True, "true") or "format" in definition or definition.get("enabled") is False
        given = f" with {cell_type.key} {choice!r}" if self._given.get(cell_type.key) else ""
        for at, value in enumerate(values):
            if isinstance(value, UnclearCentury):
                cell = _named(cells[at], lines[at], name)
                raise ExportRefused(f"The export has {cell}, whose century is unclear. Write years with four digits.")
            if value is UNREADABLE and not is_lenient:
                reason = f"{_named(cells[at], lines[at], name)} is not {cell_type.noun}{given}"
                hint = "Correct or empty the cell, mend it in transform.py, or map the column as keyword"
                unread.setdefault(at, []).append((name, f"{reason}. {hint}"))
        return [cell if value is UNREADABLE else value for cell, value in zip(cells, values, strict=True)]

    def _columns(self, rows: Rows) -> tuple[list[Cells], dict[int, str]]:
        """The cells by column, and the fault of each unusable row. Such rows are blanked, so they decide no type."""
        width, table, delimiter, unusable = len(self.names), rows.cells, self._table.delimiter, {}
        if rows.is_last and self._is_total(_stripped(table[-1]), rows.lines[-1]):
            unusable[len(table) - 1] = "looks like a row of totals, not a record. Leave it out of the export"
        is_even = set(map(len, table)) == {width}
        ids = (map(str.strip, map(itemgetter(at), table)) for at in self._id_columns)
        if unusable or not is_even or not all(map(all, ids)):
            for at, row in enumerate(table):
                if "".join(row[width:]).strip():
                    unusable[at] = (
                        f"has too many cells: {len(row)}, under a header of {width}. "
                        f"Put quotes around a cell that holds {delimiter!r}"
                    )
                elif len(row) == 1 and self._table.named_width > 2:
                    unusable[at] = f"has no {delimiter!r}, so it is a note or a piece of a row. Correct it"
                elif empty := [each for each in self._id_columns if not "".join(row[each : each + 1]).strip()]:
                    unusable.setdefault(at, f"has no usable {self.names[empty[0]]!r}. Fill it in, or leave the row out")
            blank = [""] * width
            table = [blank if at in unusable else (row + blank)[:width] for at, row in enumerate(table)]
        return list(zip(*table, strict=True)), unusable

    def _is_total(self, last: Cells, line: int) -> bool:
        """Whether the last row is labelled like a total, and either sums a column or breaks a run of numeric ids."""
        if not _TOTAL.fullmatch(last[0]) or any(map(str.isalpha, UNIT.sub("", "".join(last[1:])))):
            return False
        sums = {(at, mark): 0.0 for at, cell in enumerate(last) if at and cell for mark in ".,"}
        count, are_numbered = 0, True
        for rows in self._table.rows():
            above = [row for row, start in zip(rows.cells, rows.lines, strict=True) if start < line]
            count, are_numbered = count + len(above), are_numbered and all(re.search(r"\d|^$", row[0]) for row in above)
            for at, mark in sums:
                sums[at, mark] += _sum([row[at] for row in above if at < len(row)], mark)
        # The cells may be shown rounded.
        adds_up = any(abs(_sum([last[at]], mark) - total) < abs(total) / 1000 for (at, mark), total in sums.items())
        return (adds_up and count > 1) or (are_numbered and count > 0 and "" in last and not last[0].islower())


def _sum(cells: Cells, mark: str) -> float:
    numbers = [number for number in read_numbers(_stripped(cells), mark) if isinstance(number, int | Decimal)]
    return sum(float(Decimal(number)) for number in numbers)


def _named(cell: str, line: int, column: str) -> str:
    return f"{quote_start(cell.encode())} in line {line:,}, column {quote_start(column.encode())}"


def _stripped(cells: Cells) -> Cells:
    return list(map(str.strip, cells))


def _cell_type(definition: dict[str, Any] | None) -> str | None:
    if definition is None:
        return None
    # A date format of the mapping's own describes the cells as they are, so the engine reads them.
    formats = str(definition.get("format", "date_optional_time"))
    if "date_optional_time" not in formats or re.search(r"(^|\|)[dM]", formats.replace("date", "")):
        return "text"
    return _MAPPED_TYPES.get(str(definition.get("type", "object")), "text")
