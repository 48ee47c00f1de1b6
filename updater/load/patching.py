"""Works out how an export differs from the live index, and writes only that to a clone of it."""

from array import array
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from updater.background import batched
from updater.errors import ServiceError
from updater.exports.records import Records
from updater.load.hashes import NO_HASH, NOT_FOUND, HashIndex, StoredHashes, hash_raw
from updater.load.indexing import (
    BATCH_SIZE,
    MAX_SHOWN_IDS,
    Changes,
    Content,
    Encoded,
    Tally,
    delete_records,
    encode_record,
    paged,
    write_pages,
)
from updater.load.staging import StagedIndex, sequence_numbers
from updater.search.aliases import Index
from updater.search.engine import Engine, Json
from updater.spool import Spool

# Fewer changes than this share of the live records are always patched, wherever in the export they lie.
_SMALL_SHARE = 0.05
# Beyond that, reading stops as soon as this share of the records read so far has changed.
_MAX_CHANGED_SHARE = 0.2
# Lower than any stored version: the engine checks such a record against the mapping, and then keeps the one it has.
_OVERRULED_VERSION = 0
# The Python types that fit each field type that the engine may have guessed.
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    "long": (int,),
    "float": (int, float, Decimal),
    "boolean": (bool,),
    "text": (str,),
    "date": (str,),
}

_decode_page = msgspec.msgpack.Decoder(list[Encoded]).decode


class CannotPatch(ServiceError):
    """The load goes on in full."""


class MappedField(NamedTuple):
    type: str
    # The innermost nested object that holds it, if any.
    nested_in: str | None


class Patch:
    """The difference between an export and the live index, whose hashes it takes over. Records wait in `spool`."""

    def __init__(self, live: StoredHashes, guessed: dict[str, MappedField], spool: Spool) -> None:
        self._live = live
        self._guessed = guessed
        self._spool = spool
        self._tally = Tally()
        # For each live document, the last position at which the export has it unchanged, or 0.
        self._unchanged_at = array("q", [0]) * len(live.held)
        self._overruled = array("q")

    def plan(self, records: Records, converter: str, after_batch: Callable[[], None]) -> None:
        """Reads the whole export, unless it finds a reason to raise CannotPatch."""
        for page in paged(self._to_send(records, converter, after_batch)):
            self._spool.write(msgspec.msgpack.encode(page))

    def apply(self, engine: Engine, staged: StagedIndex, live_index: Index, after_batch: Callable[[], None]) -> Content:
        """Clones the live index, and writes the planned changes to the clone."""
        live, summary, tally = self._live.held, self._live.summary, self._tally
        clone = staged.clone_from(live_index)
        # A clone keeps its source's numbers, so this also notices a write that came while the export was read.
        if sequence_numbers(engine, clone.name) != summary.sequence_numbers:
            raise CannotPatch(f"another program has written to {live_index.name}")
        write_pages(engine, clone, map(_decode_page, self._spool), tally, after_batch, self._version)
        is_kept = np.asarray(self._unchanged_at) > 0
        sent_rows = np.unique(live.by_id.find_all(tally.hashes.id_hashes))
        tally.duplicates = int(tally.unsent - is_kept.sum() + is_kept[sent_rows[sent_rows != NOT_FOUND]].sum())
        not_held = tally.drop_unstored(self._overruled)
        written_rows = live.by_id.find_all(tally.hashes.id_hashes)
        overwritten = written_rows[written_rows != NOT_FOUND]
        is_gone = ~is_kept
        is_kept[overwritten] = is_gone[overwritten] = False
        gone = list(compress(live.ids(), is_gone.tobytes())) if is_gone.any() else []
        changes = Changes(len(written_rows) - len(overwritten), len(overwritten), len(gone), gone[:MAX_SHOWN_IDS])
        # A clone keeps its documents' versions, so a patch counts on from the highest of them.
        highest_version = summary.highest_version + tally.last_position + 1
        # After the writes, since a changed record that the engine refused takes its former document with it.
        for ids in batched(gone, BATCH_SIZE):
            delete_records(engine, clone.name, ids, highest_version)
            after_batch()
        # The load needs most memory from here on, so what is done with goes first.
        del live.by_id, self._unchanged_at[:]
        live.keep_only(is_kept.tobytes())
        for page in tally.hashes.pages():
            live.extend(*page)
        clone = staged.seal(tally.sent + changes.removed, since=summary.sequence_numbers)
        self._check_clone(engine, staged, guessed_fields(clone.mappings, staged.mappings), len(live))
        replaced = summary.replaced + len(overwritten) + changes.removed
        return Content(tally, live, not_held, changes, highest_version, replaced)

    def _check_clone(self, engine: Engine, staged: StagedIndex, guessed: dict[str, MappedField], count: int) -> None:
        """Raises CannotPatch where a full load could give something else."""
        if staged.meta.count != count:
            raise CannotPatch(f"the patched clone has {staged.meta.count:,} documents, and should have {count:,}")
        if guessed and self._tally.refused_fields - dict(leaf_fields(staged.mappings)).keys():
            raise CannotPatch("the engine rejected records, which types that it guesses anew might admit")
        if unused := _unused_field(engine, staged.name, guessed):
            raise CannotPatch(f"no record has {unused!r} any more, and a clone would keep its mapping")

    def _to_send(self, records: Records, converter: str, after_batch: Callable[[], None]) -> Iterator[Encoded]:
        live, unchanged_at, guessed = self._live.held, self._unchanged_at, self._guessed
        # Equal raw records give equal documents only under the same converter.
        raw_hashes = live.raw_hashes if converter and converter == self._live.summary.converter else array("Q")
        by_raw, find_not_held = HashIndex(raw_hashes), HashIndex(self._live.not_held).find
        hashed = records.raw_with_hashes(by_raw.are_absent if converter else None)
        is_rewritten = bytearray(len(live))
        unchanged = new = 0
        row, last_row = NOT_FOUND, len(raw_hashes) - 1
        for position, (bytes_hash, raw) in enumerate(hashed, 1):
            if not position % BATCH_SIZE:
                after_batch()
            if raw_hash := (bytes_hash or hash_raw(raw)) if converter else NO_HASH:
                # Exports mostly keep their order, so the next row is tried first.
                row = row + 1 if row < last_row and raw_hashes[row + 1] == raw_hash else by_raw.find(raw_hash)
                if row != NOT_FOUND:
                    unchanged_at[row] = position
                    unchanged += 1
                    continue
            record = records.convert(position, raw)
            if (encoded := encode_record(record, raw_hash, self._tally)) is None:
                continue
            _, document_id, _, document_hash, _ = encoded
            row = live.by_id.find(hash(document_id))
            if row != NOT_FOUND and live.document_hashes[row] == document_hash:
                unchanged_at[row], live.raw_hashes[row] = position, raw_hash
                unchanged += 1
                continue
            if row != NOT_FOUND:
                is_rewritten[row] = 1
            # A record that was rejected or overruled last time too is sent again, but does not count as a change.
            new += find_not_held(document_hash) == NOT_FOUND
            if new >= _SMALL_SHARE * len(live) and new >= _MAX_CHANGED_SHARE * position:
                raise CannotPatch(f"{new:,} of the first {position:,} records have changed")
            if guessed and record and (field := _mistyped(record[2], guessed)):
                raise CannotPatch(f"{field!r} has a value of another kind than the type that the engine guessed for it")
            yield encoded
        self._tally.unsent = unchanged
        self._check_total(new, is_rewritten)

    def _check_total(self, new: int, is_rewritten: bytearray) -> None:
        total = new + int(((np.asarray(self._unchanged_at) == 0) & (np.asarray(is_rewritten) == 0)).sum())
        if total >= _MAX_CHANGED_SHARE * len(is_rewritten):
            raise CannotPatch(f"{total:,} records have changed or gone, of the {len(is_rewritten):,} that are live")

    def _version(self, position: int, document_id: str) -> int:
        row = self._live.held.by_id.find(hash(document_id))
        if row != NOT_FOUND and self._unchanged_at[row] > position:
            self._overruled.append(position)
            return _OVERRULED_VERSION
        return self._live.summary.highest_version + position


