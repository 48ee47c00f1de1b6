"""Accepts differences and takes acceptances back: first in the manifest, and then on the open cases."""

import contextlib
import logging
import uuid
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, islice
from operator import itemgetter

import msgspec
from msgspec.structs import asdict

from updater.background import batched
from updater.cases.acceptances import Acceptance, Acceptances, record_acceptance, record_undo
from updater.cases.case import Case, Step, with_acceptances
from updater.cases.saving import save_steps
from updater.cases.store import CASE_BATCH_SIZE
from updater.clock import iso
from updater.errors import UsageError
from updater.jobs.context import JobContext
from updater.logs.lines import event
from updater.services import Services
from updater.values.keys import Key, sort_key

log = logging.getLogger(__name__)

# What belongs to these tomorrow may have nothing to do with what was accepted today.
_KINDS_OF_TODAY_ONLY = ("other", "stalled")
_IDS_LISTED = 100


class Listed(Acceptance, kw_only=True):
    """`recordIds` has the first of the `records` that it names one by one."""

    records: int = 0
    record_ids: list[str] = msgspec.field(default_factory=list)


def accept_records(job: JobContext, keys: Sequence[Key], reason: str, until: str | None) -> Listed:
    services = job.services
    cases = list(services.cases.read(list(dict.fromkeys(keys))))
    if lacking := set(keys) - {case.key for case in cases}:
        named = ", ".join(map(services.profile.label, sorted(lacking, key=sort_key)))
        raise UsageError(
            f"There is no open case for {named}, so nothing was accepted. `updater unsync` lists the cases."
        )
    # Otherwise an earlier acceptance would outlast the new one's end.
    if earlier := _listed_among(Acceptances(job.journal, services.clock()), set(keys)):
        record_undo(job.journal, [], earlier)
    acceptance = _new(services, reason, until, count=len(cases))
    faults = ((case.key, field, case.faults[field]) for case in cases for field in case.wrong_fields)
    record_acceptance(job.journal, acceptance, faults)
    return _apply(job, acceptance, cases)


def accept_cause(job: JobContext, cause_id: str, reason: str, until: str | None) -> Listed:
    services, store = job.services, job.services.cases
    cause = next((each for each in store.causes() if each.id == cause_id), None)
    if cause is None:
        raise UsageError(f"No open case has the cause {cause_id!r}; `updater causes` lists the causes with their ids.")
    standing = Acceptances(job.journal, services.clock())
    if earlier := [each.id for each in standing.current.values() if each.cause == cause_id]:
        record_undo(job.journal, earlier, [])
    acceptance = _new(services, reason, until, count=cause.count)
    acceptance.cause, acceptance.summary = cause.id, cause.summary
    acceptance.covers_later = cause.kind not in _KINDS_OF_TODAY_ONLY
    faults = (
        (case.key, field, fault)
        for case in store.cases(cause_id)
        for field, fault in case.faults.items()
        if fault.cause == cause_id
    )
    record_acceptance(job.journal, acceptance, faults, store.cause_rules().get(cause_id))
    return _apply(job, acceptance, store.cases(cause_id))


def undo(job: JobContext, given: Sequence[str], cause_id: str | None) -> int:
    """`given` are ids of records, acceptances or causes. Returns the number of cases that changed."""
    services = job.services
    standing = Acceptances(job.journal, services.clock())
    named = {*given, *([cause_id] if cause_id else [])}
    ended = [each for each in standing.current.values() if named & {each.id, each.cause}]
    others = named - {name for each in ended for name in (each.id, each.cause)}
    records = {_record_id(services, name): name for name in others - {cause_id}}
    listed = _listed_among(standing, records)
    if unknown := others - {records[each] for each in listed}:
        raise UsageError(
            f"Nothing is accepted as {', '.join(sorted(unknown))}, so nothing was undone. "
            "`updater accept --list` shows what is. What a cause covers is undone with that cause."
        )
    record_undo(job.journal, (each.id for each in ended), listed)
    log.info("No longer accepted: %s", ", ".join(sorted(named)), extra=event("acceptance-undone"))
    return _renew(job, services.cases.cases())


def list_acceptances(services: Services) -> list[Listed]:
    """Those that hold, oldest first."""
    found = []
    for acceptance, parts in groupby(Acceptances(services.history, services.clock()).listings(), itemgetter(0)):
        # A record's faults follow each other, but may straddle two parts.
        ids = (record_id for record_id, _ in groupby(fault[0] for _, faults in parts for fault in faults))
        first = list(islice(ids, _IDS_LISTED))
        found.append(Listed(**asdict(acceptance), records=len(first) + sum(1 for _ in ids), record_ids=first))
    return found


def _listed_among(standing: Acceptances, keys: Collection[Key]) -> set[Key]:
    """Those that an acceptance names one by one."""
    return {key for _, faults in standing.listings() for key, _, _ in faults if key in keys}


def _new(services: Services, reason: str, until: str | None, count: int) -> Acceptance:
    now = iso(services.clock())
    return Acceptance(id=uuid.uuid4().hex[:8], reason=reason, accepted_at=now, until=until, count=count)


def _record_id(services: Services, name: str) -> str:
    with contextlib.suppress(UsageError):
        return services.profile.parse_key(name)
    return name


def _apply(job: JobContext, acceptance: Acceptance, cases: Iterable[Case]) -> Listed:
    _renew(job, cases)
    what = acceptance.summary or job.services.profile.words.counted(acceptance.count)
    log.info("Accepted: %s. Reason: %s", what.rstrip("."), acceptance.reason, extra=event("acceptance-added"))
    return next(each for each in list_acceptances(job.services) if each.id == acceptance.id)


def _renew(job: JobContext, cases: Iterable[Case]) -> int:
    """If this is cut off, the next roll does the rest."""
    accepts, fence, changed = Acceptances(job.journal, job.services.clock()).accepts, job.fence(), 0
    steps = (Step("kept", new) for case in cases if (new := with_acceptances(case, accepts)) is not case)
    for some in batched(steps, CASE_BATCH_SIZE):
        save_steps(some, fence, job.services.profile, job.flush_logs)
        changed += len(some)
    return changed
