"""A server fails in mid-roll: that is never a verdict, and the roll does not count as ended."""

import signal

import pytest
import redis

from tests.support.faults import (
    DRIFT,
    LOOK_UP,
    Fault,
    assert_drift_is_known,
    edit_reply,
    first,
    lapse_lease,
    lease_is_free,
    plant_drift,
    refuse,
    steps,
)
from tests.support.proxy import DropConnection, TcpProxy
from tests.support.service import Service
from tests.support.world import geokrety, wait_for

FORMER_END = "1700000000"
SECOND_PAGE = b"<= '2015"
# In the input of the scripts that record a batch and end a roll.
BATCH, FINISH = b'"pending":[]', b'"counters":'


@pytest.fixture(autouse=True)
def drift(world):
    plant_drift(world)
    world.redis.set("rollEndDate", FORMER_END)


@pytest.fixture
def redis_line(world):
    with TcpProxy(world.redis_url) as proxy:
        world.env["REDIS_URL"] = proxy.url
        yield proxy


@pytest.fixture
def database_line(world):
    with TcpProxy(world.database_url) as proxy:
        world.env["DATABASE_URL"] = f"{proxy.url}?sslmode=disable"
        yield proxy


def cut_at(line, marker):
    def watch(data):
        if marker in data:
            line.on_client_data = None
            line.cut()
            raise DropConnection

    line.on_client_data = watch


def test_failed_look_up_is_never_a_verdict(world, engine):
    def fail_one(body):
        body["docs"][0] = {"_id": body["docs"][0]["_id"], "error": {"type": "no_shard_available_action_exception"}}

    def fail_shard(body):
        body["_shards"]["failed"] = 1
        body["hits"]["hits"] = []

    searching = r"POST /\w+_\d{14}/_search"
    index = world.ok("load")["load"]["index"]
    faults = [
        Fault(LOOK_UP, edit_reply(fail_one)),
        Fault(searching, edit_reply(fail_shard), having='"size":30,'),
        Fault(searching, edit_reply(lambda body: body.update(timed_out=True)), having='"size":30,'),
        Fault(LOOK_UP, refuse(500)),
        Fault(LOOK_UP, first(lambda: world.es("DELETE", f"/{index}"))),
    ]
    for engine.hook in faults:
        assert (world.cli("reconcile").code, world.redis.get("rollEndDate")) == (1, FORMER_END)
    assert all(DRIFT[line["geokretyId"]][0] == line["event"]["reason"] for line in world.shipped("unsync"))
    assert world.keyed("ko") <= DRIFT.keys()
    assert (world.shipped("roll-finished"), len(world.shipped("roll-failed"))) == ([], len(faults))


def test_postgresql_goes_away(world, database_line):
    cut_at(database_line, SECOND_PAGE)
    outcome = world.cli("run", "--json")
    assert (outcome.code, outcome.json["load"]["outcome"]) == (1, "loaded")
    assert "PostgreSQL failed" in outcome.said
    assert (world.redis.get("rollEndDate"), world.keyed("ko") <= DRIFT.keys()) == (FORMER_END, True)
    assert steps(world, "roll") == [("PROCESSING", ""), ("FAILED", "failed")]
    assert lease_is_free(world)


@pytest.mark.slow
@pytest.mark.parametrize(("marker", "ending"), [(BATCH, "failed"), (FINISH, "abandoned")])
def test_redis_goes_away(world, redis_line, marker, ending):
    cut_at(redis_line, marker)
    outcome = world.cli("run")
    assert outcome.code == 1
    assert "Redis at" in outcome.said
    assert world.shipped("roll-finished") == []

    redis_line.restore()
    assert world.ok("reconcile", GKM_CONSISTENCY_ROLL_MIN_DAYS=100_000)["roll"]["outcome"] == "throttled"
    assert world.redis.get("rollEndDate") == FORMER_END
    assert world.ok("reconcile", GKM_CONSISTENCY_ROLL_MIN_DAYS=7)["roll"]["rollId"] == 2
    assert_drift_is_known(world, 2)
    assert steps(world, "roll")[1] == ("FAILED", ending)


def test_roll_that_ended_in_redis_without_a_reply_is_concluded_by_the_next_run(world, redis_line):
    def lose_the_reply(data):
        if world.redis.exists("updater:last-roll"):
            raise DropConnection

    redis_line.on_server_data = lose_the_reply
    assert world.cli("run").code == 1

    redis_line.on_server_data = None
    assert world.ok("reconcile", GKM_CONSISTENCY_ROLL_MIN_DAYS=7)["roll"]["outcome"] == "throttled"
    assert_drift_is_known(world, 1)
    assert steps(world, "roll") == [("PROCESSING", ""), ("PROCESSED", "finished")]


def test_roll_ids_go_on_after_redis_was_emptied_between_rolls_or_during_one(world, engine):
    assert world.ok("run")["roll"]["rollId"] == 1
    world.redis.flushdb()
    engine.hook = Fault(LOOK_UP, first(world.redis.flushdb), times=1)
    outcome = world.cli("reconcile")
    assert outcome.code == 1
    assert "Redis was emptied" in outcome.said
    assert steps(world, "roll")[-1] == ("FAILED", "failed")
    assert world.ok("reconcile")["roll"]["rollId"] == 3
    assert world.reported(1) == DRIFT
    assert_drift_is_known(world, 3)


@pytest.mark.slow
def test_serve_outlives_both_outages_and_tries_again_soon(world, redis_line, database_line):
    cut_at(database_line, SECOND_PAGE)
    service = world.spawn("serve", UPDATE_RETRY_SECONDS=0.1, **Service().ports)
    wait_for(lambda: "PostgreSQL failed" in service.stderr)
    cut_at(redis_line, BATCH)
    database_line.restore()
    wait_for(lambda: "Redis at" in service.stderr)
    redis_line.restore()
    wait_for(lambda: world.manifest("--app", "updater-roll", "--state", "PROCESSED"))
    assert service.finish(signal.SIGTERM).code == 0
    assert_drift_is_known(world, int(world.redis.get("rollId")))


def test_redis_that_goes_back_in_mid_roll_fails_the_roll(world, redis_line):
    stored, batches = redis.Redis.from_url(world.redis_url), []

    def fail_over(data):
        if BATCH in data:
            batches.append({key: stored.dump(key) for key in stored.scan_iter()})
            if len(batches) == 3:
                stored.flushdb()
                for key, dump in batches[1].items():
                    stored.restore(key, 0, dump)

    redis_line.on_client_data = fail_over
    outcome = world.cli("run")

    assert (outcome.code, "failover" in outcome.said, world.redis.get("rollEndDate")) == (1, True, FORMER_END)
    assert_drift_is_known(world, world.ok("reconcile")["roll"]["rollId"])


@pytest.mark.parametrize(
    "ending",
    [None, *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGTERM, signal.SIGKILL))],
    ids=["lost reply", "SIGTERM", "SIGKILL"],
)
def test_each_healed_case_is_logged_once_whatever_happens_as_it_closes(world, redis_line, ending):
    world.ok("run")
    world.set_export(geokrety(30))

    def interrupt(data):
        if not world.redis.exists("gkm_sync_ko_30"):
            redis_line.on_server_data = None
            if ending:
                process.popen.send_signal(ending)
            raise DropConnection

    redis_line.on_server_data = interrupt
    process = world.spawn("run")
    assert process.finish().code != 0
    lapse_lease(world)
    world.ok("run")

    assert sorted(line["geokretyId"] for line in world.shipped("resynced")) == [2, 15, 30, 99]
