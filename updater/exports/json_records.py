"""Streams the records of a JSON array, of an array inside an envelope, or of JSON Lines."""

import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import accumulate, chain, islice, takewhile
from typing import IO, Any

import ijson  # type: ignore[import-untyped]
import msgspec

from updater.errors import ExportRefused
from updater.exports.datasets import Dataset
from updater.exports.limits import MAX_DEPTH, MAX_RECORD_BYTES, MAX_VALUES, open_text, quote_start
from updater.values.paths import field_paths, find_name

_CHUNK_SIZE = 64 * 1024
_EXPECTED = "Expected a JSON array of records, [{...}, {...}], or JSON Lines with one whole record on each line."
_MAX_DIGITS = sys.get_int_max_str_digits() or 4300
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_MAX_PAGING_MEMBERS = 10_000
# The members by which APIs point to their next page, say that there is one, or number their pages.
_PAGING = re.compile(
    r"(?P<parent>(.*\.)??)((_?links?|meta|info|pages?|paging|pagination|page_?info|response_metadata|(hydra:)?view)\.)*"
    r"((@odata\.|hydra:|__)?next_?(page|records)?_?(link|ur[li]|cursor|token|offset)?(\.(href|link|ur[li]|after))?"
    r"|continuation_?token|(?P<cursor>cursor)"
    r"|(?P<more>has_?(more|next)_?(page)?|more|exceededTransferLimit)|(?P<last>(is_?)?last|is_?last_?page|done)"
    r"|(?P<page>(current_?)?page)|(?P<pages>(total_?|nb_?|num_?)?pages|last_?page|page_?count)"
    r"|(?P<records>total_?(count|results|items|records|elements)|numFound|nbHits|@odata\.count)"
    r"|(?P<total>count|total)|(?P<window>offset|skip|limit|start_?at|max_?results|per_?page|page_?size))",
    re.IGNORECASE,
)
# Some list their links: "links": [{"rel": "next", "href": "..."}].
_BEFORE_LINKS = re.compile(r'"_?links?"\s*:\s*$', re.IGNORECASE)

DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
decode = msgspec.json.Decoder(float_hook=Decimal).decode


class OverLimit(ValueError):
    """Its message says what a record does, such as "nests more than 100 levels deep"."""


DECODE_ERRORS = (ijson.JSONError, msgspec.DecodeError, ValueError, ArithmeticError)


def read_json_records(stream: IO[bytes], dataset: Dataset) -> Iterator[object]:
    """Yields each element, object or not, with fractions as Decimal. ExportRefused may come even after the last."""
    with open_text(stream, dataset) as text:
        head = next(filter(None, map(str.lstrip, _chunks(text))), "")
    if not head:
        raise ExportRefused(f"The export is empty. {_EXPECTED}")
    start = quote_start(head.encode())
    if not head.startswith(("[", "{")):
        advice = "" if head.startswith("<") else f" If it is CSV or TSV, {dataset.advice('format', 'csv')}."
        raise ExportRefused(f"The export is not JSON records; it starts with {start}. {_EXPECTED}{advice}")
    if dataset.records_at and head.startswith("["):
        raise ExportRefused("The export is a plain array, with no envelope. Remove recordsAt.")
    if dataset.records_at or head.startswith("["):
        yield from _array_records(stream, dataset, start)
    else:
        yield from _line_records(stream, dataset, start)


def find_records(stream: IO[bytes], dataset: Dataset) -> str | None:
    """The path of the array in the export's first object that likeliest holds the records."""
    likely = None
    with suppress(ExportRefused, *DECODE_ERRORS), open_text(stream, dataset) as text:
        events = _events(_chunks(text))
        for path, event, _ in takewhile(("", "end_map", None).__ne__, events):
            if event == "start_array":
                items = takewhile((path, "end_array", None).__ne__, events)
                fields = {inner[len(f"{path}.item.") :] for inner, _, _ in islice(items, 500)} - {""}
                if find_name(dataset.id_key, fields):
                    return path
                if fields and not likely:
                    likely = path
                deque(items, maxlen=0)
    return likely


def next_page(stream: IO[bytes]) -> list[object]:
    """The values that point to a next page, if the export is one envelope. Faults are left for the reader to name."""
    with suppress(ExportRefused, *DECODE_ERRORS), open_text(stream, Dataset()) as text:
        if text.read(1024).lstrip().startswith("{"):
            text.seek(0)
            envelopes = list(islice(_envelopes(text), 2))
            return list(envelopes[0][1].values()) if len(envelopes) == 1 and envelopes[0][0] else []
    return []


