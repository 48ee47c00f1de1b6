"""Each alert fires while its cause lasts, and resolves when it ends, in a real Alertmanager."""

import os
import time
from dataclasses import replace

import pytest
import requests

from tests.monitor.drift import CASES, DATABASE, DRIFTED, RENAMED, cycle, healed, pass_hours, roll_over
from tests.monitor.mock_gkm import failing
from tests.support.export_server import ExportServer, endless, reply
from tests.support.proxy import TcpProxy
from tests.support.snapshots import snapshot
from tests.support.world import geokrety
from updater.clock import DAY, HOUR, from_iso, iso
from updater.jobs.alerting import Alerting
from updater.services import Services
from updater.settings import read_settings
from updater.status import alerts, notifying


class Watch:
    """One world's alerts, as Alertmanager and the person that it notifies see them."""

    def __init__(self, world, alertmanager):
        self._world, self._alertmanager = world, alertmanager
        world.env["ALERTMANAGER_URL"] = alertmanager.url

    @property
    def firing(self):
        """Drift is left out: most of these worlds begin with some."""
        return {
            name: text for name, text in self._alertmanager.firing(self._world.alias).items() if name != alerts.DRIFT
        }

    def fired(self, name):
        """Returns the summary."""
        assert list(self.firing) == [name]
        self._alertmanager.wait_until_notified(self._world.alias, name, "firing")
        return self.firing[name]

    def resolved(self, name):
        assert self.firing == {}
        self._alertmanager.wait_until_notified(self._world.alias, name, "resolved")


@pytest.fixture
def watch(world, alertmanager):
    return Watch(world, alertmanager)


def logged_alerts(world):
    return {line["alert"]["name"] for line in world.shipped("alert")} - {alerts.DRIFT}


@pytest.mark.slow
def test_stuck_cases_fire_one_alert_until_the_last_of_them_heals(world, watch):
    roll_over(world)
    assert watch.firing == {}
    pass_hours(world, 73)

    cycle(world)
    assert watch.fired(alerts.STUCK).startswith("4 GeoKrety became stuck in the last day")
    assert logged_alerts(world) == {alerts.STUCK}

    world.set_export(healed(*set(CASES) - {RENAMED}))
    cycle(world)
    assert watch.fired(alerts.STUCK).startswith("1 GeoKret became stuck in the last day")

    world.set_export(DATABASE)
    cycle(world)
    watch.resolved(alerts.STUCK)


@pytest.mark.slow
def test_drift_that_never_heals_stops_firing_after_a_day_and_stays_in_the_total(world, watch):
    roll_over(world)
    pass_hours(world, 73)
    cycle(world)
    watch.fired(alerts.STUCK)

    # A job that cannot see the cases says nothing about them.
    world.ok("load", REDIS_URL="")
    watch.fired(alerts.STUCK)

    pass_hours(world, 25)
    world.ok("run")
    watch.resolved(alerts.STUCK)
    assert world.ok("status")["counts"]["stuck"] == 4


@pytest.mark.slow
def test_refused_export_fires_until_a_good_one_is_loaded(world, watch):
    roll_over(world)
    world.set_export(DRIFTED[:2])
    assert world.cli("run").code == 3
    assert "refused" in watch.fired(alerts.REFUSED)
    assert logged_alerts(world) == {alerts.REFUSED}

    world.export.unlink()
    assert world.cli("run").code == 1
    watch.fired(alerts.REFUSED)

    world.set_export(DRIFTED)
    world.ok("run")
    watch.resolved(alerts.REFUSED)


def test_stale_export_is_used_and_fires_until_a_fresh_one_is_loaded(world, watch):
    world.set_export(DATABASE)
    os.utime(world.export, (time.time() - 30 * HOUR,) * 2)
    assert world.ok("load")["load"]["outcome"] == "loaded"
    assert "30.0 hours old" in watch.fired(alerts.STALE)
    assert logged_alerts(world) == {alerts.STALE}

    world.set_export(geokrety(11))
    world.ok("load")
    watch.resolved(alerts.STALE)


