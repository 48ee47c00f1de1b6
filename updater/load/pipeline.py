"""One load, from start to end: fetch, infer, patch or fill, validate, swap, prune."""

import contextlib
import logging
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import msgspec

from updater import __version__
from updater.background import in_background
from updater.clock import Clock, iso
from updater.errors import ExportRefused, LeaseLost, ServiceError
from updater.exports.datasets import Dataset
from updater.exports.download import Download
from updater.exports.fetching import fetch_export, source_hash
from updater.exports.inference import complete_mappings
from updater.exports.records import Records
from updater.files import shipped_folder
from updater.load import rollback, validation
from updater.load.baseline import Baseline, count_live, read_baseline
from updater.load.guard import guard_refusal
from updater.load.hashes import HashStore, NoHashes, StoredHashes, Summary, digest
from updater.load.indexing import Content, Tally, encode_all, paged, write_pages
from updater.load.options import GuardRules, LoadOptions
from updater.load.patching import CannotPatch, Patch, guessed_fields
from updater.load.pruning import delete_index, prune
from updater.load.result import LoadResult
from updater.load.staging import StagedIndex, lift_left_blocks, live_settings, schema_digest
from updater.manifest.history import LOAD
from updater.manifest.journal import Journal
from updater.manifest.records import Record, State
from updater.progress import Progress
from updater.search.aliases import AliasState, Index, IndexMeta, move_alias, read_alias, update_meta
from updater.search.engine import Engine, EngineError, Json
from updater.search.lease import Lease
from updater.settings import Settings
from updater.spool import Spool

log = logging.getLogger(__name__)

# The export's hash in the manifest when its download failed.
_UNFETCHED = "unfetched"


@dataclass(frozen=True)
class LoadJob:
    engine: Engine
    lease: Lease
    journal: Journal
    settings: Settings
    dataset: Dataset
    options: LoadOptions
    guard: GuardRules
    progress: Progress
    clock: Clock


def load(job: LoadJob) -> LoadResult:
    engine, journal, settings, dry_run = job.engine, job.journal, job.settings, job.options.dry_run
    state = read_alias(engine, settings.alias)
    hold = _recover(job, state)
    if hold and not job.options.force:
        return _skip(job, state, hold)
    baseline = read_baseline(engine, state, journal, job.options.accept_drop)
    reusable = _reusable_index(job, state, baseline)
    result, started = LoadResult("refused", previous_count=baseline.count), job.clock()
    with contextlib.ExitStack() as stack:
        try:
            with contextlib.nullcontext() if dry_run else journal.preparing(LOAD, _UNFETCHED):
                known = reusable.meta if reusable else None
                download = stack.enter_context(fetch_export(settings, known, job.progress))
        except ExportRefused as error:
            return msgspec.structs.replace(result, reason=str(error))
        if reusable and (download is None or download.sha256 == reusable.meta.export_hash):
            return _keep_live(job, reusable, download, started)
        assert download is not None, "only a conditional request is answered with no export"

        meta = _new_meta(job, state, download, started)
        claim = None if dry_run else stack.enter_context(journal.attempt(LOAD, download.sha256, index=meta.index_name))
        content = Content(Tally())
        try:
            mappings = complete_mappings(job.dataset, download.open, baseline.index.raw_meta if baseline.index else {})
            staged = StagedIndex(engine, job.dataset, settings, mappings, meta)
            patched = _patch(job, state, baseline, download, staged, result)
            content = patched or _fill(job, baseline, download, staged, result)
            _validate(job, baseline, download, staged, content, result)
        except ExportRefused as error:
            result.reason = str(error)

        is_confirmed = False
        if result.outcome == "validated" and dry_run:
            delete_index(engine, job.lease, staged.read())
        elif result.outcome == "validated":
            is_confirmed = _swap(job, state, staged, content, result)
        if claim:
            data = msgspec.to_builtins(result) | {"seconds": round(job.clock() - started, 3)}
            data |= {"rejections": content.tally.reasons_by_id} if content.tally.reasons_by_id else {}
            journal.end(claim, "PROCESSED" if result.outcome == "loaded" else "FAILED", **data)
    # A node that has not confirmed the swap may still send searches to the former index.
    if is_confirmed:
        prune(engine, job.lease, state.alias, settings.es_keep_previous, swapped_to=result.index)
    return result


