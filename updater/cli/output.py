"""Writes results to stdout, so that users' text stays text in a terminal or a spreadsheet."""

import csv
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import msgspec
from rich.cells import cell_len

from updater.logs.lines import escape_controls

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")
_DIRECTION_OVERRIDES = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in ("Cc", "Cs") or each in _DIRECTION_OVERRIDES else each
        for each in text
    )


def print_lines(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def print_json(value: object) -> None:
    print(escape_controls(msgspec.json.format(msgspec.json.encode(value).decode(), indent=2)))


def print_json_array(items: Iterable[object]) -> None:
    """Streamed, an item a line."""
    separator = "["
    for item in items:
        print(separator, escape_controls(msgspec.json.encode(item).decode()), sep="\n", end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Quoted throughout: a spreadsheet that splits at semicolons would start a new cell inside a bare one.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(sys.stdout).writerow(header)
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _inert(cell: str) -> str:
    return printable(f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first rows set the widths, so that a long table is streamed too. Nothing is cut."""
    lines = ([printable(str(cell)) for cell in row] for row in chain([header], rows))
    first = list(islice(lines, 2000))
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for line in chain(first, lines):
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )
