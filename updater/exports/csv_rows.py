"""Finds the dialect and the header of a CSV or TSV export, and streams the rows below it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, compress, islice, pairwise
from typing import IO, Any, NamedTuple

from updater.errors import ExportRefused
from updater.exports.datasets import Dataset
from updater.exports.limits import MAX_RECORD_BYTES, MAX_VALUES, open_text, quote_start
from updater.values.paths import plain_name

# As many as a spreadsheet has.
MAX_COLUMNS = 16_384
MAX_TITLE_ROWS = 100

_BATCH_SIZE = 64 * 1024
_MAX_PADDED_CELLS = 2**22
_HEAD_SIZE = 512 * 1024
# COPY's text format: `\N` is NULL, and these are all the escapes that it writes.
_COPY_NULL = re.compile(r"(?<![^\t\r\n])\\N(?![^\t\r\n])")
_COPY_ESCAPE = re.compile(r"\\[\\bfnrtv]")
# Signs of a spreadsheet: a backslash that is no escape, CRLF, a doubled quote in a quoted cell, a Windows path.
_NOT_COPY = re.compile(r'\\(?![bfnrtv])|\r|(?<![^\t\n])(?:"[^\t\n"]*""|[A-Z]:\\)')
# MySQL writes `\N` too, but puts a backslash before a real tab or line break, which COPY never does.
_MYSQL_BREAK = re.compile(r"\\[\t\n]")
_COPY_CHARACTERS = {"\\" + letter: character for letter, character in zip("\\bfnrtv", "\\\b\f\n\r\t\v", strict=True)}
# The csv module keeps the character after a backslash, so MySQL's letters are replaced before it reads them.
_MYSQL_LETTERS = {r"\N": "", r"\0": "\0", r"\b": "\b", r"\Z": "\x1a", r"\n": "\\\n", r"\r": "\\\r", r"\t": "\\\t"}
_DIALECTS: dict[str | None, dict[str, Any]] = {
    "backslashes": {"quoting": csv.QUOTE_NONE},
    "none": {"quoting": csv.QUOTE_NONE},
    "mysql": {"escapechar": "\\"},
}

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))


class Rows(NamedTuple):
    cells: list[list[str]]
    """A row may have more or fewer cells than the header."""
    lines: list[int]
    """The line on which each row starts."""
    is_last: bool = False


class _Header(NamedTuple):
    row_number: int
    last_line: int
    delimiter: str
    cells: list[str]
    is_padded: bool
    """Whether the file puts a space after its delimiters."""


def column_key(name: str) -> str:
    """What is left of a column's name without its case, spaces, hyphens and underscores."""
    return plain_name(re.sub(r"[\s-]+", "", name))


