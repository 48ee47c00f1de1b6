"""One monitor cycle: look again at the open cases, ask for repair, and see whether the roll has converged."""

import contextlib
import heapq
import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, takewhile
from typing import Literal

import msgspec

from updater.background import batched
from updater.cases.acceptances import Acceptances
from updater.cases.case import Case, Step, advance, with_acceptances
from updater.cases.saving import check_context, note_rejections, save_repairs, save_steps
from updater.cases.store import CASE_BATCH_SIZE
from updater.causes.cause import Cause
from updater.clock import HOUR
from updater.compare.pipeline import add_causes
from updater.compare.results import Completion, FinishedRoll, healed_shares
from updater.compare.rules import RecordDiff
from updater.compare.settling import recheck_settled
from updater.compare.sides import Sides, open_sides, recheck
from updater.errors import ServiceError
from updater.geokrety.api import GkmApi
from updater.geokrety.mirror import GkmMirror
from updater.jobs.context import JobContext
from updater.load.result import rejections_of
from updater.logs.lines import event
from updater.manifest.history import LOAD, MONITOR, ROLL, failures_in_a_row
from updater.progress import Progress
from updater.repair.routes import Item, Route, application_route, max_deletes
from updater.settings.model import GEOKRETY
from updater.status.health import trend_now
from updater.status.report import healing_of, notes_of, only_accepted
from updater.status.snapshot import read_cases
from updater.values.keys import Key, sort_key

log = logging.getLogger("updater.monitor")

# What the application has not mended after this many requests needs a person.
_MAX_REPAIRS = 3


class CycleResult(msgspec.Struct, rename="camel"):
    """Each open case is `checked`, `skipped` or `failed`. `stuck` counts all that are stuck after the cycle."""

    outcome: Literal["finished", "validated", "busy"]
    checked: int = 0
    skipped: int = 0
    failed: int = 0
    resynced: int = 0
    stuck: int = 0
    repairs_requested: int = 0
    roll_id: int | None = None
    completion: dict[str, float] = {}
    state: str | None = None
    # As of now, if there was a roll before the latest.
    trend: str | msgspec.UnsetType = msgspec.UNSET
    # By field, the accepted differences of those that have no other left. They have not healed.
    accepted: dict[str, int] = {}
    notes: list[str] = []


def monitor(job: JobContext, api: GkmApi | None, *, dry_run: bool) -> CycleResult:
    """The manifest gets each failed cycle, and the good one that ends a row of them: the alerts count these."""
    job.services.check_redis_owner()
    if dry_run:
        return _Cycle(job, api, dry_run=True).run()
    export_hash = job.export_hash()
    with job.journal.preparing(MONITOR, export_hash):
        result = _Cycle(job, api, dry_run=False).run()
    if failures_in_a_row(job.journal.endings(MONITOR)):
        job.journal.record(MONITOR, export_hash, "PROCESSED", outcome="recovered")
    extra = event("monitor-finished", monitor=msgspec.to_builtins(result), rollId=result.roll_id)
    log.info("Looked again at %d cases: %d resynced", result.checked, result.resynced, extra=extra)
    return result


