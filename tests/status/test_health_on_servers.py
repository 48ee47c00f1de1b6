"""What `status`, the API and the metrics say of health, among real servers."""

import contextlib
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.proxy import TcpProxy
from tests.support.service import in_process, spawned
from tests.support.world import geokrety, wait_for
from updater.clock import HOUR, iso
from updater.jobs.scheduler import Scheduler
from updater.search.lease import Lease
from updater.services import Services
from updater.status import alerts

ROWS = geokrety(9)


def health(world, **variables):
    status = world.cli("status", "--json", **variables).json
    return status["health"], status["healthDetail"]["headline"]


def metered(service):
    (state,) = [name for name, value in service.metrics().items() if name.startswith("gkm_health:") and value]
    return state.partition(":")[2]


@pytest.mark.slow
def test_health_follows_loads_and_jobs_that_come_after_a_good_roll(world):
    world.set_both(ROWS)
    world.ok("run")
    assert re.match(r"Health +ok: Everything is in sync", world.cli("status").stdout)

    world.set_export(ROWS[:6])
    assert world.cli("load").code == 3
    assert health(world) == ("failing", "The last export was refused")
    world.ok("load", "--accept-drop")
    assert health(world) == ("unverified", "The live index has not been compared yet")

    world.ok("reconcile")
    world.export.unlink()
    assert world.cli("monitor").code == 1
    world.set_export(ROWS[:6])
    status = world.ok("status")
    detail = status["healthDetail"]
    assert (status["health"], detail["job"], status["lastFailure"]["job"]) == ("failing", "monitor", "monitor")
    assert (detail["time"][:19], "export.xml" in detail["cause"]) == (status["lastFailure"]["timestamp"][:19], True)
    world.ok("monitor")
    assert health(world) == ("drift", "3 GeoKrety are unsync, and drift is growing")

    world.redis.flushdb()
    status, text = world.ok("status"), world.cli("status").stdout
    assert (status["health"], status["casesLost"], status["lastRoll"]["rollId"]) == ("unverified", True, 2)
    assert ("The cases were lost" in text, "0 unsync" in text) == (True, False)


@pytest.mark.slow
def test_exit_code_is_0_only_when_the_health_is_ok_also_with_no_roll(world):
    def codes():
        run = world.cli("reconcile", "--fail-on-unsync", "--json", GKM_CONSISTENCY_ROLL_MIN_DAYS=1)
        return run.json["roll"]["outcome"], run.code, world.cli("status", "--check").code

    world.set_both(ROWS)
    assert world.cli("status", "--check").code == 4
    world.ok("run")
    assert codes() == ("throttled", 0, 0)
    world.set_database(geokrety(10))
    world.ok("reconcile")
    assert codes() == ("throttled", 4, 4)
    with contextlib.closing(Services(world.settings())) as other, Lease(other.engine, world.alias, 60, time.time):
        assert codes() == ("busy", 4, 4)
    world.export.unlink()
    assert (world.cli("load").code, *codes()) == (1, "throttled", 4, 1)


def test_closed_and_deleted_index_are_named(world):
    world.set_both(ROWS)
    world.ok("run")
    (index,) = world.live()
    world.es("POST", f"/{index}/_close")
    assert health(world) == ("failing", "The index is closed")
    world.es("DELETE", f"/{index}")
    assert health(world) == ("unverified", "The live index was deleted")


def test_server_that_is_down_is_failing_with_its_name_and_a_remedy(world):
    world.set_both(ROWS)
    world.ok("run")
    for variable, name, code in (
        ("DATABASE_URL", "PostgreSQL", 0),
        ("REDIS_URL", "Redis", 1),
        ("ES_HOST", "The search engine", 1),
    ):
        with TcpProxy(world.env[variable]) as proxy, in_process(world, **{variable: proxy.url}) as service:
            proxy.cut()
            printed, served = world.cli("status", "--json", **{variable: proxy.url}), service.get("/api/status")
            assert (printed.code, served.status_code, metered(service)) == (code, 503 if code else 200, "failing")
            for status in (printed.json, served.json()):
                assert (status["health"], status["healthDetail"]["headline"]) == ("failing", f"{name} is unavailable")
                assert variable in status["healthDetail"]["remedy"]
            proxy.restore()
            wait_for(lambda service=service: metered(service) == "ok")


@pytest.mark.slow
def test_runs_that_failed_while_the_engine_was_down_are_failing_until_one_succeeds(world):
    world.set_both(ROWS)
    world.ok("run")
    with TcpProxy(world.es_url) as engine, in_process_scheduler(world, engine) as (scheduler, service):

        def run():
            scheduler.timetable.next_run = 0
            scheduler.tick()

        engine.cut()
        began = iso(time.time())
        run(), run()
        engine.restore()
        status = service.get("/api/status").json()
        detail = status["healthDetail"]
        assert (status["health"], status["failedRuns"], metered(service)) == ("failing", 2, "failing")
        assert (detail["job"], detail["time"] >= began, "did not answer" in detail["cause"]) == ("load", True, True)

        world.ok("run")
        assert (service.get("/api/status").json()["health"], metered(service)) == ("ok", "ok")


