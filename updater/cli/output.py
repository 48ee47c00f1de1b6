"""Writes results to stdout, so that users' text stays text in a terminal or a spreadsheet."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import msgspec
from rich.cells import cell_len

from updater.logs.lines import escape_controls
from updater.status.plain_text import printable


def print_lines(lines: Iterable[str]) -> None:
    for text in lines:
        print(printable(text))


def print_json(value: object) -> None:
    print(escape_controls(msgspec.json.format(msgspec.json.encode(value).decode(), indent=2)))


def print_json_array(items: Iterable[object]) -> None:
    """Streamed, an item a line."""
    separator = "["
    for item in items:
        print(separator, escape_controls(msgspec.json.encode(item).decode()), sep="\n", end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def print_result(as_json: bool, value: object, lines: Iterable[str]) -> None:
    if as_json:
        print_json(value)
    else:
        print_lines(lines)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_lines(table(header, rows))


def line(label: str, text: str) -> str:
    return f"{label:<11} {text}"


def labelled(label: str, texts: Iterable[str]) -> Iterator[str]:
    """Only the first line has the label."""
    return (line("" if position else label, text) for position, text in enumerate(texts))


def heading(name: str) -> str:
    """Keeps the other capitals, as in GKM."""
    bare = name.removeprefix("the ")
    return bare[:1].upper() + bare[1:]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """The first rows set the widths, so that a long table is streamed too. Nothing is cut."""
    texts = ([printable(str(cell)) for cell in row] for row in chain([header], rows))
    first = list(islice(texts, 2000))
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for cells in chain(first, texts):
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        yield "  ".join(padded).rstrip()
