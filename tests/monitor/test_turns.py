"""When the monitor runs: never during a roll, and on its interval in the service."""

import signal
import threading

import pytest

from tests.monitor.drift import DATABASE, DRIFTED, cycle, everything_in_redis, logged_ids, roll_over
from tests.monitor.mock_gkm import failing
from tests.support.export_server import reply
from tests.support.proxy import TcpProxy
from tests.support.service import spawned
from tests.support.world import wait_for


@pytest.mark.slow
def test_cycle_and_roll_each_give_way_to_the_other(world, gkm):
    roll_over(world, gkm=gkm)
    gkm.mirror = DATABASE
    reached, released = threading.Event(), threading.Event()

    def hold(*_):
        reached.set()
        released.wait(60)

    with TcpProxy(world.database_url) as database:
        database.on_client_data = lambda _: world.redis.get("rollEndDate") == "-1" and hold()
        roll = world.spawn("reconcile", "--json", DATABASE_URL=database.url)
        assert reached.wait(60)
        assert (cycle(world)["outcome"], gkm.paths) == ("busy", [])
        released.set()
        assert roll.finish().json["roll"]["unsync"] == 4

    reached.clear()
    released.clear()
    gkm.fault = hold
    before = everything_in_redis(world)
    monitor = world.spawn("monitor", "--json")
    assert reached.wait(60)
    assert world.ok("reconcile")["roll"]["outcome"] == "busy"
    assert everything_in_redis(world) == before
    released.set()
    assert monitor.finish().json["monitor"]["resynced"] == 4


@pytest.mark.slow
def test_service_repeats_the_cycle_on_its_interval_and_outlives_one_that_fails(world, gkm):
    world.set_database(DATABASE)
    world.set_export(DRIFTED)
    gkm.mirror = DATABASE
    gkm.fault = failing("/export2.php", reply(b"Access denied."), None)

    service = spawned(world, GKM_API_ENDPOINT=gkm.url, MONITOR_INTERVAL_MINUTES=0.01)

    wait_for(lambda: "Roll 1 has converged" in service.process.stderr)
    outcome = service.process.finish(signal.SIGTERM)
    assert (outcome.code, len(gkm.looked_up), world.redis.get("rollId")) == (0, 2, "1")
    assert logged_ids(world, "resynced") == [1, 2, 3, 11]
