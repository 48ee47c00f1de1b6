"""Streams records into an index, parsing the next batch while the engine works on the last ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from updater.background import map_ahead
from updater.errors import ServiceError
from updater.exports.records import Records, Rejection
from updater.load.hashes import NO_HASH, UNWRITABLE, encode, hash_document, hash_raw
from updater.load.tally import Tally
from updater.search.bulk import Failure, send_bulk
from updater.search.engine import Engine, Json

BATCH_RECORDS = 5000
_BATCH_BYTES = 5 * 2**20
_IN_FLIGHT = 2
# The version rises with the position, so the last record of an id wins in whichever order batches and retries arrive.
_OPERATION = b'{"index":{"_id":%s,"version":%d,"version_type":"external_gte"}}\n%s\n'
_DELETION = b'{"delete":{"_id":%s,"version":%d,"version_type":"external_gte"}}\n'

Encoded = tuple[int, str, int, int, bytes]
"""A record's position, id, raw hash, document hash and JSON."""


@dataclass
class Batch:
    operations: list[bytes] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)


def batches(
    records: Records, finish: Callable[[Json], None] | None, tally: Tally, hashes_raw: bool = False
) -> Iterator[Batch]:
    """Every record of the export, for a full load."""
    for page in paged(_encode_all(records, finish, tally, hashes_raw)):
        yield batch_of(page, [record[0] for record in page], tally)


def _encode_all(
    records: Records, finish: Callable[[Json], None] | None, tally: Tally, hashes_raw: bool
) -> Iterator[Encoded]:
    for position, raw in enumerate(records.raw(), 1):
        raw_hash = hash_raw(raw) if hashes_raw else NO_HASH
        if encoded := encode_record(records.convert(position, raw), raw_hash, finish, tally):
            yield encoded


def encode_record(
    record: tuple[int, str, Json] | Rejection | None, raw_hash: int, finish: Callable[[Json], None] | None, tally: Tally
) -> Encoded | None:
    """None for a record that was left out or is unusable."""
    if record is None:
        return None
    if isinstance(record, Rejection):
        tally.add_unusable(record)
        return None
    position, document_id, document = record
    try:
        # Ahead of `finish`, whose additions are no change to the record.
        document_hash = hash_document(document_id, document)
        if finish:
            finish(document)
        return position, document_id, raw_hash, document_hash, encode(document)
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
        if size >= _BATCH_BYTES or len(page) == BATCH_RECORDS:
            yield page
            page, size = [], 0
    if page:
        yield page


def batch_of(page: list[Encoded], versions: Iterable[int], tally: Tally) -> Batch:
    positions, ids, raw_hashes, document_hashes, documents = map(list, zip(*page, strict=True))
    tally.add_sent(positions, ids, raw_hashes, document_hashes)
    operations = [_OPERATION % each for each in zip(map(encode, ids), versions, documents, strict=True)]
    return Batch(operations, positions, ids)


def fill(engine: Engine, index: str, source: Iterator[Batch], tally: Tally, after_batch: Callable[[], None]) -> None:
    def send(batch: Batch) -> list[Rejection]:
        failures = send_bulk(engine, index, batch.operations)
        for failure in failures:
            if not failure.blames_document:
                raise _not_written("store", index, failure)
        return [Rejection(batch.positions[at], batch.ids[at], reason) for at, _, reason in failures]

    for rejections in map_ahead(send, source, _IN_FLIGHT):
        for rejection in rejections:
            tally.add_refused_by_engine(rejection)
        after_batch()


def delete_records(engine: Engine, index: str, ids: Iterable[str], version: int) -> None:
    for failure in send_bulk(engine, index, [_DELETION % (encode(each), version) for each in ids]):
        # A request that is repeated after a lost reply finds nothing left to delete.
        if failure.status != 404:
            raise _not_written("delete", index, failure)


def _not_written(verb: str, index: str, failure: Failure) -> ServiceError:
    remedy = "grant its user what role.json lists" if failure.status == 403 else "run again when the engine is well"
    return ServiceError(
        f"The search engine did not {verb} records in {index} (status {failure.status}): "
        f"{failure.reason}. The alias is unchanged; {remedy}."
    )