def test_export_that_was_fresh_when_fetched_does_not_turn_stale_between_weekly_runs(world, watch):
    world.set_export(DATABASE)
    world.ok("load")

    alerting = Alerting(Services(world.settings(), lambda: time.time() + 6 * DAY))
    alerting.update(log_all=False)
    alerting.close()

    assert watch.firing == {}


@pytest.mark.slow
def test_rollback_hold_fires_until_a_forced_load(world, watch):
    world.env["ES_KEEP_PREVIOUS"] = "1"
    for count in (10, 11):
        world.set_export(geokrety(count))
        world.ok("load")

    world.ok("rollback")
    assert "updater load --force" in watch.fired(alerts.HOLD)
    assert world.ok("load")["load"]["outcome"] == "skipped"
    watch.fired(alerts.HOLD)
    assert logged_alerts(world) == {alerts.HOLD}

    world.ok("load", "--force")
    watch.resolved(alerts.HOLD)


@pytest.mark.slow
def test_third_failed_run_in_a_row_fires_even_when_redis_is_what_fails(world, watch):
    world.set_both(DATABASE)
    with TcpProxy(world.redis_url) as redis:
        redis.cut()
        for _ in range(3):
            assert watch.firing == {}
            assert world.cli("run", REDIS_URL=redis.url).code == 1
    assert watch.fired(alerts.FAILING).startswith("3 runs in a row have failed")
    assert logged_alerts(world) == {alerts.FAILING}

    world.ok("run")
    watch.resolved(alerts.FAILING)


@pytest.mark.slow
def test_monitor_that_keeps_failing_fires_until_a_cycle_succeeds(world, watch, gkm):
    roll_over(world, gkm=gkm)
    gkm.fault = failing("/", reply(status=502))
    for _ in range(3):
        assert watch.firing == {}
        assert world.cli("monitor").code == 1
    assert "HTTP 502" in watch.fired(alerts.FAILING)

    gkm.fault = None
    cycle(world)
    watch.resolved(alerts.FAILING)
    cycle(world)
    outcomes = [record["outcome"] for record in world.manifest("--app", "updater-monitor")]
    assert outcomes == ["failed", "failed", "failed", "recovered"]


def test_monitor_that_keeps_refusing_the_export_fires_too(world, watch):
    roll_over(world)
    world.set_export(DRIFTED[:2])
    assert [world.cli("monitor").code for _ in range(3)] == [3, 3, 3]
    assert "down from 10" in watch.fired(alerts.FAILING)

    world.set_export(DRIFTED)
    cycle(world)
    watch.resolved(alerts.FAILING)


def test_service_forgets_its_failures_once_the_operators_own_run_succeeds(world, watch):
    roll_over(world)
    alerting = Alerting(Services(world.settings()))
    for _ in range(3):
        alerting.count_failure("load", OSError("No engine."))
    alerting.update(log_all=False)
    watch.fired(alerts.FAILING)

    world.ok("run")
    alerting.update(log_all=False)
    alerting.close()
    watch.resolved(alerts.FAILING)
    assert not alerting.failures


def test_service_counts_its_own_failures_while_the_engine_is_down(world, watch):
    with TcpProxy(world.es_url) as engine:
        engine.cut()
        alerting = Alerting(Services(world.settings(ES_HOST=engine.url)))
        for _ in range(3):
            alerting.count_failure("load", OSError("No engine."))
        alerting.update(log_all=False)
        assert watch.fired(alerts.FAILING) == "3 runs in a row have failed. No engine."

        engine.restore()
        alerting.failures.clear()
        alerting.update(log_all=False)
        alerting.close()
    watch.resolved(alerts.FAILING)


