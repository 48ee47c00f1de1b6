"""All that the servers say of one alias, read once. Health, alerts, metrics and the status are functions of it."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any, Generic, TypeVar

import msgspec

from updater.cases.store import CaseStore
from updater.causes.cause import PRESENCE
from updater.clock import DAY
from updater.compare.profile import Profile
from updater.compare.results import CauseCount, Completion, FinishedRoll, RollResult
from updater.database.table import Table
from updater.errors import UpdaterError
from updater.load.baseline import is_changed_from_outside
from updater.manifest.history import LOAD, MONITOR, ROLL, failures_in_a_row
from updater.manifest.records import Record
from updater.search.aliases import Index, IndexMeta, read_alias
from updater.search.engine import Engine, EngineError, Json
from updater.search.lease import LEASE_INDEX, current_holder, lease_path
from updater.services import Services
from updater.settings import Settings
from updater.status.check import Probes, probe_connection
from updater.status.drift import Drift, OpenCases, follow

Value = TypeVar("Value")

ENGINE, REDIS, DATABASE = "The search engine", "Redis", "PostgreSQL"
# How far back a rise is looked for when no drift is stored yet.
_MAX_ROLLS = 30
_SUCCESSES = ("loaded", "unchanged", "finished")
# For the page and for scrapes. A command waits as long as its connection allows.
DATABASE_DEADLINE_SECONDS = 2.5
# A table's count is cached for this many times as long as it took, so pages and scrapes cannot overload the database.
_COUNT_CACHE_FACTOR = 20
_QUICK_COUNT_SECONDS = 0.25


class StateDocument(Generic[Value]):
    """State that outlasts a run. It is kept in the leases' index, since every role may already write there."""

    def __init__(self, services: Services, subject: str, kind: type[Value]) -> None:
        self._services = services
        self._subject = subject
        self._kind = kind
        self._version: Json = {}

    def read(self) -> Value | None:
        engine, profile = self._services.engine, self._services.profile
        self._version = found = engine.call("GET", self._path(profile.scope), absent=(404,))
        if not found and profile.scope != profile.index:
            # Release 0.1.0 kept one for all the datasets that read an index.
            found = engine.call("GET", self._path(profile.index), absent=(404,))
        return msgspec.convert(found["_source"], self._kind) if found else None

    def _path(self, scope: str) -> str:
        return lease_path(f"{scope}:{self._services.settings.environment}:{self._subject}")

    def write(self, value: Value) -> bool:
        """False when another process has written since our last read or write."""
        engine = self._services.engine
        unless_changed: Json = {"op_type": "create"}
        if self._version:
            unless_changed = {"if_seq_no": self._version["_seq_no"], "if_primary_term": self._version["_primary_term"]}
        else:
            body = {"settings": engine.small_index_settings(), "mappings": {"dynamic": False}}
            engine.create_index(LEASE_INDEX, body)
        path = self._path(self._services.profile.scope)
        written = engine.call("PUT", path, msgspec.to_builtins(value), absent=(409,), **unless_changed)
        self._version = written or self._version
        return bool(written)


@dataclass(frozen=True)
class Failure:
    """The latest attempt of a job, which failed or was refused. A refused load counts 0 `in_a_row`."""

    job: str
    time: float
    error: str
    in_a_row: int = 1
    outcome: str = "failed"
    # See `UpdaterError.step`.
    step: str = ""


@dataclass(frozen=True)
class LiveIndex:
    name: str
    # None when it is closed.
    count: int | None
    # None unless a load of ours built it.
    meta: IndexMeta | None = None
    # Whether anything has written to it since that load.
    is_changed: bool = False
    # For an application's index, those that its name leads to.
    indices: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TableCount:
    """The table's rows, counted just after the index's `documents`."""

    documents: int
    rows: int
    # None when the query has no time of change.
    recent_rows: int | None = None
    # By the open cases: the documents that have no row, less the rows that have no document.
    known_surplus: int = 0


@dataclass(frozen=True, kw_only=True)
class CaseState:
    roll: FinishedRoll | None = None
    completion: Completion | None = None
    open: OpenCases = field(default_factory=lambda: OpenCases(0))
    in_sync: int = 0
    newly_stuck: int = 0
    # The cases that the monitor has ever `sent` for repair, and those of them that have `healed`.
    repairs: Mapping[str, int] = field(default_factory=dict)
    causes: Sequence[CauseCount] = ()
    last_end: float | None = None
    next_roll_due: float | None = None
    has_lost_keys: bool = False

    @property
    def loaded_copy_is_older(self) -> bool:
        return self.completion is not None and self.completion.loaded_copy_is_older


