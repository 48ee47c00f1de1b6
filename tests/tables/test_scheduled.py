"""A dataset with a query.sql has all that GeoKrety has, in its own words."""

import csv
import io
import json
from contextlib import closing

import pytest

from tests.support.service import in_process
from tests.support.world import geokrety
from updater.jobs.scheduler import Scheduler
from updater.services import Services
from updater.status.check import probe_connection

WORDS = {"one": "product", "many": "products", "mirror": "the shop"}


@pytest.mark.slow
def test_loaded_dataset_has_rolls_cases_logs_and_the_monitor(shop, world):
    documents = shop.fill()
    world.sql("UPDATE products SET sku = 'a/b c' WHERE sku = 'p010'; UPDATE products SET price = 7 WHERE sku = 'p002'")
    shop.as_dataset(words=WORDS)
    shop.export(documents)

    run = world.cli("run", "--fail-on-unsync")

    cases = shop.cases()
    assert (run.code, {key: case["reason"] for key, case in cases.items()}) == (
        4,
        {"a/b c": "missing", "p002": "different", "p010": "extra"},
    )
    (line,) = world.shipped("unsync", recordId="p002")
    assert (line["unsyncFields"], line["database"]["price"], line["mirror"]["price"]) == (["price"], "7.00", "2.5")
    assert not {"geokretyId", "gkCode", "gkm"} & (line.keys() | cases["p002"].keys())
    assert not [key for key in world.redis.scan_iter() if "p001" in key or "gkm" in key]
    (row,) = csv.DictReader(io.StringIO(world.cli("unsync", "--format", "csv", "--field", "price").stdout))
    assert (row["recordId"], row["database.price"], row["mirror.price"]) == ("p002", "7.00", "2.5")
    with in_process(world) as service:
        assert service.get("/api/records/a%2Fb%20c").json()["verdict"] == "missing"
        assert [each["recordId"] for each in service.get("/api/unsync", after="b").json()["items"]] == ["p002", "p010"]
    said = [
        world.cli(*command).stdout for command in (["status"], ["unsync"], ["explain", "p002"], ["causes"], ["check"])
    ]
    assert not any(word in text for word in ("GeoKret", "GKM ") for text in [run.stdout, run.said, *said])

    shop.export(shop.faithful() | {"p010": documents["p010"]})
    # The live index is still wrong.
    assert (world.ok("monitor")["monitor"]["resynced"], world.ok("status")["health"]) == (0, "drift")
    world.ok("load")
    assert (world.ok("monitor")["monitor"]["resynced"], list(shop.cases())) == (2, ["p010"])
    shop.export(shop.faithful())
    roll = world.ok("run", "--accept-drop")["roll"]
    assert (roll["unsync"], roll["healed"], world.ok("status")["health"]) == (0, 3, "ok")
    assert sorted(line["recordId"] for line in world.shipped("resynced")) == ["a/b c", "p002", "p010"]


def test_index_of_an_application_is_only_read_and_shares_redis_with_geokrety(shop, world):
    world.set_database(geokrety(2))
    world.set_export(geokrety(1))
    of_geokrety = world.env | {"ES_ALIAS": f"{world.alias}-gk", "ES_INDEX": "", "MAPPINGS_DIR": ""}
    world.ok("run", **of_geokrety)
    documents = {key: {"title": {"en": each.pop("name").upper()}, **each} for key, each in shop.fill().items()}
    documents["p001"]["price"] += 0.01
    shop.create(mappings={"_meta": {"environment": "theirs"}})
    shop.put(documents | {"p002": documents["p002"] | {"price": 3}, "p003": documents["p003"] | {"inStock": True}})
    before = world.es("GET", f"/{shop.index}")
    shop.as_dataset(
        format="none", compare={"price": {"tolerance": 0.01}, "name": {"field": "title.en", "ignoreCase": True}}
    )

    result = world.ok("run")

    assert ("load" in result, result["roll"]["rollId"], list(shop.cases())) == (False, 1, ["p002", "p003"])
    assert [world.cli(command).code for command in ("load", "rollback", "check")] == [2, 2, 0]
    shop.put({"p002": documents["p002"]})
    assert (world.ok("monitor")["monitor"]["resynced"], world.ok("status")["counts"]["ok"]) == (1, 9)
    shop.put({"p003": documents["p003"]})
    assert (world.ok("run")["roll"]["sync"], len(world.shipped("resynced"))) == (10, 2)
    assert (world.es("GET", f"/{shop.index}"), world.indices()) == (before, [])
    assert [each["geokretyId"] for each in world.ok("unsync", **of_geokrety)] == [2]


def test_record_that_the_load_rejected_says_so_and_why(shop, world):
    documents = shop.fill(3)
    shop.as_dataset()
    (shop.folder / "mapping.json").write_text('{"mappings": {"properties": {"price": {"type": "double"}}}}')
    shop.export(documents | {"p002": documents["p002"] | {"price": "free"}})

    world.ok("run", CHANGE_THRESHOLD=0.5)

    (line,) = world.shipped("unsync")
    assert ("rejected" in line["message"], "free" in json.dumps(line)) == (True, False)
    for text in (shop.cases()["p002"]["note"], world.cli("explain", "p002").stdout):
        assert ("rejected" in text, "price" in text, "not in the export" in text) == (True, True, False)
    shop.export(documents | {"p002": documents["p002"] | {"price": 2.5}, "p003": documents["p003"] | {"name": "New"}})
    assert (world.ok("monitor")["monitor"]["resynced"], list(shop.cases())) == (0, ["p002"])


