"""Sends log lines to the data stream in bulk. Trouble here is reported and never fails the job."""

import contextlib
import logging
import threading
import time
from collections.abc import Mapping

from redis import RedisError

from updater.errors import ServiceError
from updater.logs.lines import JsonLines
from updater.logs.outbox import Outbox
from updater.logs.stream import LogStream
from updater.search.engine import Engine
from updater.settings import Settings

log = logging.getLogger(__name__)

_BATCH_SIZE = 2000
_TIMEOUT_SECONDS = 20
_PATIENCE_SECONDS = 2
# So that failed deliveries take at most a fifth of a job's time, and a short fault does not fill the outbox.
_REST_FOR_EACH_SECOND_LOST = 4


class Shipper(logging.Handler):
    """A full batch is sent by the thread that filled it, so lines cannot pile up faster than they leave."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        super().__init__()
        self.setFormatter(JsonLines(settings.environment, settings.alias, settings.es_index))
        self.addFilter(lambda record: record.levelno >= settings.log_level or hasattr(record, "action"))
        self.outbox: Outbox | None = None
        self._engine = engine.impatient(_TIMEOUT_SECONDS, _PATIENCE_SECONDS)
        self._stream = LogStream(self._engine, settings.environment, settings.log_retention_days)
        self._lines: dict[str, str] = {}
        self._sending = threading.Lock()
        self._unrefreshed = False
        self._resting_until = 0.0
        self._trouble = ""
        self._kept = self._dropped = 0

    def handle(self, record: logging.LogRecord) -> bool:
        # Not under the handler's lock: a slow engine must not hold up another thread's logging.
        # Our own warning stays on stderr: shipping it would fail too, and call for another.
        if record.name == log.name or not self.filter(record):
            return False
        line = self.format(record)
        self._lines[record.__dict__["event_id"]] = line
        if len(self._lines) >= _BATCH_SIZE and not self._sending.locked():
            with self._sending:
                self._send_lines()
        return True

    def hand_over(self) -> None:
        """Returns once every line so far is in Elasticsearch or the outbox, or is counted as dropped."""
        with self._sending:
            self._send_lines()

    def hurry(self, timeout: float) -> None:
        self._engine.hurry(timeout)

    def deliver(self, *, backlog: bool = True) -> None:
        """Sends every line so far, and those that waited in the outbox, and makes them searchable."""
        with self._sending:
            self._resting_until = 0
            self._send_lines()
            if backlog:
                with contextlib.suppress(RedisError):
                    self._drain_outbox()
            self._report()
            if self._unrefreshed:
                with contextlib.suppress(ServiceError):
                    self._engine.call("POST", f"/{self._stream.name}/_refresh")
            self._unrefreshed = False
            # A service that runs for months may outlive the template.
            self._stream.forget_template()

    def _send_lines(self) -> None:
        lines = self._lines.copy()
        if not lines:
            return
        if undelivered := self._send(lines):
            self._keep(undelivered)
        # Forgotten only now, so that a stop in mid-request loses none.
        for event_id in lines:
            del self._lines[event_id]

    def _drain_outbox(self) -> None:
        if self.outbox is None or self._resting_until:
            return
        for lines in self.outbox.batches():
            undelivered = self._send(lines)
            self.outbox.remove(lines.keys() - undelivered.keys())
            if undelivered:
                return
        self._kept = 0

    def _send(self, lines: Mapping[str, str]) -> Mapping[str, str]:
        """Returns the lines that are worth sending again."""
        started = time.monotonic()
        if started < self._resting_until:
            return lines
        event_ids = list(lines)
        try:
            failures = self._stream.append(lines)
            self._unrefreshed = True
        except ServiceError as error:
            self._trouble, undelivered = str(error), lines
        else:
            self._trouble = failures[0].reason if failures else self._trouble
            self._drop(sum(failure.blames_document for failure in failures))
            waiting = (event_ids[failure.position] for failure in failures if not failure.blames_document)
            undelivered = {event_id: lines[event_id] for event_id in waiting}
        if undelivered:
            self._resting_until = started + (time.monotonic() - started) * (1 + _REST_FOR_EACH_SECOND_LOST)
        return undelivered

    def _keep(self, lines: Mapping[str, str]) -> None:
        try:
            dropped = self.outbox.add(lines) if self.outbox else len(lines)
        except RedisError:
            dropped = len(lines)
        self._kept += len(lines) - dropped
        self._dropped += dropped

    def _drop(self, count: int) -> None:
        self._dropped += count
        if count and self.outbox:
            with contextlib.suppress(RedisError):
                self.outbox.count_dropped(count)

    def _report(self) -> None:
        if self._kept or self._dropped:
            log.warning(
                "%s did not take every log line: %d wait in Redis for the next run, and %d were dropped and are on "
                "stderr alone. Cause: %s",
                *(self._stream.name, self._kept, self._dropped, self._trouble),
            )
        self._kept = self._dropped = 0
