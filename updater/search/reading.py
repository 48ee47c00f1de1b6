"""The one way to read documents. Each reply is bounded in bytes, for the engine's heap and for ours.

The engine builds a whole reply in its heap before we can see its length. So requests start small, and grow only as
far as a random sample of the documents allows.
"""

import contextlib
import random
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain, zip_longest
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import msgspec

from updater.background import in_background, read_ahead
from updater.search.engine import Engine, EngineError, Json, ReplyTooLarge, describe_error
from updater.values.parsing import json_parser

MAX_DOCUMENT_BYTES = 16 * 2**20
PAGE_SIZE = 5000

_MAX_REPLY_BYTES = MAX_DOCUMENT_BYTES + 2**14
_TARGET_REPLY_BYTES = 4 * 2**20
# What a page may take on the engine if all of its documents are as large as the largest of the sample.
_WORST_PAGE_BYTES = 64 * 2**20
_FIRST_BATCH_SIZE, _MAX_BATCH_SIZE = 2, 500
_GROWTH, _GROWTH_AFTER_FAILURE = 16, 1.25
# Sampling one document in 500 almost surely finds any group of large ones that could fill a page.
_SAMPLE_RATE, _MIN_SAMPLE_SIZE = 500, 100
_MAX_HITS = 1000
_KEEP_ALIVE = "5m"
_RESULT_WINDOW = re.compile(r"is too large, (?:from \+ )?size must be less than or equal to: \[(\d+)\]")
_STATUS_OF_ERROR = {"circuit_breaking_exception": 429, "security_exception": 403, "index_not_found_exception": 404}

Item = TypeVar("Item")
Result = TypeVar("Result")
Source = bool | list[str]
FloatHook = Callable[[str], Any] | None


class Place(NamedTuple):
    index: str  # type: ignore[assignment]
    id: str
    routing: str | None = None


class Hit(msgspec.Struct, gc=False):
    """`version` is known only from a look-up by id. A document over MAX_DOCUMENT_BYTES comes without its source."""

    id: str = msgspec.field(name="_id")
    source: Any = msgspec.field(name="_source", default=None)
    index: str = msgspec.field(name="_index", default="")
    routing: str | None = msgspec.field(name="_routing", default=None)
    version: int | None = msgspec.field(name="_version", default=None)
    ignored: tuple[str, ...] = msgspec.field(name="_ignored", default=())
    too_large: bool = False

    @property
    def place(self) -> Place:
        return Place(self.index, self.id, self.routing)


def read_index(
    engine: Engine,
    index: str,
    consume: Callable[[Iterator[list[Hit]]], Result],
    *,
    source: Source = True,
    query: Json | None = None,
    source_type: Any = Any,
    float_hook: FloatHook = Decimal,
    parts: Sequence[Json] = (),
) -> Result:
    """Passes every document to `consume`, in pages and in no order. After a page that is too large it is called anew.

    A scroll's pages cannot shrink, so the second reading scrolls ids only, and fetches them in batches that can.
    `parts` are filters that share the documents out among scrolls, which then run side by side.
    """
    reader, query = _Reader(engine, source, source_type, float_hook), query or {"match_all": {}}
    queries = [{"bool": {"filter": [query, part]}} for part in parts] or [query]
    if size := _page_size(_Reader(engine, source, msgspec.Raw), index, query) // len(queries) if source else PAGE_SIZE:
        with contextlib.suppress(_PageTooLarge), contextlib.closing(reader.pages(index, queries, size)) as pages:
            return consume(pages)
    with contextlib.closing(reader.pages_by_id(index, query)) as pages:
        return consume(pages)


def get_documents(
    engine: Engine,
    places: Sequence[Place],
    *,
    source: Source = True,
    source_type: Any = Any,
    float_hook: FloatHook = Decimal,
) -> Iterator[list[Hit]]:
    """The documents as they are now, refreshed or not, in no order. A failed look-up is an error, never an absence."""
    reader = _Reader(engine, source, source_type, float_hook)
    return reader.in_batches([place for place in places if place.id], reader.get)


