"""A snapshot as `status` and the page show it, and the history of rolls."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec

from updater.clock import iso
from updater.compare.results import Completion, FinishedRoll
from updater.manifest.history import LOAD, ROLL
from updater.manifest.records import Record
from updater.services import Services
from updater.status.alerts import Alert, firing
from updater.status.drift import OpenCases
from updater.status.gaps import roll_notes, top_causes
from updater.status.health import HealthDetail, State, Trend, explain_counts, healed_since, health_of, trend_now
from updater.status.snapshot import CaseState, Failure, LiveIndex, Snapshot, finished_roll
from updater.words import Words

Json = dict[str, Any]


class Live(msgspec.Struct, rename="camel"):
    index: str
    count: int
    export_hash: str | None = None
    fetched_at: str | None = None
    export_age_seconds: int | None = None
    closed: bool = False


class Now(msgspec.Struct, rename="camel"):
    """The current count and trend, which every view shows. The last three are None after a first roll."""

    unsync: int
    accepted: int
    stuck: int
    previous_unsync: int | None
    trend: Trend | None
    summary: str | None


class Healing(msgspec.Struct):
    """Of one field, or of `presence`. `share` is None when only accepted differences are left."""

    field: str
    found: int
    share: float | None
    accepted: int
    text: str


class Status(msgspec.Struct, rename="camel", kw_only=True):
    """What only Redis knows is None without it."""

    environment: str
    dataset: str
    alias: str
    live: Live | None
    previous_indices: Sequence[str]
    # The `host` that holds the lease, and `since` when.
    running: dict[str, str] | None
    # Each of these is a manifest record's data, with its `timestamp`.
    hold: Json | None
    last_load: Json | None
    last_failure: Json | None
    failed_runs: int
    last_roll: Json | None
    roll_due: bool | None
    next_roll_due: str | None
    counts: dict[str, int] | None
    logs: dict[str, int] | None
    alerts: list[Alert]
    health: State
    health_detail: HealthDetail
    # The part of `counts.ko` that is accepted.
    accepted: int | None
    # How the last roll's counts became those of now.
    counts_explained: str | None
    now: Now | None
    healing: list[Healing]
    # What the last roll did not check, and what else a reader of its counts should know.
    notes: list[str]
    cases_lost: bool
    has_rolls: bool
    # False for an index that another program writes.
    has_loads: bool
    words: Words


class Unavailable(msgspec.Struct, rename="camel"):
    """Stands in for the status when that cannot be read."""

    errors: list[str]
    health: State
    health_detail: HealthDetail


def status_of(snapshot: Snapshot) -> Status | Unavailable:
    health, detail = health_of(snapshot)
    settings, roll = snapshot.settings, snapshot.roll
    if snapshot.unreadable:
        return Unavailable([str(snapshot.unreadable)], health, detail)
    stored, cases, failure = snapshot.stored_cases, snapshot.cases, snapshot.longest_failure
    due, words = stored.next_roll_due if stored else None, snapshot.profile.words
    return Status(
        environment=settings.environment,
        dataset=settings.es_index,
        alias=settings.alias,
        live=_live(snapshot.live, snapshot.now) if snapshot.live else None,
        previous_indices=snapshot.previous_indices,
        running=snapshot.running,
        hold=_record_json(snapshot.hold) if snapshot.hold else None,
        last_load=next(map(_record_json, snapshot.endings.get(LOAD, ())), None),
        last_failure=_failure_json(failure, snapshot.endings[failure.job]) if failure else None,
        failed_runs=failure.in_a_row if failure else 0,
        last_roll=_last_roll(roll, cases) if roll else None,
        roll_due=(due is None or due <= snapshot.now) if stored else None,
        next_roll_due=iso(due) if due else None,
        counts={"ok": stored.in_sync, "ko": stored.open.total, "stuck": stored.open.stuck} if stored else None,
        logs=snapshot.logs,
        alerts=list(firing(snapshot)),
        health=health,
        health_detail=detail,
        accepted=stored.open.accepted if stored else None,
        counts_explained=explain_counts(roll, cases.open, words) if roll and cases else None,
        now=_now(roll, cases.open, next(iter(snapshot.rolls[-2:-1]), None)) if roll and cases else None,
        healing=healing_of(cases) if cases else [],
        notes=_notes(snapshot),
        cases_lost=snapshot.cases_lost,
        has_rolls=settings.has_rolls,
        has_loads=snapshot.profile.is_loaded,
        words=words,
    )


def _now(roll: FinishedRoll, cases: OpenCases, previous: FinishedRoll | None) -> Now:
    result, trend, summary = roll.result, trend_now(roll, cases), None
    if trend and (before := result.previous_unsync) is not None:
        since = f"roll {previous.result.roll_id}" if previous else "the roll before"
        change = f"from {before:,} to {cases.unsync:,}"
        if before == cases.unsync:
            change = f"still {before:,}" if before else "still none"
        parts = [f"{result.healed + max(0, healed_since(roll, cases)):,} healed", f"{result.new:,} new"]
        if previous and _began_with_no_cases(previous, roll):
            parts = ["Redis was emptied in between, so what healed is not known"]
        if previous and (accepted := cases.accepted - previous.result.accepted) > 0:
            parts.append(f"{accepted:,} accepted")
        details = f" ({', '.join(parts)})" if before or cases.unsync or result.new else ""
        summary = f"{trend.capitalize()} since {since}: {change} unsync{details}."
    return Now(cases.unsync, cases.accepted, cases.stuck, result.previous_unsync, trend, summary)


def healing_of(cases: CaseState) -> list[Healing]:
    """How far each field of the last roll has healed. Accepted differences do not count as healed."""
    if cases.roll is None:
        return []
    result, healing = cases.roll.result, []
    shares = (cases.completion or Completion.at_end_of(result)).shares
    accepted, unsync = Counter[str](), Counter[str]()
    for cause in cases.causes:
        # A cause may name a path inside a column.
        column = max((name for name in shares if f"{cause.field}.".startswith(f"{name}.")), key=len, default="")
        accepted[column] += cause.accepted
        unsync[column] += cause.count - cause.accepted
    for field, share in shares.items():
        found = result.differences.get(field, 0)
        if accepted[field] and not unsync[field]:
            healing.append(Healing(field, found, None, accepted[field], f"{accepted[field]:,} accepted, not healed"))
            continue
        if share == 1 and unsync[field]:
            # An acceptance has ended since the share was stored, or the case is from an earlier roll.
            found = max(found, unsync[field])
            share = 1 - unsync[field] / found
        text = "not compared" if field in result.not_compared else f"{percent(share)} of {found:,}"
        besides = f", {accepted[field]:,} accepted" if accepted[field] else ""
        healing.append(Healing(field, found, share, accepted[field], text + besides))
    return healing


def progress_of(cases: CaseState) -> Json | None:
    """The last roll as of now, for the views that read only Redis."""
    if cases.roll is None or cases.completion is None or cases.has_lost_keys:
        return None
    healing = healing_of(cases)
    return {
        "rollId": cases.roll.result.roll_id,
        "state": cases.completion.state,
        "completion": cases.completion.shares | {each.field: each.share for each in healing if each.share is not None},
        "trend": trend_now(cases.roll, cases.open) or "steady",
        "accepted": only_accepted(healing),
    }


def only_accepted(healing: Sequence[Healing]) -> dict[str, int]:
    return {each.field: each.accepted for each in healing if each.share is None}


def notes_of(cases: CaseState, words: Words, *, of_live_index: bool = True) -> list[str]:
    """`of_live_index` is False once a later load has replaced the index that the roll compared."""
    notes = roll_notes(cases.roll.result, words) if cases.roll else []
    if cases.loaded_copy_is_older and of_live_index:
        notes.append(
            f"The loaded copy is older than {words.mirror}: it still has the wrong values of cases that have healed "
            "there. `updater run` loads it again."
        )
    return notes


def _notes(snapshot: Snapshot) -> list[str]:
    roll, live, words = snapshot.roll, snapshot.live, snapshot.profile.words
    if roll is None or snapshot.cases is None:
        return roll_notes(roll.result, words) if roll else []
    notes = notes_of(snapshot.cases, words, of_live_index=live is not None and live.name == roll.index)
    if sent := snapshot.cases.repairs.get("sent"):
        healed = snapshot.cases.repairs["healed"]
        notes.append(f"The monitor has sent {words.counted(sent)} for repair so far, and seen {healed:,} heal.")
    if live and live.is_changed:
        notes.append(f"{live.name} was changed from outside since its load; `updater run` builds it again.")
    return notes


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(share * 100 + 1e-9)}%"


def roll_history(services: Services, limit: int) -> list[Json]:
    """Oldest first. A roll with `casesLostBefore` began with an emptied Redis, so all that it found counts as new."""
    records = services.history.newest(ROLL, "PROCESSED", limit + 1)[::-1]
    lost = [False, *(_began_with_no_cases(*pair) for pair in pairwise(map(finished_roll, records)))]
    rolls = [_record_json(each) | {"casesLostBefore": was_lost} for each, was_lost in zip(records, lost, strict=False)]
    return rolls[-limit:]


def _began_with_no_cases(earlier: FinishedRoll, roll: FinishedRoll) -> bool:
    # Earlier releases recorded neither the open cases nor how they changed.
    if not earlier.open_cases or roll.open_cases is None:
        return False
    # Taking a field out of the comparison also closes cases that have not healed.
    has_same_fields = roll.result.fields.keys() >= earlier.result.fields.keys()
    return has_same_fields and roll.open_cases - roll.result.new + roll.result.healed == 0


def _record_json(record: Record) -> Json:
    return record.data | {"timestamp": record.timestamp}


def _live(index: LiveIndex, now: float) -> Live:
    live = Live(index.name, index.count or 0, closed=index.count is None)
    if meta := index.meta:
        live.export_hash, live.fetched_at = meta.export_hash, iso(meta.fetched_at)
        live.export_age_seconds = int(meta.export_age(now))
    return live


def _failure_json(failure: Failure, endings: Sequence[Record]) -> Json:
    recorded = (_record_json(each) for each in endings if each.time == failure.time)
    own = {"outcome": failure.outcome, "error": failure.error, "timestamp": iso(failure.time, "milliseconds")}
    return next(recorded, own) | {"job": failure.job}


def _last_roll(roll: FinishedRoll, cases: CaseState | None) -> Json:
    completion = (cases.completion if cases else None) or Completion.at_end_of(roll.result)
    return dict(msgspec.to_builtins(roll.result)) | {
        "timestamp": iso(roll.ended_at),
        "seconds": roll.seconds,
        "index": roll.index,
        "state": completion.state,
        "completion": completion.shares,
        "causes": msgspec.to_builtins(top_causes(cases.causes if cases else ())),
    }
