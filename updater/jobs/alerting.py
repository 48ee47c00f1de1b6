"""Works out what is firing after a job, and passes it on."""

import logging

from updater.errors import ServiceError, UpdaterError
from updater.logs.lines import event
from updater.services import Services
from updater.status.alerts import DRIFT, FAILING, checked_alerts, firing
from updater.status.gaps import top_causes
from updater.status.notifying import Notifier, send_alerts
from updater.status.snapshot import Failure, Snapshot, SnapshotReader

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5


class Alerting:
    def __init__(self, services: Services) -> None:
        self._services = services.with_timeout(_TIMEOUT_SECONDS)
        self._notifier = Notifier(self._services) if services.settings.notify_urls else None
        self._logged: dict[str, int] = {}
        self._warnings: list[str] = []
        # By job, this process's failures since its last success.
        self.failures: dict[str, Failure] = {}
        self._reader = SnapshotReader(self._services, self.failures)

    def count_failure(self, job: str, error: BaseException) -> None:
        in_a_row = self.failures[job].in_a_row + 1 if job in self.failures else 1
        message, step = str(error) or type(error).__name__, error.step if isinstance(error, UpdaterError) else ""
        self.failures[job] = Failure(job, self._services.clock(), message, in_a_row, step=step)

    def update(self, *, log_all: bool) -> None:
        """Without `log_all`, only an alert that has just begun to fire, or has doubled, is logged."""
        if self._notifier:
            self._notifier.load_state()
        snapshot = self._reader.read(with_database=False)
        # Another process, such as the operator's own `updater run`, may have succeeded since our last failure.
        for job in snapshot.own_failures.keys() - {failure.job for failure in snapshot.failures if failure.in_a_row}:
            del self.failures[job]
        checked = checked_alerts(snapshot)
        if DRIFT in checked and not self._remember_drift(snapshot):
            checked.remove(DRIFT)
        # An alert that could not be judged in full is neither raised nor ended. Our own failures are always known.
        known = checked | {FAILING}
        current = [alert for alert in firing(snapshot) if alert.name in known]
        for alert in current:
            # The scheduler clears its failures only after this call, so GkmRunsFailing may be out of date here.
            is_repeated = log_all and not (alert.name == FAILING and self.failures)
            if is_repeated or self._logged.get(alert.name) != alert.doublings:
                extra = event("alert", alert={"name": alert.name, "severity": alert.severity})
                log.warning("%s", alert.summary, extra=extra)
        self._logged = {name: each for name, each in self._logged.items() if name not in checked}
        self._logged |= {alert.name: alert.doublings for alert in current}
        warnings = self._send(snapshot, known, checked)
        for warning in warnings:
            if log_all or warning not in self._warnings:
                log.warning("%s", warning)
        self._warnings = warnings

    def _send(self, snapshot: Snapshot, known: set[str], checked: set[str]) -> list[str]:
        """What leaves for a chat or a pager holds no ids or values, unless the dataset is public."""
        alerts = [each for each in firing(snapshot, with_values=snapshot.profile.is_public) if each.name in known]
        warnings = self._notifier.notify(alerts, checked, _cause_lines(snapshot)) if self._notifier else []
        if snapshot.settings.alertmanager_url:
            warnings += send_alerts(snapshot, alerts, checked)
        return warnings

    def _remember_drift(self, snapshot: Snapshot) -> bool:
        """Stores the drift. False if that failed, or if it is not final because a job is running."""
        if snapshot.drift is None or snapshot.drift == snapshot.stored_drift:
            return True
        try:
            return snapshot.settled_cases is not None and self._reader.drift_document.write(snapshot.drift)
        except ServiceError as error:
            log.debug("The drift could not be stored: %s", error)
            return False

    def close(self) -> None:
        self._services.close()


def _cause_lines(snapshot: Snapshot) -> list[str]:
    profile = snapshot.profile
    return [
        " ".join(cause.summary.split())
        if profile.is_public
        else f"{profile.words.counted(cause.count - cause.accepted)}: {cause.field} ({cause.kind})"
        for cause in top_causes(snapshot.cases.causes if snapshot.cases else ())
        if cause.accepted < cause.count
    ]