def get_sources(engine: Engine, index: str, ids: Iterable[str], *, source: Source = True) -> dict[str, Any]:
    """The documents that exist in one concrete index, by id, with fractions as floats. For few or small documents."""
    batches = get_documents(engine, [Place(index, each) for each in ids], source=source, float_hook=None)
    return {hit.id: hit.source or {} for batch in batches for hit in batch}


def search_ids(
    engine: Engine,
    index: str,
    ids: Iterable[str],
    query: Json | None = None,
    *,
    source: Source = True,
    source_type: Any = Any,
    float_hook: FloatHook = Decimal,
) -> Iterator[list[Hit]]:
    """Finds the ids under any routing and in any index, as of the last refresh. An id's copies share one batch."""
    return _Reader(engine, source, source_type, float_hook).search_ids(index, ids, query)


def scroll(engine: Engine, index: str, body: Json) -> Generator[list[Hit], None, None]:
    """A plain scroll in the order of `body`. Use it only for ids, or for our own documents of a known size.

    It yields nothing if the index does not exist.
    """
    try:
        yield from _Reader(engine, True, float_hook=None).scroll(index, body)
    except EngineError as error:
        if error.kind != "index_not_found_exception":
            raise


def has_sequence_numbers(engine: Engine, index: str) -> bool:
    """Elasticsearch refuses any query on `_seq_no` in an index that has `disable_sequence_numbers`."""
    try:
        engine.count(index, {"range": {"_seq_no": {"lt": 0}}})
    except EngineError as error:
        if error.status != 400:
            raise
        return False
    return True


def at_random(query: Json | None = None, *, share: float = 1, is_repeatable: bool = False) -> Json:
    """A query for a random `share` of these documents, in random order. To repeat it takes sequence numbers."""
    functions = [{"random_score": {"seed": 0, "field": "_seq_no"} if is_repeatable else {}}]
    scoring = {"query": query or {"match_all": {}}, "functions": functions, "boost_mode": "replace"}
    return {"function_score": scoring | ({"min_score": 1 - share} if share < 1 else {})}


class _Hits(TypedDict, Generic[Item]):
    total: Any
    hits: list[Item]


class _Reply(TypedDict, Generic[Item, Result], total=False):
    _scroll_id: str
    _shards: Any
    timed_out: bool
    hits: _Hits[Item]
    docs: list[Result]


class _PageTooLarge(Exception):
    """Its own type, so that an engine error of the consumer's is not mistaken for it."""


class _TooManyHits(EngineError):
    """One search cannot return all the documents that have these ids."""


def _is_too_large(error: EngineError) -> bool:
    return isinstance(error, ReplyTooLarge | _TooManyHits) or error.status == 429


