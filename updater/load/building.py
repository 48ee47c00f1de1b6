"""Builds a new index from a fetched export, in full or as a patched clone, judges it, and puts it live."""

import contextlib
import logging
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO

from updater import __version__
from updater.background import in_background
from updater.errors import ExportRefused, LeaseLost, ServiceError
from updater.exports.datasets import Dataset
from updater.exports.records import Records
from updater.exports.spool import Spool
from updater.load.baseline import Baseline, digest, sequence_numbers, shape_of
from updater.load.guard import GuardRules, guard_refusal
from updater.load.guessed_fields import guessed_fields, mapped_fields, unused_field
from updater.load.hash_store import HashStore, StoredHashes, Summary
from updater.load.hashes import RecordHashes
from updater.load.indexing import batches, fill
from updater.load.patching import CannotPatch, Patch
from updater.load.result import LoadResult
from updater.load.staging import StagedIndex
from updater.load.tally import Tally
from updater.load.validation import refusal
from updater.progress import Progress
from updater.resources import shipped_folder
from updater.search.aliases import Family, Index, IndexMeta, move_alias, read_family, update_meta
from updater.search.engine import Engine, EngineError, Json
from updater.search.lease import Lease

log = logging.getLogger(__name__)

_LOST_IDS_SHOWN = 10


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


def _converter(dataset: Dataset) -> str | None:
    """Names the rules that turn a raw record into its document, where nothing else can have a say.

    An operator's transform may also read the clock or a file, so it is given every record in every load.
    """
    if dataset.transform and dataset.folder.parent != shipped_folder("mappings"):
        return None
    return f"{__version__} {dataset.definition_hash}"


@dataclass
class _Content:
    """What the new index holds."""

    held: RecordHashes = field(default_factory=RecordHashes)
    not_held: "array[int]" = field(default_factory=lambda: array("Q"))
    highest_version: int = 0
    replaced: int = 0


