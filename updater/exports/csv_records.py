"""Turns the rows of a CSV export into records, with each column named and typed as the mapping has it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress, repeat
from operator import not_
from typing import IO, Any, NamedTuple

from updater.exports.csv_cells import (
    Cells,
    DateColumn,
    NumberColumn,
    are_iso_dates,
    read_booleans,
    read_objects,
)
from updater.exports.csv_rows import CsvTable, Rows, plain_name
from updater.exports.datasets import Dataset
from updater.exports.value_kinds import NO_KIND, Kind, plain_numbers, size_kinds

_CELL_TYPES = {
    **dict.fromkeys(("long", "integer", "short", "byte", "unsigned_long"), "whole"),
    **dict.fromkeys(("double", "float", "half_float", "scaled_float"), "number"),
    **dict.fromkeys(("object", "nested", "flattened", "flat_object"), "object"),
    "boolean": "boolean",
    "date": "date",
    "date_nanos": "date",
}
_PLAIN_BOOLEANS = {"true", "false", "True", "False", "TRUE", "FALSE", "t", "f", ""}
# 12E3 is more likely a code: programs write a sign in an exponent.
_UNSIGNED_EXPONENT = re.compile(r"[eE]\d")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"^ *-?[\d. \u00a0]+,\d+ *$", re.MULTILINE)
_FRACTION = re.compile(r"[.,]0*[1-9]")


class BadRow(NamedTuple):
    """A row that is not a record, or cannot be matched to the header."""

    reason: str
    record: dict[str, Any]
    """Its first cells by column, which probably include its id."""


@dataclass
class ColumnSurvey:
    """What all the cells of a column that has no mapping have in common."""

    decimal_mark: str
    is_id: bool
    possible: set[str] = field(default_factory=lambda: {"number", "boolean", "date"})
    number_kinds: Kind = NO_KIND

    def add(self, cells: Cells) -> None:
        cells = list(filter(None, map(str.strip, cells)))
        if cells:
            tests = {"number": self._are_numbers, "boolean": self._are_booleans, "date": are_iso_dates}
            self.possible = {name for name in self.possible if tests[name](cells)}

    @property
    def cell_type(self) -> str:
        return next(iter(self.possible)) if len(self.possible) == 1 else "text"

    @property
    def kinds(self) -> Kind:
        if len(self.possible) > 1:
            return NO_KIND
        others = {"boolean": Kind.BOOLEAN, "date": Kind.ISO_DATE, "text": Kind.TEXT | Kind.LIKE_A_DATE}
        return others.get(self.cell_type, self.number_kinds)

    def _are_booleans(self, cells: Cells) -> bool:
        # A boolean cannot be an id, or a part of one.
        return not self.is_id and _PLAIN_BOOLEANS.issuperset(cells)

    def _are_numbers(self, cells: Cells) -> bool:
        if plain_numbers(cells, self.decimal_mark) is None:
            return False
        text = "\n".join(cells)
        has_exponent = "e" in text or "E" in text
        # As numbers, the ids 1.1 and 1.10 would be one record.
        if (has_exponent and _UNSIGNED_EXPONENT.search(text)) or (self.is_id and _FRACTION.search(text)):
            return False
        self.number_kinds |= Kind.WHOLE | (Kind.DECIMAL if has_exponent or self.decimal_mark in text else NO_KIND)
        self.number_kinds |= size_kinds(text.replace(",", ".").replace("\n", ",").encode(), self.number_kinds)
        return not self.number_kinds & (Kind.BEYOND_LONG | Kind.BEYOND_DOUBLE)


class CsvRecords:
    """Gives a dict or a BadRow for each row. `surveyed` holds the types of unmapped columns, if they are known."""

    def __init__(self, stream: IO[bytes], dataset: Dataset, surveyed: Mapping[str, str] | None = None) -> None:
        self._dataset = dataset
        self._stream = stream
        self._mapped = dict(_cell_types(dataset.mappings))
        self._surveyed = surveyed

    @cached_property
    def _table(self) -> CsvTable:
        """Opened late, so that a refusal comes while reading, as it does for the other formats."""
        return CsvTable(self._stream, self._dataset)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(_field_names(self._table.header, [*self._dataset.id_keys, *self._mapped]))

    def survey(self) -> dict[str, ColumnSurvey]:
        """Of the columns that the mapping lacks. It reads the export only as far as one of them is undecided."""
        mark, id_keys = self._dataset.decimal_mark or ".", self._dataset.id_keys
        surveys = {name: ColumnSurvey(mark, name in id_keys) for name in self.names if name not in self._mapped}
        for rows in self._table.rows() if surveys else ():
            for name, cells in zip(self.names, self._columns(rows)[0], strict=True):
                if name in surveys and surveys[name].possible:
                    surveys[name].add(cells)
            if not any(survey.possible for survey in surveys.values()):
                break
        return surveys

    def __iter__(self) -> Iterator[object]:
        return chain.from_iterable(self._batches())

    def _batches(self) -> Iterator[list[object]]:
        if self._surveyed is None:
            self._surveyed = {name: survey.cell_type for name, survey in self.survey().items()}
        types = {**self._surveyed, **self._mapped}
        readers = [self._reader(at, types[name]) for at, name in enumerate(self.names)]
        for rows in self._table.rows():
            columns, unusable = self._columns(rows)
            columns = [_stripped(cells) if read else cells for read, cells in zip(readers, columns, strict=True)]
            values = [read(cells, rows.lines) if read else cells for read, cells in zip(readers, columns, strict=True)]
            records: list[Any] = list(map(dict, map(zip, repeat(self.names), zip(*values, strict=True))))
            for name, cells in zip(self.names, columns, strict=True):
                for record in () if all(cells) else compress(records, map(not_, cells)):
                    del record[name]
            for at, reason in unusable.items():
                record = dict(zip(self.names, rows.cells[at], strict=False))
                records[at] = BadRow(f"line {rows.lines[at]:,} {reason}", record)
            yield records

    def _columns(self, rows: Rows) -> tuple[list[Cells], dict[int, str]]:
        """The cells by column, and what is wrong with which rows. Those count as empty, and so decide no type."""
        width, table, unusable = len(self.names), rows.cells, {}
        if rows.is_last and _is_total(table[-1][:width]):
            unusable[len(table) - 1] = "looks like a row of totals, not a record. Leave it out of the export"
        if unusable or set(map(len, table)) != {width}:
            for at, row in enumerate(table):
                if "".join(row[width:]).strip():
                    unusable[at] = (
                        f"has too many cells: {len(row)}, under a header of {width}. "
                        f"Put quotes around a cell that holds {self._table.delimiter!r}"
                    )
                elif len(row) == 1 and width > 2:
                    unusable[at] = f"has no {self._table.delimiter!r}, so it is a note or a piece of a row. Correct it"
            blank = [""] * width
            table = [blank if at in unusable else (row + blank)[:width] for at, row in enumerate(table)]
        return list(zip(*table, strict=True)), unusable

    @cached_property
    def _writes_points(self) -> bool:
        """Whether 1.234 is a fraction, as programs write it. Semicolons or a decimal comma suggest that it is 1234."""
        delimiter, types = self._table.delimiter, {**(self._surveyed or {}), **self._mapped}
        # Between commas, a quoted 2,5 in an unmapped column is more likely a list.
        telling = [
            types[name] in ("number", "whole") or (delimiter != "," and name not in self._mapped) for name in self.names
        ]
        columns = (column for rows in self._table.rows() for column in compress(self._columns(rows)[0], telling))
        return delimiter != ";" and not any(_DECIMAL_COMMA.search("\n".join(column)) for column in columns)

    def _reader(self, at: int, cell_type: str) -> Callable[[Cells, Sequence[int]], Sequence[object]] | None:
        """None for text."""

        def batches() -> Iterator[tuple[Cells, Sequence[int]]]:
            return ((_stripped(self._columns(rows)[0][at]), rows.lines) for rows in self._table.rows())

        if cell_type == "whole":
            # Taken for a fraction, 1.234 would be indexed as 1.
            return NumberColumn(self.names[at], self._dataset.decimal_mark, batches, lambda: False)
        if cell_type == "number":
            return NumberColumn(self.names[at], self._dataset.decimal_mark, batches, lambda: self._writes_points)
        if cell_type == "date":
            return DateColumn(self.names[at], self._dataset.date_order, batches)
        return {"boolean": read_booleans, "object": read_objects}.get(cell_type)


def _stripped(cells: Cells) -> Cells:
    return list(map(str.strip, cells))


def _is_total(row: list[str]) -> bool:
    """A label, then only sums and at least one empty cell."""
    label, *others = _stripped(row)
    return bool(_TOTAL.fullmatch(label)) and "" in others and not any(map(str.isalpha, "".join(others)))


def _cell_types(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """How to read the cells of each mapped field, by its dotted path."""
    properties = mapping.get("properties")
    for name, definition in properties.items() if isinstance(properties, dict) else ():
        if isinstance(definition, dict):
            cell_type = _CELL_TYPES.get(str(definition.get("type", "object")), "text")
            yield prefix + name, "text" if _has_own_date_format(definition) else cell_type
            yield from _cell_types(definition, f"{prefix}{name}.")


def _has_own_date_format(definition: dict[str, Any]) -> bool:
    """Such a mapping describes the cells as they are, so the engine reads them."""
    formats = str(definition.get("format", "date_optional_time"))
    return "date_optional_time" not in formats or bool(re.search(r"(^|\|)[dM]", formats.replace("date", "")))


def _field_names(header: list[str], fields: list[str]) -> list[str]:
    """Each column takes the name of the field that it spells another way, unless another column has that name."""
    exact, taken = set(fields), set(header)
    free = {plain_name(name): name for name in reversed(fields) if name not in taken}
    return [name if name in exact else free.pop(plain_name(name), name) for name in header]
