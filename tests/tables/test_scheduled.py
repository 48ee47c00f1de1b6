"""A dataset with a query.sql has all that GeoKrety has, in its own words."""

import csv
import io

from tests.support.service import in_process
from tests.support.world import geokrety

WORDS = {"one": "product", "many": "products", "mirror": "the shop"}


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
    assert (world.ok("monitor")["monitor"]["resynced"], list(shop.cases())) == (2, ["p010"])
    shop.export(shop.faithful())
    roll = world.ok("run", "--accept-drop")["roll"]
    assert (roll["unsync"], roll["healed"], world.ok("status")["health"]) == (0, 3, "ok")
    assert sorted(line["recordId"] for line in world.shipped("resynced")) == ["a/b c", "p002"]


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
    for text in (line["message"], shop.cases()["p002"]["note"], world.cli("explain", "p002").stdout):
        assert ("rejected" in text, "price" in text, "not in the export" in text) == (True, True, False)
    shop.export(documents | {"p002": documents["p002"] | {"price": 2.5}, "p003": documents["p003"] | {"name": "New"}})
    assert (world.ok("monitor")["monitor"]["resynced"], list(shop.cases())) == (0, ["p002"])


def test_monitor_judges_what_a_load_would_store_and_a_lost_field_heals_nothing(shop, world):
    documents = shop.fill(3)
    world.sql("UPDATE products SET updated_at = '2020-01-01Z'; UPDATE products SET name = NULL WHERE sku = 'p002'")
    shop.as_dataset()
    (shop.folder / "transform.py").write_text(
        "import datetime\ndef transform(record):\n    return record | {'updatedAt': datetime.datetime(2020, 1, 1)}"
    )
    shop.export(documents)
    world.ok("run")

    shop.export({key: {"title": each["name"], **each, "name": None} for key, each in documents.items()})
    outcome = world.cli("monitor")
    assert (outcome.code, "no longer has the field name" in outcome.said, list(shop.cases())) == (3, True, ["p002"])
    shop.export(shop.faithful())
    assert world.ok("monitor")["monitor"]["resynced"] == 1

    world.sql("ALTER TABLE products ADD colour text")
    assert [world.cli("reconcile").code for _ in range(3)] == [2, 2, 2]
    assert "GkmRunsFailing" in [line["alert"]["name"] for line in world.shipped("alert")]


def test_dataset_without_a_query_cannot_pass_for_compared(shop, world):
    shop.as_dataset()
    (shop.folder / "query.sql").unlink()
    shop.export({"a": {"sku": "a"}})

    refused, loaded = world.cli("run", "--fail-on-unsync"), world.cli("run")

    assert (refused.code, "query.sql" in refused.said) == (2, True)
    assert (loaded.code, "nothing is compared" in loaded.said) == (0, True)