def _page_size(reader: "_Reader", index: str, query: Json) -> int:
    """A safe page size, from a growing random sample. 0 means that documents must be fetched by id."""
    size, largest = _FIRST_BATCH_SIZE, 1
    while True:
        body = {"query": at_random(query), "size": size, "track_total_hits": True}
        try:
            found = reader.search(index, body, can_shrink=True)["hits"]
        except EngineError as error:
            if _is_too_large(error):
                return 0
            raise
        hits, total = found["hits"], found["total"]["value"]
        largest = max([largest, *(len(hit.source or b"") for hit in hits)])
        fitting = min(PAGE_SIZE, _TARGET_REPLY_BYTES * len(hits) // reader.reply_bytes, _WORST_PAGE_BYTES // largest)
        wanted = min(total, fitting, max(_MIN_SAMPLE_SIZE, total // _SAMPLE_RATE))
        if size >= wanted or len(hits) < size:
            return fitting
        size = min(wanted, size * _GROWTH)


class _Reader:
    def __init__(self, engine: Engine, source: Source, source_type: Any = Any, float_hook: FloatHook = Decimal) -> None:
        self._engine = engine
        self._source = source or False
        self._window = PAGE_SIZE
        self.reply_bytes = 1
        source_field = ("source", source_type, msgspec.field(name="_source", default=None))
        hit: Any = Hit if source_type is Any else msgspec.defstruct("Hit", [source_field], bases=(Hit,), gc=False)
        got: Any = msgspec.defstruct("Hit", [("found", bool | None, None), ("error", Any, None)], bases=(hit,))
        self._parse = json_parser(_Reply[hit, got], float_hook)

    def pages(self, index: str, queries: Sequence[Json], size: int) -> Generator[list[Hit], None, None]:
        scrolls = [self.scroll(index, {"query": query, "size": size}, can_shrink=True) for query in queries]
        try:
            yield from filter(None, chain.from_iterable(zip_longest(*scrolls)))
        except EngineError as error:
            if _is_too_large(error):
                raise _PageTooLarge from None
            raise
        finally:
            for each in scrolls:
                each.close()

    def pages_by_id(self, index: str, query: Json) -> Generator[list[Hit], None, None]:
        body = {"query": query, "size": PAGE_SIZE}
        with contextlib.closing(_Reader(self._engine, False).scroll(index, body)) as listed:
            for page in listed:
                unread = {hit.place for hit in page}
                elsewhere = set()
                for batch in read_ahead(self.search_ids(index, [hit.id for hit in page], query)):
                    # Another copy of an id belongs to the page that lists it.
                    elsewhere |= {hit.id for hit in batch if hit.place not in unread}
                    if hits := [hit for hit in batch if hit.place in unread]:
                        unread.difference_update(hit.place for hit in hits)
                        yield hits
                if any(place.id in elsewhere for place in unread):
                    raise EngineError(f"{index} moved to another index while it was read; run again.")

    def scroll(self, index: str, body: Json, *, can_shrink: bool = False) -> Generator[list[Hit], None, None]:
        reply = self.search(index, {"sort": ["_doc"]} | body, can_shrink=can_shrink, scroll=_KEEP_ALIVE)
        # Never repeated: after a lost reply, the next request would skip a page.
        once = self._bounded().with_timeout(self._engine.timeout)
        unread = reply["hits"]["total"]["value"]
        try:
            while hits := reply["hits"]["hits"]:
                unread -= len(hits)
                request = {"scroll": _KEEP_ALIVE, "scroll_id": reply["_scroll_id"]}
                coming = in_background(partial(once.call, "POST", "/_search/scroll", request))
                yield hits
                reply = once.require_complete(index, coming.result())
            if unread:
                raise EngineError(
                    f"Reading {index} missed {unread} documents; check the cluster's health and run again."
                )
        finally:
            if "_scroll_id" in reply:
                with contextlib.suppress(EngineError):
                    once.call("DELETE", "/_search/scroll", {"scroll_id": reply["_scroll_id"]})

    def search_ids(self, index: str, ids: Iterable[str], query: Json | None) -> Iterator[list[Hit]]:
        def fetch(some: Sequence[str], with_source: bool) -> list[Hit]:
            body: Json = {
                "query": {"bool": {"filter": [{"ids": {"values": some}}, *([query] if query else [])]}},
                "size": _MAX_HITS,
                "sort": ["_doc"],
                "track_total_hits": True,
                "version": True,
            }
            body |= {} if with_source else {"_source": False}
            found = self.search(index, body, can_shrink=len(some) > 1)["hits"]
            hits: list[Hit] = found["hits"]
            if found["total"]["value"] > len(hits):
                raise _TooManyHits(
                    f"{index} holds over {len(hits):,} documents with the id {some[0]!r}; mend that.", status=200
                )
            return hits

        # No document has an empty id, and the engine refuses to look for one.
        return self.in_batches([each for each in dict.fromkeys(ids) if each], fetch)

    def get(self, places: Sequence[Place], with_source: bool) -> list[Hit]:
        indices = {place.index for place in places}
        # A user who may read one index may not be allowed the general route.
        path = f"/{places[0].index}/_mget" if len(indices) == 1 else "/_mget"
        source = with_source and self._source
        params: Json = {} if source else {"_source": False}
        if source and self._engine.server().hides_vectors:
            # A document's own list of fields would override this, so it is read whole.
            source, params = True, {"_source_exclude_vectors": False}
        docs = [
            {"_id": place.id}
            | ({"_index": place.index} if len(indices) > 1 else {})
            | ({} if place.routing is None else {"routing": place.routing})
            | ({"_source": source} if isinstance(source, list) else {})
            for place in places
        ]
        reply = self._bounded(can_shrink=len(places) > 1).call("POST", path, {"docs": docs}, **params)
        for got in reply["docs"]:
            if got.found is None:
                kind = got.error.get("type", "") if isinstance(got.error, dict) else ""
                message = f"Looking up {got.id} in {got.index} failed: {describe_error(got.error)}. Check the cluster."
                raise EngineError(message, _STATUS_OF_ERROR.get(kind, 200), kind)
        return [got for got in reply["docs"] if got.found]

    def in_batches(self, items: list[Item], fetch: Callable[[Sequence[Item], bool], list[Hit]]) -> Iterator[list[Hit]]:
        # Shuffled, so that the first small batches are a fair sample of the rest.
        random.Random(0).shuffle(items)
        start, size, growth = 0, _FIRST_BATCH_SIZE if self._source else _MAX_BATCH_SIZE, float(_GROWTH)
        while some := items[start : start + size]:
            start += len(some)
            size = min(int(size * growth) + 1, _MAX_BATCH_SIZE, self._window)
            for hits, is_unsplit in self._split_to_fit(some, fetch):
                if not is_unsplit:
                    size, growth = min(size, len(some) // 2), _GROWTH_AFTER_FAILURE
                if hits:
                    size = max(1, min(size, _TARGET_REPLY_BYTES * len(hits) // self.reply_bytes))
                    yield hits

    def _split_to_fit(
        self, items: Sequence[Item], fetch: Callable[[Sequence[Item], bool], list[Hit]]
    ) -> Iterator[tuple[list[Hit], bool]]:
        """Yields the hits of each request, and whether that one held all the items."""
        try:
            hits = fetch(items, True)
        except EngineError as error:
            if len(items) == 1 and isinstance(error, ReplyTooLarge):
                hits = [msgspec.structs.replace(hit, too_large=True) for hit in fetch(items, False)]
            elif len(items) > 1 and _is_too_large(error):
                step = max(1, len(items) // 8)
                for start in range(0, len(items), step):
                    yield from ((part, False) for part, _ in self._split_to_fit(items[start : start + step], fetch))
                return
            else:
                raise
        yield hits, True

    def search(self, index: str, body: Json, *, can_shrink: bool, **params: Any) -> Json:
        """Asks for no more hits than the index's `max_result_window` allows."""
        while True:
            bounded: Json = {"_source": self._source_option()} | body | {"size": min(body["size"], self._window)}
            try:
                return self._bounded(can_shrink).search(index, bounded, **params)
            except EngineError as error:
                window = _RESULT_WINDOW.search(str(error))
                if not window or int(window[1]) >= bounded["size"]:
                    raise
                self._window = int(window[1])

    def _source_option(self) -> Source | Json:
        if not self._source or not self._engine.server().hides_vectors:
            return self._source
        return {"exclude_vectors": False} | ({} if self._source is True else {"includes": self._source})

    def _bounded(self, can_shrink: bool = False) -> Engine:
        return self._engine.with_decoder(self._decode, _MAX_REPLY_BYTES, retries_429=not can_shrink)

    def _decode(self, data: bytes) -> Any:
        self.reply_bytes = len(data)
        return self._parse(data)