def _recover(job: LoadJob, state: AliasState) -> Record | None:
    """Cleans up after a run that died. Returns the record of a rollback that still holds loads back."""
    lift_left_blocks(job.engine, state)
    hold = None if job.options.dry_run else job.journal.hold()
    claim = job.journal.last(LOAD, "PROCESSING") if hold else None
    if hold and claim and state.live and claim.time > hold.time and claim.data.get("index") == state.live.name:
        # A forced load that died just after its swap has ended the hold, with no record that says so.
        _record_unchanged(job, state.live)
        hold = None
    if _adopt_stray_index(job, state) or any(not index.aliases for index in state.own):
        # Leftovers go first, since they may be what fills the disk.
        keep = None if job.options.dry_run or hold else job.settings.es_keep_previous
        prune(job.engine, job.lease, state.alias, keep, job.settings.environment if job.options.dry_run else None)
    return hold


def _adopt_stray_index(job: LoadJob, state: AliasState) -> bool:
    """When a new index is deleted during its load, a late bulk request makes it again, with no `_meta`."""
    strays = {index.name: index for index in state.stamped if not index.raw_meta and not index.aliases}
    failed = job.journal.last(LOAD, "FAILED") if strays and not job.options.dry_run else None
    if failed is None or failed.outcome == "refused" or failed.data.get("index") not in strays:
        return False
    update_meta(job.engine, strays[failed.data["index"]], load_id=uuid.uuid4().hex)
    return True


def _skip(job: LoadJob, state: AliasState, hold: Record) -> LoadResult:
    if rollback.is_unfinished(hold, state):
        rollback.finish(job.engine, job.lease, hold, state)
        state = read_alias(job.engine, state.alias)
    count = count_live(job.engine, state.live, job.options.accept_drop)
    reason = f"{state.alias} was rolled back at {hold.timestamp}. End the hold with `updater load --force`."
    return LoadResult("skipped", state.live_name, count, count, reason=reason)


def _reusable_index(job: LoadJob, state: AliasState, baseline: Baseline) -> Index | None:
    """The live index, if loading its export again would build the very same."""
    live = state.live
    if live is None or job.options.force or job.options.dry_run or len(state.serving) != 1:
        return None
    if baseline.is_changed:
        log.warning("Something has written to %s since it was loaded, so the index is built again", live.name)
        return None
    return live if live.meta.built_for == _built_for(job, live) and live.name != state.alias else None


def _built_for(job: LoadJob, index: Index | None = None) -> str:
    """Stored in `_meta`, so its parts must not change. Earlier releases included their fingerprint's fields."""
    fields = index.meta.fingerprint_fields if index else ()
    return digest([job.dataset.definition_hash, live_settings(job.dataset, job.settings), fields])


def _built_from(staged: StagedIndex) -> str:
    return digest([__version__, staged.meta.built_for, staged.mappings])


def _is_shipped(dataset: Dataset) -> bool:
    return dataset.folder.parent == shipped_folder("mappings")


def _converter(dataset: Dataset) -> str:
    """Identifies the code that turns a raw record into its document. Empty if the result may vary between loads.

    An operator's transform may also read the clock or a file, so it is given every record in every load.
    """
    return "" if dataset.transform and not _is_shipped(dataset) else f"{__version__} {dataset.definition_hash}"


def _validators(job: LoadJob, download: Download) -> Json:
    return {"source_hash": source_hash(job.settings), **download.validators._asdict()}


def _keep_live(job: LoadJob, live: Index, download: Download | None, fetched_at: float) -> LoadResult:
    job.lease.check()
    validators = _validators(job, download) if download else {}
    update_meta(job.engine, live, fetched_at=fetched_at, was_live=True, dataset=job.dataset.name, **validators)
    return _record_unchanged(job, live)


def _record_unchanged(job: LoadJob, live: Index) -> LoadResult:
    count = count_live(job.engine, live, job.options.accept_drop)
    result = LoadResult("unchanged", live.name, count, count, added=0, changed=0, removed=0)
    processed = job.journal.last(LOAD, "PROCESSED")
    # A run that died just after its swap left this index live with no record that says so.
    ending: State = "SKIPPED" if processed and processed.data.get("index") == live.name else "PROCESSED"
    job.journal.record(LOAD, live.meta.export_hash, ending, **msgspec.to_builtins(result))
    return result


def _new_meta(job: LoadJob, state: AliasState, download: Download, fetched_at: float) -> IndexMeta:
    live = state.live
    seen_before = live.meta.first_fetched_at if live and live.meta.export_hash == download.sha256 else None
    return IndexMeta(
        environment=job.settings.environment,
        dataset=job.dataset.name,
        index_name=state.next_name(job.clock()),
        load_id=uuid.uuid4().hex,
        export_hash=download.sha256,
        built_for=_built_for(job),
        definition_hash=job.dataset.definition_hash,
        export_dated_at=download.modified_at,
        first_fetched_at=seen_before or fetched_at,
        fetched_at=fetched_at,
        **_validators(job, download),
    )