@dataclass
class Build:
    engine: Engine
    lease: Lease
    family: Family
    staged: StagedIndex
    meta: IndexMeta
    progress: Progress
    baseline: Baseline | None = None
    guard: GuardRules = field(default_factory=GuardRules)

    def __post_init__(self) -> None:
        self.tally = Tally()
        self.is_swap_confirmed = False
        self._baseline = self.baseline or Baseline(self.family.last_live)
        self._content = _Content()
        self._converter: str | None = None
        self._kept_ids_share: float | None = None

    @property
    def built_from(self) -> str:
        return digest([__version__, self.meta.built_for, self.staged.mappings])

    def fill_and_judge(
        self,
        dataset: Dataset,
        stream: IO[bytes],
        finish: Callable[[Json], None] | None,
        threshold: float,
        accept_drop: bool,
        patch: bool = False,
    ) -> LoadResult:
        """`validated` or `refused`; the alias is untouched either way. With `patch`, may raise CannotPatch."""
        result = LoadResult("refused", previous_count=count_live(self.engine, self.family.last_live, accept_drop))
        self._converter = _converter(dataset)
        try:
            records = Records(dataset, stream, self.staged.mappings)
            if patch:
                self._patch(records, stream, finish, result)
            else:
                self._fill(records, stream, finish, accept_drop, result)
        except ExportRefused as error:
            result.reason = str(error)
            return result
        tally = self.tally
        result.duplicates, result.rejected, result.left_out = tally.count_duplicates(), tally.rejected, records.left_out
        if reason := refusal(result, tally, threshold, accept_drop, self._lost_ids) or self._guard(result, accept_drop):
            result.reason = reason
            self._mark_refused(result)
            return result
        if tally.rejected:
            log.warning("%d records were rejected: %s", tally.rejected, tally.describe_rejections())
        self._note_kept_ids(result)
        result.outcome = "validated"
        return result

    def go_live(self) -> None:
        self.staged.make_ready()
        new_index = self._still_ours()
        self.lease.check()
        self._store_hashes(new_index)
        self.lease.check()
        if self.family.live and self.family.live in self.family.own:
            # Another program may have built it, and a rollback to it must not leave the alias with no owner.
            update_meta(self.engine, self.family.live, was_live=True, environment=self.meta.environment)
        self.lease.check()
        self.is_swap_confirmed = move_alias(self.engine, self.family, new_index.name)
        # The load has succeeded whatever happens now, and the next one sets `was_live` too.
        with contextlib.suppress(EngineError):
            update_meta(self.engine, new_index, was_live=True, kept_ids_share=self._kept_ids_share)

    def _fill(
        self,
        records: Records,
        stream: IO[bytes],
        finish: Callable[[Json], None] | None,
        accept_drop: bool,
        result: LoadResult,
    ) -> None:
        source = batches(records, finish, self.tally, hashes_raw=self._converter is not None)
        # Read before the index is made: an error page leaves no index behind, and the export's date is known.
        first = next(source, None)
        if first is None:
            return
        self._note_date(records)
        self.lease.check()
        self.staged.create(self.meta)
        self._still_ours()
        result.index, result.mode = self.staged.name, "full"
        fill(self.engine, self.staged.name, chain([first], source), self.tally, self._stepper(stream))
        self._still_ours()
        counting = in_background(self.staged.count)
        not_held = self.tally.settle()
        self._content = _Content(self.tally.hashes, not_held, self.tally.last_position)
        try:
            result.added, result.changed, result.removed = self._baseline.changes_to(self.engine, self._content.held)
        except EngineError as error:
            if error.status is None or not accept_drop:
                raise
        result.count = counting.result()
        if result.count < len(self._content.held):
            raise ServiceError(
                f"{self.staged.name} lost records that it had accepted; check the cluster, and run again."
            )

    def _patch(
        self, records: Records, stream: IO[bytes], finish: Callable[[Json], None] | None, result: LoadResult
    ) -> None:
        live, hashes = self._baseline.index, self._baseline.hashes
        assert live is not None
        assert hashes is not None
        with contextlib.closing(Spool()) as spool, _or_else_in_full():
            guessed = guessed_fields(live.mappings, self.staged.mappings)
            patch = Patch(hashes, spool, self.tally, self._converter, guessed)
            patch.plan(records, finish, self._stepper(stream))
            self._note_date(records)
            self.lease.check()
            self.staged.clone_from(self._unchanged(live), self.meta)
            # Nothing can write to the clone, so this also sees a write that came while the export was read.
            if sequence_numbers(self.engine, self.staged.name) != hashes.summary.sequence_numbers:
                raise CannotPatch(f"another program has written to {live.name}")
            held, not_held, changes = patch.apply(self.engine, self.staged.name, self.lease.check)
            count = self._check_clone(len(held))
        self._content = _Content(held, not_held, patch.highest_version, hashes.summary.replaced + patch.replaced)
        result.index, result.mode, result.count = self.staged.name, "patched", count
        result.added, result.changed, result.removed = changes

    def _check_clone(self, expected: int) -> int:
        """Returns its count, or raises CannotPatch where a full load could give something else."""
        guessed = guessed_fields(self._still_ours().mappings, self.staged.mappings)
        if (count := self.staged.count()) != expected:
            raise CannotPatch(f"the patched clone has {count:,} documents, and should have {expected:,}")
        if guessed and self.tally.refused_fields - dict(mapped_fields(self.staged.mappings)).keys():
            raise CannotPatch("the engine rejected records, which types that it guesses anew might admit")
        if unused := unused_field(self.engine, self.staged.name, guessed):
            raise CannotPatch(f"no record has {unused!r} any more, and a clone would keep its mapping")
        return count

    def _unchanged(self, live: Index) -> Index:
        """The live index as it stands now, since reading the export took a while."""
        now = read_family(self.engine, self.family.alias).named(live.name)
        if now is None or shape_of(now) != shape_of(live):
            raise CannotPatch(f"{live.name} was changed during the load")
        return now

    def _stepper(self, stream: IO[bytes]) -> Callable[[], None]:
        shown = 0

        def after_batch() -> None:
            nonlocal shown
            self.lease.check()
            # The reader of CSV may look ahead and come back.
            reached = max(shown, stream.tell())
            self.progress.advance(reached - shown)
            shown = reached

        return after_batch

    def _note_date(self, records: Records) -> None:
        dated = self.meta.export_dated_at = records.dated_at or self.meta.export_dated_at
        if live := self.family.last_live:
            if live.meta.export_hash == self.meta.export_hash:
                self.meta.older_by = live.meta.older_by
            elif dated and live.meta.export_dated_at:
                self.meta.older_by = max(0, int(live.meta.export_dated_at - dated))

    def _note_kept_ids(self, result: LoadResult) -> None:
        live = self.family.last_live
        if live and live.meta.export_hash == self.meta.export_hash:
            # Loading the same export again says nothing of whether ids last from one export to the next.
            self._kept_ids_share = live.meta.kept_ids_share
        elif result.removed is not None and result.previous_count:
            self._kept_ids_share = (result.previous_count - result.removed) / result.previous_count

    def _guard(self, result: LoadResult, accept_drop: bool) -> str | None:
        live = self.family.last_live
        if live is None or accept_drop:
            return None
        return guard_refusal(self.engine, self.guard, live, self._still_ours(), result)

    def _mark_refused(self, result: LoadResult) -> None:
        # Only `updater diff` reads it, so a failure here must not hide the refusal.
        if result.index:
            with contextlib.suppress(ServiceError):
                update_meta(self.engine, self._still_ours(), refused=True)

    def _store_hashes(self, index: Index) -> None:
        content = self._content
        try:
            summary = Summary(
                index=index.name,
                sequence_numbers=sequence_numbers(self.engine, index.name),
                shape=shape_of(index),
                built_from=self.built_from,
                converter=self._converter or "",
                highest_version=content.highest_version,
                replaced=content.replaced,
            )
            hashes = StoredHashes(summary, content.held, content.not_held)
            HashStore(self.engine, self.family.alias).write(self.meta.load_id, hashes)
        except ServiceError as error:
            log.warning("The records' hashes were not stored, so the next load will be a full one. %s", error)

    def _lost_ids(self) -> list[str]:
        lost = self.staged.ids_lost_from(self.family.last_live.name) if self.family.last_live else iter(())
        return [each[:60] for each in islice(lost, _LOST_IDS_SHOWN)]

    def _still_ours(self) -> Index:
        index = read_family(self.engine, self.family.alias).named(self.staged.name)
        if index is None or index.meta.load_id != self.meta.load_id:
            raise ServiceError(
                f"{self.staged.name} was deleted or replaced during the load; the alias is unchanged. Run again."
            )
        return index


@contextlib.contextmanager
def _or_else_in_full() -> Iterator[None]:
    """Whatever the cluster refuses a patch, it may allow a full load. Silence and a lost lease stop both."""
    try:
        yield
    except (CannotPatch, LeaseLost):
        raise
    except ServiceError as error:
        if isinstance(error, EngineError) and error.status is None:
            raise
        raise CannotPatch(f"patching failed. {error}") from error
