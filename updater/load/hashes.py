"""The ids and hashes of a million records in about 40 MB, and their store in `updater-hashes-<alias>`."""

import base64
import contextlib
import hashlib
import logging
import re
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128

from updater.background import batched, map_ahead
from updater.errors import ServiceError
from updater.search.aliases import Index
from updater.search.bulk import send_bulk
from updater.search.engine import Engine, EngineError, Json
from updater.search.reading import Place, get_documents
from updater.values.parsing import encode_json, encode_sorted_json

log = logging.getLogger(__name__)

NOT_FOUND = -1
# Marks a raw record that was not hashed. Such a record is always converted.
NO_HASH = 0
UNWRITABLE = (TypeError, ValueError, RecursionError)

_PAGE_ROWS = 5000
_PAGE_BATCH_SIZE = 20
_SUMMARY = "summary"
_MAPPINGS = {"dynamic": False, "properties": {"loadId": {"type": "keyword"}}}

# Some records' ids, raw hashes and document hashes, and the ids as they are stored.
Page = tuple[list[str], "array[int]", "array[int]", bytes]


def hash_raw(raw: object) -> int:
    try:
        return xxh3_64_intdigest(encode_json(raw))
    except UNWRITABLE:
        return NO_HASH


def hash_document(document_id: str, document: Json) -> int:
    """The same for any order of keys. Raises one of UNWRITABLE for what JSON cannot hold."""
    try:
        return xxh3_64_intdigest(encode_sorted_json((document_id, document)))
    except TypeError:
        # Only text keys can be sorted, and a transform may use numbers.
        return xxh3_64_intdigest(encode_json((document_id, document)))


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


class HashIndex:
    """Finds the last row that holds a hash. It takes a tenth of the memory of a dict."""

    def __init__(self, hashes: "array[int]") -> None:
        values = np.frombuffer(hashes, np.uint64)
        rows = values.argsort()
        ordered = values[rows]
        if (ordered[1:] == ordered[:-1]).any():
            rows = values.argsort(kind="stable")
        rows = rows.astype(np.int32)
        self._sorted, self._rows = ordered.data, rows.data
        # Where each value of the top 16 bits starts, which leaves `find` only a few steps.
        self._starts = [*ordered.searchsorted(np.arange(2**16, dtype=np.uint64) << np.uint64(48)).tolist(), len(rows)]
        # The rows whose hash comes again in a later one, in order.
        self.repeated = array("i", np.sort(rows[:-1][ordered[1:] == ordered[:-1]]).tobytes())

    def find(self, value: int) -> int:
        value &= 2**64 - 1
        first, end = self._starts[value >> 48], self._starts[(value >> 48) + 1]
        at = bisect_right(self._sorted, value, first, end) - 1
        return self._rows[at] if at >= first and self._sorted[at] == value else NOT_FOUND

    def are_absent(self, values: list[int]) -> list[bool]:
        is_absent: list[bool] = (self.find_all(array("Q", values)) == NOT_FOUND).tolist()
        return is_absent

    def find_all(self, values: "array[int]") -> NDArray[np.int32]:
        ordered, wanted = np.asarray(self._sorted), np.frombuffer(values, np.uint64)
        found = np.full(len(wanted), NOT_FOUND, np.int32)
        # In slices, which keeps the temporary arrays small.
        for start in range(0, len(wanted) if len(ordered) else 0, 2**16):
            some = wanted[start : start + 2**16]
            at = ordered.searchsorted(some, "right") - 1
            found[start : start + 2**16] = np.where(ordered[at] == some, np.asarray(self._rows)[at], NOT_FOUND)
        return found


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

    def extend(self, ids: list[str], raw: Iterable[int], documents: Iterable[int], packed_ids: bytes = b"") -> None:
        self._packed_ids.append(packed_ids or _pack_ids(ids))
        self.id_hashes.extend(map(hash, ids))
        self.raw_hashes.extend(raw)
        self.document_hashes.extend(documents)
        vars(self).pop("by_id", None)

    @cached_property
    def by_id(self) -> HashIndex:
        """Look up `hash(id)`."""
        return HashIndex(self.id_hashes)

    def ids(self) -> Iterator[str]:
        return chain.from_iterable(map(_unpack_ids, self._packed_ids))

    def keep_only(self, keep: bytes | bytearray) -> None:
        """Drops the rows whose byte in `keep` is 0."""
        vars(self).pop("by_id", None)
        self._packed_ids = list(map(_pack_ids, batched(compress(self.ids(), keep), _PAGE_ROWS)))
        self.id_hashes = _kept(self.id_hashes, keep)
        self.raw_hashes = _kept(self.raw_hashes, keep)
        self.document_hashes = _kept(self.document_hashes, keep)

    def pages(self) -> Iterator[Page]:
        end = 0
        for packed in self._packed_ids:
            ids = _unpack_ids(packed)
            start, end = end, end + len(ids)
            yield ids, self.raw_hashes[start:end], self.document_hashes[start:end], packed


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


