"""Streams records into an index, and counts what was read, sent and rejected to work out what the index holds."""

import logging
import operator
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

from updater.background import map_ahead
from updater.errors import ServiceError
from updater.exports.records import MAX_ID_BYTES, Records, Rejection, Usable
from updater.load.hashes import NO_HASH, UNWRITABLE, RecordHashes, hash_document, hash_raw
from updater.search.aliases import Index
from updater.search.bulk import DROPPED, Failure, send_bulk
from updater.search.engine import Engine
from updater.values.parsing import encode_json

log = logging.getLogger(__name__)

BATCH_SIZE = 5000
MAX_SHOWN_IDS = 10
_BATCH_BYTES = 5 * 2**20
_MAX_IN_FLIGHT = 2
# The version rises with the position, so the last record of an id wins in whichever order batches and retries arrive.
_OPERATION = b'{"index":{"_id":%s,"version":%d,"version_type":"external_gte"}}\n%s\n'
_DELETION = b'{"delete":{"_id":%s,"version":%d,"version_type":"external_gte"}}\n'
_BLAMED_FIELD = re.compile(r"failed to parse field \[(.+?)\] of type")
_MAX_NAMED_REJECTIONS = 10
_MAX_KEPT_REJECTIONS = 1000
_MAX_REASON_LENGTH = 200
# An escape takes up to six characters in JSON, and the manifest record must still fit a line of a dump.
_MAX_ESCAPED_CHARACTERS = 50_000

Encoded = tuple[int, str, int, int, bytes]
"""A record's position, id, raw hash, document hash and JSON."""


class Changes(NamedTuple):
    """`changed` is None when only the ids of the former index are known."""

    added: int
    changed: int | None
    removed: int
    first_removed: list[str]


class Tally:
    def __init__(self) -> None:
        # Of every record that was sent to the engine, in the export's order, until `drop_unstored`.
        self.hashes = RecordHashes()
        self._positions = array("q")
        self._unstored_positions = array("q")
        self.unusable = 0
        self.refused_by_engine = 0
        # Records that the transform skipped on purpose, and those that an ingest pipeline dropped.
        self.left_out = 0
        self.dropped = 0
        # Usable records that a patched load had no need to send.
        self.unsent = 0
        self.duplicates = 0
        self.first_rejections: list[Rejection] = []
        self.reasons_by_id: dict[str, str] = {}
        # The fields for which the engine refused records, and None if a refusal named no field.
        self.refused_fields: set[str | None] = set()
        self._escaped_characters = 0

    def add_sent(self, positions: list[int], ids: list[str], raw_hashes: list[int], document_hashes: list[int]) -> None:
        self._positions.extend(positions)
        self.hashes.extend(ids, raw_hashes, document_hashes)

    def add_unusable(self, rejection: Rejection) -> None:
        self.unusable += 1
        self._note_rejection(rejection)

    def add_refused_by_engine(self, rejection: Rejection) -> None:
        self.refused_by_engine += 1
        self._unstored_positions.append(rejection.position)
        field = _BLAMED_FIELD.search(rejection.reason)
        self.refused_fields.add(field[1] if field else None)
        self._note_rejection(rejection)

    def add_dropped(self, position: int) -> None:
        self.dropped += 1
        self._unstored_positions.append(position)

    @property
    def sent(self) -> int:
        return len(self._positions)

    @property
    def read(self) -> int:
        """Without the records that were left out or dropped."""
        return self.sent + self.unsent + self.unusable - self.dropped

    @property
    def rejected(self) -> int:
        return self.unusable + self.refused_by_engine

    @property
    def last_position(self) -> int:
        return self._positions[-1] if self._positions else 0

    def drop_unstored(self, overruled: Iterable[int] = ()) -> "array[int]":
        """Leaves in `hashes` the sent records that the index holds, and returns the document hashes of the rest.

        The index holds the last accepted record of each id. `overruled` are positions known to have a later one.
        """
        lost = bytearray(self.sent)
        for position in (*self._unstored_positions, *overruled):
            lost[bisect_left(self._positions, position)] = 1
        # If the last record of an id was refused, the index holds the latest earlier one that was not.
        by_id, id_hashes = self.hashes.by_id, self.hashes.id_hashes
        has_stand_in = bytearray(self.sent)
        for row in reversed(by_id.repeated):
            last = by_id.find(id_hashes[row])
            if not lost[last] or has_stand_in[last]:
                lost[row] = 1
            elif not lost[row]:
                has_stand_in[last] = 1
        self.duplicates += len(by_id.repeated)
        if 1 not in lost:
            return array("Q")
        not_held = array("Q", compress(self.hashes.document_hashes, lost))
        self.hashes.keep_only(bytes(map(operator.not_, lost)))
        return not_held

    def describe_rejections(self) -> str:
        more = self.rejected - len(self.first_rejections)
        rest = f"; and {more} more, which LOG_LEVEL=debug names" if more else ""
        return "; ".join(map(str, sorted(self.first_rejections))) + rest

    def _note_rejection(self, rejection: Rejection) -> None:
        log.debug("Rejected %s", rejection)
        if len(self.first_rejections) < _MAX_NAMED_REJECTIONS:
            self.first_rejections.append(rejection)
        if rejection.id and len(self.reasons_by_id) < _MAX_KEPT_REJECTIONS:
            record_id = rejection.id[:MAX_ID_BYTES].encode(errors="replace").decode()
            reason = rejection.reason[:_MAX_REASON_LENGTH].encode(errors="replace").decode()
            self._escaped_characters += sum(each < " " or each in '"\\' for each in record_id + reason)
            if self._escaped_characters <= _MAX_ESCAPED_CHARACTERS:
                self.reasons_by_id[record_id] = reason


