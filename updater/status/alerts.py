"""Which alerts fire. docs/monitor.md says what to do about each."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from updater.clock import HOUR, iso
from updater.manifest.history import LOAD
from updater.status.snapshot import Snapshot

STUCK, REFUSED, STALE, HOLD, FAILING, OLDER, DRIFT = ALERT_NAMES = (
    "GkmCasesStuck",
    "GkmExportRefused",
    "GkmExportStale",
    "GkmRollbackHold",
    "GkmRunsFailing",
    "GkmExportOlder",
    "GkmDriftRising",
)
_FAILURES_TO_ALERT = 3


class Alert(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    severity: Literal["warning", "critical"]
    summary: str
    # People are told again each time that this grows.
    doublings: int = 0


def checked_alerts(snapshot: Snapshot) -> set[str]:
    """The alerts that this snapshot has the data to check. No other may be resolved."""
    if not snapshot.has_engine:
        return set()
    names = set(ALERT_NAMES)
    if snapshot.settings.has_rolls and snapshot.stored_cases is None:
        return names - {STUCK, DRIFT}
    return names - {STUCK} if snapshot.cases_lost else names


def staleness(snapshot: Snapshot) -> str | None:
    """Uses the age when it was last fetched. Its age now would also fire between the runs of a weekly schedule."""
    meta, limit = snapshot.meta, snapshot.settings.export_max_age_hours
    if meta is None or not snapshot.settings.has_rolls or (age := meta.export_age(meta.fetched_at)) <= limit * HOUR:
        return None
    return (
        f"The live export is stale: {age / HOUR:.1f} hours old when last fetched, and "
        f"EXPORT_MAX_AGE_HOURS is {limit:g}. Check that its source still rewrites it."
    )


def firing(snapshot: Snapshot, *, with_values: bool = True) -> Iterator[Alert]:
    """Without `with_values`, no summary quotes a refusal or an error, since those may hold ids and values."""
    words, meta = snapshot.profile.words, snapshot.meta
    if snapshot.cases and snapshot.cases.newly_stuck:
        # Only new stuck cases count: some drift never heals, so an alert on the total would never end.
        summary = (
            f"{words.counted(snapshot.cases.newly_stuck)} became stuck in the last day: unsync for over "
            f"{snapshot.settings.monitor_stuck_hours:g} hours. See `updater unsync`."
        )
        yield Alert(STUCK, "warning", summary)
    # A download that failed says nothing of whether the export is still bad.
    load = next((each for each in snapshot.endings.get(LOAD, ()) if each.outcome not in ("failed", "abandoned")), None)
    if load and load.outcome == "refused":
        why = load.data.get("reason", load.data.get("error")) if with_values else "`updater status` says why."
        yield Alert(REFUSED, "critical", f"The last export was refused. {why}")
    if stale := staleness(snapshot):
        yield Alert(STALE, "warning", stale)
    if hold := snapshot.hold:
        summary = f"Loads are on hold since the rollback of {hold.timestamp}; `updater load --force` ends that."
        yield Alert(HOLD, "warning", summary)
    if (failure := snapshot.longest_failure) and failure.in_a_row >= _FAILURES_TO_ALERT:
        why = failure.error if with_values else f"The job is the {failure.job}; `updater status` says why."
        yield Alert(FAILING, "critical", f"{failure.in_a_row} runs in a row have failed. {why}")
    if meta and meta.older_by:
        span = f"{meta.older_by / HOUR:.1f} hours" if meta.older_by >= HOUR else f"{meta.older_by:,.0f} s"
        summary = (
            f"The live export is dated {span} before the one that it replaced. "
            "Check whether its source went back to an old copy; `updater rollback` undoes the load."
        )
        yield Alert(OLDER, "warning", summary)
    if (drift := snapshot.drift) and drift.rose_at is not None:
        if drift.lowest_at:
            counts = f"{drift.lowest:,} then, {drift.unsync:,} now"
            rise = f"Unsync {words.many} have risen since {iso(drift.lowest_at)}: {counts}"
        else:
            rise = f"There has been drift since the first roll: {words.counted(drift.unsync)} unsync now"
        summary = f"{rise}. `updater causes` says why, and `updater accept` accepts what is known."
        yield Alert(DRIFT, "warning", summary, drift.doublings)
