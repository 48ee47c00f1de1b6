"""Results in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from updater.cli.output import line
from updater.cli.roll_summary import describe_causes, describe_counts, describe_roll
from updater.clock import HOUR
from updater.compare.results import CauseCount, RollResult
from updater.jobs.monitor import CycleResult
from updater.jobs.runner import Report
from updater.load.result import LoadResult
from updater.status.gaps import gaps, has_no_verdicts
from updater.status.health import HealthDetail
from updater.status.report import Status, Unavailable, only_accepted, percent
from updater.words import Words, counted

_MAX_SHARES = 6


def summarise(report: Report, words: Words) -> Iterator[str]:
    if report.load:
        yield line("Load", _load(report.load))
    if isinstance(report.roll, RollResult):
        yield from describe_roll(report.roll, report.causes, words)
        if report.roll.unsync:
            yield line(
                "", "`updater causes` says why, `updater unsync` lists them, and `updater explain ID` shows one."
            )
    elif report.roll:
        yield line("Roll", f"{report.roll.outcome}. {report.roll.reason}")
    if report.monitor:
        yield from _monitor(report.monitor)
    if rollback := report.rollback:
        held = f"{rollback.get('index')} is live again; loads are skipped until `updater load --force`."
        yield line("Rollback", f"busy. {rollback['reason']}" if rollback["outcome"] == "busy" else held)
    if report.health and report.health_detail:
        yield from describe_health(report.health, report.health_detail)


def describe_status(status: Status | Unavailable) -> Iterator[str]:
    yield from describe_health(status.health, status.health_detail)
    if isinstance(status, Unavailable):
        return
    yield ""
    yield line("Alias", f"{status.alias} (dataset {status.dataset}, environment {status.environment})")
    yield line("Live index" if status.has_loads else "Index", _live(status))
    if status.previous_indices:
        yield line("Previous", ", ".join(status.previous_indices))
    if status.running:
        yield line("Running", f"on {status.running['host']} since {status.running['since']}")
    if status.last_load:
        yield line("Last load", f"{status.last_load['timestamp']}, {_recorded_load(status.last_load)}")
    if failure := status.last_failure:
        last = f"the {failure.get('job', 'run')} of {failure['timestamp']}"
        yield line("Failed", f"{status.failed_runs} in a row; last, {last}: {failure.get('error')}")
    yield from _rolls_in(status)
    if status.logs and any(status.logs.values()):
        yield line("Logs", f"{status.logs['waiting']:,} waiting in Redis, {status.logs['dropped']:,} dropped")
    yield from (line("Alert", alert.summary) for alert in status.alerts)


def describe_health(health: str, detail: HealthDetail) -> Iterator[str]:
    about = ", ".join(filter(None, (detail.job, detail.time))) if detail.time else ""
    yield line("Health", f"{health}: {detail.headline}" + (f" ({about})" if about else ""))
    yield from (line("", sentence) for sentence in (detail.cause, detail.remedy) if sentence)


def describe_completion(
    state: str, shares: Mapping[str, float], trend: str | None, accepted: Mapping[str, int] = {}
) -> str:
    """`accepted` has the fields of which only accepted differences are left."""
    # Of a wide table, only the fields that matter.
    named = [field for field, share in shares.items() if share < 1 or field in accepted or len(shares) <= _MAX_SHARES]
    healed = ", ".join(
        f"{field} accepted, not healed ({accepted[field]:,})"
        if field in accepted
        else f"{field} {percent(shares[field])}"
        for field in named
    )
    if len(named) < len(shares):
        healed += ", all others 100%" if named else "all fields 100%"
    # `converging` only means that differences remain, which would read as good news while they grow.
    return f"growing; healed since: {healed}" if (state, trend) == ("converging", "growing") else f"{state}: {healed}"


def _live(status: Status) -> str:
    if (live := status.live) is None:
        return "none"
    if live.closed:
        return f"{live.index}: closed"
    age = f", export {live.export_age_seconds / HOUR:.1f} h old" if live.export_age_seconds is not None else ""
    return f"{live.index}: {counted(live.count, 'record', ',')}{age}"


def _rolls_in(status: Status) -> Iterator[str]:
    if (now := status.now) and status.counts:
        accepted = f", and {now.accepted:,} accepted" if now.accepted else ""
        yield line(
            "Now", f"{status.counts['ok']:,} in sync, {now.unsync:,} unsync, {now.stuck:,} of them stuck{accepted}"
        )
        yield from [line("Change", now.summary)] if now.summary else ()
    elif status.cases_lost:
        yield line("Now", "unknown: the cases were lost from Redis, and the next roll finds them again")
    if stored := status.last_roll:
        roll = msgspec.convert(stored, RollResult)
        name = f"Roll {roll.roll_id}"
        yield from describe_counts(roll, name, status.words)
        yield line("Ended", stored["timestamp"])
        if status.counts_explained not in (None, status.health_detail.cause):
            yield line("", str(status.counts_explained))
        for headline, cause, _ in gaps(roll, status.words, name):
            yield from [line("Unverified", f"{headline}. {cause}")] if headline != status.health_detail.headline else ()
        yield from (line("Note", note) for note in status.notes)
        yield from describe_causes(msgspec.convert(stored["causes"], list[CauseCount]))
        if now and not has_no_verdicts(roll):
            shares = {each.field: each.share or 0 for each in status.healing}
            yield line(
                "Healing", describe_completion(stored["state"], shares, now.trend, only_accepted(status.healing))
            )
    if status.counts:
        yield line("Next roll", "due at the next run" if status.roll_due else f"not before {status.next_roll_due}")


def _recorded_load(data: Mapping[str, Any]) -> str:
    """The manifest also holds attempts that ended with no result."""
    if cause := data.get("reason") or data.get("error"):
        return f"{data['outcome']}. {cause}"
    return _load(msgspec.convert(data, LoadResult))


def _load(load: LoadResult) -> str:
    if load.reason:
        return f"{load.outcome}. {load.reason}"
    notes = [f"{load.previous_count:,} before"] if load.outcome != "unchanged" else []
    notes += [counted(load.duplicates, "duplicate", ",")] if load.duplicates else []
    notes += [f"{load.rejected:,} rejected"] if load.rejected else []
    notes += [f"{load.left_out:,} left out"] if load.left_out else []
    where = ", alias unchanged" if load.outcome == "validated" else f" in {load.index}"
    text = f"{load.outcome}: {counted(load.count, 'record', ',')}{where}" + (f" ({', '.join(notes)})" if notes else "")
    if load.outcome == "unchanged":
        return text
    changes = {"added": load.added, "changed": load.changed, "removed": load.removed}
    known = ", ".join(f"{count:,} {name}" for name, count in changes.items() if count is not None)
    return f"{text}; {known or 'changes unknown'}; {'patched' if load.mode == 'patched' else 'in full'}"


def _monitor(cycle: CycleResult) -> Iterator[str]:
    if cycle.outcome == "busy":
        yield line("Monitor", "busy. Another run holds the lease.")
        return
    counts = (
        f"{cycle.checked:,} checked, {cycle.skipped:,} skipped, {cycle.failed:,} failed, "
        f"{cycle.resynced:,} resynced, {cycle.stuck:,} stuck"
    )
    dry = " (dry run: nothing was changed)" if cycle.outcome == "validated" else ""
    yield line("Monitor", f"{counts}, {counted(cycle.repairs_requested, 'repair', ',')} requested{dry}")
    if cycle.state:
        healing = describe_completion(cycle.state, cycle.completion, cycle.trend or None, cycle.accepted)
        yield line(f"Roll {cycle.roll_id}", healing)
    yield from (line("Note", note) for note in cycle.notes)
