"""The ids and hashes of a million records, in about 40 MB."""

import re
import zlib
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, compress, islice
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from updater.search.engine import Json

NOT_FOUND = -1
# Stands for the hash of a raw record that has none, and so must always be converted.
NO_HASH = 0
PAGE_ROWS = 5000
UNWRITABLE = (TypeError, ValueError, RecursionError)

encode = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="deterministic").encode


def hash_raw(raw: object) -> int:
    try:
        return xxh3_64_intdigest(encode(raw))
    except UNWRITABLE:
        return NO_HASH


def hash_document(document_id: str, document: Json) -> int:
    """The same for any order of keys. Raises one of UNWRITABLE for what JSON cannot hold."""
    try:
        return xxh3_64_intdigest(_encode_sorted((document_id, document)))
    except TypeError:
        # Only text keys can be sorted, and a transform may use numbers.
        return xxh3_64_intdigest(encode((document_id, document)))


class HashIndex:
    """Finds the last row that holds a hash. It takes a tenth of the memory of a dict."""

    def __init__(self, hashes: "array[int]") -> None:
        self._hashes = hashes
        self._mask = mask = (1 << (2 * len(hashes)).bit_length()) - 1
        self._slots = slots = array("i", [NOT_FOUND]) * (mask + 1)
        # The rows whose hash comes again in a later one.
        self.repeated = array("i")
        for row, value in enumerate(hashes):
            slot = value & mask
            while (taken := slots[slot]) >= 0:
                if hashes[taken] == value:
                    self.repeated.append(taken)
                    break
                slot = (slot + 1) & mask
            slots[slot] = row

    def find(self, value: int) -> int:
        slot = value & self._mask
        while (row := self._slots[slot]) >= 0 and self._hashes[row] != value:
            slot = (slot + 1) & self._mask
        return row


class Changes(NamedTuple):
    """`changed` is None when only the ids of the former index are known."""

    added: int
    changed: int | None
    removed: int


class RecordHashes:
    """A row for each record: its id, a hash of it as it was read, and a hash of the document that it became."""

    def __init__(self) -> None:
        # Python's own hash, which differs between processes and so is never stored.
        self.id_hashes = array("q")
        self.raw_hashes = array("Q")
        self.document_hashes = array("Q")
        self._packed_ids: list[bytes] = []

    def __len__(self) -> int:
        return len(self.id_hashes)

    def extend(self, ids: list[str], raw_hashes: Iterable[int], document_hashes: Iterable[int]) -> None:
        self._packed_ids.append(_pack_ids(ids))
        self.id_hashes.extend(map(hash, ids))
        self.raw_hashes.extend(raw_hashes)
        self.document_hashes.extend(document_hashes)
        vars(self).pop("by_id", None)

    @cached_property
    def by_id(self) -> HashIndex:
        """Look up `hash(id)`."""
        return HashIndex(self.id_hashes)

    def ids(self) -> Iterator[str]:
        return chain.from_iterable(map(_unpack_ids, self._packed_ids))

    def keep_only(self, keep: bytes | bytearray) -> None:
        """Drops the rows whose byte in `keep` is 0. Each column is replaced, so a shallow copy keeps all its rows."""
        vars(self).pop("by_id", None)
        ids = compress(self.ids(), keep)
        self._packed_ids = list(map(_pack_ids, iter(lambda: list(islice(ids, PAGE_ROWS)), [])))
        self.id_hashes = _kept(self.id_hashes, keep)
        self.raw_hashes = _kept(self.raw_hashes, keep)
        self.document_hashes = _kept(self.document_hashes, keep)

    def pages(self) -> Iterator[tuple[bytes, "array[int]", "array[int]"]]:
        """The packed ids and the hashes of some rows at a time, as `add_page` takes them."""
        start = 0
        for packed in self._packed_ids:
            end = start + len(_unpack_ids(packed))
            yield packed, self.raw_hashes[start:end], self.document_hashes[start:end]
            start = end

    def add_page(self, packed_ids: bytes, raw_hashes: "array[int]", document_hashes: "array[int]") -> None:
        self._packed_ids.append(packed_ids)
        self.id_hashes.extend(map(hash, _unpack_ids(packed_ids)))
        self.raw_hashes.extend(raw_hashes)
        self.document_hashes.extend(document_hashes)
        vars(self).pop("by_id", None)


def _kept(column: "array[int]", keep: bytes | bytearray) -> "array[int]":
    # Copied a run at a time, since few rows are dropped.
    kept = array(column.typecode)
    for run in re.finditer(rb"[^\0]+", keep):
        kept += column[run.start() : run.end()]
    return kept


def _pack_ids(ids: list[str]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(ids), 1)


def _unpack_ids(packed: bytes) -> list[str]:
    ids: list[str] = msgspec.msgpack.decode(zlib.decompress(packed))
    return ids
