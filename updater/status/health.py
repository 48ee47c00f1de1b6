"""The one answer to "is all well?". `ok` means that the index, as it is now, was compared and is equal."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

import msgspec

from updater.clock import DAY, HOUR, MINUTE, iso
from updater.compare.results import FinishedRoll
from updater.cron import Cron
from updater.database.connection import QueryFailed
from updater.errors import ServiceError, UpdaterError
from updater.manifest.history import LOAD, MONITOR, ROLL, ROLLBACK
from updater.search.engine import EngineError
from updater.settings import Settings
from updater.status.alerts import staleness
from updater.status.drift import OpenCases
from updater.status.gaps import gaps
from updater.status.snapshot import DATABASE, ENGINE, REDIS, Failure, LiveIndex, Snapshot, TableCount
from updater.words import Words, counted

State = Literal["failing", "unverified", "drift", "ok"]
STATES: tuple[State, ...] = ("failing", "unverified", "drift", "ok")
Trend = Literal["growing", "steady", "shrinking"]

_VARIABLES = {ENGINE: "ES_HOST", REDIS: "REDIS_URL", DATABASE: "DATABASE_URL"}
_JOBS = {LOAD: ("load", "run"), ROLL: ("roll", "reconcile --force"), MONITOR: ("monitor cycle", "monitor")}
# Covers the run itself and its retries. deploy/prometheus/rules.yml allows the same.
_OVERDUE_SECONDS = 2 * HOUR
_ROLL_NOW = "`updater reconcile --force` starts a roll now."
_BUILD_AGAIN = "`updater run` builds the index again."


class HealthDetail(msgspec.Struct, frozen=True):
    """Plain text, ready to show, with commands between backticks. What does not apply is None."""

    headline: str
    job: str | None = None
    time: str | None = None
    cause: str | None = None
    remedy: str | None = None


def health_of(snapshot: Snapshot) -> tuple[State, HealthDetail]:
    if failure := next(_failures(snapshot), None):
        return "failing", failure
    if reason := next(_unverified_reasons(snapshot), None):
        return "unverified", reason
    words, roll, live = snapshot.profile.words, snapshot.roll, snapshot.live
    if roll is None or snapshot.cases is None:
        # The dataset has no rolls. One that has them is unverified until there are cases to read.
        assert live is not None
        headline = f"{words.counted(live.count or 0)} loaded, not compared"
        cause = "This dataset has no query.sql, so nothing compares it with a database."
        return "ok", HealthDetail(headline, LOAD, iso(live.meta.fetched_at if live.meta else snapshot.now), cause)
    cases = snapshot.cases.open
    about = (ROLL, iso(roll.ended_at), explain_counts(roll, cases, words))
    if cases.unsync:
        growing = ", and drift is growing" if trend_now(roll, cases) == "growing" else ""
        headline = f"{words.counted(cases.unsync)} {_is(cases.unsync)} unsync{growing}"
        return "drift", HealthDetail(headline, *about, "`updater causes` says why, and `updater unsync` lists them.")
    return "ok", HealthDetail(_ok_headline(snapshot, roll, cases), *about)


def _ok_headline(snapshot: Snapshot, roll: FinishedRoll, cases: OpenCases) -> str:
    counts = {"accepted": cases.accepted, "pending": roll.result.pending}
    exceptions = [f"{count:,} {kind}" for kind, count in counts.items() if count]
    if unchecked := roll.result.unchecked_fields:
        exceptions.append(counted(len(unchecked), "unchecked field"))
    if snapshot.live and roll.document_count not in (None, snapshot.live.count):
        exceptions.append("what was written since the roll")
    headline = f"In sync, apart from {' and '.join(exceptions)}" if exceptions else "Everything is in sync"
    if snapshot.cases and snapshot.cases.loaded_copy_is_older:
        return f"{headline} at {snapshot.profile.words.mirror}, but the loaded copy is older"
    return headline


def trend_now(roll: FinishedRoll, cases: OpenCases) -> Trend | None:
    """From the roll before the last to the cases as they are now. None after a first roll."""
    before = roll.result.previous_unsync
    if before is None:
        return None
    if cases.unsync >= before:
        return "growing" if cases.unsync > before else "steady"
    # Accepting differences does not make the drift shrink.
    return "shrinking" if roll.result.trend == "shrinking" or healed_since(roll, cases) > 0 else "steady"


def healed_since(roll: FinishedRoll, cases: OpenCases) -> int:
    """Negative while a later roll is opening cases."""
    return _open_at_end(roll, cases) - cases.total


def _open_at_end(roll: FinishedRoll, cases: OpenCases) -> int:
    found = roll.result.unsync + roll.result.accepted
    return max(found, cases.total if roll.open_cases is None else roll.open_cases)


def explain_counts(roll: FinishedRoll, cases: OpenCases, words: Words) -> str:
    """Explains why the number of open cases is no longer what the roll found."""
    result = roll.result
    accepted = f", besides {result.accepted:,} accepted" if result.accepted else ""
    unsync = f"{result.unsync:,}" if result.unsync else "none"
    compared = words.counted(result.analyzed)
    sentences = [f"Roll {result.roll_id} compared {compared} and found {unsync} unsync{accepted}."]
    if earlier := _open_at_end(roll, cases) - result.unsync - result.accepted:
        sentences.append(f"{earlier:,} more from earlier rolls {_is(earlier)} still open, pending or unverified.")
    if (healed := healed_since(roll, cases)) > 0:
        sentences.append(f"{healed:,} {'has' if healed == 1 else 'have'} healed since.")
    elif healed:
        sentences.append(f"A roll that has not finished found {-healed:,} more.")
    if cases.accepted != result.accepted:
        sentences.append(f"{cases.accepted:,} {_is(cases.accepted)} accepted now.")
    if cases.stuck:
        sentences.append(f"{cases.stuck:,} {_is(cases.stuck)} stuck.")
    if result.pending:
        sentences.append(f"{counted(result.pending, 'row', ',')} changed too recently to judge.")
    return " ".join(sentences)


def _failures(snapshot: Snapshot) -> Iterator[HealthDetail]:
    now = iso(snapshot.now)
    for server, error in snapshot.errors.items():
        headline, remedy = _server_failure(server, error)
        yield HealthDetail(headline, None, now, str(error), remedy)
    if (live := snapshot.live) and live.count is None:
        cause = f"{live.name} is closed, so no search can read it."
        yield HealthDetail("The index is closed", None, now, cause, f"Open it: `POST /{live.name}/_open`.")
    if failures := snapshot.failures:
        yield _job_failure(max(failures, key=lambda failure: failure.time))


def _server_failure(server: str, error: UpdaterError) -> tuple[str, str]:
    """The headline and the remedy. A server that answers is not called unavailable."""
    check = "`updater check` tests each connection."
    is_permanent = isinstance(error, EngineError) and not error.transient
    if is_permanent or isinstance(error, QueryFailed) or error.exit_code != ServiceError.exit_code:
        if server == DATABASE:
            return "The query failed", f"Mend the query, or correct DATABASE_URL; {check}"
        return "The status could not be read", check
    return f"{server} is unavailable", f"Start it, or correct {_VARIABLES[server]}; {check}"


def _job_failure(failure: Failure) -> HealthDetail:
    name, command = _JOBS[failure.job]
    if failure.job == LOAD and failure.outcome == "refused":
        headline = "The last export was refused"
        remedy = "The live index is unchanged. Mend the export, then `updater run`."
    else:
        headline = f"The last {failure.in_a_row} {name}s failed" if failure.in_a_row > 1 else f"The last {name} failed"
        remedy = f"`updater check` tests each connection, and `updater {command}` tries again."
    return HealthDetail(headline, failure.job, iso(failure.time), failure.error, remedy)


def _unverified_reasons(snapshot: Snapshot) -> Iterator[HealthDetail]:
    """The reasons why the counts may not be trusted, the most serious first."""
    live, meta = snapshot.live, snapshot.meta
    if snapshot.profile.is_loaded and meta is None:
        yield _nothing_live(snapshot)
    elif live is None:
        cause = f"The search engine has no index, alias or data stream named {snapshot.settings.alias}."
        yield HealthDetail("There is no index to compare", ROLL, None, cause, "Check ES_ALIAS.")
    if snapshot.hold:
        cause, remedy = "After a rollback, no export is loaded.", "`updater load --force` ends that."
        yield HealthDetail("Loads are on hold", ROLLBACK, snapshot.hold.timestamp, cause, remedy)
    if snapshot.roll:
        yield from _unverified_roll_reasons(snapshot, snapshot.roll)
    elif snapshot.settings.has_rolls:
        cause = f"A roll compares the database with {snapshot.profile.words.mirror}."
        remedy = "Wait for the run that is under way." if snapshot.running else "`updater reconcile` starts one now."
        yield HealthDetail("No roll has finished yet", ROLL, None, cause, remedy)
    # If a roll has found unsync records, `drift` with their count is the more useful answer.
    if live and live.is_changed and not (snapshot.cases and snapshot.cases.open.unsync):
        cause = f"Something other than a load has written to {live.name}, which has {live.count:,} documents now."
        yield HealthDetail("The live index was changed from outside", LOAD, None, cause, _BUILD_AGAIN)
    if meta and (stale := staleness(snapshot)):
        remedy = "Have the export written again, then `updater run`."
        yield HealthDetail("The export is stale", LOAD, iso(meta.fetched_at), stale, remedy)


def _nothing_live(snapshot: Snapshot) -> HealthDetail:
    alias, holder = snapshot.settings.alias, snapshot.running
    remedy = "Wait for it to end." if holder else "`updater run` loads the export now."
    running = f"A run began on {holder['host']} at {holder['since']}." if holder else ""
    if loaded := snapshot.last_loaded:
        cause = f"{loaded.data.get('index')} was loaded, but {alias} no longer leads to it or to any index of ours."
        return HealthDetail("The live index was deleted", LOAD, loaded.timestamp, f"{cause} {running}".strip(), remedy)
    if running:
        return HealthDetail("The first load is running", LOAD, None, running, remedy)
    return HealthDetail("Nothing is loaded yet", LOAD, None, f"No export has been loaded into {alias}.", remedy)


def _unverified_roll_reasons(snapshot: Snapshot, roll: FinishedRoll) -> Iterator[HealthDetail]:
    words, live, result, name = snapshot.profile.words, snapshot.live, roll.result, f"Roll {roll.result.roll_id}"

    def unverified(headline: str, cause: str, remedy: str = _ROLL_NOW) -> HealthDetail:
        unsync = snapshot.cases.open.unsync if snapshot.cases else 0
        known = f" {words.counted(unsync)} {_is(unsync)} unsync." if unsync else ""
        return HealthDetail(headline, ROLL, iso(roll.ended_at), cause + known, remedy)

    if snapshot.cases_lost:
        cause = f"{name} found {result.unsync:,} unsync, but Redis no longer holds what it recorded."
        yield unverified("The cases were lost", cause, "`updater reconcile --force` finds them again.")
    elif snapshot.cases is None:
        yield unverified("The cases were not read", f"{name} found {result.unsync:,} unsync.", "Set REDIS_URL.")
    if live and snapshot.profile.is_loaded and roll.index != live.name:
        cause = f"{live.name} is live, and roll {result.roll_id} compared {roll.index}."
        yield unverified("The live index has not been compared yet", cause)
    elif live:
        yield from (unverified(*change) for change in _index_changes(snapshot, roll, live))
    yield from (unverified(*gap) for gap in gaps(result, words, name))
    if snapshot.now > (due := scheduled_roll(snapshot.settings, roll.ended_at)) + _OVERDUE_SECONDS:
        cause = f"By UPDATE_SCHEDULE, one was due at {iso(due)}."
        yield unverified("A roll is overdue", cause, f"Check that `updater serve` or your cron job runs. {_ROLL_NOW}")


def scheduled_roll(settings: Settings, last_end: float) -> float:
    """The first scheduled run at which the throttle allows the next roll."""
    allowed = datetime.fromtimestamp(last_end + settings.gkm_consistency_roll_min_days * DAY, UTC)
    return Cron(settings.update_schedule, settings.zone).next_after(allowed).timestamp()


def _index_changes(snapshot: Snapshot, roll: FinishedRoll, live: LiveIndex) -> Iterator[tuple[str, str, str]]:
    """How the index is no longer the one that the roll compared, each as a headline, a cause and a remedy."""
    result, count, is_loaded = roll.result, live.count, snapshot.profile.is_loaded
    name, remedy = f"Roll {result.roll_id}", _BUILD_AGAIN if is_loaded else _ROLL_NOW
    if live.indices and (gone := set(roll.indices) - live.indices):
        cause = f"{name} compared {', '.join(sorted(gone))}, and {live.name} is on {', '.join(sorted(live.indices))}."
        yield "The alias has moved", cause, remedy
    # Earlier releases did not store the count.
    had_documents = result.sync or result.different if roll.document_count is None else roll.document_count
    if had_documents and not count:
        refill = remedy if is_loaded else f"Have the application fill it again. {_ROLL_NOW}"
        cause = f"{live.name} has no documents, though it had when roll {result.roll_id} ran."
        yield "The index was emptied", cause, refill
    headline = "The index has changed since it was compared"
    change = f"{name} compared {roll.document_count or 0:,} documents, and {live.name} has {count or 0:,}."
    if is_loaded and roll.document_count not in (None, count):
        yield headline, change, remedy
    elif snapshot.index_has_moved and (table := snapshot.table_count) is None:
        yield headline, f"{change} The table could not be counted in time to tell whether that is right.", remedy
    elif (table := snapshot.table_count) and not _follows_table(snapshot, roll, table, count or 0):
        yield headline, f"{change} By the table, it should have {table.rows + table.known_surplus:,}.", remedy


def _follows_table(snapshot: Snapshot, roll: FinishedRoll, table: TableCount, documents_now: int) -> bool:
    """An application's index may change its count as the table does, and trail it by what is within the lag."""
    growth, behind = table.rows - roll.result.analyzed, table.rows + table.known_surplus - table.documents
    elapsed = max(1, snapshot.now - roll.ended_at + roll.seconds)
    within_lag = int(growth * min(1, snapshot.settings.gkm_lag_minutes * MINUTE / elapsed))
    if growth > 0 and table.recent_rows is not None:
        within_lag = min(growth, table.recent_rows)
    # The table's count may be cached. Since then, the index may only have moved in the table's direction.
    since = documents_now - table.documents
    return min(0, within_lag) <= behind <= max(0, within_lag) and min(0, growth) <= since <= max(0, growth)


def _is(count: int) -> str:
    return "is" if count == 1 else "are"