@dataclass(frozen=True)
class Snapshot:
    """The fields of a server that failed, or is not configured, keep their defaults."""

    now: float
    settings: Settings
    profile: Profile
    # By server.
    errors: Mapping[str, UpdaterError] = field(default_factory=dict)
    # By job, those of this process. The manifest cannot record an outage of the engine that holds it.
    own_failures: Mapping[str, Failure] = field(default_factory=dict)

    # From the engine.
    live: LiveIndex | None = None
    previous_indices: Sequence[str] = ()
    # The `host` that holds the lease, and `since` when.
    running: dict[str, str] | None = None
    hold: Record | None = None
    # By job, how its latest attempts ended, newest first.
    endings: Mapping[str, Sequence[Record]] = field(default_factory=dict)
    last_loaded: Record | None = None
    last_unchanged: Record | None = None
    refused_loads: int = 0
    recorded_rolls: Sequence[FinishedRoll] = ()
    stored_drift: Drift | None = None

    # From Redis: the log lines that are `waiting` or were `dropped`, and the cases of a dataset with rolls.
    logs: dict[str, int] | None = None
    stored_cases: CaseState | None = None
    drift: Drift | None = None

    # From PostgreSQL, only when `index_has_moved`.
    table_count: TableCount | None = None

    @property
    def has_engine(self) -> bool:
        return ENGINE not in self.errors

    @property
    def meta(self) -> IndexMeta | None:
        return self.live.meta if self.live else None

    @property
    def cases_lost(self) -> bool:
        """Redis has lost a key, or the manifest knows a roll that Redis does not."""
        if (stored := self.stored_cases) is None:
            return False
        recorded = self.recorded_rolls[-1].result.roll_id if self.recorded_rolls else 0
        return stored.has_lost_keys or (stored.roll.result.roll_id if stored.roll else 0) < recorded

    @property
    def cases(self) -> CaseState | None:
        """None if Redis was not read, or has lost some of them."""
        return None if self.cases_lost else self.stored_cases

    @property
    def settled_cases(self) -> OpenCases | None:
        """None while a job runs, since it has then updated only some of the cases."""
        is_idle = self.has_engine and self.running is None
        return self.cases.open if is_idle and self.cases and self.cases.roll else None

    @property
    def rolls(self) -> Sequence[FinishedRoll]:
        """Oldest first. A roll ends in Redis before it does in the manifest."""
        if not (self.cases and (latest := self.cases.roll)):
            return self.recorded_rolls
        return [*(each for each in self.recorded_rolls if each.result.roll_id < latest.result.roll_id), latest]

    @property
    def roll(self) -> FinishedRoll | None:
        return self.rolls[-1] if self.rolls else None

    @property
    def index_has_moved(self) -> bool:
        """An application's index no longer has the count that the last roll compared, or should no longer have it."""
        roll, live = self.roll, self.live
        if self.profile.is_loaded or not (self.cases and roll and live and live.count) or roll.document_count is None:
            return False
        return live.count != roll.document_count or self.cases.open.total != roll.open_cases

    @property
    def failures(self) -> list[Failure]:
        """One for each job whose latest attempt did not succeed."""
        if not self.has_engine:
            return list(self.own_failures.values())
        endings, own = dict(self.endings), dict(self.own_failures)
        succeeded = {
            job: max((each.time for each in endings.get(job, ()) if each.outcome in _SUCCESSES), default=0)
            for job in (LOAD, ROLL)
        }

        def is_mended(step: str, moment: float) -> bool:
            # A monitor cycle reads the export as a load does, and both sides as a roll does.
            return succeeded.get(step or ROLL, 0) > moment

        if MONITOR in own and is_mended(own[MONITOR].step, own[MONITOR].time):
            del own[MONITOR]
        cycles = endings.get(MONITOR, ())
        endings[MONITOR] = list(takewhile(lambda each: not is_mended(each.data.get("step", ""), each.time), cycles))
        found = (latest_failure(own.get(job), each) for job, each in endings.items())
        return [failure for failure in found if failure]

    @property
    def longest_failure(self) -> Failure | None:
        """Of the job that has failed most often in a row."""
        failed = [failure for failure in self.failures if failure.in_a_row]
        return max(failed, key=lambda failure: (failure.in_a_row, failure.time), default=None)

    @property
    def unreadable(self) -> UpdaterError | None:
        """The error that prevents a status. One of PostgreSQL does not."""
        return self.errors.get(ENGINE) or self.errors.get(REDIS)