def decode_within_limits(text: str) -> Any:
    """Raises one of DECODE_ERRORS."""
    if len(text) > MAX_VALUES or text.count("[") + text.count("{") > MAX_DEPTH:
        deque(_within_limits((text[at : at + _CHUNK_SIZE] for at in range(0, len(text), _CHUNK_SIZE)), 0), maxlen=0)
    return decode(text)


def _array_records(stream: IO[bytes], dataset: Dataset, start: str) -> Iterator[object]:
    """Several arrays, or several envelopes, in a row are the pages of one export."""
    path = [*dataset.records_at.split("."), "item"] if dataset.records_at else ["item"]
    count = 0
    with open_text(stream, dataset) as text:
        source = ijson.from_iter(_within_limits(_chunks(text), len(path)))
        try:
            for count, record in enumerate(ijson.items(source, ".".join(path), multiple_values=True), 1):  # noqa: B007
                yield record
        except DECODE_ERRORS as error:
            # ijson fails alike on half of a surrogate pair. Any other such error is for open_text to name.
            if isinstance(error, UnicodeError) and not re.search(rb"\xed[\xa0-\xbf]", getattr(error, "object", b"")):
                raise
            raise _unreadable(error, f"record {count + 1:,}") from error
    if dataset.records_at:
        _check_envelopes(stream, dataset, start, count)
    if not count:
        what = f"has an empty array at {dataset.records_at!r}" if dataset.records_at else "is an empty array"
        raise ExportRefused(f"The export {what}. Check the job that writes it.")


def _check_envelopes(stream: IO[bytes], dataset: Dataset, start: str, count: int) -> None:
    """Each must hold the records once, and the last must not point to more."""
    paging: dict[str, object] = {}
    with open_text(stream, dataset) as text:
        for number, (arrays, paging) in enumerate(_envelopes(text, dataset.records_at, count), 1):  # noqa: B007
            if arrays.count(dataset.records_at or "") > 1:
                raise ExportRefused(f"The export has several arrays at {dataset.records_at!r}. Have it write one.")
            if dataset.records_at not in arrays:
                others = f" It has arrays at {', '.join(repr(path[:60]) for path in arrays[:5])}." if arrays else ""
                where = f" in its page {number:,}." if number > 1 else f"; it starts with {start}."
                raise ExportRefused(
                    f"The export has no array at {dataset.records_at!r}{where}{others} Check the export, and recordsAt."
                )
    if paging:
        # The value stays out of the message, since an address or a cursor may hold a secret.
        raise ExportRefused(
            f"The export is only a part: its {next(iter(paging))!r} says that there is a next page, which cannot be "
            "followed. Give the API's URL if its pages hold the next one's address, or else put all pages in one file. "
            "If the export is whole, remove that member."
        )


def _line_records(stream: IO[bytes], dataset: Dataset, start: str) -> Iterator[object]:
    """JSON Lines, unless the first objects prove to be envelopes."""
    records, first, refusal = _lines(stream, dataset), list[Any](), None
    try:
        first.extend(islice(records, 2))
    except ExportRefused as error:
        if first:
            raise
        refusal = str(error)
    has_id = any(_has_id(each, dataset) for each in first)
    lists = [member for each in first[:1] for member in each.values() if member and isinstance(member, list)]
    is_around_records = any(_has_id(items[0], dataset) for items in lists)
    if len(first) == 1 and (is_around_records or not has_id):
        refusal = (
            f"The export is a single object, which does not look like one record with the key {dataset.id_key!r}: "
            f"{start}. {_EXPECTED} If it is the only record, put it between [ and ]."
        )
    elif is_around_records and not has_id and not dataset.transform:
        refusal = f"The export's lines are objects around its records. {_EXPECTED}"
    if refusal:
        path = find_records(stream, dataset)
        advice = f" To read the array of objects inside it, {dataset.advice('recordsAt', path[:200])}." if path else ""
        raise ExportRefused(refusal + advice)
    yield from chain(first, records)


def _has_id(value: object, dataset: Dataset) -> bool:
    return isinstance(value, dict) and find_name(dataset.id_key, field_paths(value)) is not None