def _set_export_date(meta: IndexMeta, records: Records, live: Index | None) -> None:
    dated = meta.export_dated_at = records.dated_at or meta.export_dated_at
    if live and live.meta.export_hash == meta.export_hash:
        meta.older_by = live.meta.older_by
    elif live and dated and live.meta.export_dated_at:
        meta.older_by = max(0, int(live.meta.export_dated_at - dated))


@contextlib.contextmanager
def _reading(
    job: LoadJob, dataset: Dataset, download: Download, staged: StagedIndex, step: str
) -> Iterator[tuple[Records, Callable[[], None]]]:
    """The export's records, and a function to call after each batch of them."""
    job.progress.begin(step, download.size)
    shown = 0

    def after_batch() -> None:
        nonlocal shown
        job.lease.check()
        # The reader of CSV may look ahead and come back.
        reached = max(shown, stream.tell())
        job.progress.advance(reached - shown)
        shown = reached

    with download.open() as stream:
        yield Records(dataset, stream, staged.mappings), after_batch


def _patch(
    job: LoadJob, state: AliasState, baseline: Baseline, download: Download, staged: StagedIndex, result: LoadResult
) -> Content | None:
    """None if the load has to be a full one."""
    live = baseline.index
    if live is None or job.options.force or job.settings.load_mode == "full":
        return None
    try:
        if reason := baseline.why_not_patch(live, state, _built_from(staged)):
            raise CannotPatch(reason)
        with contextlib.closing(Spool()) as spool:
            patch = Patch(baseline.store.read(live), guessed_fields(live.mappings, staged.mappings), spool)
            dataset = job.dataset.with_fresh_transform()
            with _reading(job, dataset, download, staged, "Finding changes") as (records, after_batch):
                patch.plan(records, _converter(dataset), after_batch)
            _set_export_date(staged.meta, records, live)
            job.lease.check()
            # Reading the export took a while.
            now = read_alias(job.engine, state.alias).named(live.name)
            if now is None or schema_digest(now) != schema_digest(live):
                raise CannotPatch(f"{live.name} was changed during the load")
            content = patch.apply(job.engine, staged, now, job.lease.check)
    except ServiceError as error:
        # Whatever the cluster refuses a patch, it may allow a full load. Silence and a lost lease stop both.
        if isinstance(error, LeaseLost) or (isinstance(error, EngineError) and error.status is None):
            raise
        is_reason = isinstance(error, CannotPatch | NoHashes)
        log.info("Loading in full, since %s", error if is_reason else f"patching failed. {error}")
        if staged.is_clone:
            # The full load goes on under another name, which no late request of the patch can reach.
            prune(job.engine, job.lease, state.alias, None, job.settings.environment)
            staged.start_over(state.next_name(job.clock(), after=staged.name))
        return None
    result.index, result.mode = staged.name, "patched"
    return content


def _fill(job: LoadJob, baseline: Baseline, download: Download, staged: StagedIndex, result: LoadResult) -> Content:
    tally = Tally()
    with _reading(job, job.dataset, download, staged, "Indexing") as (records, after_batch):
        pages = paged(encode_all(records, tally, hashes_raw=bool(_converter(job.dataset))))
        # Read before the index is made: an error page leaves no index behind, and the export's date is known.
        if (first := next(pages, None)) is None:
            return Content(tally)
        _set_export_date(staged.meta, records, baseline.index)
        job.lease.check()
        index = staged.create()
        result.index, result.mode = staged.name, "full"
        write_pages(job.engine, index, chain([first], pages), tally, after_batch)
    sealing = in_background(lambda: staged.seal(tally.sent))
    content = Content(tally, tally.hashes, tally.drop_unstored(), highest_version=tally.last_position)
    try:
        content.changes = baseline.changes_to(content.held)
    except EngineError as error:
        if error.status is None or not job.options.accept_drop:
            raise
    sealing.result()
    if (staged.meta.count or 0) < len(content.held):
        raise ServiceError(f"{staged.name} lost records that it had accepted; check the cluster, and run again.")
    return content


def _validate(
    job: LoadJob, baseline: Baseline, download: Download, staged: StagedIndex, content: Content, result: LoadResult
) -> None:
    """Completes `result`, and raises ExportRefused unless the index may go live."""
    tally, meta = content.tally, staged.meta
    result.count, result.duplicates = meta.count or 0, tally.duplicates
    result.rejected, result.left_out = tally.rejected, tally.left_out + tally.dropped
    if content.changes:
        result.added, result.changed, result.removed, _ = content.changes
    if reason := next(filter(None, _refusals(job, baseline, download, staged, content, result)), None):
        # Only `updater diff` reads the mark, so a failure here must not hide the refusal.
        with contextlib.suppress(ServiceError):
            if result.index:
                update_meta(job.engine, staged.read(), refused=True)
        raise ExportRefused(reason)
    result.outcome = "validated"
    if tally.rejected:
        log.warning("%d records were rejected: %s", tally.rejected, tally.describe_rejections())
    if meta.older_by and meta.export_dated_at:
        log.warning(
            "The export is dated %s, which is before the %s of the one that it replaces. "
            "Check that its source has not gone back to an old copy.",
            *(iso(meta.export_dated_at), iso(meta.export_dated_at + meta.older_by)),
        )