def test_alertmanager_that_is_down_costs_a_warning_and_never_the_job(world, alertmanager):
    with TcpProxy(alertmanager.url) as proxy:
        proxy.cut()
        world.env["ALERTMANAGER_URL"] = proxy.url.replace("//", "//ops:hunter2@")
        roll_over(world)
        pass_hours(world, 73)

        outcome = world.cli("monitor", "--json")
        assert (outcome.code, outcome.json["monitor"]["stuck"]) == (0, 4)
        assert outcome.said.count("check ALERTMANAGER_URL") == 1
        assert "hunter2" not in outcome.stderr

        proxy.restore()
        cycle(world)
    assert set(alertmanager.firing(world.alias)) == {alerts.STUCK, alerts.DRIFT}


HOLD = alerts.Alert(alerts.HOLD, "warning", "Loads are on hold.")


def send(url, alias, firing, now=None, environment="production"):
    settings = read_settings({"ALERTMANAGER_URL": url, "ES_ALIAS": alias, "ENVIRONMENT": environment}).valid()
    state = replace(snapshot(now=now or time.time()), settings=settings)
    return next(iter(notifying.send_alerts(state, firing, alerts.ALERT_NAMES)), None)


def test_repeated_alert_keeps_its_start_and_outlasts_a_weekly_schedule(alertmanager):
    began = int(time.time()) - HOUR
    assert send(alertmanager.url, "repeated", [HOLD], began) is None
    assert send(alertmanager.url, "repeated", [HOLD]) is None

    [alert] = alertmanager.active("repeated")
    assert from_iso(alert["startsAt"]) == began
    assert from_iso(alert["endsAt"]) > time.time() + 7 * DAY


@pytest.mark.parametrize("skew", [-HOUR, 0, HOUR])
def test_alert_resolves_and_fires_again_whatever_our_clock_says(alertmanager, skew):
    for firing in ([HOLD], [], [HOLD], []):
        assert send(alertmanager.url, f"skew{skew}", firing, time.time() + skew) is None
        assert len(alertmanager.active(f"skew{skew}")) == len(firing)


def test_each_doubling_is_a_new_alert_and_all_end_together(alertmanager):
    for doublings in (0, 1, 1, 2):
        send(alertmanager.url, "doubling", [alerts.Alert(alerts.DRIFT, "warning", "Risen.", doublings)])
    assert sorted(each["labels"].get("doubled", "") for each in alertmanager.active("doubling")) == ["", "1", "2"]
    send(alertmanager.url, "doubling", [])
    assert alertmanager.active("doubling") == []


def test_alerts_of_another_environment_or_from_prometheus_are_left_firing(alertmanager):
    send(alertmanager.url, "shared", [HOLD], environment="staging")
    labels = alertmanager.active("shared")[0]["labels"] | {"environment": "production", "instance": "updater:8081"}
    from_prometheus = {"labels": labels, "startsAt": iso(time.time())}
    requests.post(f"{alertmanager.url}/api/v2/alerts", json=[from_prometheus], timeout=60).raise_for_status()

    assert send(alertmanager.url, "shared", []) is None

    assert len(alertmanager.active("shared")) == 2


@pytest.mark.parametrize(
    "answer",
    [
        reply(status=500),
        reply(b"<html>Sign in</html>"),
        reply(b'{"status": "success"}'),
        reply(b"[1]"),
        reply(status=301, headers={"Location": "/elsewhere"}),
        endless(b""),
        endless(b"HTTP/1.1 200 OK\r\n\r\n[", b" "),
    ],
    ids=["error", "page", "object", "numbers", "redirect", "silence", "drip"],
)
def test_whatever_answers_instead_of_alertmanager_is_reported_as_trouble(answer, monkeypatch):
    monkeypatch.setattr(notifying, "_ALERTMANAGER_TIMEOUT_SECONDS", 0.2)
    with ExportServer() as server:
        server.serve("/api/v2/alerts", answer)
        server.serve("/elsewhere", reply(b"[]"))
        assert "check ALERTMANAGER_URL" in send(f"http://{server.address}", "any", [])
