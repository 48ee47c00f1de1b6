"""Finds the dialect and the header of a CSV or TSV export, and streams the rows below it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice
from operator import itemgetter
from typing import IO, Any, NamedTuple

from updater.errors import ExportRefused
from updater.exports.datasets import Dataset
from updater.exports.limits import MAX_RECORD_BYTES, MAX_VALUES, quote_start

# As many as a spreadsheet has.
MAX_COLUMNS = 16_384
MAX_TITLE_ROWS = 100

_CHUNK_BYTES = 64 * 1024
_BATCH_CELLS = 100_000
_HEAD_CHARACTERS = 512 * 1024
_DELIMITERS = ",;\t|"
# COPY's text format: `\N` is NULL, and these are all the escapes that it writes.
_COPY_NULL = re.compile(r"(?<![^\t\r\n])\\N(?![^\t\r\n])")
_COPY_ESCAPE = re.compile(r"\\[\\bfnrtv]")
# Signs of a spreadsheet: a backslash that is no escape, CRLF, a doubled quote in a quoted cell, a Windows path.
_NOT_COPY = re.compile(r'\\(?![bfnrtv])|\r|(?<![^\t\n])(?:"[^\t\n"]*""|[A-Z]:\\)')
_COPY_CHARACTERS = {"\\" + letter: character for letter, character in zip("\\bfnrtv", "\\\b\f\n\r\t\v", strict=True)}

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))


class Rows(NamedTuple):
    cells: list[list[str]]
    """No row is blank. A row may have more or fewer cells than the header."""
    lines: Sequence[int]
    """The line on which each row starts."""
    is_last: bool = False


class _Header(NamedTuple):
    row_number: int
    delimiter: str
    cells: list[str]
    is_padded: bool
    """Whether the file puts a space after its delimiters."""


def plain_name(name: str) -> str:
    """What is left of a column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


