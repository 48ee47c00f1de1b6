"""Wrote released_state.json: what commit c55434c stores, in format version 1. The file is never written again.

    TEST_ES_URL=... TEST_REDIS_URL=... TEST_DATABASE_URL=... \\
    PYTHONPATH=<a checkout of c55434c> python tests/promises/capture_state.py
"""

import contextlib
import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

from tests.monitor.drift import pass_hours
from tests.monitor.mock_gkm import MockGkm
from tests.support.servers import _delete_named, empty_redis_database, fresh_database, running_servers
from tests.support.world import World, geokrety
from updater.events.counters import Event, add_events

NAME = "released-v1"
STATE = Path(__file__).with_name("released_state.json")
# In the past wherever the tests run.
CAPTURED_AT = 1_750_000_000

DATABASE = geokrety(10)
STUCK, OPEN, MISSING, HEALED, EXTRA = 1, 2, 3, 4, 11
FIRST_EXPORT = [
    replace(DATABASE[0], name="Żółw"),
    replace(DATABASE[1], owner="old_ola"),
    replace(DATABASE[3], distance=1),
    *geokrety(7, first=5),
]
SECOND_EXPORT = [replace(each, name="Stray") if each.id == EXTRA else each for each in FIRST_EXPORT]
VARIABLES = {"ES_KEEP_PREVIOUS": "1", "CHANGE_THRESHOLD": "0.7", "GKM_EXPORT_BASIC": "export.xml"}


def use(world):
    """Two loads and rolls, then a monitor cycle whose log lines the stream refuses."""
    world.env |= VARIABLES
    world.set_database(DATABASE)
    for export in (FIRST_EXPORT, SECOND_EXPORT):
        world.set_export(export)
        os.utime(world.export, (time.time(), time.time()))
        world.ok("run")
    pass_hours(world, 100, only={STUCK})
    world.es("PUT", f"/logs-updater-{NAME}/_settings", {"index.blocks.write": True})
    with MockGkm() as gkm:
        gkm.database, gkm.mirror = DATABASE, [DATABASE[3] if each.id == HEALED else each for each in SECOND_EXPORT]
        world.ok("monitor", GKM_API_ENDPOINT=gkm.url, MONITOR_RECHECK_HOURS=0)
    add_events(world.redis, [Event("page-view", 7, CAPTURED_AT)])


def documents(world, index):
    world.es("POST", f"/{index}/_refresh")
    return {hit["_id"]: hit["_source"] for hit in world.es("GET", f"/{index}/_search?size=1000")["hits"]["hits"]}


def redis_value(redis, key):
    kind = redis.type(key)
    read = {
        "string": redis.get,
        "hash": redis.hgetall,
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: dict(redis.zrange(key, 0, -1, withscores=True)),
    }
    return [kind, read[kind](key)]


def stored(world):
    stream = f"logs-updater-{NAME}"
    world.ok("manifest", "dump", "dump.jsonl")
    indices = world.es("GET", f"/{NAME}_*,updater-manifest-{NAME}")
    template = world.es("GET", f"/_index_template/{stream}")["index_templates"][0]["index_template"]
    return {
        "indices": {
            name: {"aliases": each["aliases"], "mappings": each["mappings"], "documents": documents(world, name)}
            for name, each in indices.items()
        },
        "logs": {"template": template | {"data_stream": {}}, "documents": documents(world, stream)},
        "redis": {key: redis_value(world.redis, key) for key in sorted(world.redis.keys())},
        "dump": Path("dump.jsonl").read_text().splitlines(),
    }


def as_lines(value, depth):
    """JSON with one document or key on each line."""
    if not depth or not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False)
    items = (
        f"{json.dumps(key)}: {as_lines(item, 1 if key in ('documents', 'redis') else depth - 1)}"
        for key, item in value.items()
    )
    return "{\n" + ",\n".join(items) + "\n}"


def capture():
    real_time, shift = time.time, time.time() - CAPTURED_AT
    with (
        running_servers() as servers,
        empty_redis_database(servers) as redis_url,
        fresh_database(servers) as database_url,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.closing(World(servers.es_url, redis_url, database_url, NAME, Path(folder))) as world,
        mock.patch("socket.gethostname", return_value="updater-1"),
        mock.patch("time.time", side_effect=lambda: real_time() - shift),
        mock.patch("time.time_ns", side_effect=lambda: int((real_time() - shift) * 1e9)),
    ):
        try:
            use(world)
            STATE.write_text(as_lines(stored(world), 3) + "\n", encoding="utf-8")
        finally:
            _delete_named(servers.es_url, NAME)


if __name__ == "__main__":
    capture()
