"""The route of `--write`: builds each document from its row, and writes it on condition."""

import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from updater.compare.index_mirror import IndexMirror, is_synthetic
from updater.compare.mirror import Documents
from updater.compare.sides import Sides
from updater.database.table import Row
from updater.database.writers import Writers
from updater.errors import ServiceError, UsageError
from updater.repair.routes import Current, Item, with_rows
from updater.repair.style import Style
from updater.repair.writes import BATCH_BYTES, Outcome, UndoFile, Write, index_uuids, read_documents, send_writes
from updater.search.engine import Engine, Json
from updater.search.reading import Hit, Place
from updater.settings import Settings
from updater.values.keys import Key
from updater.values.parsing import encode_json, parse_json

# By default the engine remembers a deletion for 60 s, and only for that long does a version protect a write.
_MAX_READ_AGE_SECONDS = 50
_EXAMPLES_OF_A_RARE_FIELD = 5
# A longer id, or an empty one, makes the engine refuse the whole batch.
_MAX_ID_BYTES = 512


class DirectRoute:
    """Raises UsageError where writing is not safe. With `partial`, the index may have fields that no column gives."""

    def __init__(self, sides: Sides, engine: Engine, settings: Settings, undo_file: UndoFile, *, partial: bool) -> None:
        assert isinstance(sides.mirror, IndexMirror)
        self._sides, self._mirror, self._engine, self._undo_file = sides, sides.mirror, engine, undo_file
        self._writers = Writers(sides.table, settings.es_timeout_seconds)
        if problems := list(self._problems(partial)):
            raise UsageError(*problems)
        self._uuids = index_uuids(self._mirror.indices)
        columns, fields = sides.rules.columns, self._mirror.fields
        mappings = {column.name: fields.mappings_of(column.paths[0]) for column in columns}
        self._style = Style(columns, self._sample(), mappings)

    def send(self, items: Sequence[Item]) -> Iterator[list[Key]]:
        for places in self._find_places([item.key for item in items]):
            read_at = time.time()
            hits = read_documents(self._engine, [place for each in places.values() for place in each])
            former = {hit.id: bytes(hit.source) for hit in hits if not hit.too_large}
            documents: Documents = {key: [] for key in places}
            for hit in hits:
                documents[hit.id].append(hit if hit.too_large else replace(hit, source=parse_json(bytes(hit.source))))
            for batch in with_rows(self._sides, self._writers, items, documents):
                if writes := list(filter(None, map(self._build, batch))):
                    outcomes = self._write(writes, former, read_at)
                    for item in (current.item for current in batch):
                        if outcomes.get(item.key) in ("conflict", "rejected"):
                            item.skipped = outcomes[item.key]
                    yield [current.item.key for current in batch if not current.item.skipped]

    def _find_places(self, keys: Sequence[Key]) -> Iterator[dict[Key, list[Place]]]:
        """In groups whose documents fit one request."""
        places: dict[Key, list[Place]] = {}
        size = 0
        for found in self._mirror.look_up(keys):
            places |= {key: [hit.place for hit in hits] for key, hits in found.items()}
            size += len(encode_json(found))
            if size > BATCH_BYTES:
                yield places
                places, size = {}, 0
        yield places

    def _build(self, current: Current) -> Write | None:
        item, row, hit, fields = current
        is_too_large = any(side.too_large for side in (row, hit) if side)
        if is_too_large or not 0 < len(item.key.encode()) <= _MAX_ID_BYTES:
            item.skipped = "unwritable"
            return None
        if row is None:
            assert hit is not None
            return Write(hit.place, hit.version, None)
        if hit is None:
            hit, fields = self._new_document(row), tuple(column.name for column in self._sides.rules.columns)
        # In the wrong shard, a document that looked right would still be missed by a routed search.
        if hit is None or self._style.routing_of(row) not in (None, hit.routing):
            item.skipped = "routing"
        elif not self._style.fill(hit, row, fields):
            item.skipped = "unwritable"
        else:
            return Write(hit.place, hit.version, encode_json(hit.source))
        return None

    def _new_document(self, row: Row) -> Hit | None:
        """An empty one in the place where the application would put it, if that can be told."""
        indices = self._mirror.indices
        for name, index in indices.items():
            alias = index["aliases"].get(self._mirror.index, {})
            if len(indices) == 1 or alias.get("is_write_index"):
                routing = alias.get("index_routing") or self._style.routing_of(row)
                needs_routing = self._style.is_routed or index["mappings"].get("_routing", {}).get("required")
                return None if needs_routing and routing is None else Hit(row.key, {}, name, routing)
        return None

    def _write(self, writes: list[Write], former: dict[Key, bytes], read_at: float) -> dict[Key, Outcome]:
        self._undo_file.record(writes, former, self._uuids)
        if time.time() - read_at > _MAX_READ_AGE_SECONDS:
            raise ServiceError(
                f"A batch was read over {_MAX_READ_AGE_SECONDS} s ago, which is too long to write it safely. Run "
                "again; if this comes back, index the query's key."
            )
        outcomes = send_writes(self._engine, writes)
        # With a short `gc_deletes` or a slow request, a write goes in though its record has just been deleted.
        created = {write.place.id: write for write in writes if outcomes[write.place.id] == "created"}
        revived = [key for found in self._sides.table.look_up(list(created)) for key, rows in found.items() if not rows]
        send_writes(self._engine, [Write(created[key].place, created[key].version or 0, None) for key in revived])
        return outcomes | dict.fromkeys(revived, "conflict")

    def _sample(self) -> list[tuple[Row, Hit]]:
        """Documents with their rows, and among them some that have each field."""
        fields = self._mirror.fields
        hits = {hit.id: hit for hit in fields.sample}
        for column in self._sides.rules.columns if fields.count > len(hits) else ():
            if all(column.value_in(hit.source) is None for hit in hits.values()):
                having = [{"exists": {"field": column.paths[0]}}, self._mirror.query or {"match_all": {}}]
                body = {"query": {"bool": {"filter": having}}, "size": _EXAMPLES_OF_A_RARE_FIELD, "_source": False}
                ids = [each["_id"] for each in self._engine.search(self._mirror.index, body)["hits"]["hits"]]
                hits |= {hit.id: hit for found in self._mirror.look_up(ids) for each in found.values() for hit in each}
        found = {key: rows[0] for page in self._sides.table.look_up(list(hits)) for key, rows in page.items() if rows}
        return [(row, hits[key]) for key, row in found.items() if not (row.too_large or hits[key].too_large)]

    def _problems(self, partial: bool) -> Iterator[str]:
        name, indices = self._mirror.index, self._mirror.indices
        if not indices:
            yield f"--write must see how {name} is set up. Give this user the role in repair-role.json."
        if self._writers.copy:
            yield (
                f"--write would read {self._writers.copy}, which may be behind the index. Read the primary's own "
                "tables, or repair with --command or --url."
            )
        for obstacle in dict.fromkeys(filter(None, map(_obstacle, indices.values()))):
            yield f"--write cannot repair {name}, since {obstacle}. Repair it with --command or --url."
        unchecked = self._mirror.fields.unchecked(path for column in self._sides.rules.columns for path in column.paths)
        if unchecked and not partial:
            yield (
                f"{name} has fields that no column gives, and that may derive from those that --write would change: "
                f"{', '.join(unchecked)}. Add them to the query, or repair with --command or --url. --partial writes "
                "anyway, keeps them as they are, and creates no document."
            )


def _obstacle(index: Json) -> str | None:
    source, settings = index["mappings"].get("_source", {}), index["settings"]
    if "data_stream" in index:
        return "it is a data stream, which only takes new documents"
    if index["mappings"].get("_meta", {}).get("loadId"):
        return "`updater load` built it from an export, which is what needs correcting"
    if source.get("includes") or source.get("excludes"):
        return "its `_source` is partial, and the rest of a document would be lost"
    if is_synthetic(index):
        return "its `_source` is synthetic, and not what the application wrote"
    if settings.get("index.final_pipeline", "_none") != "_none":
        return "its final_pipeline would change each document again, also on --undo"
    return None
