"""One load, start to end: fetch, index or patch, validate, swap, prune."""

import contextlib
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import msgspec

from updater.clock import Clock, iso
from updater.errors import ExportRefused
from updater.exports.datasets import Dataset
from updater.exports.download import Download
from updater.exports.inference import complete_mappings
from updater.exports.source import fetch_export, source_hash
from updater.load import rollback
from updater.load.baseline import digest, read_baseline
from updater.load.building import Build, count_live
from updater.load.guard import GuardRules
from updater.load.options import LoadOptions
from updater.load.patching import CannotPatch
from updater.load.pruning import delete_index, prune
from updater.load.result import LoadResult
from updater.load.staging import StagedIndex, live_settings
from updater.load.write_block import lift_left_blocks
from updater.manifest.history import LOAD
from updater.manifest.journal import Journal
from updater.manifest.records import Record, State
from updater.progress import Progress
from updater.search.aliases import Family, Index, IndexMeta, read_family, update_meta
from updater.search.engine import Engine, Json
from updater.search.lease import Lease
from updater.settings import Settings

log = logging.getLogger(__name__)

# Stands for the hash in the manifest when the export never arrived whole.
_UNFETCHED = "unfetched"


@dataclass(frozen=True)
class Fingerprinting:
    """Adds to each document a digest of these fields, for those who compare the index with something else."""

    fields: tuple[str, ...]
    add: Callable[[Json], None]