class _Cycle:
    def __init__(self, job: JobContext, api: GkmApi | None, *, dry_run: bool) -> None:
        self._job, self._api, self._dry_run = job, api, dry_run
        self._services, self._settings, self._store = job.services, job.services.settings, job.services.cases
        self._fence, self._now = job.fence(), job.services.clock()
        self._accepts = Acceptances(job.journal, self._now).accepts
        self._stuck_age = self._settings.monitor_stuck_hours * HOUR
        # For GeoKrety the subject is GKM, and not our copy of its export.
        self._asks_gkm = self._settings.es_index == GEOKRETY
        self._opened = contextlib.ExitStack()
        self._is_loaded_copy_older = False
        self._extra_cases = 0

    def run(self) -> CycleResult:
        settings, result = self._settings, CycleResult("validated" if self._dry_run else "finished")
        rested_since = self._now - settings.monitor_recheck_hours * HOUR
        chosen = choose(self._store.cases(), rested_since, settings.monitor_limit, self._stuck_age, self._now)
        result.skipped = self._store.counts()["ko"] - len(chosen)
        with self._opened:
            steps = self._look_again({case.key: case for case in chosen}) if chosen else {}
            result.checked, result.failed = len(steps), len(chosen) - len(steps)
            result.resynced = sum(step.outcome in ("sync", "gone") for step in steps.values())
            self._follow_roll(result, self._open_cases(steps, result))
            unsync = [case for outcome, case in steps.values() if outcome in ("unsync", "stuck") and not case.accepted]
            if unsync and settings.monitor_repair and not self._dry_run:
                for cases in self._request_repairs(unsync):
                    save_repairs(cases, self._fence, self._services.profile)
                    result.repairs_requested += len(cases)
        return result

    @cached_property
    def _sides(self) -> Sides:
        services = self._services
        opening = open_sides(services.profile, self._settings, services.engine, now=self._now, fresh=self._asks_gkm)
        return self._opened.enter_context(opening)

    def _request_repairs(self, cases: list[Case]) -> Iterable[list[Case]]:
        route = application_route(self._sides, self._settings)
        if route is None:
            # GKM decides by itself what to do with a GeoKret, and asks the database again, so no limit applies.
            return send_cases(self._api, cases, self._job.progress) if self._api else ()
        documents, may_delete = self._sides.mirror.fields.count, self._settings.repair_delete
        if may_delete and self._extra_cases > max_deletes(documents):
            may_delete = False
            log.warning(
                "%d of the %d documents are extra, so none is sent for deletion. Check the query and the database's "
                "user; if they are right, run `updater repair --apply --delete --max-deletes %d` on the dataset.",
                *(self._extra_cases, documents, self._extra_cases),
            )
        due = [case for case in cases if case.repairs < _MAX_REPAIRS and (may_delete or case.verdict != "extra")]
        return send_cases(route, due, self._job.progress)

    def _look_again(self, cases: dict[Key, Case]) -> dict[Key, Step]:
        """A case whose look-up failed is left out."""
        steps: dict[Key, Step] = {}
        self._job.progress.begin("Looking again", len(cases))
        sides = self._sides
        context = check_context(sides.rules, sides.profile, self._now, self._accepts)
        context = context._replace(stuck_before=self._now - self._stuck_age)
        rejections = rejections_of(self._job.journal, sides.live.name) if sides.live else {}
        causes = self._store.cause_rules()
        for diffs in batched(self._recheck(list(cases), rejections), CASE_BATCH_SIZE):
            note_rejections(diffs, rejections)
            made = [advance(cases[diff.key], diff, context) for diff in add_causes(diffs, causes, sides)]
            steps |= {step.case.key: step for step in made}
            found = (cause for diff in diffs for cause in diff.causes.values())
            self._save(made, found, looked=[diff.key for diff in diffs], look_time=str(self._now))
        if self._asks_gkm:
            closed = [key for key, step in steps.items() if step.is_closed]
            self._is_loaded_copy_older = any(diff.wrong_fields for diffs in recheck(sides, closed) for diff in diffs)
        return {key: steps[key] for key in cases if key in steps}

    def _recheck(self, keys: list[Key], rejections: Mapping[Key, str]) -> Iterator[RecordDiff]:
        sides, progress = self._sides, self._job.progress
        # The export had a rejected record all along, so only the index can show that a load has taken it.
        if self._asks_gkm and (of_gkm := [key for key in keys if key not in rejections]):
            since_live = takewhile(lambda load: load.outcome != "loaded", self._job.journal.endings(LOAD))
            refused = {load.export_hash for load in since_live if load.outcome == "refused"}
            mirror = GkmMirror(self._settings, sides, self._api, refused, progress)
            yield from chain.from_iterable(recheck(sides, of_gkm, mirror))
            keys = [key for key in keys if key in rejections]
        yield from recheck_settled(sides, keys, progress)

    def _open_cases(self, steps: Mapping[Key, Step], result: CycleResult) -> Iterator[Case]:
        """Ends the acceptances that have run out, and counts the stuck. A dry run has not saved its `steps`."""
        for stored in batched(self._store.cases(), CASE_BATCH_SIZE):
            latest = [steps.get(case.key, Step("kept", case)) for case in stored]
            cases = [step.case for step in latest if not step.is_closed]
            renewed = [with_acceptances(case, self._accepts) for case in cases]
            if changed := [Step("kept", new) for old, new in zip(cases, renewed, strict=True) if new is not old]:
                self._save(changed)
            result.stuck += sum(case.state == "stuck" for case in renewed)
            self._extra_cases += sum(case.verdict == "extra" and not case.accepted for case in renewed)
            yield from renewed

    def _follow_roll(self, result: CycleResult, cases: Iterator[Case]) -> None:
        roll, completion = self._store.last_roll(), self._store.completion()
        if roll is None or completion is None or self._store.has_lost_keys():
            # There is no roll to follow, but reading the cases still ends acceptances and counts the stuck.
            deque(cases, maxlen=0)
            return
        completion.shares = completion_shares(roll, cases)
        completion.loaded_copy_is_older |= self._is_loaded_copy_older
        self._save([], completion=msgspec.json.encode(completion).decode())
        if completion.state == "converging" and has_converged(completion.shares, self._settings.monitor_thresholds):
            completion.state = "converged"
            if not self._dry_run:
                self._record_convergence(completion)
            self._save([], completion=msgspec.json.encode(completion).decode())
        result.roll_id, result.completion, result.state = completion.roll_id, completion.shares, completion.state
        now = replace(read_cases(self._services), completion=completion)
        result.trend = trend_now(roll, now.open) or msgspec.UNSET
        result.accepted, result.notes = only_accepted(healing_of(now)), notes_of(now, self._services.profile.words)

    def _record_convergence(self, completion: Completion) -> None:
        roll_id, journal = completion.roll_id, self._job.journal
        identity = self._job.services.profile.identity(roll_id)
        extra = event("roll-converged", identity, rollId=roll_id, roll={"state": "converged"})
        log.info("Roll %d has converged", roll_id, extra=extra)
        self._job.flush_logs()
        recorded, rolled = journal.last(MONITOR, "PROCESSED"), journal.last(ROLL, "PROCESSED")
        if recorded is None or recorded.data.get("rollId") != roll_id:
            data = {"outcome": "converged", "rollId": roll_id, "completion": completion.shares}
            journal.record(MONITOR, rolled.export_hash if rolled else self._job.export_hash(), "PROCESSED", **data)

    def _save(self, steps: list[Step], causes: Iterable[Cause] = (), **more: object) -> None:
        if not self._dry_run:
            save_steps(steps, self._fence, self._services.profile, self._job.flush_logs, causes, **more)


