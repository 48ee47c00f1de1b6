"""The live index as the last load left it: whether it has changed since, and whether it may be patched."""

import contextlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from updater.errors import ServiceError
from updater.load.hashes import NOT_FOUND, HashStore, NoHashes, RecordHashes, StoredHashes
from updater.load.indexing import MAX_SHOWN_IDS, Changes
from updater.load.staging import schema_digest, sequence_numbers
from updater.manifest.history import LOAD, History
from updater.search.aliases import AliasState, Index
from updater.search.engine import Engine, EngineError
from updater.search.reading import read_index

# Overwritten and deleted documents take space and skew scores until segments merge.
_MAX_REPLACED_SHARE = 0.2


@dataclass(frozen=True)
class Baseline:
    engine: Engine
    store: HashStore
    index: Index | None = None
    # How many documents the last load stored, whatever has become of them.
    count: int = 0
    is_changed: bool = False

    def hashes(self) -> StoredHashes | None:
        with _ignoring_absent_hashes():
            return self.store.read(self.index) if self.index else None
        return None

    def changes_to(self, new: RecordHashes) -> Changes:
        """The former hashes pass by a page at a time, so that they are never in memory beside the new ones."""
        if self.index is None:
            return Changes(len(new), 0, 0, [])
        with _ignoring_absent_hashes():
            pages = self.store.pages(self.index)
            return _changes(new, ((ids, None if self.is_changed else hashes) for ids, _, hashes, _ in pages if ids))
        return read_index(
            self.engine,
            self.index.name,
            lambda pages: _changes(new, (([hit.id for hit in page], None) for page in pages)),
            source=False,
        )

    def why_not_patch(self, index: Index, state: AliasState, built_from: str) -> str | None:
        summary, name = self.store.read_summary(index), index.name
        obstacles = {
            f"another program has written to {name}": self.is_changed,
            f"the engine does not tell whether another program has written to {name}": not (
                summary.sequence_numbers and sequence_numbers(self.engine, name)
            ),
            "the alias is not on exactly one index": state.serving != [index],
            "a clone would not get the other aliases that a template may give": index.aliases != {state.alias},
            "the dataset, its settings, its fields' types or the updater changed": summary.built_from != built_from,
            f"the mapping or settings of {name} were changed": summary.shape != schema_digest(index),
            "an ingest pipeline may treat the same record differently each time": index.has_pipeline,
            f"earlier patches have replaced over {_MAX_REPLACED_SHARE:.0%} of the documents": (
                summary.replaced > _MAX_REPLACED_SHARE * self.count
            ),
        }
        return next((reason for reason, applies in obstacles.items() if applies), None)


def read_baseline(engine: Engine, state: AliasState, history: History, accept_drop: bool) -> Baseline:
    store, index = HashStore(engine, state.alias), state.last_live
    if index is None:
        return Baseline(engine, store)
    count = count_live(engine, index, accept_drop)
    if index.meta.load_id and index.meta.count is None:
        # Earlier releases kept the count in the manifest, and the sequence numbers with the hashes.
        if (loaded := history.last(LOAD, "PROCESSED")) and loaded.data.get("index") == index.name:
            index.meta.count = loaded.data.get("count")
        with _ignoring_absent_hashes():
            index.meta.sequence_numbers = store.read_summary(index).sequence_numbers
    stored = count if index.meta.count is None else index.meta.count
    return Baseline(engine, store, index, stored, is_changed_from_outside(engine, index, count))


def is_changed_from_outside(engine: Engine, index: Index, count: int) -> bool:
    """Whether anything has written to the index since its load. `count` is how many documents it has now."""
    if index.meta.count not in (None, count):
        return True
    then = index.meta.sequence_numbers
    return bool(then) and sequence_numbers(engine, index.name) not in (None, then)


def count_live(engine: Engine, live: Index | None, accept_drop: bool) -> int:
    """With `accept_drop`, a damaged or closed index does not stand in the way of its replacement."""
    try:
        return engine.count(live.name) if live else 0
    except EngineError as error:
        if error.status is None:
            raise
        if accept_drop:
            return 0
        raise ServiceError(
            f"The live index cannot be counted. {error} "
            "If it is damaged for good, replace it with `updater load --force --accept-drop`."
        ) from None


@contextlib.contextmanager
def _ignoring_absent_hashes() -> Iterator[None]:
    """A load can do without them, but not without an engine that answers."""
    try:
        yield
    except (NoHashes, EngineError) as error:
        if isinstance(error, EngineError) and error.status is None:
            raise


def _changes(new: RecordHashes, former: Iterable[tuple[list[str], Sequence[int] | None]]) -> Changes:
    """`former` gives the ids of the former index in pages, with their documents' hashes if those are known."""
    kept = changed = removed = 0
    first_removed: list[str] = []
    knows_changes = True
    for ids, hashes in former:
        rows = new.by_id.find_all(array("q", map(hash, ids)))
        is_kept = rows != NOT_FOUND
        kept, removed = kept + int(is_kept.sum()), removed + int((~is_kept).sum())
        first_removed = [*first_removed, *compress(ids, (~is_kept).tobytes())][:MAX_SHOWN_IDS]
        if hashes is None:
            knows_changes = False
        else:
            changed += int((np.asarray(new.document_hashes)[rows[is_kept]] != np.asarray(hashes)[is_kept]).sum())
    return Changes(len(new) - kept, changed if knows_changes or not kept else None, removed, first_removed)