@dataclass
class Loader:
    engine: Engine
    lease: Lease
    journal: Journal
    settings: Settings
    dataset: Dataset
    fingerprinting: Fingerprinting | None
    options: LoadOptions
    progress: Progress
    clock: Clock
    # Its mode comes from the settings.
    guard: GuardRules = field(default_factory=GuardRules)

    def run(self) -> LoadResult:
        family = read_family(self.engine, self.settings.alias)
        lift_left_blocks(self.engine, family)
        hold = None if self.options.dry_run else self._standing_hold(family.live)
        if any(not index.aliases for index in family.own):
            # Leftovers go first, since they may be what fills the disk.
            keep = None if self.options.dry_run or hold else self.settings.es_keep_previous
            # A dry run is how one tries the updater while another program still fills this alias.
            built_by = self.settings.environment if self.options.dry_run else None
            prune(self.engine, self.lease, family.alias, keep, built_by)
        if hold and not self.options.force:
            return self._skip_during_hold(hold, family)
        return self._fetch_and_load(family)

    def _standing_hold(self, live: Index | None) -> Record | None:
        """A forced load that died just after its swap has ended the hold, with no record that says so."""
        hold = self.journal.hold()
        claim = self.journal.last(LOAD, "PROCESSING") if hold else None
        if hold and claim and live and claim.time > hold.time and claim.data.get("index") == live.name:
            self._record_unchanged(live)
            return None
        return hold

    def _skip_during_hold(self, hold: Record, family: Family) -> LoadResult:
        if rollback.is_unfinished(hold, family):
            rollback.finish(self.engine, self.lease, hold, family)
            family = read_family(self.engine, family.alias)
        count = self._count(family.live)
        reason = f"{family.alias} was rolled back at {hold.timestamp}. End the hold with `updater load --force`."
        return LoadResult("skipped", family.live.name if family.live else None, count, count, reason=reason)

    def _fetch_and_load(self, family: Family) -> LoadResult:
        reusable = self._reusable(family)
        fetched_at = self.clock()
        recording = contextlib.nullcontext() if self.options.dry_run else self.journal.preparing(LOAD, _UNFETCHED)
        with contextlib.ExitStack() as spool:
            try:
                with recording:
                    known = reusable.meta if reusable else None
                    download = spool.enter_context(fetch_export(self.settings, known, self.progress))
            except ExportRefused as error:
                return LoadResult("refused", previous_count=self._count(family.live), reason=str(error))
            if reusable and (download is None or download.sha256 == reusable.meta.export_hash):
                return self._keep_live(reusable, download, fetched_at)
            assert download is not None, "only a conditional request is answered with no export"
            return self._load(family, download, fetched_at)

    def _load(self, family: Family, download: Download, fetched_at: float) -> LoadResult:
        name = family.next_name(self.clock())
        if self.options.dry_run:
            result, _ = self._build(family, name, download, fetched_at)
            if result.outcome == "validated" and result.index:
                delete_index(self.engine, result.index)
            return result
        with self.journal.attempt(LOAD, download.sha256, index=name) as claim:
            result, build = self._build(family, name, download, fetched_at)
            if build and result.outcome == "validated":
                build.go_live()
                result.outcome = "loaded"
            state: State = "PROCESSED" if result.outcome == "loaded" else "FAILED"
            data = msgspec.to_builtins(result) | {"seconds": round(self.clock() - fetched_at, 3)}
            if build and build.tally.reasons_by_id:
                data["rejections"] = build.tally.reasons_by_id
            self.journal.end(claim, state, **data)
        # A node that has not confirmed the swap may still send searches to the former index.
        if build and build.is_swap_confirmed:
            prune(self.engine, self.lease, family.alias, self.settings.es_keep_previous, swapped_to=result.index)
        return result

    def _build(
        self, family: Family, name: str, download: Download, fetched_at: float
    ) -> tuple[LoadResult, Build | None]:
        """Patches where it can, and otherwise loads in full. No build is begun for an export that cannot be read."""
        live_count = self._count(family.last_live)
        try:
            mappings = complete_mappings(self.dataset, download.open)
        except ExportRefused as error:
            return LoadResult("refused", previous_count=live_count, reason=str(error)), None
        baseline = read_baseline(self.engine, family, live_count)

        def new_build(index_name: str) -> Build:
            staged = StagedIndex(self.engine, index_name, self.dataset, self.settings, mappings)
            meta = self._new_meta(family.live, download, fetched_at)
            guard = replace(self.guard, mode=self.settings.content_guard)
            return Build(self.engine, self.lease, family, staged, meta, self.progress, baseline, guard)

        build = new_build(name)
        if self.options.force or self.settings.load_mode == "full" or baseline.index is None:
            return self._fill(build, download, patch=False), build
        if not (reason := baseline.why_not_patch(family, build.built_from)):
            try:
                return self._fill(build, download, patch=True), build
            except CannotPatch as error:
                reason = str(error)
        log.info("Loading in full, since %s", reason)
        if build.staged.may_exist:
            # Under another name, which no late request of the patch can reach.
            name = family.next_name(self.clock(), after=name)
            prune(self.engine, self.lease, family.alias, None, self.settings.environment)
        build = new_build(name)
        return self._fill(build, download, patch=False), build

    def _fill(self, build: Build, download: Download, *, patch: bool) -> LoadResult:
        self.progress.begin("Finding changes" if patch else "Indexing", download.size)
        finish = self.fingerprinting.add if self.fingerprinting else None
        dataset = self.dataset
        if patch and dataset.fresh_transform:
            # A transform may remember records, and a full load may have to read them all again.
            dataset = replace(dataset, transform=dataset.fresh_transform())
        with download.open() as stream:
            threshold = self.settings.change_threshold
            result = build.fill_and_judge(dataset, stream, finish, threshold, self.options.accept_drop, patch)
        if result.outcome == "validated" and build.meta.older_by and build.meta.export_dated_at:
            log.warning(
                "The export is dated %s, which is before the %s of the one that it replaces. "
                "Check that its source has not gone back to an old copy.",
                *(iso(build.meta.export_dated_at), iso(build.meta.export_dated_at + build.meta.older_by)),
            )
        return result

    def _reusable(self, family: Family) -> Index | None:
        """The live index, if loading its export again would build the very same."""
        live = family.live
        rebuild = self.options.force or self.options.dry_run or len(family.serving) != 1
        return live if live and not rebuild and live.meta.built_for == self._built_for() else None

    def _built_for(self) -> str:
        fields = self.fingerprinting.fields if self.fingerprinting else ()
        return digest([self.dataset.definition_hash, live_settings(self.dataset, self.settings), fields])

    def _new_meta(self, live: Index | None, download: Download, fetched_at: float) -> IndexMeta:
        seen_before = live.meta.first_fetched_at if live and live.meta.export_hash == download.sha256 else None
        return IndexMeta(
            environment=self.settings.environment,
            load_id=uuid.uuid4().hex,
            export_hash=download.sha256,
            built_for=self._built_for(),
            definition_hash=self.dataset.definition_hash,
            fingerprint_fields=self.fingerprinting.fields if self.fingerprinting else (),
            export_dated_at=download.modified_at,
            first_fetched_at=seen_before or fetched_at,
            fetched_at=fetched_at,
            **self._validators(download),
        )

    def _validators(self, download: Download) -> Json:
        etag, last_modified = download.validators.etag, download.validators.last_modified
        return {"source_hash": source_hash(self.settings), "etag": etag, "last_modified": last_modified}

    def _keep_live(self, live: Index, download: Download | None, fetched_at: float) -> LoadResult:
        self.lease.check()
        validators = self._validators(download) if download else {}
        update_meta(self.engine, live, fetched_at=fetched_at, was_live=True, **validators)
        return self._record_unchanged(live)

    def _record_unchanged(self, live: Index) -> LoadResult:
        count = self._count(live)
        result = LoadResult("unchanged", live.name, count, count, added=0, changed=0, removed=0)
        processed = self.journal.last(LOAD, "PROCESSED")
        # A run that died just after its swap left this index live with no record that says so.
        state: State = "SKIPPED" if processed and processed.data.get("index") == live.name else "PROCESSED"
        self.journal.record(LOAD, live.meta.export_hash, state, **msgspec.to_builtins(result))
        return result

    def _count(self, index: Index | None) -> int:
        return count_live(self.engine, index, self.options.accept_drop)