class CsvTable:
    """The stream must be seekable. Each call of `rows` reads it from its start, and several may be under way."""

    def __init__(self, stream: IO[bytes], dataset: Dataset) -> None:
        self._stream = stream
        self._encoding = dataset.encoding
        self._header = _find_header(self._head(), dataset)
        self.delimiter = self._header.delimiter
        self.header = _column_names(self._header.cells)
        self._quoting = dataset.quoting or (self._quoting_of_tabs() if self.delimiter == "\t" else "quotes")

    def rows(self) -> Iterator[Rows]:
        """In batches of about one chunk. ExportRefused may come at any point, even after the last batch."""
        width, held, has_short_rows = len(self.header), None, False
        # Short rows get padded to the header's width, so a batch is limited in cells too.
        most = _BATCH_CELLS // width
        for (cells, lines, _), ends_inside_a_line in self._batches():
            if self._quoting == "backslashes":
                cells = [list(map(_unescaped, row)) if "\\" in "".join(row) else row for row in cells]
            # A last line with no line end is ordinary, unless it is also the only one that lacks cells.
            whole = cells[:-1] if ends_inside_a_line else cells
            has_short_rows = has_short_rows or min(map(len, whole), default=width) < width
            if ends_inside_a_line and len(cells[-1]) < width and not has_short_rows:
                raise _cut_short(f"line {lines[-1]:,} has {len(cells[-1])} of {width} cells and no line end")
            for start in range(0, len(cells), most):
                if held:
                    yield held
                held = Rows(cells[start : start + most], lines[start : start + most])
        if not held:
            raise ExportRefused("The export has a header and no rows. Check the job that writes it.")
        yield held._replace(is_last=True)

    def _batches(self) -> Iterator[tuple[Rows, bool]]:
        """Each with whether its last row ends the export, with no line end."""
        header, to_skip = self._header.cells, self._header.row_number + 1
        for (cells, lines, _), last_line in self._parsed():
            cells, lines, to_skip = cells[to_skip:], lines[to_skip:], max(to_skip - len(cells), 0)
            ends_inside_a_line = bool(cells) and not last_line.endswith(("\n", "\r"))
            # Files that were joined repeat their header.
            if header in cells or not (all(cells) and all(map(str.strip, map(itemgetter(0), cells)))):
                kept = [bool("".join(row).strip()) and row != header for row in cells]
                cells, lines = list(compress(cells, kept)), list(compress(lines, kept))
                ends_inside_a_line = ends_inside_a_line and kept[-1]
            yield Rows(cells, lines), ends_inside_a_line

    def _parsed(self) -> Iterator[tuple[Rows, str]]:
        """All rows, with the last line of each batch. A row that goes on in the next block waits for it."""
        line, text, tried = 1, "", 0
        for block in chain(self._blocks(), [""]):
            text += block
            # A long row is tried again only when it has grown by a part, so that it is not parsed hundreds of times.
            if block and len(text) - tried < min(tried, MAX_VALUES // 2):
                continue
            if len(text) > MAX_VALUES and self._is_too_large(text):
                raise _too_large(line)
            lines = io.StringIO(text, newline="").readlines()
            rows, used = self._parse(lines, line)
            if rows.cells:
                yield rows, lines[used - 1]
            line, text = line + used, "".join(lines[used:])
            tried = len(text)
        if text:
            raise _cut_short(f"a quote in the row at line {line:,} is never closed")

    def _is_too_large(self, text: str) -> bool:
        """The text starts with one long row, and has little after it."""
        pieces = text.count(self.delimiter) + _count_line_ends(text)
        return pieces > MAX_VALUES or len(text) > MAX_RECORD_BYTES + MAX_VALUES

    def _parse(self, lines: list[str], first_line: int) -> tuple[Rows, int]:
        """The whole rows in these lines, and how many lines they take."""
        with suppress(csv.Error):
            cells = list(csv.reader(lines, strict=True, **self._dialect()))
            if len(cells) == len(lines):
                return Rows(cells, range(first_line, first_line + len(lines))), len(lines)
        reader, cells, starts, used = csv.reader(lines, strict=True, **self._dialect()), [], [], 0
        try:
            for row in reader:
                cells.append(row)
                starts.append(first_line + used)
                used = reader.line_num
        except csv.Error as error:
            if "end of data" not in str(error):
                raise _bad_quotes(first_line + used) from error
        return Rows(cells, starts), used

    def _dialect(self) -> dict[str, Any]:
        quoting = csv.QUOTE_MINIMAL if self._quoting == "quotes" else csv.QUOTE_NONE
        return {"delimiter": self.delimiter, "quoting": quoting, "skipinitialspace": self._header.is_padded}

    def _blocks(self) -> Iterator[str]:
        """The text, in blocks of whole lines."""
        decoder = codecs.getincrementaldecoder(self._encoding)()
        offset, pending, chunk = 0, "", b"start"
        while chunk:
            self._stream.seek(offset)
            chunk = self._stream.read(_CHUNK_BYTES)
            try:
                text = pending + decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                raise self._undecodable(error, offset + len(chunk), at_end=not chunk) from error
            # Files that were joined each keep their byte-order mark.
            text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
            offset += len(chunk)
            # A CR at the very end may be half of a CRLF.
            new = max(len(pending) - 1, 0)
            end = max(text.rfind("\n", new), text.rfind("\r", new, -1)) + 1 if chunk else len(text)
            block, pending = text[:end], text[end:]
            if block:
                yield block
            if len(pending) > MAX_RECORD_BYTES:
                raise _too_large(self._line_at(offset))

    def _head(self) -> str:
        head = ""
        for block in self._blocks():
            head += block
            if len(head) > _HEAD_CHARACTERS or head.count("\n") > 2 * MAX_TITLE_ROWS:
                break
        return head[:_HEAD_CHARACTERS]

    def _quoting_of_tabs(self) -> str:
        """Spreadsheets write tabs with quotes, and COPY writes them with backslashes."""
        line, escape_line, escape, is_spreadsheet = 1, 0, "", False
        for block in self._blocks():
            if "\\" in block:
                if _COPY_NULL.search(block):
                    return "backslashes"
                is_spreadsheet = is_spreadsheet or bool(_NOT_COPY.search(block.replace("\\\\", "_")))
                if not escape and (match := _COPY_ESCAPE.search(block)):
                    escape_line, escape = line + _count_line_ends(block[: match.start()]), match[0]
            if not escape:
                line += _count_line_ends(block)
        if escape and not is_spreadsheet:
            raise ExportRefused(
                f"The export has {escape} in line {escape_line:,}, which may be plain text or an escape. Add "
                '"quoting": "backslashes" to dataset.json if it is the text format of PostgreSQL\'s COPY, '
                'or else "quoting": "quotes".'
            )
        return "quotes"

    def _undecodable(self, error: UnicodeError, offset: int, at_end: bool) -> ExportRefused:
        """`offset` is the end of the chunk that failed."""
        bad = error.object[error.start :] if isinstance(error, UnicodeDecodeError) else b""
        line = self._line_at(offset - len(bad))
        way_out = 'Save it as UTF-8, or name its encoding in dataset.json, such as "encoding": "cp1252".'
        if bad.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            way_out = 'It looks like Excel\'s "Unicode Text": add "encoding": "utf-16" to dataset.json.'
        elif at_end:
            way_out = f"It ends inside a character, so it may be cut short. If it is whole: {way_out}"
        return ExportRefused(f"The export has bytes that are not {self._encoding.upper()} in line {line:,}. {way_out}")

    def _line_at(self, offset: int) -> int:
        """Reads the export again, so that a good one never pays for counting lines."""
        self._stream.seek(0)
        sizes = (min(_CHUNK_BYTES, offset - start) for start in range(0, offset, _CHUNK_BYTES))
        newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        with suppress(UnicodeError):
            for text in codecs.iterdecode(map(self._stream.read, sizes), self._encoding, "replace"):
                line += newlines.decode(text).count("\n")
        return line + len(newlines.decode("", final=True))


def _find_header(head: str, dataset: Dataset) -> _Header:
    """The first row that names the id's columns; if a transform makes the id, the first of the widest rows."""
    if not head.strip():
        raise ExportRefused("The export is empty. Expected CSV with a header row.")
    if "\0" in head[:4]:
        raise ExportRefused('The export looks like UTF-16. Add "encoding": "utf-16-le" or "utf-16-be" to dataset.json.')
    hint = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', head, re.IGNORECASE)
    delimiters = dataset.delimiter or (hint[1] if hint else _DELIMITERS)
    candidates = [
        header
        for delimiter in delimiters
        for header in _first_rows(head, delimiter)
        if _filled(header.cells) and not (hint and header.row_number == 0)
    ]
    wanted = {plain_name(key) for key in dataset.id_keys}
    named = [header for header in candidates if wanted <= set(map(plain_name, header.cells))]
    # With no transform to make the id, a row that spells its name exactly can only be the header.
    certain = [] if dataset.transform else [header for header in named if set(dataset.id_keys) <= set(header.cells)]
    if named := [header for header in named if header in certain or not _is_inside_table(header, candidates)]:
        # A title may be just the id's name, so a row of one cell comes last.
        return min(named, key=lambda header: (_filled(header.cells) == 1, header.row_number, -len(header.cells)))
    likely = _widest(candidates)
    is_other_format = re.match(r'\s*(<|\{\s*"|\[\s*\{)', head)
    if likely and dataset.transform and not is_other_format:
        return likely
    if likely and not is_other_format:
        raise ExportRefused(
            f"The export has no header that names {' and '.join(map(repr, dataset.id_keys))} in its first "
            f"{MAX_TITLE_ROWS} rows. The likeliest is {quote_start(likely.delimiter.join(likely.cells).encode())}. "
            "Write it with a header (COPY needs HEADER), or correct idKey or delimiter in dataset.json."
        )
    raise ExportRefused(
        f"The export is not CSV; it starts with {quote_start(head.encode())}. "
        "Check its address, and format in dataset.json."
    )


def _is_inside_table(row: _Header, candidates: list[_Header]) -> bool:
    """Whether a header and a record seem to stand above the row. Its cell `ID` is then a value, such as Idaho's code.

    Notes above a header often have two cells, so this cannot be told in a table of two columns.
    """
    above = [each for each in candidates if each.delimiter == row.delimiter and each.row_number < row.row_number]
    width = _filled(row.cells)
    if width <= 2 or sum(_filled(each.cells) >= width for each in above) < 2:
        return False
    # A blank row sets notes apart from the table.
    return above[-1].row_number == row.row_number - 1


def _first_rows(head: str, delimiter: str) -> list[_Header]:
    def parsed(**options: Any) -> list[list[str]]:
        return list(islice(csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, **options), MAX_TITLE_ROWS))

    def has_space(row: list[str]) -> bool:
        return any(cell.startswith(" ") for cell in row[1:])

    # Spaces after the delimiters are layout if the header and most rows have them. Otherwise they belong to the cells.
    rows = parsed()
    spaced = [has_space(row) for row in rows if _filled(row) > 1]
    if 2 * sum(spaced) <= len(spaced):
        return [_Header(number, delimiter, row, False) for number, row in enumerate(rows)]
    pairs = zip(parsed(skipinitialspace=True), rows, strict=False)
    return [_Header(number, delimiter, row, has_space(as_typed)) for number, (row, as_typed) in enumerate(pairs)]