def latest_failure(own: Failure | None, endings: Sequence[Record]) -> Failure | None:
    """The later of this process's failure of a job and the manifest's last word on it. `endings` are newest first."""
    recorded = None
    if endings and (last := endings[0]).outcome in ("failed", "abandoned", "refused"):
        error = last.data.get("reason") or last.data.get("error", "")
        recorded = Failure(last.job, last.time, error, failures_in_a_row(list(endings)), last.outcome)
    if own is None:
        return recorded
    recorded_since = [ending for ending in endings if ending.time > own.time]
    if len(recorded_since) > failures_in_a_row(recorded_since):
        return recorded
    if recorded is None:
        return own
    return replace(max(own, recorded, key=lambda each: each.time), in_a_row=max(own.in_a_row, recorded.in_a_row))


class SnapshotReader:
    """With a `deadline`, the engine and Redis each get that many seconds. PostgreSQL has one of its own."""

    def __init__(
        self,
        services: Services,
        own_failures: dict[str, Failure] | None = None,
        deadline: float | None = None,
        database_deadline: float | None = None,
    ) -> None:
        self._services = services
        self._own_failures = {} if own_failures is None else own_failures
        self._servers = Probes(deadline)
        self._database = Probes(database_deadline)
        self._last_count: TableCount | None = None
        self._cached_until = 0.0
        self.drift_document = StateDocument(services, "drift", Drift)

    def read(self, *, with_database: bool = True) -> Snapshot:
        services, settings = self._services, self._services.settings
        now, errors = services.clock(), dict[str, UpdaterError]()

        def value(server: str, outcome: Value | UpdaterError) -> Value | None:
            if isinstance(outcome, UpdaterError):
                errors[server] = outcome
                return None
            return outcome

        # The manifest is read ahead of Redis, where a roll ends first, so a roll that just ended never looks lost.
        engine = value(ENGINE, self._servers.ask(ENGINE, self._read_engine))
        redis = value(REDIS, self._servers.ask(REDIS, self._read_redis)) if settings.redis_url else None
        # A copy, since the scheduler's thread changes them.
        own_failures = self._own_failures.copy()
        snapshot = Snapshot(now, settings, services.profile, errors, own_failures, **(engine or {}), **(redis or {}))
        drift = value(REDIS, self._servers.ask(f"{REDIS} (cases)", partial(self._follow_drift, snapshot)))
        count, live, cases = None, snapshot.live, snapshot.cases
        if with_database and settings.has_rolls and settings.database_url and not errors:
            value(DATABASE, self._database.ask(DATABASE, partial(probe_connection, services)))
            if live and cases and snapshot.index_has_moved and not errors:
                counted = self._database.ask("count", partial(self._count_table, live.count or 0, cases.causes))
                count = None if isinstance(counted, UpdaterError) else counted
        return replace(snapshot, drift=drift, table_count=count)

    def _read_engine(self) -> dict[str, Any]:
        """Its fields of the snapshot."""
        services = self._services
        settings, profile, engine, history = services.settings, services.profile, services.engine, services.history
        jobs = ([LOAD] if profile.is_loaded else []) + ([ROLL, MONITOR] if settings.has_rolls else [])
        # Read before the rolls, so that it never refers to a roll that is missing from them.
        remembered = self.drift_document.read() if settings.has_rolls else None
        holder = current_holder(engine, profile.scope, services.clock())
        rolls = history.newest(ROLL, "PROCESSED", _MAX_ROLLS) if settings.has_rolls else []
        found = {
            "running": {"host": holder["host"], "since": holder["since"]} if holder else None,
            "endings": {job: history.endings(job) for job in jobs},
            "recorded_rolls": [finished_roll(record) for record in reversed(rolls) if "rollId" in record.data],
            "stored_drift": remembered,
        }
        if not profile.is_loaded:
            return found | {"live": _application_index(engine, settings.alias, profile.dataset.filter)}
        alias_state = read_alias(engine, settings.alias)
        return found | {
            "live": _loaded_index(engine, alias_state.live) if alias_state.live else None,
            "previous_indices": [index.name for index in alias_state.previous],
            "hold": history.hold(),
            "last_loaded": history.last(LOAD, "PROCESSED"),
            "last_unchanged": history.last(LOAD, "SKIPPED"),
            "refused_loads": history.count(LOAD, "refused"),
        }

    def _read_redis(self) -> dict[str, Any]:
        services = self._services
        with services.explaining_redis():
            services.check_redis_owner()
            cases = read_cases(services) if services.settings.has_rolls else None
            logs = {"waiting": services.outbox.waiting(), "dropped": services.outbox.dropped()}
        return {"stored_cases": cases, "logs": logs}

    def _count_table(self, documents: int, causes: Sequence[CauseCount]) -> TableCount | None:
        services, started = self._services, time.monotonic()
        if started < self._cached_until:
            return self._last_count
        self._last_count = None
        try:
            with services.query() as (connection, query):
                rows, recent = Table(connection, query, (), 1).count()
            of_presence = (cause.id for cause in causes if cause.field == PRESENCE)
            with services.explaining_redis():
                verdicts = Counter(case.verdict for cause in of_presence for case in services.cases.cases(cause))
            self._last_count = TableCount(documents, rows, recent, verdicts["extra"] - verdicts["missing"])
            return self._last_count
        finally:
            if (seconds := time.monotonic() - started) > _QUICK_COUNT_SECONDS:
                self._cached_until = time.monotonic() + _COUNT_CACHE_FACTOR * seconds

    def _follow_drift(self, snapshot: Snapshot) -> Drift | None:
        if not snapshot.has_engine:
            return None
        remembered, share = snapshot.stored_drift, snapshot.settings.drift_alert_share
        return follow(remembered, snapshot.rolls, share, snapshot.settled_cases, self._still_open, snapshot.now)

    def _still_open(self, after: float, until: float, enough: float) -> bool:
        with self._services.explaining_redis():
            opened = (case for case in self._services.cases.cases() if after < case.first_time <= until)
            unaccepted = (case for case in opened if not case.accepted)
            return any(count >= enough for count, _ in enumerate(unaccepted, 1))


