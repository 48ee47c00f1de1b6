"""Runs the job on its schedule and the monitor on its interval. One thread does both, so nothing overlaps."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NoReturn

import schedule

from updater.clock import MINUTE, attempts
from updater.cron import Cron
from updater.errors import ServiceError, UsageError
from updater.jobs.order import Order
from updater.jobs.runner import Report, Runner
from updater.load.options import LoadOptions
from updater.logs.lines import log_failure
from updater.manifest.history import LOAD, MONITOR, ROLL
from updater.progress import Progress
from updater.services import Services
from updater.settings import Settings
from updater.status.check import probe_connection

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_HOUSEKEEPING_SECONDS = 60
# As multiples of UPDATE_RETRY_SECONDS. The last outlasts the 15 minutes in which GKM rewrites a bad export.
_RETRY_STEPS = (1, 2, 4, 8, 16)


class Timetable:
    """The first run is due at once. Times that pass during a run are not made up for."""

    def __init__(self, cron: Cron, first_retry_seconds: float, now: float) -> None:
        self._cron = cron
        self._first_retry_seconds = first_retry_seconds
        self.retries = 0
        self.next_run = now

    def after_run(self, now: float, *, succeeded: bool) -> None:
        scheduled = self._cron.next_after(datetime.fromtimestamp(now, UTC)).timestamp()
        if not succeeded and self.retries < len(_RETRY_STEPS):
            retry = now + self._first_retry_seconds * _RETRY_STEPS[self.retries]
            if retry < scheduled:
                self.next_run, self.retries = retry, self.retries + 1
                return
        self.next_run, self.retries = scheduled, 0


class Heartbeat(Progress):
    """Beats on each tick of the scheduler and on each step of a job, so a long job is not taken for a hung one."""

    def __init__(self, settings: Settings) -> None:
        # The longest that one step may be silent: a request that times out on every host, and then once more.
        self.max_silence = settings.es_timeout_seconds * (len(settings.es_host) + 1) + MINUTE
        self._beaten_at = time.monotonic()

    def begin(self, label: str, total: int | None = None) -> None:
        self.beat()

    def advance(self, amount: int) -> None:
        self.beat()

    def beat(self) -> None:
        self._beaten_at = time.monotonic()

    def check(self) -> None:
        if (silence := time.monotonic() - self._beaten_at) > self.max_silence:
            raise ServiceError(f"The scheduler has made no progress for {silence:.0f} s; restart the service.")


class Scheduler:
    def __init__(self, services: Services) -> None:
        settings = services.settings
        self._settings, self._clock = settings, services.clock
        self.heartbeat = Heartbeat(settings)
        self.runner = Runner(services, services.profile.dataset, self.heartbeat)
        self.failures = self.runner.alerting.failures
        cron = Cron(settings.update_schedule, settings.zone)
        self.timetable = Timetable(cron, settings.update_retry_seconds, self._clock())
        self._has_run = False
        self._tasks = schedule.Scheduler()
        self._tasks.every(_HOUSEKEEPING_SECONDS).seconds.do(self._run_safely, self.runner.housekeep)
        if settings.has_rolls and settings.monitor_interval_minutes:
            seconds = max(1, round(settings.monitor_interval_minutes * MINUTE))
            self._tasks.every(seconds).seconds.do(self._run_safely, self._monitor)

    def serve(self) -> NoReturn:
        """Ends only by a signal, or by a UsageError in the first run, which no retry could mend."""
        self._wait_for_servers()
        while True:
            self.tick()
            time.sleep(_TICK_SECONDS)

    def tick(self) -> None:
        self.heartbeat.beat()
        if self._clock() >= self.timetable.next_run:
            self._run()
        for task in self._tasks.jobs:
            # `schedule` counts in naive local time, so after the clocks go back a task would wait an hour too long.
            wait = (task.next_run - datetime.now()).total_seconds() if task.next_run else 0  # noqa: DTZ005
            if not 0 < wait <= task.interval:
                task.run()  # type: ignore[no-untyped-call]

    def _run(self) -> None:
        report = Report()
        try:
            self.runner.reread_dataset()
            self.runner.run(Order(LoadOptions(), roll=True), report)
        except Exception as error:
            if isinstance(error, UsageError) and not self._has_run:
                raise
            log_failure(log, error)
            was_loading = report.load is None and self.runner.services.profile.is_loaded
            self.runner.alerting.count_failure(LOAD if was_loading else ROLL, error)
            succeeded = False
        else:
            succeeded = not any(step and step.outcome in ("refused", "busy") for step in (report.load, report.roll))
        for job, step in ((LOAD, report.load), (ROLL, report.roll)):
            if step and step.outcome != "busy":
                self.failures.pop(job, None)
        self._has_run = True
        self.timetable.after_run(self._clock(), succeeded=succeeded)
        when = datetime.fromtimestamp(self.timetable.next_run, self._settings.zone).isoformat(timespec="seconds")
        log.info("The next run is at %s%s", when, ", to try again" if self.timetable.retries else "")
        self._run_safely(self.runner.housekeep)

    def _monitor(self) -> None:
        report = Report()
        try:
            self.runner.reread_dataset()
            self.runner.monitor(report)
        except Exception as error:
            self.runner.alerting.count_failure(MONITOR, error)
            raise
        if report.monitor and report.monitor.outcome != "busy":
            self.failures.pop(MONITOR, None)

    def _run_safely(self, task: Callable[[], None]) -> None:
        self.heartbeat.beat()
        try:
            task()
        except Exception as error:
            log_failure(log, error)

    def _wait_for_servers(self) -> None:
        """Each job waits for the engine itself. If these two stay away, the first run fails and says why."""
        services = self.runner.services
        for attempt in attempts(self._settings.es_timeout_seconds):
            self.heartbeat.beat()
            try:
                if self._settings.has_rolls:
                    with services.explaining_redis():
                        services.redis.ping()
                    probe_connection(services)
                return
            except ServiceError as error:
                if attempt == 1:
                    log.info("Waiting up to %g s for a server: %s", self._settings.es_timeout_seconds, error)