def _refusals(
    job: LoadJob, baseline: Baseline, download: Download, staged: StagedIndex, content: Content, result: LoadResult
) -> Iterator[str | None]:
    """Each rule's reason to refuse, or None. A later rule is asked only if the earlier ones pass."""
    dataset, threshold, live = job.dataset, job.settings.change_threshold, baseline.index
    yield validation.unusable_export(result, content.tally, threshold)
    if result.duplicates and len(dataset.id_keys) > 1:
        with download.open() as stream:
            collision = validation.id_collision(dataset.with_fresh_transform(), stream, staged.mappings)
        yield collision
    if job.options.accept_drop:
        return
    yield validation.too_few_records(result, threshold, content.changes.first_removed if content.changes else [])
    # This export has passed the guard before, and an index that was edited from outside is nothing to compare with.
    if live and baseline.is_changed and live.meta.export_hash == download.sha256:
        return
    yield validation.repeated_ids(content, baseline.hashes, dataset.id_keys)
    if live:
        mode, is_same = job.settings.content_guard, _is_same_dataset(job, live)
        yield guard_refusal(job.engine, mode, job.guard, live, staged.read(), result, is_same)


def _is_same_dataset(job: LoadJob, live: Index) -> bool:
    """False if the operator has edited the dataset, and so may mean a field to change. An upgrade is no edit."""
    if _is_shipped(job.dataset):
        return True
    if live.meta.definition_hash:
        return live.meta.definition_hash == job.dataset.definition_hash
    # An earlier release kept only a digest of the dataset together with some settings, and another program keeps none.
    return live.meta.built_for in ("", _built_for(job, live))


def _swap(job: LoadJob, state: AliasState, staged: StagedIndex, content: Content, result: LoadResult) -> bool:
    """Returns whether every node has confirmed the swap."""
    engine, live, meta = job.engine, state.live, staged.meta
    index = staged.make_ready()
    job.lease.check()
    facts: Json = {"count": meta.count, "sequence_numbers": meta.sequence_numbers}
    if staged.was_edited:
        log.warning("%s took writes or changes beyond this load's own, so the next load is a full one", index.name)
        # Without this it is never taken as unchanged, and without hashes it is never patched.
        update_meta(engine, index, built_for="")
        facts["built_for"] = ""
    else:
        _store_hashes(job, staged, index, content)
    if (last := state.last_live) and last.meta.export_hash == meta.export_hash:
        # Loading the same export again says nothing of whether ids last from one export to the next.
        facts["kept_ids_share"] = last.meta.kept_ids_share
    elif result.removed is not None and result.previous_count:
        facts["kept_ids_share"] = (result.previous_count - result.removed) / result.previous_count
    job.lease.check()
    if live and live in state.stamped:
        # Another program may have built it, and a rollback to it must not leave the alias with no owner.
        update_meta(engine, live, was_live=True, environment=meta.environment)
    job.lease.check()
    is_confirmed = move_alias(engine, state, index.name)
    result.outcome = "loaded"
    # The load has succeeded whatever happens now. The next one finds the same facts in the manifest and the hashes.
    with contextlib.suppress(EngineError):
        update_meta(engine, index, was_live=True, **facts)
    for former in state.serving:
        if former.name == state.alias:
            log.warning("Deleted the index %s, to make an alias of its name", former.name)
        elif former not in state.own:
            log.warning("%s has lost the alias. The updater did not build it, and will never delete it", former.name)
    return is_confirmed


def _store_hashes(job: LoadJob, staged: StagedIndex, index: Index, content: Content) -> None:
    summary = Summary(
        index=index.name,
        sequence_numbers=staged.meta.sequence_numbers,
        shape=schema_digest(index),
        built_from=_built_from(staged),
        converter=_converter(job.dataset),
        highest_version=content.highest_version,
        replaced=content.replaced,
    )
    hashes = StoredHashes(summary, content.held, content.not_held)
    try:
        HashStore(job.engine, job.settings.alias).write(staged.meta.load_id, hashes)
    except ServiceError as error:
        log.warning("The records' hashes were not stored, so the next load will be a full one. %s", error)
