"""Any index, alias or data stream as a mirror. It is only ever read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

import msgspec

from updater.compare.mirror import Documents, Fields, Result, Shape
from updater.errors import ServiceError, UsageError
from updater.search.aliases import IndexMeta
from updater.search.engine import Engine, EngineError, Json
from updater.search.reading import Hit, Place, at_random, get_documents, has_sequence_numbers, read_index, search_ids
from updater.values.keys import Key
from updater.values.paths import field_paths, mapped_fields, value_at

_SAMPLE_SIZE, _SAMPLE_BYTES = 200, 2 * 2**20
# Past this many indices, a document that no search finds yet is not asked for in each.
_MAX_INDICES_ASKED = 4
# Filtering makes the engine parse each document, so it pays only when most of one is left out.
_MIN_UNFILTERED_SHARE = 0.3
_FORBIDDEN = 403


class IndexMirror:
    """`query` selects the documents that count, in an index that several tables share. A load leaves `meta`."""

    def __init__(self, engine: Engine, index: str, query: Json | None = None, meta: IndexMeta | None = None) -> None:
        self._engine, self.index, self.query, self.is_moving = engine, index, query, meta is None
        self._meta = meta
        # An account may be allowed to search an index, but not to see how it is set up.
        self.indices: Json = engine.call("GET", f"/{index}", absent=(_FORBIDDEN, 404), flat_settings=True)
        count, sample = self._read_sample()
        mappings = {name: _effective_mapping(each) for name, each in self.indices.items()}
        is_off = any(each.get("_source", {}).get("enabled") is False for each in mappings.values())
        if is_off or any(hit.source is None and not hit.too_large for hit in sample):
            raise UsageError(
                f"{index} has `_source` turned off, so its documents cannot be read back and compared. Turn `_source` "
                "on in its mapping and index them again, or compare an export with `updater compare --export`."
            )
        # A get sees every write at once. That is right for a document that the next refresh will show to searches.
        self.is_real_time = not any(
            each["settings"].get("index.refresh_interval") == "-1" for each in self.indices.values()
        )
        note = f"{index} never refreshes by itself (refresh_interval is -1), so it was judged as searches see it."
        unseen = (
            f"The mapping of {index} cannot be read, so its `_source` was compared, but not how it was indexed. "
            "Grant this account view_index_metadata on it."
        )
        self.fields = Fields(
            name=index,
            count=count,
            sample=sample,
            known=self._known_fields(mappings.values(), sample),
            complete=self._read_all_fields,
            is_filled=self._is_filled,
            mappings=mappings or {"": {}},
            synthetic={name for name, each in self.indices.items() if is_synthetic(each)},
            notes=(() if self.is_real_time else (note,)) + (() if self.indices else (unseen,)),
        )

    def scan(self, shape: Shape, consume: Callable[[Iterator[list[Hit]]], Result]) -> Result:
        documents = [hit.source for hit in self.fields.sample]
        wanted = [{path: value_at(document, path) for path in shape.paths} for document in documents]
        share = len(msgspec.json.encode(wanted)) / len(msgspec.json.encode(documents))
        return read_index(
            self._engine,
            self.index,
            consume,
            source=True if share >= _MIN_UNFILTERED_SHARE else list(shape.paths),
            query=self.query,
            source_type=shape.type,
            float_hook=shape.float_hook,
            parts=self._halves_if_patched(),
        )

    def look_up(self, keys: Sequence[Key]) -> Iterator[Documents]:
        unseen = dict.fromkeys(keys)
        if self.is_real_time and not self.is_moving:
            # A load writes each document to one index with no routing, so most need no search.
            yield from _by_key(get_documents(self._engine, [Place(self.index, key) for key in keys]), unseen)
        elif self.is_real_time:
            yield from self._get_as_of_now(unseen)
            return
        yield from _by_key(search_ids(self._engine, self.index, list(unseen), self.query), unseen)
        yield {key: [] for key in unseen}

    def _halves_if_patched(self) -> list[Json]:
        """A shard fetches a page on one core, and several times slower if deleted documents lie among its own."""
        if not (self._meta and self._meta.sequence_numbers):
            return []
        writes = [number + 1 for number in self._meta.sequence_numbers]
        if sum(writes) <= (self._meta.count or 0) or not has_sequence_numbers(self._engine, self.index):
            return []
        older = {"range": {"_seq_no": {"lt": max(writes) // 2}}}
        return [older, {"bool": {"must_not": older}}]

    def _get_as_of_now(self, unseen: dict[Key, None]) -> Iterator[Documents]:
        """A search finds an id under any routing and in any index, but only as of the last refresh."""
        places: dict[Key, list[Place]] = {}
        for hits in search_ids(self._engine, self.index, list(unseen), self.query, source=False):
            for hit in hits:
                places.setdefault(hit.id, []).append(hit.place)
        homes = self._homes_of_new_documents()
        places |= {key: [Place(index, key, routing) for index, routing in homes] for key in unseen if key not in places}
        try:
            single = [each[0] for each in places.values() if len(each) == 1]
            yield from _by_key(get_documents(self._engine, single), unseen)
            # The copies of one id must come in one batch.
            several = [place for each in places.values() if len(each) > 1 for place in each]
            yield from _by_key([[hit for hits in get_documents(self._engine, several) for hit in hits]], unseen)
        except EngineError as error:
            if error.status != _FORBIDDEN:
                raise
            yield from _by_key(search_ids(self._engine, self.index, list(unseen), self.query), unseen)
        yield {key: [] for key in unseen}

    def _homes_of_new_documents(self) -> list[tuple[str, str | None]]:
        """Each index, with its routing, that the name covers whole. A get ignores every filter, so no other will do."""
        patterns = self.index.split(",")
        homes = []
        for name, index in () if self.query else self.indices.items():
            ways_in = [alias for each, alias in (index["aliases"] | {name: {}}).items() if _matches(each, patterns)]
            whole = [alias for alias in ways_in if "filter" not in alias]
            if whole and not index["mappings"].get("_routing", {}).get("required"):
                homes.append((whole[0].get("is_write_index", False), name, whole[0].get("index_routing")))
        return [(name, routing) for _, name, routing in sorted(homes, reverse=True)[:_MAX_INDICES_ASKED]]

    def _read_sample(self) -> tuple[int, list[Hit]]:
        body = {"query": at_random(self.query), "size": _SAMPLE_SIZE, "_source": False, "track_total_hits": True}
        reply = self._engine.search(self.index, body, optional=True)
        # A pattern that matches nothing is no error to the engine.
        if not reply or not reply["_shards"]["total"]:
            raise ServiceError(f"There is no index, alias or data stream named {self.index}; check the name.")
        sample: list[Hit] = []
        size = 0
        for hits in search_ids(self._engine, self.index, [hit["_id"] for hit in reply["hits"]["hits"]], self.query):
            sample += hits
            size += len(msgspec.json.encode(hits))
            if size > _SAMPLE_BYTES:
                break
        return reply["hits"]["total"]["value"], sample

    def _known_fields(self, mappings: Collection[Json], sample: Sequence[Hit]) -> set[str]:
        seen = {path for hit in sample for path in field_paths(hit.source or {})}
        fields = [(path, field, mapping) for mapping in mappings for path, field in mapped_fields(mapping)]
        copies = {path for _, field, _ in fields for path in field.get("copy_to", ())}
        mapped = {path for path, _, mapping in fields if path not in copies and _is_in_source(path, mapping)}
        # The mapping of a shared index has the other tables' fields too.
        return seen | {path for path in mapped - seen if not self.query or self._is_filled(path)}

    def _is_filled(self, path: str) -> bool:
        conditions = [{"exists": {"field": path}}, *([self.query] if self.query else [])]
        return self._engine.count(self.index, {"bool": {"filter": conditions}}) > 0

    def _read_all_fields(self) -> set[str]:
        """Reads every document, where only that can show that none has a field."""

        def note_fields(pages: Iterator[list[Hit]]) -> None:
            for page in pages:
                self.fields.known.update(*(field_paths(hit.source or {}) for hit in page))

        may_be_unmapped = not self.indices or any(map(_leaves_fields_unmapped, self.fields.mappings.values()))
        if may_be_unmapped and self.fields.count > len(self.fields.sample):
            read_index(self._engine, self.index, note_fields, query=self.query)
        return self.fields.known


def _by_key(batches: Iterable[list[Hit]], unseen: dict[Key, None]) -> Iterator[Documents]:
    """Takes each key that is found out of `unseen`."""
    for hits in batches:
        found: Documents = {}
        for hit in hits:
            found.setdefault(hit.id, []).append(hit)
            unseen.pop(hit.id, None)
        yield found


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _effective_mapping(index: Json) -> Json:
    """With the index's own `ignore_malformed` given to each field, as the engine does."""
    settings, mapping = index["settings"], index["mappings"]
    default = "true" if settings.get("index.mode") == "logsdb" else "false"
    if settings.get("index.mapping.ignore_malformed", default) == "true":
        for _, field in mapped_fields(mapping):
            field.setdefault("ignore_malformed", True)
    return dict(mapping)


def is_synthetic(index: Json) -> bool:
    """Elasticsearch calls it synthetic, and OpenSearch derived."""
    settings = index["settings"]
    mode = settings.get("index.mapping.source.mode") or index["mappings"].get("_source", {}).get("mode")
    default = "synthetic" if settings.get("index.mode") in ("logsdb", "time_series") else "stored"
    return (mode or default).lower() == "synthetic" or settings.get("index.derived_source.enabled") == "true"


def _is_in_source(path: str, mapping: Json) -> bool:
    def is_listed(patterns: Collection[str]) -> bool:
        return _matches(path, [*patterns, *(f"{each}.*" for each in patterns)])

    source = mapping.get("_source", {})
    return is_listed(source.get("includes") or ["*"]) and not is_listed(source.get("excludes", ()))


def _leaves_fields_unmapped(mapping: Json) -> bool:
    return (
        str(mapping.get("dynamic")).lower() in ("false", "runtime")
        or mapping.get("enabled") is False
        or mapping.get("type") in ("flattened", "flat_object")
        or any(map(_leaves_fields_unmapped, mapping.get("properties", {}).values()))
    )
