"""The schedule of `updater serve`, as a process."""

import signal
import time
from contextlib import closing
from itertools import pairwise

import pytest

from tests.support.proxy import TcpProxy
from tests.support.service import spawned
from tests.support.world import geokrety, wait_for
from updater.search.engine import Engine
from updater.search.lease import Lease


def test_runs_at_start_then_on_schedule_and_stops_on_sigterm(world):
    world.set_both(geokrety(2))
    process = spawned(world, UPDATE_SCHEDULE="* * * * * *", TZ="Asia/Kolkata").process
    wait_for(lambda: "Roll 2 compared" in process.stderr)
    world.set_export(geokrety(3))
    wait_for(lambda: "1 unsync" in process.stderr)

    outcome = process.finish(signal.SIGTERM)

    assert (outcome.code, world.count(), world.ok("status")["running"]) == (0, 3, None)
    announced = [line["message"] for line in outcome.logs if line["message"].startswith("The next run is at")]
    assert announced[0].endswith("+05:30")
    steps = [record["state"] for record in world.manifest() if record["state"] in ("PROCESSING", "PROCESSED")]
    assert ("PROCESSING", "PROCESSING") not in pairwise(steps)


@pytest.mark.slow
def test_waits_for_servers_that_are_still_starting(world):
    world.set_both(geokrety(2))
    with TcpProxy(world.es_url) as engine, TcpProxy(world.database_url) as database:
        engine.cut()
        database.cut()
        service = spawned(world, ES_HOST=engine.url, DATABASE_URL=database.url)
        for server, words in ((database, "for a server"), (engine, "for the search engine")):
            wait_for(lambda words=words: words in service.process.stderr)
            server.restore()

        service.wait_for_run()

    assert "run-failed" not in service.process.stderr
    assert world.keyed("ok") == {1, 2}


@pytest.mark.slow
def test_failed_and_refused_runs_are_tried_again_before_the_schedule(world):
    world.set_database(geokrety(2))
    process = spawned(world, UPDATE_SCHEDULE="@yearly", UPDATE_RETRY_SECONDS=0.5).process
    wait_for(lambda: "run-failed" in process.stderr)
    world.export.write_text("Back soon")
    wait_for(lambda: "load-refused" in process.stderr)

    world.set_export(geokrety(2))

    wait_for(lambda: "-01-01T00:00:00" in process.stderr)
    assert (world.keyed("ok"), process.stderr.count("to try again") >= 2) == ({1, 2}, True)


@pytest.mark.slow
def test_busy_run_is_tried_again(world):
    world.set_both(geokrety(2))
    with closing(Engine(world.settings())) as engine, Lease(engine, world.alias, 30, time.time):
        process = spawned(world, UPDATE_SCHEDULE="@yearly", UPDATE_RETRY_SECONDS=0.5).process
        wait_for(lambda: "to try again" in process.stderr)
        assert world.live() == []

    wait_for(lambda: "Roll 1 compared" in process.stderr)


def test_bad_schedule_stops_it_at_start(world):
    outcome = world.cli("serve", UPDATE_SCHEDULE="0 25 * * *")

    assert outcome.code == 2
    assert outcome.said.startswith("UPDATE_SCHEDULE is '0 25 * * *'")
