"""Works out how an export differs from the live index, and writes only that to a clone of it."""

import copy
import operator
from array import array
from collections.abc import Callable, Iterator
from itertools import compress, islice

import msgspec

from updater.errors import ServiceError
from updater.exports.records import Records
from updater.exports.spool import Spool
from updater.load.guessed_fields import MappedField, misfit
from updater.load.hash_store import StoredHashes
from updater.load.hashes import NO_HASH, NOT_FOUND, Changes, HashIndex, RecordHashes, hash_raw
from updater.load.indexing import BATCH_RECORDS, Batch, Encoded, batch_of, delete_records, encode_record, fill, paged
from updater.load.tally import Tally
from updater.search.engine import Engine, Json

# Fewer changes than this share of the live records are always patched, wherever in the export they lie.
_ALWAYS_PATCHED = 0.05
# Beyond that, reading stops as soon as this share of the records read so far has changed.
_TOO_MANY = 0.2
# Lower than any stored version: the engine checks such a record against the mapping, and then keeps the one it has.
_OVERRULED_VERSION = 0

_decode_page = msgspec.msgpack.Decoder(list[Encoded]).decode


class CannotPatch(ServiceError):
    """The load goes on in full."""


class Patch:
    """Call `plan`, then `apply`. Records that have to be sent wait in `spool` between the two."""

    def __init__(
        self, live: StoredHashes, spool: Spool, tally: Tally, converter: str | None, guessed: dict[str, MappedField]
    ) -> None:
        """With no `converter`, a raw record says nothing of its document. `guessed` are the live index's."""
        self._live = live
        self._converter = converter
        self._guessed = guessed
        self._spool = spool
        self._page_sizes: list[int] = []
        self._tally = tally
        # For each live document, the last position at which the export has it unchanged, or 0.
        self._unchanged_at = array("q", [0]) * len(live.held)
        self._raw_hashes = live.held.raw_hashes[:]
        self._overruled = array("q")
        self.replaced = 0

    def plan(self, records: Records, finish: Callable[[Json], None] | None, after_batch: Callable[[], None]) -> None:
        """Reads the whole export, unless it finds a reason to raise CannotPatch."""
        for page in paged(self._to_send(records, finish, after_batch)):
            packed = msgspec.msgpack.encode(page)
            self._spool.write(packed)
            self._page_sizes.append(len(packed))

    def apply(
        self, engine: Engine, clone: str, after_batch: Callable[[], None]
    ) -> tuple[RecordHashes, "array[int]", Changes]:
        """Returns the hashes of what the clone then holds and of the records that it does not, and the changes."""
        live = self._live.held
        fill(engine, clone, self._batches(), self._tally, after_batch)
        kept = bytearray(map(bool, self._unchanged_at))
        gone = bytearray(map(operator.not_, kept))
        sent_too = sum(
            row != NOT_FOUND and kept[row] for row in map(live.by_id.find, set(self._tally.hashes.id_hashes))
        )
        self._tally.unsent_duplicates = self._tally.unsent - kept.count(1) + sent_too
        not_held = self._tally.settle(self._overruled)
        written = self._tally.hashes
        overwritten = [row for row in map(live.by_id.find, written.id_hashes) if row != NOT_FOUND]
        for row in overwritten:
            kept[row] = gone[row] = 0
        changes = Changes(len(written) - len(overwritten), len(overwritten), gone.count(1))
        # After the writes, since a changed record that the engine refused takes its former document with it.
        removed = compress(live.ids(), gone) if changes.removed else iter(())
        while ids := list(islice(removed, BATCH_RECORDS)):
            delete_records(engine, clone, ids, self.highest_version)
            after_batch()
        self.replaced = len(overwritten) + changes.removed
        held = copy.copy(live)
        held.raw_hashes = self._raw_hashes
        held.keep_only(kept)
        for page in written.pages():
            held.add_page(*page)
        return held, not_held, changes

    @property
    def highest_version(self) -> int:
        """A clone keeps its documents' versions, so a patch counts on from the highest of them."""
        return self._live.summary.highest_version + self._tally.last_position + 1

    def _to_send(
        self, records: Records, finish: Callable[[Json], None] | None, after_batch: Callable[[], None]
    ) -> Iterator[Encoded]:
        live, unchanged_at = self._live.held, self._unchanged_at
        converter, guessed = self._converter, self._guessed
        knows_raw = converter == self._live.summary.converter
        find_raw = HashIndex(live.raw_hashes if knows_raw else array("Q")).find
        find_not_held = HashIndex(self._live.not_held).find
        is_rewritten = bytearray(len(live))
        unchanged = new = 0
        for position, raw in enumerate(records.raw(), 1):
            if not position % BATCH_RECORDS:
                after_batch()
            raw_hash = hash_raw(raw) if converter else NO_HASH
            if raw_hash and (row := find_raw(raw_hash)) != NOT_FOUND:
                unchanged_at[row] = position
                unchanged += 1
                continue
            record = records.convert(position, raw)
            if (encoded := encode_record(record, raw_hash, finish, self._tally)) is None:
                continue
            _, document_id, _, document_hash, _ = encoded
            row = live.by_id.find(hash(document_id))
            if row != NOT_FOUND and live.document_hashes[row] == document_hash:
                unchanged_at[row], self._raw_hashes[row] = position, raw_hash
                unchanged += 1
                continue
            if row != NOT_FOUND:
                is_rewritten[row] = 1
            # What the last export had too, as a rejected record or an overruled duplicate, is sent but is no change.
            new += find_not_held(document_hash) == NOT_FOUND
            if new >= _ALWAYS_PATCHED * len(live) and new >= _TOO_MANY * position:
                raise CannotPatch(f"{new:,} of the first {position:,} records have changed")
            if guessed and record and (field := misfit(record[2], guessed)):
                raise CannotPatch(f"{field!r} has a value of another kind than the type that the engine guessed for it")
            yield encoded
        self._tally.unsent = unchanged
        removed = unchanged_at.count(0) - sum(not at for at in compress(unchanged_at, is_rewritten))
        if new + removed >= _TOO_MANY * len(live):
            raise CannotPatch(f"{new + removed:,} records have changed or gone, of the {len(live):,} that are live")

    def _batches(self) -> Iterator[Batch]:
        with self._spool.open() as file:
            for size in self._page_sizes:
                page = _decode_page(file.read(size))
                yield batch_of(page, [self._version(record[0], record[1]) for record in page], self._tally)

    def _version(self, position: int, document_id: str) -> int:
        row = self._live.held.by_id.find(hash(document_id))
        if row != NOT_FOUND and self._unchanged_at[row] > position:
            self._overruled.append(position)
            return _OVERRULED_VERSION
        return self._live.summary.highest_version + position