class Summary(msgspec.Struct, rename="camel", kw_only=True):
    """How an index stood when it went live. Written last, so that pages from a crashed run are never used."""

    index: str
    # The last sequence number of each shard, which any write moves. None where the engine does not tell.
    sequence_numbers: list[int] | None
    # Digests of its mapping and settings as the engine gave them, and of all that it was built from.
    shape: str
    built_from: str
    # The release and dataset that made the documents. Raw hashes are valid only while it stays the same.
    converter: str
    highest_version: int
    # Documents that patches have overwritten or deleted since the last full load.
    replaced: int = 0
    pages: int = 0
    checksum: str = ""


@dataclass
class StoredHashes:
    summary: Summary
    # A row for each document of the index.
    held: RecordHashes
    # The document hashes of the export's other records: those that were rejected, or gave way to a later one.
    not_held: "array[int]"


class NoHashes(ServiceError):
    """They are absent, damaged, or of another index."""


class HashStore:
    def __init__(self, engine: Engine, alias: str) -> None:
        self._engine = engine
        self.index = f"updater-hashes-{alias}"

    def write(self, load_id: str, hashes: StoredHashes) -> None:
        self._engine.create_index(self.index, {"settings": self._engine.small_index_settings(), "mappings": _MAPPINGS})
        checksum = xxh3_128()

        def operations() -> Iterator[bytes]:
            for number, page in enumerate(_pages(hashes)):
                checksum.update(page)
                yield _operation(load_id, number, page=page)

        count = sum(map_ahead(self._send, batched(operations(), _PAGE_BATCH_SIZE), 2))
        summary = msgspec.structs.replace(hashes.summary, pages=count, checksum=checksum.hexdigest())
        self._send([_operation(load_id, _SUMMARY, summary=summary)])

    def read_summary(self, index: Index) -> Summary:
        load_id = index.meta.load_id
        reply = self._engine.call("GET", f"/{self.index}/_doc/{load_id}-{_SUMMARY}", absent=(404,)) if load_id else {}
        with contextlib.suppress(msgspec.ValidationError):
            summary = msgspec.convert(reply.get("_source", {}).get("summary"), Summary)
            if summary.index == index.name:
                return summary
        raise NoHashes(f"no hashes are stored for {index.name}")

    def pages(self, index: Index) -> Iterator[Page]:
        """The records that are not held have no ids. That a page was wrong may show only after the last one."""
        summary, checksum = self.read_summary(index), xxh3_128()
        places = [Place(self.index, f"{index.meta.load_id}-{number}") for number in range(summary.pages)]
        with contextlib.suppress(msgspec.DecodeError, zlib.error, ValueError):
            for page in chain.from_iterable(map_ahead(self._fetch, batched(places, _PAGE_BATCH_SIZE), 1)):
                packed_ids, raw, documents = msgspec.msgpack.decode(page, type=tuple[bytes, bytes, bytes])
                yield _unpack_ids(packed_ids) if packed_ids else [], array("Q", raw), array("Q", documents), packed_ids
                checksum.update(page)
        if checksum.hexdigest() != summary.checksum:
            raise NoHashes(f"the stored hashes of {index.name} are not whole")

    def read(self, index: Index) -> StoredHashes:
        hashes = StoredHashes(self.read_summary(index), RecordHashes(), array("Q"))
        for ids, raw, documents, packed_ids in self.pages(index):
            if ids:
                hashes.held.extend(ids, raw, documents, packed_ids)
            else:
                hashes.not_held += documents
        return hashes

    def keep_only(self, indices: Iterable[Index]) -> None:
        """Deletes the hashes of indices that are gone, and what a crash left half written."""
        others = {"bool": {"must_not": {"terms": {"loadId": [index.meta.load_id for index in indices]}}}}
        try:
            # A search finds only what has been refreshed.
            if self._engine.call("POST", f"/{self.index}/_refresh", absent=(404,)):
                self._engine.call("POST", f"/{self.index}/_delete_by_query", {"query": others}, conflicts="proceed")
        except EngineError as error:
            log.debug("Old hashes were not deleted from %s; the next load tries again. %s", self.index, error)

    def _fetch(self, places: list[Place]) -> list[bytes]:
        found = {hit.id: hit.source or {} for hits in get_documents(self._engine, places) for hit in hits}
        return [base64.b64decode(found.get(place.id, {}).get("page", "")) for place in places]

    def _send(self, operations: list[bytes]) -> int:
        if failures := send_bulk(self._engine, self.index, operations):
            raise ServiceError(f"{self.index} refused them (status {failures[0].status}): {failures[0].reason}.")
        return len(operations)


def _operation(load_id: str, part: int | str, **content: object) -> bytes:
    action = {"index": {"_id": f"{load_id}-{part}"}}
    return b"%s\n%s\n" % (msgspec.json.encode(action), msgspec.json.encode({"loadId": load_id, **content}))


def _pages(hashes: StoredHashes) -> Iterator[bytes]:
    for _, raw_hashes, document_hashes, packed_ids in hashes.held.pages():
        yield msgspec.msgpack.encode([packed_ids, raw_hashes.tobytes(), document_hashes.tobytes()])
    for start in range(0, len(hashes.not_held), _PAGE_ROWS):
        yield msgspec.msgpack.encode([b"", b"", hashes.not_held[start : start + _PAGE_ROWS].tobytes()])