class CsvTable:
    """The stream must be seekable. Each call of `rows` reads it from its start, so use one at a time."""

    def __init__(self, stream: IO[bytes], dataset: Dataset) -> None:
        self._stream = stream
        self._dataset = dataset
        with open_text(stream, dataset) as text:
            self._header = _find_header(text.read(_HEAD_SIZE), dataset)
        self.delimiter = self._header.delimiter
        self.header = _column_names(self._header.cells)
        self.named_width = max(number for number, cell in enumerate(self._header.cells, 1) if cell.strip())
        self.quoting = dataset.quoting or (self._quoting_of_tabs() if self.delimiter == "\t" else "quotes")

    def rows(self) -> Iterator[Rows]:
        """In batches, without the blank ones. ExportRefused may come at any point."""
        first, *others = map(str.lower, self._header.cells)
        batch, short_rows, lacks_line_end = None, 0, False
        above: list[str] = []
        for parsed, text in self._parsed():
            # Files that were joined repeat their header, with its byte-order mark.
            is_record = [
                "".join(row).strip()
                and not (row[0].strip('\ufeff"').lower() == first and list(map(str.lower, row[1:])) == others)
                for row in parsed.cells
            ]
            if not (cells := list(compress(parsed.cells, is_record))):
                continue
            if self.quoting == "backslashes" and "\\" in text:
                cells = [list(map(_unescaped, row)) for row in cells]
            if batch:
                yield batch
            batch = Rows(cells, list(compress(parsed.lines, is_record)))
            short_rows += sum(map(self.named_width.__gt__, map(len, cells)))
            if short_rows:
                above = self._refuse_broken_rows(batch, above)
            lacks_line_end = bool(is_record[-1]) and text[-1] not in "\r\n"
        if not batch:
            raise ExportRefused("The export has a header and no rows. Check the job that writes it.")
        # A missing final line end is common. It means a cut only if that row alone also lacks cells.
        if short_rows == 1 and (count := len(batch.cells[-1])) < self.named_width and lacks_line_end:
            raise _cut_short(f"line {batch.lines[-1]:,} has {count} of {self.named_width} cells and no line end")
        yield batch._replace(is_last=True)

    def _parsed(self) -> Iterator[tuple[Rows, str]]:
        """The rows below the header, blank ones too, each batch with its text."""
        line, delimiter, stray_line = self._header.last_line + 1, self.delimiter, 0
        may_be_stray = self.quoting == "quotes" and not self._dataset.quoting and self.named_width > 1
        # Short rows get padded to the header's width, so a wide table has smaller batches.
        size = min(_BATCH_SIZE, _MAX_PADDED_CELLS // len(self.header))
        with open_text(self._stream, self._dataset) as text:
            for _ in range(self._header.last_line):
                text.readline(MAX_RECORD_BYTES)
            while block := text.read(size) + text.readline(MAX_RECORD_BYTES + 1):
                lines = io.StringIO(block, newline="").readlines()
                cells, starts = self._parse_block(lines, text, line)
                for row, (start, end) in zip(cells, pairwise(starts), strict=True) if may_be_stray else ():
                    if '"' in lines[start] and (end - start > 1 or lines[start].count(delimiter) >= len(row)):
                        if self._are_whole_rows(lines[start:end]) and (end - start > 1 or len(row) < self.named_width):
                            stray_line = stray_line or line + start
                        elif delimiter != "\t":
                            # This row needs its quotes, so the file uses quoting. A TSV rarely shows that.
                            may_be_stray, stray_line = False, 0
                            break
                yield Rows(cells, [line + start for start in starts[:-1]]), "".join(lines)
                line += len(lines)
        if stray_line:
            raise ExportRefused(
                f"The export has a quote in line {stray_line:,} that joins what look like separate cells or rows. "
                f"If quotes are plain text in this file, {self._dataset.advice('quoting', 'none')}. "
                f"If they enclose cells, {self._dataset.advice('quoting', 'quotes')}."
            )

    def _parse_block(self, lines: list[str], text: IO[str], first_line: int) -> tuple[list[list[str]], list[int]]:
        """The rows, and where in `lines` each starts and the last ends. Adds the lines that finish the last row."""
        rows, starts, count = [], [0], len(lines)

        def last_row() -> Iterator[str]:
            """Only this row can be long, since the block is short but for its last line."""
            size = cells = 0
            while True:
                size, cells = size + len(lines[-1]), cells + lines[-1].count(self.delimiter) + 1
                if size > MAX_RECORD_BYTES or cells > MAX_VALUES:
                    raise ExportRefused(
                        f"In the export, the row at line {first_line + starts[-1]:,} takes more than "
                        f"{MAX_RECORD_BYTES // 2**20} MiB or {MAX_VALUES:,} cells. "
                        "Look for a quote that is never closed."
                    )
                yield lines[-1]
                if not (line := text.readline(MAX_RECORD_BYTES + 1)):
                    return
                lines.append(line)

        source: Iterator[str] = chain(lines[:-1], last_row())
        if self.quoting == "mysql":
            source = (re.sub(r"\\.", _mysql_letter, line) for line in source)
        options = {"skipinitialspace": self._header.is_padded, **_DIALECTS.get(self.quoting, {})}
        reader = csv.reader(source, delimiter=self.delimiter, strict=True, **options)
        try:
            while starts[-1] < count:
                rows.append(next(reader))
                starts.append(reader.line_num)
        except csv.Error as error:
            row = "".join(lines[starts[-1] : reader.line_num])
            raise self._bad_quotes(first_line + starts[-1], row, is_open="end of data" in str(error)) from error
        return rows, starts

    def _are_whole_rows(self, lines: list[str]) -> bool:
        """Whether the lines fit the header if their quotes are taken for plain text."""
        widths = [line.count(self.delimiter) + 1 for line in lines if line.strip("\r\n")]
        # Between tabs, a stray quote may also swallow rows that lack cells.
        return all(
            self.named_width <= width <= len(self.header) for width in widths[: 1 if self.delimiter == "\t" else None]
        )

    def _bad_quotes(self, line: int, text: str, *, is_open: bool) -> ExportRefused:
        if r"\"" in text and self.quoting != "mysql":
            hint = rf"If it writes a quote as \", like MySQL, {self._dataset.advice('quoting', 'mysql')}."
        else:
            hint = f"If quotes are plain text in this file, {self._dataset.advice('quoting', 'none')}."
        if is_open:
            return ExportRefused(f"{_cut_short(f'a quote in the row at line {line:,} is never closed')} {hint}")
        return ExportRefused(f"The export has text after a closing quote in the row at line {line:,}. {hint}")

    def _refuse_broken_rows(self, rows: Rows, above: list[str]) -> list[str]:
        """Some programs leave off empty cells, so two short rows are one only if the second also lacks its number.

        `above` is the last row of several cells before these, and the result is the same for the next batch.
        """
        for row, line in zip(rows.cells, rows.lines, strict=True):
            if len(row) == 1:
                continue
            is_rest = len(above) + len(row) - 1 == self.named_width and len(above) > 1
            if is_rest and above[0].strip().isdigit() and not row[0].strip().isdigit():
                raise ExportRefused(
                    f"The export has the rest of a row in line {line:,}: a cell before it holds a line break, and is "
                    "not in quotes. Write the file with quotes. If these are two rows, give each all of its cells."
                )
            above = row
        return above

    def _quoting_of_tabs(self) -> str:
        """Spreadsheets write tabs with quotes, and COPY writes them with backslashes."""
        line, mysql_line, escape, has_null, is_spreadsheet = 1, 0, "", False, False
        with open_text(self._stream, self._dataset) as text:
            while block := text.read(_BATCH_SIZE) + text.readline(MAX_RECORD_BYTES):
                if "\\" in block:
                    plain = block.replace("\\\\", "__")
                    has_null = has_null or bool(_COPY_NULL.search(block))
                    is_spreadsheet = is_spreadsheet or (not has_null and bool(_NOT_COPY.search(plain)))
                    if not mysql_line and (match := _MYSQL_BREAK.search(plain)):
                        mysql_line = line + block.count("\n", 0, match.start())
                    if not escape and (match := _COPY_ESCAPE.search(block)):
                        escape_line = line + block.count("\n", 0, match.start())
                        escape = f"{match[0]} in line {escape_line:,}"
                line += block.count("\n")
        if has_null and mysql_line:
            raise ExportRefused(
                f"The export has a backslash before a tab or line break in line {mysql_line:,}. "
                f"If MySQL wrote it, {self._dataset.advice('quoting', 'mysql')}. "
                f"If backslashes are plain text in this file, {self._dataset.advice('quoting', 'quotes')}."
            )
        if has_null:
            return "backslashes"
        if escape and not is_spreadsheet:
            raise ExportRefused(
                f"The export has {escape}, which may be plain text or an escape. For the text format of PostgreSQL's "
                f"COPY, {self._dataset.advice('quoting', 'backslashes')}. "
                f"Otherwise {self._dataset.advice('quoting', 'quotes')}."
            )
        return "quotes"


def _find_header(head: str, dataset: Dataset) -> _Header:
    """The first row that names the id's columns; if a transform makes the id, the first of the widest rows."""
    if not head.strip():
        raise ExportRefused("The export is empty. Expected CSV with a header row.")
    hint = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', head, re.IGNORECASE)
    candidates = [
        header
        for delimiter in dataset.delimiter or (hint[1] if hint else ",;\t|")
        for header in _first_rows(head, delimiter=delimiter, **_DIALECTS.get(dataset.quoting, {}))
        if _filled(header.cells) and not (hint and header.row_number == 0)
    ]
    wanted = set(map(column_key, dataset.id_keys))
    named = [header for header in candidates if wanted <= set(map(column_key, header.cells))]
    # With no transform to make the id, a row that spells its name exactly can only be the header.
    certain = [] if dataset.transform else [header for header in named if set(dataset.id_keys) <= set(header.cells)]
    if named := [header for header in named if header in certain or not _is_inside_table(header, candidates)]:
        # A title may be just the id's name, so a row of one cell comes last.
        return min(named, key=lambda header: (_filled(header.cells) == 1, header.row_number, -len(header.cells)))
    likely = _widest(candidates)
    if not likely or re.match(r'\s*(<|\{\s*"|\[\s*\{)|.{0,3}\0', head):
        raise ExportRefused(
            f"The export is not CSV; it starts with {quote_start(head.encode())}. Check its format and encoding."
        )
    if dataset.transform:
        return likely
    raise ExportRefused(
        f"The export has no header that names {' and '.join(map(repr, dataset.id_keys))} in its first "
        f"{MAX_TITLE_ROWS} rows. The likeliest is {quote_start(likely.delimiter.join(likely.cells).encode())}. "
        "Write it with a header (COPY needs HEADER), or correct "
        + ("--key, or add --set delimiter=X." if dataset.takes_flags else "idKey or delimiter in dataset.json.")
    )


def _first_rows(head: str, **dialect: Any) -> list[_Header]:
    def parsed(*, is_padded: bool) -> list[_Header]:
        reader = csv.reader(io.StringIO(head, newline=""), skipinitialspace=is_padded, **dialect)
        rows = enumerate(islice(reader, MAX_TITLE_ROWS))
        return [_Header(number, reader.line_num, dialect["delimiter"], row, is_padded) for number, row in rows]

    def has_space(row: _Header) -> bool:
        return any(cell.startswith(" ") for cell in row.cells[1:])

    # Spaces after the delimiters are layout if the header and most rows have them. Otherwise they belong to the cells.
    rows = parsed(is_padded=False)
    spaced = [has_space(row) for row in rows if _filled(row.cells) > 1]
    if 2 * sum(spaced) <= len(spaced):
        return rows
    return [padded if has_space(row) else row for padded, row in zip(parsed(is_padded=True), rows, strict=False)]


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
    """A column with no name is named by its number."""
    if len(cells) > MAX_COLUMNS:
        raise ExportRefused(f"The export has more than {MAX_COLUMNS:,} columns, the limit. Leave some out.")
    numbers: dict[str, int] = {}
    for number, cell in enumerate(cells, 1):
        if numbers.setdefault(" ".join(cell.split()) or f"column{number}", number) != number:
            raise ExportRefused(f"The export has two columns named {quote_start(cell.encode())}. Rename one of them.")
    return list(numbers)


def _unescaped(cell: str) -> str:
    return "" if cell == r"\N" else _COPY_ESCAPE.sub(lambda escape: _COPY_CHARACTERS[escape[0]], cell)


def _mysql_letter(escape: re.Match[str]) -> str:
    return _MYSQL_LETTERS.get(escape[0], escape[0])


def _cut_short(sign: str) -> ExportRefused:
    return ExportRefused(
        f"The export seems cut short: {sign}. It may still be being written: try again later, or correct that line."
    )
