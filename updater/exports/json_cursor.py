"""Walks through a JSON text of any size: the elements of its arrays, and the members of an envelope."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import IO, Any, Protocol

import msgspec

from updater.errors import ExportRefused
from updater.exports.json_boundaries import (
    TooDeep,
    check_value_count,
    element_end,
    likely_last_separator,
    looks_shallow,
    only_brackets,
    scalar_end,
)
from updater.exports.json_errors import (
    EXPECTED,
    UNREADABLE,
    cut_short,
    error_offset,
    half_a_character,
    hides_half_a_character,
    ran_out,
    syntax_error,
    too_large,
    unreadable,
)
from updater.exports.limits import MAX_DEPTH, MAX_RECORD_BYTES, MAX_VALUES, quote_start

# A buffer grows past this only under one long record, which must not be built before its size is known.
LONG_BYTES = 2 * MAX_VALUES

decode = msgspec.json.Decoder(float_hook=Decimal).decode


class Decoder(Protocol):
    """Stands in for `decode` on one record, and on an array of records."""

    def one(self, text: bytes) -> Any: ...

    def many(self, text: bytes) -> Any: ...


class Cursor:
    """Moves through one JSON text, holding only the value that it stands at."""

    def __init__(self, stream: IO[bytes], pending: bytes, offset: int, chunk_bytes: int) -> None:
        self._stream = stream
        self._chunk_bytes = chunk_bytes
        self._pending = pending
        self.offset = offset
        """Where `_pending` starts in the export."""
        self.count = 0
        """Elements read so far, without those that were skipped."""
        self._skipping: str | None = None
        self._closed = False

    def peek(self) -> bytes:
        """Skips white space, and gives the next byte. It is empty at the end of the export."""
        while True:
            self._drop(len(self._pending) - len(self._pending.lstrip()))
            if self._pending or not self._read_more():
                return self._pending[:1]

    def check_nothing_follows(self, whole: str) -> None:
        end = self.offset
        if self.peek():
            raise ExportRefused(
                f"The export goes on after its {whole} closes at byte {end:,}, "
                f"with {quote_start(self._pending)}. {EXPECTED}"
            )

    def members(self, parents: tuple[str, ...] = ()) -> Iterator[str]:
        """Walks an object and the objects in it. At each other value, stops and yields its dotted path.

        The caller must read or skip an array before it asks for the next path.
        """
        if len(parents) >= MAX_DEPTH:
            raise unreadable(TooDeep(), self._place_in_envelope(), b"")
        self._take(self._expect(b"{"))
        follows = self._take(b"}") if self.peek() == b"}" else b","
        while follows == b",":
            self._expect(b'"')
            path = (*parents, str(self._scalar()))
            self._take(self._expect(b":"))
            if (opening := self.peek()) == b"{":
                yield from self.members(path)
            else:
                yield ".".join(path)
                if opening != b"[":
                    self._scalar()
            follows = self._take(self._expect(b",", b"}"))

    def skip_array(self, path: str) -> None:
        records, self.count, self._skipping = self.count, 0, path[:60]
        for _ in self.elements():
            pass
        self.count, self._skipping = records, None

    def elements(self, decoder: Decoder | None = None) -> Iterator[list[object]]:
        """Reads an array: many elements in one call where it can, and singly where it must or to place an error."""
        self._take(self._expect(b"["))
        self._closed = self.peek() == b"]"
        if self._closed:
            self._take(b"]")
        while not self._closed:
            if many := self._take_many(decoder.many if decoder else decode):
                yield many
            else:
                yield from self._take_each()
            if self._closed:
                break
            oversized = len(self._pending) > MAX_RECORD_BYTES
            has_more = self._read_more()
            if oversized or not has_more:
                yield from self._take_each()
                if not self._closed and (not has_more or len(self._pending) > MAX_RECORD_BYTES):
                    raise self._unfinished()

    def _take_many(self, decode_array: Callable[[bytes], Any]) -> list[object]:
        if len(self._pending) > LONG_BYTES:
            return []
        # A wrong guess does no harm: only a run of whole elements parses as an array.
        brackets = only_brackets(self._pending)
        comma = likely_last_separator(self._pending, brackets)
        if comma is None or not looks_shallow(brackets):
            return []
        try:
            elements: list[object] = decode_array(b"[%b]" % self._pending[:comma])
        except UNREADABLE:
            return []
        self.count += len(elements)
        self._drop(comma + 1)
        return elements

    def _take_each(self) -> Iterator[list[object]]:
        data, start, text = self._pending, 0, b""
        if len(data) > LONG_BYTES and ran_out(syntax_error(data)):
            return
        batch, batch_start = [], 0
        try:
            while not self._closed and (end := element_end(data, start)) is not None:
                self._closed = data.startswith(b"]", end)
                # A stray brace stays in the text, for the decoder to name.
                text = data[start : end + data.startswith(b"}", end)]
                if len(text.strip()) > MAX_RECORD_BYTES:
                    raise too_large(self._place(start), text)
                check_value_count(text)
                batch.append(decode(text))
                self.count += 1
                start = end + 1
                if start - batch_start > self._chunk_bytes:
                    yield batch
                    batch, batch_start = [], start
        except UNREADABLE as error:
            if hides_half_a_character(error, text):
                raise half_a_character(self._place(start)) from error
            raise unreadable(error, self._place(start + error_offset(error)), data[start:]) from error
        self._drop(start)
        yield batch

    def _unfinished(self) -> ExportRefused:
        """A lost quote or bracket also hides the end of a record, so a syntax error is named first."""
        error = syntax_error(self._pending)
        if error and not ran_out(error):
            return unreadable(error, self._place(error_offset(error)), self._pending)
        if len(self._pending) > MAX_RECORD_BYTES:
            return too_large(self._place(0), self._pending)
        return cut_short(self._place(len(self._pending)))

    def _scalar(self) -> object:
        while (end := scalar_end(self._pending)) is None:
            if self._pending.startswith((b",", b":", b"]", b"}")):
                raise self._unexpected("a value")
            if len(self._pending) > MAX_RECORD_BYTES:
                raise too_large(f"a value of {self._place_in_envelope()}", self._pending)
            if not self._read_more():
                raise cut_short(self._place_in_envelope())
        try:
            return decode(self._take(self._pending[:end]))
        except UNREADABLE:
            raise self._unexpected("a valid JSON value to end here") from None

    def _expect(self, *marks: bytes) -> bytes:
        if not (found := self.peek()):
            raise cut_short(self._place_in_envelope())
        if found not in marks:
            raise self._unexpected(" or ".join(mark.decode() for mark in marks))
        return found

    def _unexpected(self, wanted: str) -> ExportRefused:
        return ExportRefused(
            f"The export has invalid JSON in {self._place_in_envelope()}: expected {wanted}, before "
            f"{quote_start(self._pending)}. Correct it where the export is written."
        )

    def _read_more(self) -> bool:
        more = self._stream.read(next_read_size(self._pending, self._chunk_bytes))
        self._pending += more
        return bool(more)

    def _take(self, text: bytes) -> bytes:
        self._drop(len(text))
        return text

    def _drop(self, size: int) -> None:
        self._pending = self._pending[size:]
        self.offset += size

    def _place(self, position: int) -> str:
        number = f"{self.count + 1:,}"
        name = f"record {number}" if self._skipping is None else f"element {number} of {self._skipping!r}"
        return f"{name} (byte {self.offset + position:,})"

    def _place_in_envelope(self) -> str:
        return f"its envelope (byte {self.offset:,})"


def next_read_size(pending: bytes, chunk_bytes: int) -> int:
    """Doubles the buffer under a long record, so that it is scanned only a few times, and stops near the limit."""
    return max(chunk_bytes, min(len(pending), MAX_RECORD_BYTES - len(pending)))