@dataclass
class Content:
    """What a new index holds, and the counts of the load that built it."""

    tally: Tally
    held: RecordHashes = field(default_factory=RecordHashes)
    # The document hashes of the export's other records.
    not_held: "array[int]" = field(default_factory=lambda: array("Q"))
    changes: Changes | None = None
    highest_version: int = 0
    # Documents that patches have overwritten or deleted since the last full load.
    replaced: int = 0


def encode_all(records: Records, tally: Tally, hashes_raw: bool) -> Iterator[Encoded]:
    convert = records.convert
    hashed = records.raw_with_hashes((lambda hashes: [True] * len(hashes)) if hashes_raw else None)
    for position, (bytes_hash, raw) in enumerate(hashed, 1):
        raw_hash = (bytes_hash or hash_raw(raw)) if hashes_raw else NO_HASH
        if encoded := encode_record(convert(position, raw), raw_hash, tally):
            yield encoded


def encode_record(record: Usable | Rejection | None, raw_hash: int, tally: Tally) -> Encoded | None:
    """None for a record that was left out or is unusable."""
    if record is None:
        tally.left_out += 1
        return None
    if isinstance(record, Rejection):
        tally.add_unusable(record)
        return None
    position, document_id, document = record
    try:
        return position, document_id, raw_hash, hash_document(document_id, document), encode_json(document)
    except UNWRITABLE as error:
        tally.add_unusable(Rejection(position, document_id, f"it cannot be written as JSON: {error}"))
        return None


def paged(records: Iterable[Encoded]) -> Iterator[list[Encoded]]:
    """As many at a time as one bulk request should hold."""
    page: list[Encoded] = []
    size = 0
    for record in records:
        page.append(record)
        size += len(record[4])
        if size >= _BATCH_BYTES or len(page) == BATCH_SIZE:
            yield page
            page, size = [], 0
    if page:
        yield page


def write_pages(
    engine: Engine,
    index: Index,
    pages: Iterable[list[Encoded]],
    tally: Tally,
    after_batch: Callable[[], None],
    version_of: Callable[[int, str], int] | None = None,
) -> None:
    """Parses the next page while the engine works on the last ones. By default a record's version is its position."""

    def prepare(page: list[Encoded]) -> tuple[list[int], list[str], list[bytes]]:
        positions, ids, raw_hashes, document_hashes, documents = map(list, zip(*page, strict=True))
        tally.add_sent(positions, ids, raw_hashes, document_hashes)
        versions = map(version_of, positions, ids) if version_of else positions
        parts = zip(map(encode_json, ids), versions, documents, strict=True)
        return positions, ids, [_OPERATION % each for each in parts]

    def send(batch: tuple[list[int], list[str], list[bytes]]) -> list[tuple[int, str, Failure]]:
        positions, ids, operations = batch
        failures = send_bulk(engine, index.name, operations, has_pipeline=index.has_pipeline)
        return [(positions[each.position], ids[each.position], each) for each in failures]

    for failures in map_ahead(send, map(prepare, pages), _MAX_IN_FLIGHT):
        for position, document_id, failure in failures:
            if failure.status == DROPPED:
                tally.add_dropped(position)
            elif failure.blames_document:
                tally.add_refused_by_engine(Rejection(position, document_id, failure.reason))
            else:
                raise _not_written("store", index.name, failure)
        after_batch()


def delete_records(engine: Engine, index: str, ids: Iterable[str], version: int) -> None:
    for failure in send_bulk(engine, index, [_DELETION % (encode_json(each), version) for each in ids]):
        # A request that is repeated after a lost reply finds nothing left to delete.
        if failure.status != 404:
            raise _not_written("delete", index, failure)


def _not_written(verb: str, index: str, failure: Failure) -> ServiceError:
    remedy = "grant its user what role.json lists" if failure.status == 403 else "run again when the engine is well"
    return ServiceError(
        f"The search engine did not {verb} records in {index} (status {failure.status}): "
        f"{failure.reason}. The alias is unchanged; {remedy}."
    )
