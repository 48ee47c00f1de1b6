"""A run is stopped, paused or killed."""

import signal
import time

import pytest

from tests.support.faults import (
    INDEXING,
    LEASING,
    LOOK_UP,
    RECORDING,
    SHIPPING,
    Gate,
    assert_drift_is_known,
    held_at,
    kill_at,
    lapse_lease,
    lease_expiry,
    lease_is_free,
    plant_drift,
    steps,
)
from tests.support.proxy import TcpProxy

STOPPED = 128 + signal.SIGTERM
# The look-up of the one `extra` GeoKret, which comes after every other verdict.
LAST_LOOK_UP = {"having": '"99"'}


@pytest.fixture(autouse=True)
def drift(world):
    plant_drift(world)


def terminate(process):
    """Docker kills a container that takes longer."""
    return process.finish(signal.SIGTERM, timeout=10)


def state(world):
    readers = {
        "string": world.redis.get,
        "hash": world.redis.hgetall,
        "set": world.redis.smembers,
        "zset": lambda key: world.redis.zrange(key, 0, -1),
    }
    return {key: readers[world.redis.type(key)](key) for key in world.redis.scan_iter()}, world.manifest()


def test_sigterm_in_mid_roll_releases_the_lease_and_delivers_the_logs(world, engine):
    world.ok("load")
    process, _ = held_at(world, engine, LOOK_UP, "reconcile", **LAST_LOOK_UP)
    assert terminate(process).code == STOPPED
    assert lease_is_free(world)
    assert (world.reported(1).keys(), world.redis.get("rollEndDate")) == ({2, 15, 30}, None)
    assert steps(world, "roll") == [("PROCESSING", ""), ("FAILED", "stopped")]


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "applied"), [(LEASING, True), (INDEXING, False), (SHIPPING, False)])
def test_sigterm_at_the_start_middle_or_end_of_a_load_releases_the_lease(world, engine, pattern, applied):
    process, _ = held_at(world, engine, pattern, "load", applied=applied)
    assert terminate(process).code == STOPPED
    assert lease_is_free(world)
    assert world.ok("load")["load"]["outcome"] == ("unchanged" if pattern == SHIPPING else "loaded")
    assert len(world.shipped("load-finished", **{"load.outcome": "loaded"})) == 1


@pytest.mark.slow
def test_sigterm_while_the_engine_hangs_keeps_the_logs_in_redis(world, engine):
    process, _ = held_at(world, engine, LOOK_UP, "run", **LAST_LOOK_UP)
    engine.hook = hanging = Gate()
    assert terminate(process).code == STOPPED
    hanging.close()
    assert world.redis.get("rollEndDate") is None

    engine.hook = None
    lapse_lease(world)
    world.ok("load")
    assert world.reported(1).keys() == {2, 15, 30}


@pytest.mark.slow
def test_ctrl_c_while_redis_and_postgresql_hang_releases_the_lease(world, engine):
    world.ok("load")
    with TcpProxy(world.redis_url) as redis, TcpProxy(world.database_url) as database:
        variables = {"REDIS_URL": redis.url, "DATABASE_URL": database.url}
        process, _ = held_at(world, engine, LOOK_UP, "reconcile", **LAST_LOOK_UP, **variables)
        redis.hang()
        database.hang()
        assert process.finish(signal.SIGINT, timeout=10).code == 128 + signal.SIGINT
    assert lease_is_free(world)
    assert world.reported(1).keys() == {2, 15, 30}


@pytest.mark.slow
def test_run_that_was_overtaken_while_paused_writes_no_further_state(world, engine):
    world.ok("load")
    paused, gate = held_at(world, engine, LOOK_UP, "reconcile", having='"30"')
    paused.popen.send_signal(signal.SIGSTOP)
    lapse_lease(world)
    world.sql("UPDATE geokrety.gk_geokrety SET name = 'Renamed' WHERE gkid = 30")
    assert world.ok("reconcile")["roll"]["rollId"] == 2
    before = state(world)

    gate.open()
    assert paused.finish(signal.SIGCONT).code == 1
    assert state(world) == before
    assert (world.reported(1), world.shipped("roll-finished", rollId=1)) == ({}, [])


@pytest.mark.slow
def test_killed_roll_blocks_only_until_its_lease_lapses(world, engine):
    world.ok("load")
    world.redis.set("rollEndDate", "1700000000")
    process, gate = held_at(world, engine, LOOK_UP, "reconcile", **LAST_LOOK_UP)
    process.finish(signal.SIGKILL)
    gate.close()
    assert lease_expiry(world) <= time.time() + 30
    assert (world.ok("reconcile")["roll"]["outcome"], world.redis.get("rollEndDate")) == ("busy", "-1")

    lapse_lease(world)
    world.ok("load")
    assert world.redis.get("rollEndDate") == "1700000000"
    assert steps(world, "roll") == [("PROCESSING", ""), ("FAILED", "abandoned")]
    assert [line["rollId"] for line in world.shipped("run-abandoned")] == [1]
    assert_drift_is_known(world, world.ok("reconcile")["roll"]["rollId"])


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "having"), [(SHIPPING, "roll-finished"), (RECORDING, '"finished"')])
def test_roll_killed_just_after_its_end_is_concluded_by_the_next_run(world, engine, pattern, having):
    kill_at(world, engine, pattern, "run", having=having)
    assert world.ok("run", GKM_CONSISTENCY_ROLL_MIN_DAYS=1)["roll"]["outcome"] == "throttled"
    assert_drift_is_known(world, 1)
    assert steps(world, "roll") == [("PROCESSING", ""), ("PROCESSED", "finished")]
