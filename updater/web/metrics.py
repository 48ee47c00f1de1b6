"""Prometheus metrics. Each scrape reads a snapshot, so a restart changes none of them."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, InfoMetricFamily, Metric
from prometheus_client.core import GaugeMetricFamily as Gauge

from updater import __version__
from updater.jobs.scheduler import Scheduler
from updater.services import Services
from updater.settings.model import GEOKRETY
from updater.status.alerts import DRIFT, FAILING, STUCK, checked_alerts, firing
from updater.status.health import STATES, health_of, scheduled_roll
from updater.status.report import healing_of
from updater.status.snapshot import DATABASE_DEADLINE_SECONDS, CaseState, Snapshot, SnapshotReader

# For each server. Prometheus waits ten seconds, so one that hangs does not cost the other's metrics.
_DEADLINE_SECONDS = 4


class Metrics:
    def __init__(self, services: Services, scheduler: Scheduler | None) -> None:
        self._scheduler = scheduler
        self._started_at = services.clock()
        failures = scheduler.failures if scheduler else None
        self._reader = SnapshotReader(services, failures, _DEADLINE_SECONDS, DATABASE_DEADLINE_SECONDS)
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from _metrics(self._reader.read(), self._started_at)
        if self._scheduler:
            next_run = self._scheduler.timetable.next_run
            yield Gauge("gkm_next_run_timestamp_seconds", "When the next run is due.", next_run)


def _metrics(snapshot: Snapshot, started_at: float) -> Iterator[Metric]:
    """What a server could not tell is left out, and never shown as zero; `gkm_source_up` says which."""
    settings, live, logs = snapshot.settings, snapshot.live, snapshot.logs
    about = {"environment": settings.environment, "dataset": settings.es_index, "alias": settings.alias}
    yield InfoMetricFamily("gkm_updater", "What is running.", {"version": __version__, **about})
    answered = {"elasticsearch": snapshot.has_engine} | ({"redis": logs is not None} if settings.redis_url else {})
    yield _gauges("gkm_source_up", "Whether the server answered this scrape.", "source", answered)
    health, _ = health_of(snapshot)
    states: dict[str, bool] = {state: state == health for state in STATES}
    yield _gauges("gkm_health", "1 for the health that `updater status` shows.", "state", states)
    yield from _alerts(snapshot)
    if live and live.count is not None:
        yield Gauge("gkm_index_documents", "Documents in the live index.", live.count)
    if live and live.meta:
        yield Gauge("gkm_export_age_seconds", "Age of the live export.", int(live.meta.export_age(snapshot.now)))
    if snapshot.has_engine and snapshot.profile.is_loaded:
        yield from _loads(snapshot)
    if logs:
        yield Gauge("gkm_logs_waiting", "Log lines that wait in Redis for the search engine.", logs["waiting"])
        yield CounterMetricFamily("gkm_logs_dropped", "Log lines that were never delivered.", logs["dropped"])
    if stored := snapshot.stored_cases:
        # The very first roll is due when the service starts.
        due = started_at if stored.last_end is None else scheduled_roll(settings, stored.last_end)
        yield Gauge("gkm_roll_due_timestamp_seconds", "When the schedule should start the next roll.", due)
    if cases := snapshot.cases:
        # The default dataset's metrics are named after it, and people's rules and graphs depend on those names.
        unit = GEOKRETY if settings.es_index == GEOKRETY else "records"
        yield from _cases(cases, unit)
        if snapshot.profile.is_loaded:
            meaning = "Whether cases have healed that the live index has wrong."
            yield Gauge("gkm_loaded_copy_is_older", meaning, cases.loaded_copy_is_older)


def _alerts(snapshot: Snapshot) -> Iterator[Metric]:
    alerts = {alert.name: alert for alert in firing(snapshot)}
    known = (checked_alerts(snapshot) | alerts.keys()) - (set() if snapshot.settings.has_rolls else {STUCK, DRIFT})
    states = {name: name in alerts for name in sorted(known)}
    yield _gauges("gkm_alert_firing", "Whether `updater status` shows the alert.", "alert", states)
    if FAILING in known:
        failed = failure.in_a_row if (failure := snapshot.longest_failure) else 0
        yield Gauge("gkm_runs_failed_in_a_row", "Failed runs since the last good one.", failed)
    if DRIFT in known:
        doublings = alerts[DRIFT].doublings if DRIFT in alerts else 0
        yield Gauge("gkm_drift_doublings", "How often the unsync count has doubled during this rise.", doublings)


def _loads(snapshot: Snapshot) -> Iterator[Metric]:
    yield CounterMetricFamily("gkm_loads_refused", "Loads whose export was refused.", snapshot.refused_loads)
    loaded = snapshot.last_loaded
    if times := [record.time for record in (loaded, snapshot.last_unchanged) if record]:
        meaning = "When an export was last loaded or found unchanged."
        yield Gauge("gkm_load_last_success_timestamp_seconds", meaning, max(times))
    if loaded is None or "seconds" not in loaded.data:
        return
    data = loaded.data
    yield Gauge("gkm_load_duration_seconds", "How long the last load took.", data["seconds"])
    known = {name: data[name] for name in ("added", "changed", "removed", "leftOut") if data.get(name) is not None}
    yield _gauges("gkm_load_records", "The last load's records by kind of change.", "change", known)
    yield Gauge("gkm_load_patched", "Whether the last load patched the index.", data.get("mode") == "patched")


def _cases(cases: CaseState, unit: str) -> Iterator[Metric]:
    yield Gauge(f"gkm_sync_ok_{unit}", "Records that are in sync.", cases.in_sync)
    yield Gauge(f"gkm_sync_ko_{unit}", "Records that are unsync.", cases.open.total)
    yield Gauge(f"gkm_stuck_{unit}", "Records unsync for longer than MONITOR_STUCK_HOURS.", cases.open.stuck)
    yield Gauge(f"gkm_accepted_{unit}", "Unsync records that are accepted.", cases.open.accepted)
    yield Gauge(f"gkm_newly_stuck_{unit}", "Records that became stuck in the last day.", cases.newly_stuck)
    yield CounterMetricFamily("gkm_repairs_sent", "Cases that were sent for repair.", cases.repairs.get("sent", 0))
    yield CounterMetricFamily("gkm_repairs_healed", "Those of them that healed.", cases.repairs.get("healed", 0))
    if (roll := cases.roll) is None:
        return
    result = roll.result
    shares = {each.field: each.share for each in healing_of(cases) if each.share is not None}
    verdicts = {name: getattr(result, name) for name in ("sync", "pending", "different", "missing", "extra")}
    yield Gauge(f"gkm_roll_compared_{unit}", "Database rows that the last roll compared.", result.analyzed)
    yield Gauge(f"gkm_roll_unsync_{unit}", "Records that the last roll found unsync.", result.unsync)
    yield Gauge(f"gkm_roll_new_{unit}", "Cases that opened since the roll before.", result.new)
    yield Gauge(f"gkm_roll_healed_{unit}", "Cases that closed since the roll before.", result.healed)
    yield Gauge("gkm_roll_repeated_keys", "Keys that the query gave more than once.", result.duplicates)
    yield Gauge("gkm_roll_null_keys", "Rows that the query gave with no key.", result.null_keys)
    yield Gauge(f"gkm_roll_too_large_{unit}", "Records that were too large to compare.", result.too_large)
    yield Gauge("gkm_roll_unchecked_fields", "Fields that no column is compared with.", len(result.unchecked_fields))
    yield _gauges(f"gkm_roll_verdict_{unit}", "The last roll's records by verdict.", "verdict", verdicts)
    yield _gauges(f"gkm_roll_field_{unit}", "The last roll's records by differing field.", "field", result.fields)
    yield _gauges("gkm_roll_completion_ratio", "Share of its differences that healed.", "field", shares)
    yield Gauge("gkm_roll_duration_seconds", "How long the last roll took.", roll.seconds)
    yield Gauge("gkm_roll_last_success_timestamp_seconds", "When the last roll finished.", roll.ended_at)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = Gauge(name, meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], float(value))
    return family
