"""An export file as a mirror. It is copied to a temporary database, and needs no search engine."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from updater.compare.mirror import Documents, Fields, Result, Shape
from updater.compare.profile import Profile
from updater.compare.storage import TemporaryDatabase
from updater.database.query import Query
from updater.database.table import PAGE_BYTES
from updater.errors import ExportRefused
from updater.exports.datasets import Dataset
from updater.exports.download import Download
from updater.exports.json_records import find_records
from updater.exports.limits import open_text
from updater.exports.records import Records, Rejection, id_text
from updater.progress import Progress
from updater.search.reading import Hit
from updater.values.keys import Key
from updater.values.parsing import encode_sorted_json, json_parser, parse_json
from updater.values.paths import field_paths, find_name, plain_name, value_at
from updater.values.types import INSTANTS, NUMBERS
from updater.words import counted

log = logging.getLogger("updater.roll")

_RECORD_BATCH_SIZE = 5000
_MAX_NAMED = 10
_FIELD_TYPES = (
    dict.fromkeys(NUMBERS, "double") | dict.fromkeys(INSTANTS, "date") | {"integer": "long", "boolean": "boolean"}
)
_STORE = (
    "INSERT INTO records VALUES (?, 0, ?) ON CONFLICT (key) "
    "DO UPDATE SET differs = differs OR content != excluded.content, content = excluded.content"
)


class ExportMirror:
    """The last record of an id replaces the others, as it does in a load. An id whose records differ is reported."""

    is_moving = False

    def __init__(self) -> None:
        self._copy = TemporaryDatabase("CREATE TABLE records (key TEXT PRIMARY KEY, differs INTEGER, content BLOB)")
        known: set[str] = set()
        self.fields = Fields(name="The export", count=0, sample=(), known=known, complete=lambda: known)

    def read(self, download: Download, profile: Profile, query: Query, progress: Progress) -> None:
        dataset, fields = _dataset_of(download, profile.dataset, query), self.fields
        wanted = [*query.columns, *(each.field for each in profile.dataset.compare.values() if each.field)]
        heads = {plain_name(name.partition(".")[0]) for name in wanted}
        batch, size, shown, first_rejection = [], 0, 0, ""
        progress.begin("Reading the export", download.size)
        with download.open() as stream:
            records = Records(dataset, stream)
            for record in records:
                if isinstance(record, Rejection):
                    fields.unreadable += 1
                    first_rejection = first_rejection or f"The first is {record}."
                    continue
                _, key, document = record
                parts = [id_text(value_at(document, name)) or "" for name in dataset.id_keys]
                fields.known.update(field_paths(document) if dict in map(type, document.values()) else document)
                kept = {name: value for name, value in document.items() if plain_name(name.partition(".")[0]) in heads}
                batch.append((query.key_format.id_of(parts) if all(parts) else key, encode_sorted_json(kept)))
                size += len(batch[-1][1])
                if size >= PAGE_BYTES or len(batch) == _RECORD_BATCH_SIZE:
                    self._store(batch)
                    progress.advance(stream.tell() - shown)
                    batch, size, shown = [], 0, stream.tell()
        self._store(batch)
        if not fields.count:
            raise ExportRefused(f"The export holds no usable record. {first_rejection} Check the file and --key.")
        if fields.unreadable:
            left_out = counted(fields.unreadable, "record", ",")
            log.warning("%s of the export could not be compared. %s", left_out, first_rejection)
        self._report_repeats()
        # A column of a CSV file is there even if all its cells are empty.
        fields.known.update(records.columns)
        fields.from_csv = dataset.format == "csv"
        fields.sample = next(self._select(parse_json, "LIMIT 200"))

    def scan(self, shape: Shape, consume: Callable[[Iterator[list[Hit]]], Result]) -> Result:
        return consume(self._select(json_parser(shape.type, shape.float_hook)))

    def look_up(self, keys: Sequence[Key]) -> Iterator[Documents]:
        unseen = dict.fromkeys(keys)
        for start in range(0, len(keys), 500):
            some = keys[start : start + 500]
            for hits in self._select(parse_json, f"WHERE key IN ({','.join('?' * len(some))})", *some):
                yield {hit.id: [hit] for hit in hits}
                for hit in hits:
                    del unseen[hit.id]
        yield {key: [] for key in unseen}

    def close(self) -> None:
        self._copy.close()

    def _store(self, batch: list[tuple[Key, bytes]]) -> None:
        self._copy.run_for_each(_STORE, batch)
        self.fields.count += len(batch)

    def _report_repeats(self) -> None:
        named: list[Key] = []
        for rows in self._copy.batches("SELECT key FROM records WHERE differs"):
            self.fields.duplicates += len(rows)
            named += [key for (key,) in rows[: _MAX_NAMED - len(named)]]
        if count := self.fields.duplicates:
            listed = ", ".join(repr(key[:60]) for key in named) + (", ..." if count > len(named) else "")
            note = f"The export repeats {counted(count, 'id', ',')} with different values: {listed}."
            self.fields.notes += (f"{note} Only the last record of each was compared; give each id one record.",)
            log.warning("%s", self.fields.notes[-1])

    def _select(self, parse: Callable[[bytes], Any], clause: str = "", *values: object) -> Iterator[list[Hit]]:
        for rows in self._copy.batches(f"SELECT key, content FROM records {clause}", *values):
            yield [Hit(key, parse(content)) for key, content in rows]


def _dataset_of(download: Download, given: Dataset, query: Query) -> Dataset:
    """The table's columns take the place of the mapping, and the file's first character tells its format."""
    properties = {}
    for name, column in query.columns.items():
        # A boolean is no id. A cell that cannot be read, such as NaN, stays text for its column's rule to judge.
        is_text = column.kind not in _FIELD_TYPES or (column.kind == "boolean" and name in query.keys)
        field = given.compare[name].field if name in given.compare else None
        properties[field or name] = {
            "type": "keyword" if is_text else _FIELD_TYPES[column.kind],
            "ignore_malformed": True,
        }
    dataset = given.replace(mappings={"properties": properties}, id_keys=query.keys, id_format=None, takes_flags=True)
    with download.open() as stream:
        with open_text(stream, dataset) as text:
            start = text.read(4096).lstrip()[:1]
        if dataset.format == "none":
            dataset = dataset.replace(format="json" if start in ("[", "{") else "csv")
        if dataset.format != "json":
            return dataset
        try:
            first = next(Records(dataset, stream).raw())
        except ExportRefused:
            if start != "{" or dataset.records_at or not (path := find_records(stream, dataset)):
                raise
            dataset = dataset.replace(records_at=path)
            first = next(Records(dataset, stream).raw())
    # The column `product_id` may be `productId` in the file.
    names = first if isinstance(first, dict) else ()
    return dataset.replace(id_keys=tuple(find_name(key, names) or key for key in query.keys))
