"""Draws documents from an index, within a budget of bytes, and reads its mapping."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from updater.compare.index_mirror import IndexMirror
from updater.compare.mirror import Fields
from updater.inference.ids import is_type_field, term_query, terms
from updater.search.engine import Engine, Json
from updater.search.reading import at_random, has_sequence_numbers, search_ids
from updater.values.parsing import parse_json
from updater.values.paths import mapped_fields

_MAX_BYTES = 5 * 2**20
_TYPE_SAMPLE_SIZE, _MAX_TYPES = 20, 30


class DocumentSampler:
    """`mappings` has the mapping of each field, by its dotted path."""

    def __init__(self, engine: Engine, index: str) -> None:
        self._engine, self._index = engine, index
        # The bytes of the longest document that was read.
        self.longest = 0
        self._whole = IndexMirror(engine, index).fields
        self._is_repeatable = has_sequence_numbers(engine, index)
        self.mappings = {path: field for each in self._whole.mappings.values() for path, field in mapped_fields(each)}

    def fields(self, query: Json | None) -> Fields:
        """What `compare` will know of the documents."""
        return IndexMirror(self._engine, self._index, query).fields if query else self._whole

    def random(self, size: int, query: Json | None = None, max_bytes: int = _MAX_BYTES) -> dict[str, Json]:
        body = {"query": at_random(query, is_repeatable=self._is_repeatable), "size": size, "_source": False}
        return self.get(
            [hit["_id"] for hit in self._engine.search(self._index, body)["hits"]["hits"]], query, max_bytes
        )

    def get(self, ids: Sequence[str], query: Json | None, max_bytes: int = _MAX_BYTES) -> dict[str, Json]:
        """The documents with these ids, up to `max_bytes` of them."""
        found: dict[str, Json] = {}
        batches = search_ids(self._engine, self._index, ids, query, source_type=msgspec.Raw)
        for hit in (hit for batch in batches for hit in batch if hit.source):
            found[hit.id] = parse_json(bytes(hit.source))
            self.longest = max(self.longest, len(hit.source))
            if (max_bytes := max_bytes - len(hit.source)) < 0:
                break
        return {each: found[each] for each in ids if each in found}

    def present(self, ids: Sequence[str], query: Json | None) -> set[str]:
        return {hit.id for batch in search_ids(self._engine, self._index, ids, query, source=False) for hit in batch}

    def of_rare_types(self, sample: dict[str, Json]) -> dict[str, Json]:
        """Draws more documents of each type that the sample has few or none of, as a small table in a shared index."""
        found: dict[str, Json] = {}
        budget = _MAX_BYTES // _MAX_TYPES
        for field in sorted({name for each in sample.values() for name in each if is_type_field(name)}):
            counts = Counter(term for each in sample.values() for term in terms(each.get(field)))
            known = {term: term_query(field, self.mappings.get(field), [term]) for term in counts}
            if not 0 < len(known) <= _MAX_TYPES or None in known.values():
                continue
            for term, query in known.items():
                found |= self.random(_TYPE_SAMPLE_SIZE, query, budget) if counts[term] < _TYPE_SAMPLE_SIZE else {}
            while len(known) <= _MAX_TYPES:
                others = self.random(
                    1, {"bool": {"must_not": list(known.values()), "filter": {"exists": {"field": field}}}}
                )
                if not (unseen := {term for each in others.values() for term in terms(each.get(field))} - known.keys()):
                    break
                known |= {term: term_query(field, self.mappings[field], [term]) for term in unseen}
                found |= self.random(_TYPE_SAMPLE_SIZE, known[min(unseen)], budget)
        return found