def _widest(candidates: list[_Header]) -> _Header | None:
    """The first full row of the shape that most rows share."""
    shapes: dict[tuple[str, int], list[_Header]] = {}
    for header in candidates:
        shapes.setdefault((header.delimiter, len(header.cells)), []).append(header)
    if not shapes:
        return None
    rows = max(shapes.values(), key=lambda rows: (len(rows[0].cells) > 1, len(rows), len(rows[0].cells)))
    # Titles and group names fill fewer cells than the rows below them. A header may leave one column unnamed.
    most = max(_filled(header.cells) for header in rows)
    return next(header for header in rows if _filled(header.cells) >= most - (most > 2 and not header.cells[0]))


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _column_names(cells: list[str]) -> list[str]:
    """Unnamed columns at the end are dropped, and others are named by their number."""
    names = [" ".join(cell.split()) for cell in cells]
    while not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise ExportRefused(f"The export has more than {MAX_COLUMNS:,} columns, the limit. Leave some out.")
    numbers: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if numbers.setdefault(name or f"column{number}", number) != number:
            raise ExportRefused(f"The export has two columns named {quote_start(name.encode())}. Rename one of them.")
    return list(numbers)


def _unescaped(cell: str) -> str:
    if "\\" not in cell:
        return cell
    return "" if cell == r"\N" else _COPY_ESCAPE.sub(lambda escape: _COPY_CHARACTERS[escape[0]], cell)


def _count_line_ends(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n") if "\r" in text else text.count("\n")


def _bad_quotes(line: int) -> ExportRefused:
    return ExportRefused(
        f"The export has text after a closing quote in the row at line {line:,}. Double each quote inside a quoted "
        'cell, or add "quoting": "none" to dataset.json if quotes are plain text in this file.'
    )


def _cut_short(sign: str) -> ExportRefused:
    return ExportRefused(
        f"The export seems cut short: {sign}. It may still be being written: try again later, or correct that line."
    )


def _too_large(line: int) -> ExportRefused:
    return ExportRefused(
        f"In the export, the row at line {line:,} takes more than {MAX_RECORD_BYTES // 2**20} MiB or "
        f"{MAX_VALUES:,} cells or lines, the limit for one record. Look there for a quote that is never closed."
    )