def _lines(stream: IO[bytes], dataset: Dataset) -> Iterator[Any]:
    with open_text(stream, dataset) as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_BYTES + 4 * _CHUNK_SIZE), ""), 1):
            try:
                if not line.isspace():
                    yield decode_within_limits(line)
            except DECODE_ERRORS as error:
                if "truncated" in str(error) and line.endswith(("\n", "\r")):
                    # msgspec says the same of half a surrogate pair at the end of a line.
                    said = f"The export's line {number:,} ends inside a record or an escaped character."
                    raise ExportRefused(f"{said} {_EXPECTED}") from error
                raise _unreadable(error, f"line {number:,}", is_cut=line[-1] in "-+.eE") from error


def _events(chunks: Iterable[str]) -> Iterator[tuple[str, str, object]]:
    """The path, kind and value of each token."""
    yield from ijson.parse(ijson.from_iter(_within_limits(chunks, MAX_DEPTH)), multiple_values=True)


def _without_items(chunks: Iterable[str]) -> Iterator[str]:
    """The same JSON with all arrays emptied but those of links, so that the records need no parsing."""
    depth = in_string = 0
    escape = tail = ""
    for chunk in chunks:
        # With these two escapes respelled, each quote starts or ends a string. A chunk may end inside an escape.
        plain = (escape + chunk).replace(r"\\", r"\u005c").replace(r"\"", r"\u0022")
        escape, kept = "\\" * plain.endswith("\\"), []
        for piece in re.split(r"([\[\]])", plain.removesuffix(escape)):
            if piece == "]" and depth and not in_string:
                depth -= 1
            is_emptied = piece == "[" and not in_string and (depth > 0 or not _BEFORE_LINKS.search(tail))
            if not depth:
                kept.append(piece)
                tail = (tail + piece)[-100:]
            depth += is_emptied
            in_string = (in_string + piece.count('"')) % 2
        if text := "".join(kept):
            yield text


def _envelopes(
    text: IO[str], records_at: str | None = None, count: int = 0
) -> Iterator[tuple[list[str], dict[str, object]]]:
    """The paths of each one's arrays, and its members that point to a page beyond the `count` records read."""
    arrays: list[str] = []
    members: dict[re.Match[str], object] = {}
    depth = number = 0
    for path, event, value in _envelope_events(text, records_at):
        depth += (event == "start_map") - (event == "end_map")
        is_member = event in ("string", "number", "boolean", "null") and len(path) < 100
        if not depth:
            number += 1
            yield arrays, _pointers(members, [records_at] if records_at else arrays, count, number)
            arrays, members = [], {}
        elif event == "start_array" and len(arrays) < MAX_VALUES:
            arrays.append(path)
        elif is_member and len(members) < _MAX_PAGING_MEMBERS and (match := _PAGING.fullmatch(path)):
            members[match] = value


def _envelope_events(text: IO[str], records_at: str | None) -> Iterator[tuple[str, str, object]]:
    """The tokens outside arrays. A listed link to the next page comes as the member `next` of its array."""
    events = _events(_without_items(_chunks(text)))
    for path, event, value in events:
        yield path, event, value
        if event != "start_array":
            continue
        address = relation = None
        for inner, inner_event, inner_value in takewhile((path, "end_array", None).__ne__, events):
            name = inner.removeprefix(f"{path}.item")
            if name in (".rel", ".relation"):
                relation = inner_value
            elif name in (".href", ".url"):
                address = inner_value
            elif inner_event == "end_map" and not name:
                if relation == "next" and path != records_at:
                    yield f"{path}.next", "string", address
                address = relation = None


def _pointers(members: dict[re.Match[str], object], arrays: list[str], count: int, number: int) -> dict[str, object]:
    """Only a member at the top, or in an object around the records, is about pages. `schedule.next` is not.

    `number` is the envelope's place in the export, from 1. An API may count from 0, or leave its page unnumbered.
    """
    relevant = [match for match in members if any(path.startswith(match["parent"]) for path in ["", *arrays])]
    page = max([number, *(_whole(members[match]) for match in relevant if match["page"])])
    has_window = any(match["window"] or match["page"] for match in relevant)
    has_count = any(match["records"] or match["total"] for match in relevant)
    # A total may be an estimate, and a plain cursor that of this page. They decide only where nothing says more.
    hints_decide = all(any(match.group("records", "total", "cursor", "window", "page")) for match in relevant)
    # A plain total may be a sum of money. With no offset or page, it gives way to a count that is named for records.
    total_counts_records = has_window or not any(match["records"] for match in relevant)
    pointers: dict[str, object] = {}
    for match in relevant:
        value = members[match]
        if (match["more"] and value is False) or (match["last"] and value is True):
            # Some APIs give a cursor on their last page too.
            return {}
        if match["last"]:
            value = value is False
        elif match["pages"]:
            # By itself, it may count the pages of a book.
            value = (has_window or has_count) and page < _whole(value)
        elif match["records"] or match["total"]:
            value = hints_decide and (total_counts_records or bool(match["records"])) and count < _whole(value)
        elif match["cursor"]:
            value = hints_decide and value
        if value and not (match["page"] or match["window"]):
            pointers[match[0]] = value
    return pointers


