"""What commit c55434c stored opens and carries on. capture_state.py says how that state was made."""

import json
from contextlib import closing

import psycopg2
import pytest

from tests.promises.capture_state import (
    CAPTURED_AT,
    DATABASE,
    EXTRA,
    HEALED,
    MISSING,
    NAME,
    OPEN,
    SECOND_EXPORT,
    STATE,
    STUCK,
    VARIABLES,
)
from tests.support.servers import _delete_named
from tests.support.world import World
from updater.events.counters import Bucket, bucket_starts, read_buckets

RELEASED = json.loads(STATE.read_text(encoding="utf-8"))
PREVIOUS, LIVE, MANIFEST = RELEASED["indices"]
STREAM = f"logs-updater-{NAME}"


@pytest.fixture
def upgraded(servers, redis_url, database_url, tmp_path, monkeypatch):
    """Stored ids are hashes of the alias, so the name cannot be made unique. Tests take turns with it instead."""
    monkeypatch.chdir(tmp_path)
    with (
        closing(psycopg2.connect(servers.database_url)) as turn,
        closing(World(servers.es_url, redis_url, database_url, NAME, tmp_path)) as world,
    ):
        turn.cursor().execute("SELECT pg_advisory_lock(hashtext(%s))", [NAME])
        _delete_named(servers.es_url, NAME)
        try:
            restore(world)
            yield world
        finally:
            _delete_named(servers.es_url, NAME)


def restore(world):
    # Only a case that was stuck already is stuck, however long ago the state was captured.
    world.env |= VARIABLES | {"MONITOR_STUCK_HOURS": "1000000", "RECHECK_SECONDS": "0"}
    world.set_database(DATABASE)
    world.set_export(SECOND_EXPORT)
    assert world.es("PUT", f"/_index_template/{STREAM}", RELEASED["logs"]["template"])["acknowledged"]
    for name, index in RELEASED["indices"].items():
        assert world.es("PUT", f"/{name}", {"aliases": index["aliases"], "mappings": index["mappings"]})["acknowledged"]
    for name, index in [*RELEASED["indices"].items(), (STREAM, RELEASED["logs"])]:
        for document_id, document in index["documents"].items():
            assert world.es("PUT", f"/{name}/_create/{document_id}", document)["result"] == "created"
        world.es("POST", f"/{name}/_refresh")
    write = {"string": world.redis.set, "zset": world.redis.zadd}
    write["hash"] = lambda key, fields: world.redis.hset(key, mapping=fields)
    for key, (kind, value) in RELEASED["redis"].items():
        write[kind](key, value)


def first_time(geokret_id):
    return RELEASED["redis"][f"gkm_sync_ko_{geokret_id}"][1]["first_time"]


def assert_reports_show_what_was_stored(world):
    status = world.ok("status")
    assert (status["counts"]["ok"], status["counts"]["ko"], status["counts"]["stuck"]) == (7, 4, 1)
    assert status["logs"] == {"waiting": len(RELEASED["redis"]["updater:outbox"][1]), "dropped": 0}
    assert LIVE in json.dumps(status)
    cases = {each["geokretyId"]: each for each in world.ok("unsync")}
    assert {number: each["state"] for number, each in cases.items()} == {
        STUCK: "stuck",
        OPEN: "open",
        MISSING: "open",
        EXTRA: "open",
    }
    assert (cases[STUCK]["database"]["name"], cases[STUCK]["gkm"]["name"]) == ("Mole 1", "Żółw")
    explained = world.ok("explain", STUCK)
    assert "Żółw" in json.dumps(explained, ensure_ascii=False)
    assert explained["history"]
    days = bucket_starts(CAPTURED_AT, CAPTURED_AT, "day")
    assert list(read_buckets(world.redis, "page-view", "day", days)) == [[Bucket(7, days[0])]]


def assert_the_next_roll_goes_on_from_the_last(world):
    world.set_export([DATABASE[1] if each.id == OPEN else each for each in SECOND_EXPORT])
    result = world.ok("run")
    assert (result["load"]["outcome"], result["load"]["previousCount"]) == ("loaded", 10)
    assert (result["roll"]["rollId"], result["roll"]["unsync"]) == (3, 4)
    assert world.indices() == [LIVE, result["load"]["index"]]
    # The monitor saw one healed in GKM's API, but the export still has it wrong: its old case goes on.
    assert world.keyed("ko") == {STUCK, MISSING, HEALED, EXTRA}
    for geokret_id in (STUCK, MISSING, EXTRA):
        assert world.redis.hmget(f"gkm_sync_ko_{geokret_id}", "first_time", "count") == [first_time(geokret_id), "3"]
    assert int(world.redis.hget(f"gkm_sync_ko_{HEALED}", "first_time")) < CAPTURED_AT + 60
    assert sorted(line["geokretyId"] for line in world.shipped("resynced")) == [OPEN, HEALED]
    assert [len(world.reported(roll_id)) for roll_id in (1, 2, 3)] == [5, 5, 4]
    assert world.redis.hlen("updater:outbox") == 0
    # The released stream did not map this field.
    assert len(world.shipped("roll-finished", **{"roll.trend": result["roll"]["trend"]})) == 1


def test_reports_rolls_and_the_monitor_carry_on_from_the_released_state(upgraded):
    assert_reports_show_what_was_stored(upgraded)
    assert_the_next_roll_goes_on_from_the_last(upgraded)

    upgraded.set_export(DATABASE)
    upgraded.ok("load")
    monitor = upgraded.ok("monitor", MONITOR_RECHECK_HOURS=0)["monitor"]
    assert (monitor["rollId"], monitor["resynced"], monitor["state"]) == (3, 4, "converged")


def test_the_monitor_a_rollback_and_the_manifest_work_on_the_released_state_before_any_run(upgraded):
    (upgraded.folder / "dump.jsonl").write_text("\n".join(RELEASED["dump"]))
    records = [json.loads(line) for line in RELEASED["dump"]]
    assert upgraded.manifest() == upgraded.manifest("--file", "dump.jsonl") == records
    assert upgraded.ok("manifest", "restore", "dump.jsonl")["manifest"] == {"read": len(records), "restored": 0}
    upgraded.es("DELETE", f"/{MANIFEST}")
    assert upgraded.ok("manifest", "restore", "dump.jsonl")["manifest"]["restored"] == len(records)
    assert upgraded.manifest() == records

    assert upgraded.ok("monitor", MONITOR_RECHECK_HOURS=0)["monitor"]["rollId"] == 2
    assert upgraded.redis.hget(f"gkm_sync_ko_{OPEN}", "first_time") == first_time(OPEN)

    upgraded.ok("rollback")
    assert (upgraded.live(), upgraded.document(EXTRA)["name"]) == ([PREVIOUS], "Mole 11")
    assert upgraded.ok("load")["load"]["outcome"] == "skipped"
