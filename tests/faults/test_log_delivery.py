"""Logs that the stream will not take wait in Redis and arrive later, once each. The roll never fails for it."""

import re

import pytest

from tests.support.faults import (
    DRIFT,
    SHIPPING,
    Fault,
    assert_drift_is_known,
    lose_reply,
    lose_request,
    plant_drift,
    refuse,
    refuse_items,
)
from tests.support.world import geokrety

pytestmark = pytest.mark.usefixtures("short_retry_timeout")

NO_ROOM_FOR_SHARDS = "Validation Failed: 1: this action would add [2] shards, but this cluster currently has [1000]"


def backlog(world):
    return world.ok("status")["logs"]


def shipped_ids(world):
    found = world.es("GET", f"/logs-updater-{world.name}/_search?size=10000")
    return sorted(hit["_source"]["event"]["id"] for hit in found["hits"]["hits"])


@pytest.mark.slow
def test_every_line_arrives_once_whichever_way_delivery_failed(world, engine):
    plant_drift(world)
    faults = [
        Fault(r"PUT /_index_template", refuse(403, "security_exception")),
        Fault(SHIPPING, refuse_items(lambda _: True, 400, "validation_exception", NO_ROOM_FOR_SHARDS)),
        Fault(SHIPPING, lose_request),
        Fault(SHIPPING, refuse_items(lambda line: line.get("geokretyId") == 2, 429, "es_rejected_execution_exception")),
        Fault(SHIPPING, lose_reply),
    ]
    lines = []
    for engine.hook in faults:
        outcome = world.cli("run", "--json")
        assert (outcome.code, outcome.json["roll"]["unsync"]) == (0, len(DRIFT))
        assert re.search(r" [1-9]\d* wait in Redis for the next run, and 0 were dropped", outcome.said)
        lines += outcome.logs

    engine.hook = None
    lines += world.cli("load").logs
    assert shipped_ids(world) == sorted(
        line["event"]["id"] for line in lines if line["log"]["logger"] != "updater.logs.shipper"
    )
    assert [world.reported(roll_id) for roll_id in range(1, len(faults) + 1)] == [DRIFT] * len(faults)
    assert backlog(world) == {"waiting": 0, "dropped": 0}


def test_lines_that_waited_and_arrived_within_the_run_are_not_reported_as_waiting(world, engine):
    plant_drift(world)
    engine.hook = Fault(SHIPPING, refuse(403, "security_exception"), times=1)

    outcome = world.cli("run")

    assert (engine.hook.hits, world.reported(1), backlog(world)) == (1, DRIFT, {"waiting": 0, "dropped": 0})
    assert "wait in Redis" not in outcome.said


@pytest.mark.slow
@pytest.mark.parametrize("block", [{"index.blocks.write": True}, {"index.default_pipeline": "deleted"}])
def test_logs_wait_while_the_stream_is_blocked(world, block):
    plant_drift(world)
    world.ok("load")
    settings = f"/logs-updater-{world.name}/_settings"
    world.es("PUT", settings, block)
    causes = world.ok("reconcile")["causes"]
    # The roll's end and its alert have a line each.
    assert (world.reported(1), backlog(world)["waiting"]) == ({}, len(DRIFT) + len(causes) + 2)

    world.es("PUT", settings, dict.fromkeys(block))
    world.ok("load")
    assert_drift_is_known(world, 1)


@pytest.mark.slow
def test_full_outbox_drops_lines_and_counts_them(world, engine):
    # With the lines of their one cause, of the roll's end and of its alert, that makes 2,600.
    world.set_database(geokrety(2598))
    world.set_export(geokrety(1))
    world.ok("load")
    engine.hook = Fault(SHIPPING, refuse(403))
    outcome = world.cli("reconcile", LOG_OUTBOX_LIMIT=2100)
    assert outcome.code == 0
    assert "2100 wait in Redis for the next run, and 500 were dropped" in outcome.said
    assert backlog(world) == {"waiting": 2100, "dropped": 500}

    engine.hook = None
    world.ok("load")
    assert len(world.reported(1)) == 2100
    assert backlog(world) == {"waiting": 0, "dropped": 500}


def test_line_that_can_never_be_stored_is_dropped_and_holds_up_no_other(world, engine):
    plant_drift(world)
    engine.hook = Fault(SHIPPING, refuse_items(lambda line: line.get("geokretyId") == 2, 400, "parsing_exception"))
    outcome = world.cli("run")
    assert outcome.code == 0
    assert re.search("1 were dropped .* parsing_exception", outcome.said)
    assert world.reported(1).keys() == DRIFT.keys() - {2}
    assert backlog(world) == {"waiting": 0, "dropped": 1}


def test_without_redis_undelivered_lines_are_on_stderr_alone(world, engine):
    world.set_export(geokrety(3))
    engine.hook = Fault(SHIPPING, refuse(403))
    outcome = world.cli("load", REDIS_URL="")
    assert (outcome.code, world.count()) == (0, 3)
    assert "load-finished" in [line["event"]["action"] for line in outcome.logs]
    assert "1 were dropped and are on stderr alone" in outcome.said
    assert (world.shipped("load-finished"), world.redis.keys()) == ([], [])


def test_failure_that_quotes_bytes_which_are_not_text_is_still_logged_and_recorded(world):
    outcome = world.cli("load", GKM_EXPORT_BASIC=world.folder / "caf\udce9.xml")
    assert outcome.code == 1
    assert "Cannot fetch" in world.shipped("run-failed")[0]["message"]
    assert "Cannot fetch" in world.manifest("--state", "FAILED")[0]["data"]["error"]