@contextlib.contextmanager
def in_process_scheduler(world, engine):
    with contextlib.closing(Services(world.settings(ES_HOST=engine.url, ES_TIMEOUT_SECONDS=0.2))) as services:
        scheduler = Scheduler(services)
        with scheduler.runner.shipping_logs(), in_process(world, scheduler) as service:
            yield scheduler, service


@pytest.mark.slow
def test_case_that_turns_pending_is_explained_and_an_older_export_raises_an_alert_ahead_of_an_error(world):
    world.set_database(ROWS)
    world.set_export([replace(each, name="Old") for each in ROWS[:2]] + ROWS[2:])
    world.ok("run")
    world.sql("UPDATE geokrety.gk_geokrety SET updated_on_datetime = now() WHERE gkid = 1")
    world.set_export([replace(each, name="Older") for each in ROWS[:2]] + ROWS[2:])
    os.utime(world.export, (time.time() - 6.01 * HOUR,) * 2)
    world.ok("run")

    status = world.ok("status")
    assert status["healthDetail"]["headline"] == "2 GeoKrety are unsync"
    assert "found 1 unsync. 1 more from earlier rolls is still open, pending" in status["healthDetail"]["cause"]
    assert [(each["name"], "6.0 hours before" in each["summary"]) for each in status["alerts"]] == [
        (alerts.OLDER, True),
        (alerts.DRIFT, False),
    ]

    world.export.unlink()
    assert [line["event"]["action"] for line in world.cli("run").logs][-2:] == ["alert", "run-failed"]
    world.set_export(ROWS)
    world.ok("run")
    assert world.ok("status")["alerts"] == []


def test_index_of_an_application_has_health_and_metrics_in_its_own_words(shop, world):
    documents = shop.fill()
    shop.as_dataset(format="none", words={"one": "product", "many": "products", "mirror": "the shop"})
    assert health(world) == ("unverified", "There is no index to compare")
    for number, keys in enumerate((["p001", "p002"], list(documents)[3:])):
        shop.create(f"{shop.index}-{number}", aliases={shop.index: {}})
        shop.put({key: documents[key] for key in keys}, f"{shop.index}-{number}")

    summary, status, checks = world.cli("run").stdout, world.ok("status"), world.ok("check")

    assert ("1 missing from the shop" in summary, status["live"]["count"], status["lastLoad"]) == (True, 9, None)
    assert (status["healthDetail"]["headline"], len(status["lastRoll"]["causes"])) == ("1 product is unsync", 1)
    assert [each["name"] for each in checks] == ["settings", "elasticsearch", "redis", "postgresql"]
    with in_process(world) as service:
        assert (metered(service), service.metrics()["gkm_sync_ko_records"]) == ("drift", 1)
        assert not re.search("geokret|_load|export_age", service.admin("/metrics").text, re.IGNORECASE)
    broken = world.cli("check", ES_ALIAS=f"{shop.index}-absent")
    assert re.search(r"FAILED +postgresql", broken.stdout)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="counts descriptors in /proc")
def test_database_that_takes_logins_and_answers_no_query_piles_up_nothing(world):
    world.set_both(ROWS)
    with TcpProxy(world.database_url) as proxy:
        service = spawned(world, DATABASE_URL=f"{proxy.url}?sslmode=disable", UPDATE_SCHEDULE="@yearly")
        service.wait_for_run()
        service_process = Path(f"/proc/{service.process.popen.pid}")

        def held():
            return [len(list((service_process / kind).iterdir())) for kind in ("task", "fd")]

        def ask_thirty_times():
            with ThreadPoolExecutor(3) as callers:
                return set(callers.map(lambda _: service.admin("/healthcheck").status_code, range(30)))

        assert (ask_thirty_times(), service.get("/api/status").json()["health"]) == ({200}, "ok")
        before, released = held(), threading.Event()
        proxy.on_client_data = lambda data: b"SELECT" in data and released.wait()
        try:
            assert ask_thirty_times() == {500}
            assert service.get("/api/status").json()["healthDetail"]["headline"] == "PostgreSQL is unavailable"
            wait_for(lambda: all(now <= then + 2 for now, then in zip(held(), before, strict=True)))
        finally:
            released.set()


@pytest.mark.slow
def test_service_rolls_an_index_of_an_application_and_names_the_roll_when_it_fails(shop, world):
    shop.create()
    shop.put(shop.fill())
    shop.as_dataset(format="none")
    service = spawned(world, UPDATE_SCHEDULE="* * * * * *")
    wait_for(lambda: service.get("/api/status").json()["health"] == "ok")

    world.es("DELETE", f"/{shop.index}")

    status = wait_for(lambda: (found := service.get("/api/status").json())["health"] == "failing" and found)
    assert (status["healthDetail"]["job"], shop.index in status["healthDetail"]["cause"]) == ("roll", True)