@contextlib.contextmanager
def own_cases(services: Services) -> Iterator[CaseStore]:
    """Raises if Redis is another environment's, and explains its errors."""
    with services.explaining_redis():
        services.check_redis_owner()
        yield services.cases


def read_cases(services: Services) -> CaseState:
    """Needs only Redis."""
    with own_cases(services) as store:
        counts, completion = store.counts(), store.completion()
        if completion and store.has_ended_acceptances():
            completion.state = "converging"
        return CaseState(
            roll=store.last_roll(),
            completion=completion,
            open=OpenCases(counts["ko"], store.accepted_count(), counts["stuck"]),
            in_sync=counts["ok"],
            newly_stuck=store.stuck_since(services.clock() - DAY),
            repairs=store.repair_counts(),
            causes=store.causes(),
            last_end=store.last_end(),
            next_roll_due=store.next_roll_due(services.settings.gkm_consistency_roll_min_days),
            has_lost_keys=store.has_lost_keys(),
        )


def _loaded_index(engine: Engine, index: Index) -> LiveIndex | None:
    live = _count_index(engine, index.name)
    if live is None or not index.meta.load_id:
        return live
    is_changed = live.count is not None and is_changed_from_outside(engine, index, live.count)
    return replace(live, meta=index.meta, is_changed=is_changed)


def _application_index(engine: Engine, name: str, query: Json | None) -> LiveIndex | None:
    live = _count_index(engine, name, query)
    # An account may be allowed to search an index, but not to see how it is set up.
    indices = engine.call("GET", f"/{name}", absent=(403, 404), filter_path="*.settings.index.provided_name")
    return replace(live, indices=frozenset(indices)) if live else None


def _count_index(engine: Engine, name: str, query: Json | None = None) -> LiveIndex | None:
    try:
        return LiveIndex(name, engine.count(name, query))
    except EngineError as error:
        if error.kind == "index_closed_exception":
            return LiveIndex(name, None)
        if error.kind == "index_not_found_exception":
            return None
        raise


def finished_roll(record: Record) -> FinishedRoll:
    data = record.data
    result = msgspec.convert(data, RollResult)
    return FinishedRoll(result, data.get("index", ""), record.time, data.get("seconds", 0), data.get("openCases"))