def _whole(value: object) -> int:
    """Some APIs quote their numbers. Anything else is 0."""
    return int(str(value)) if re.fullmatch(r"[0-9]{1,18}", str(value)) else 0


def _chunks(text: IO[str]) -> Iterator[str]:
    return iter(partial(text.read, _CHUNK_SIZE), "")


def _within_limits(chunks: Iterable[str], record_depth: int) -> Iterator[bytes]:
    """Raises OverLimit before a parser gets the chunk. Sizes are counted in whole chunks, so a little more may pass.

    ijson has no limits of its own. Deep nesting takes it gigabytes, and an overlong integer crashes the process.
    """
    depth = size = values = in_string = 0
    escape = tail = first_bracket = b""
    for chunk in map(str.encode, chunks):
        # Without its escapes, every other piece between quotes is outside a string. A chunk may end inside either.
        unescaped = (escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"") if escape or b"\\" in chunk else chunk
        pieces = unescaped.split(b'"')
        outside = b"".join(pieces[in_string::2]).translate(DIGITS_AS_ZEROS)
        in_string, escape = (in_string + len(pieces) - 1) % 2, b"\\" * unescaped.endswith(b"\\")
        brackets, commas = outside.translate(None, _ALL_BUT_BRACKETS), outside.count(b",")
        depths = list(accumulate(memoryview(brackets.translate(_DEPTH_STEPS)).cast("b"), initial=depth))
        if min(depths) <= record_depth and (brackets or commas):
            size = values = 0
        else:
            size, values = size + len(chunk), values + commas + len(brackets) // 2
        if max(depths) > MAX_DEPTH + record_depth:
            raise OverLimit(f"nests more than {MAX_DEPTH} levels deep")
        if size > MAX_RECORD_BYTES or values > MAX_VALUES:
            raise OverLimit(f"takes more than {MAX_RECORD_BYTES // 2**20} MiB or {MAX_VALUES:,} values")
        if b"0" * (_MAX_DIGITS + 1) in tail + outside:
            raise OverLimit(f"has a number of more than {_MAX_DIGITS:,} digits")
        # ijson would pass over an object, such as an error, that follows pages which are arrays.
        first_bracket = first_bracket or brackets[:1]
        if 0 in depths and (0, ord("{" if first_bracket == b"[" else "[")) in zip(depths, brackets, strict=False):
            raise ValueError("an array and an object follow each other")
        depth, tail = depths[-1], (tail + outside)[-_MAX_DIGITS:]
        yield chunk
    if depth > 0 or in_string:
        raise ValueError("truncated")


def _unreadable(error: Exception, place: str, *, is_cut: bool = False) -> ExportRefused:
    if isinstance(error, OverLimit):
        return ExportRefused(f"A record of the export, at {place} or soon after, {error}. Split or simplify it.")
    # The lines after the first quote the export.
    cause = re.sub(r"^(\w+ error|JSON is malformed): |\.?(\n.*)+| \(byte \d+\)", "", str(error))
    if is_cut or "truncated" in cause:
        return ExportRefused(f"The export is cut short at {place}. It may still be being written: try again later.")
    if isinstance(error, ArithmeticError):
        cause = "a number is out of range"
    elif isinstance(error, UnicodeDecodeError) or "surrogate" in cause:
        cause = "a text has half of a surrogate pair, as when it is cut inside an emoji"
    elif re.match("invalid char(acter$| in json)", cause):
        cause = "a character that starts no value (JSON has no NaN or Infinity, so write null)"
    return ExportRefused(f"The export has invalid JSON at {place}: {cause}. Correct it where the export is written.")