def send_cases(route: Route, cases: Sequence[Case], progress: Progress) -> Iterator[list[Case]]:
    """Yields the cases as they are accepted. A route that fails costs a warning."""
    progress.begin("Asking for repair", len(cases))
    # Those sent longest ago go first, so that a route that takes only a few at a time gets round to all.
    waiting = {case.key: case for case in sorted(cases, key=lambda case: case.repair_time)}
    items = [
        Item(case.key, case.verdict, tuple(name for name in case.fields if not case.faults[name].accepted))
        for case in waiting.values()
    ]
    try:
        for keys in route.send(items):
            yield [waiting.pop(key) for key in keys]
            progress.advance(len(keys))
    except ServiceError as error:
        log.warning("%d of %d repairs wait for their next look. %s", len(waiting), len(cases), error)


def choose(cases: Iterable[Case], rested_since: float, limit: int, stuck_age: float, now: float) -> list[Case]:
    """Those that waited longest. A new case waits from when it was found, so a flood of them starves no old one."""

    def is_due(case: Case) -> bool:
        # Only a look makes a case stuck, so one that has come of age since its last look does not rest.
        has_come_of_age = (
            case.state not in ("stuck", "accepted") and case.last_look <= case.first_time + stuck_age < now
        )
        return case.last_look <= rested_since or has_come_of_age

    return heapq.nsmallest(
        limit, filter(is_due, cases), key=lambda case: (case.last_look or case.first_time, sort_key(case.key))
    )


def completion_shares(roll: FinishedRoll, cases: Iterable[Case]) -> dict[str, float]:
    """For each field and for presence, the share of the roll's differences that are no longer there."""
    unhealed: Counter[str] = Counter()
    accepted: Counter[str] = Counter()
    for case in cases:
        if _was_found_by(roll, case):
            # A wrong name has not healed just because the whole record vanished from one side.
            wrong_fields = (name for name in case.roll_fields if case.verdict != "different" or name in case.fields)
            (accepted if case.accepted else unhealed).update(wrong_fields)
    return healed_shares(roll.result, unhealed, accepted)


def _was_found_by(roll: FinishedRoll, case: Case) -> bool:
    # An older case was pending in this roll. A later roll that did not finish has put its own id on what it met.
    roll_id = roll.result.roll_id
    return case.roll_id == roll_id or (case.roll_id > roll_id and case.first_time <= roll.ended_at)


def has_converged(shares: Mapping[str, float], thresholds: Mapping[str, float]) -> bool:
    return all(share >= thresholds.get(field, 1) for field, share in shares.items())