def leaf_fields(mappings: Json, prefix: str = "", nested_in: str | None = None) -> Iterator[tuple[str, MappedField]]:
    for name, field in mappings.get("properties", {}).items():
        path, kind = prefix + name, field.get("type", "object")
        if kind in ("object", "nested") and str(field.get("enabled")).lower() != "false":
            yield from leaf_fields(field, f"{path}.", path if kind == "nested" else nested_in)
        else:
            yield path, MappedField(kind, nested_in)


def guessed_fields(actual: Json, declared: Json) -> dict[str, MappedField]:
    """The fields that the engine typed by their first value. A clone keeps each guess; a full load guesses again."""
    known = dict(leaf_fields(declared))
    return {path: field for path, field in leaf_fields(actual) if path not in known}


def _mistyped(value: object, guessed: dict[str, MappedField], path: str = "") -> str | None:
    """The first guessed field whose value here does not fit the guessed type."""
    if isinstance(value, dict):
        found = (_mistyped(each, guessed, f"{path}.{name}" if path else str(name)) for name, each in value.items())
    elif isinstance(value, list | tuple):
        found = (_mistyped(each, guessed, path) for each in value)
    else:
        fitting = _VALUE_TYPES.get(guessed[path].type) if value is not None and path in guessed else None
        return path if fitting and type(value) not in fitting else None
    return next(filter(None, found), None)


def _unused_field(engine: Engine, index: str, guessed: dict[str, MappedField]) -> str | None:
    """A guessed field that no document has any more."""
    if not guessed:
        return None
    queries: list[Json] = []
    for path, field in guessed.items():
        exists: Json = {"exists": {"field": path}}
        queries.append({"nested": {"path": field.nested_in, "query": exists}} if field.nested_in else exists)
    reply = engine.search(index, {"size": 0, "aggs": {"fields": {"filters": {"filters": queries}}}})
    counts = zip(guessed, reply["aggregations"]["fields"]["buckets"], strict=True)
    return next((path for path, bucket in counts if not bucket["doc_count"]), None)