def test_column_that_the_index_lacks_fails_each_roll_and_raises_the_alert(shop, world):
    shop.as_dataset()
    shop.export(shop.fill(3))
    world.ok("run")

    world.sql("ALTER TABLE products ADD colour text DEFAULT 'red'")

    assert [world.cli("reconcile").code for _ in range(3)] == [2, 2, 2]
    assert "GkmRunsFailing" in [line["alert"]["name"] for line in world.shipped("alert")]


def test_dataset_without_a_query_cannot_pass_for_compared(shop, world):
    shop.as_dataset()
    (shop.folder / "query.sql").unlink()
    shop.export({"a": {"sku": "a"}})

    refused, loaded = world.cli("run", "--fail-on-unsync"), world.cli("run")

    assert (refused.code, "query.sql" in refused.said) == (2, True)
    assert (loaded.code, "nothing is compared" in loaded.said) == (0, True)


def test_logs_hold_only_the_values_that_differ(shop, world):
    documents = shop.fill(3)
    shop.create()
    shop.put({"p001": documents["p001"] | {"price": 9.5}, "p003": documents["p003"], "x": {"name": "Mug secret"}})
    shop.as_dataset(format="none")

    said = world.cli("run").stderr + world.cli("monitor", MONITOR_STUCK_HOURS=0).stderr

    for action in ("unsync", "stuck"):
        values = {line["recordId"]: (line["database"], line["mirror"]) for line in world.shipped(action)}
        assert values == {"p001": ({"price": "1.50"}, {"price": "9.5"}), "p002": ({}, {}), "x": ({}, {})}
    assert "Mug" not in said


@pytest.mark.parametrize("job", ["reconcile", "monitor"])
def test_roll_and_monitor_close_cases_alike(shop, world, job):
    documents = shop.fill(3)
    shop.create()
    shop.put(
        documents | {"p001": documents["p001"] | {"price": 9.5}, "p002": documents["p002"] | {"name": "A"}, "x": {}}
    )
    shop.as_dataset(format="none")
    world.ok("run")
    shop.delete("x")
    shop.put({"p002": documents["p002"]})
    shop.as_dataset(format="none", compare={"price": {"ignore": True}})

    world.ok(job)

    logged = {line["recordId"]: line["event"]["reason"] for line in world.shipped("resynced")}
    assert (logged, shop.cases()) == ({"x": "gone", "p002": "sync"}, {})


def test_record_that_stays_pending_while_the_mirror_stands_still_is_unsync(shop, world):
    documents = shop.fill(3)
    shop.create()
    shop.put({"p001": documents["p001"] | {"price": 9.5}, "p002": documents["p002"] | {"price": 9.5}})
    shop.as_dataset(format="none")
    world.sql("UPDATE products SET updated_at = now()")
    assert world.ok("run")["roll"]["pending"] == 3
    assert world.ok("run")["roll"]["pending"] == 3

    pending = f"updater:dataset:products:{world.alias}:pending"
    for key, entry in world.redis.hgetall(pending).items():
        since, _, held = entry.partition(" ")
        world.redis.hset(pending, key, f"{int(since) - 3600} {held}")
    shop.put({"p002": documents["p002"] | {"price": 8.5}})

    assert world.ok("run")["roll"]["pending"] == 1
    assert {key: case["reason"] for key, case in shop.cases().items()} == {"p001": "different", "p003": "missing"}


def test_accepted_cause_lapses_once_it_has_covered_twice_as_many_records(shop, world):
    documents = shop.fill(40)
    shop.create()
    shop.as_dataset(format="none")

    def roll_with_emptied_names(numbers):
        shop.put(documents | {f"p{n:03}": documents[f"p{n:03}"] | {"name": ""} for n in numbers})
        return world.ok("run")

    [cause] = roll_with_emptied_names(range(1, 11))["causes"]
    world.ok("accept", "--cause", cause["id"], "--reason", "known")

    assert roll_with_emptied_names(range(6, 20))["roll"]["accepted"] == 14
    assert roll_with_emptied_names(range(15, 25))["roll"]["unsync"] == 10


def test_dataset_names_its_index_its_ids_and_its_part_of_a_shared_index(shop, world):
    documents = {f"shop.mug.{key}": each | {"kind": "mug"} for key, each in shop.fill(3).items()}
    documents["shop.mug.p002"]["price"] = 9
    shop.create()
    shop.put(documents | {"shop.pot.p001": {"kind": "pot", "litres": 2}})
    shop.as_dataset(format="none", index=shop.index, idFormat="shop.mug.{sku}", filter={"term": {"kind": "mug"}})
    world.env["ES_ALIAS"] = ""

    roll = world.ok("run")["roll"]

    assert (roll["sync"], roll["uncheckedFields"], list(shop.cases())) == (2, ["kind"], ["shop.mug.p002"])
    assert world.ok("explain", "shop.mug.p002")["unsyncFields"] == ["price"]
    assert world.ok("explain", "shop.pot.p001")["verdict"] == "unknown"


def test_each_job_of_serve_reads_the_dataset_once(shop, world):
    documents = shop.fill(3)
    shop.as_dataset()
    readings = world.folder / "readings"
    (shop.folder / "mapping.json").write_text('{"mappings": {"properties": {"sku": {"type": "keyword"}}}}')
    (shop.folder / "transform.py").write_text(f"open({str(readings)!r}, 'a').write('x')\ntransform = lambda each: each")
    shop.export(documents)
    settings = world.settings()
    with closing(Services(settings)) as services:
        scheduler = Scheduler(services)
        scheduler.tick()
        shop.as_dataset(idKey="name")
        scheduler.timetable.next_run = 0

        scheduler.tick()
        readings.write_text("")
        with closing(services.with_timeout(20)) as probing:
            probe_connection(probing)

    assert readings.read_text() == ""
    assert (world.document("Mug 1")["sku"], world.ok("status")["lastRoll"]["sync"]) == ("p001", 3)
