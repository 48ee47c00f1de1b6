"""The objects of a table and of a dataset without rolls, on a log stream that they share with GeoKrety."""

import json
import re
from contextlib import closing
from unittest.mock import ANY

import pytest

from tests.support.kibana_queries import Viewer, by_id, shipped_objects
from tests.support.servers import empty_redis_database, fresh_database, unique_name
from tests.support.shop import Shop
from tests.support.world import World, geokrety

WORDS = {"one": "product", "many": "products", "mirror": 'the "{many}" shop'}
QUERY = 'SELECT sku, name, price, in_stock AS "stock.held" FROM products'
SHARED = {"updater-logs", "updater-manifest"}


@pytest.fixture(scope="module")
def world(servers, tmp_path_factory):
    """One environment. Products have two rolls under one alias and one under another; GeoKrety have one."""
    with (
        pytest.MonkeyPatch.context() as patch,
        unique_name(servers) as name,
        fresh_database(servers) as database,
        empty_redis_database(servers) as redis_url,
        closing(World(servers.es_url, redis_url, database, name, tmp_path_factory.mktemp("shop"))) as world,
    ):
        patch.chdir(world.folder)
        world.set_database(geokrety(3))
        world.set_export(geokrety(2))
        world.ok("run", ES_ALIAS=f"{name}-gk")

        shop = Shop(world)
        right = shop.fill(40)
        shop.as_dataset(QUERY, words=WORDS, compare={"stock.held": {"field": "inStock"}})
        dearer = {sku: right[sku] | {"price": right[sku]["price"] + 2} for sku in list(right)[:12]}
        shop.export(right | dearer | {"p020": right["p020"] | {"name": "Jug"}})
        world.ok("run")
        (offset,) = (cause["id"] for cause in world.ok("causes") if cause["kind"] == "offset")
        world.ok("accept", "--cause", offset, "--reason", "Tax")

        shop.export(right | dearer | {"p021": right["p021"] | {"inStock": True}, "x1": {"sku": "x1", "name": "Ghost"}})
        world.ok("run", LOAD_MODE="full")

        world.sql("INSERT INTO products SELECT 'p001 ', name, price, in_stock FROM products WHERE sku = 'p001'")
        shop.as_dataset(
            QUERY.replace("sku", "trim(sku) AS sku"), words=WORDS, compare={"stock.held": {"field": "inStock"}}
        )
        shop.export(right)
        world.ok("run", ES_ALIAS=f"{name}-b")
        yield world


@pytest.fixture(scope="module")
def objects(world):
    return exported(world)


@pytest.fixture
def view(world, objects):
    return Viewer(world.es, objects, "_products", **{"service.environment": [world.name]})


def exported(world, **variables):
    outcome = world.cli("kibana", "export", **variables)
    assert outcome.code == 0, outcome.stderr
    return by_id(outcome.stdout)


def shown(objects, dashboard):
    return [each["id"] for each in objects[dashboard]["references"] if each["type"] != "index-pattern"]


def paths_in(value, parent=""):
    for name, inner in value.items():
        if isinstance(inner, dict):
            yield from paths_in(inner, f"{parent}{name}.")
        else:
            yield parent + name


@pytest.mark.slow
def test_a_table_has_objects_of_its_own_in_its_own_words(objects):
    own = {name: each for name, each in objects.items() if name not in SHARED}
    assert {name: objects[name] for name in SHARED} == {name: shipped_objects()[name] for name in SHARED}
    assert not own.keys() & shipped_objects().keys()
    assert not re.search("geokret|gkm|gkcode", json.dumps(own), re.IGNORECASE)
    assert own["updater-unsync-records_products"]["attributes"]["title"] == "[products] Unsync products"
    assert (
        own["updater-missing_products"]["attributes"]["title"] == '[products] Products missing from the "{many}" shop'
    )
    assert {each["id"] for saved in objects.values() for each in saved["references"]} <= objects.keys()


def test_each_alias_has_its_own_latest_roll(view, world):
    name, other = world.name, f"{world.name}-b"
    assert view.rows("latest-roll") == [
        (name, name, 2, ANY, 40, 2, 1, 0, 1, 0, 2, 1, 12, 0),
        (name, other, 1, ANY, 40, 1, 1, 0, 0, 0, 1, 0, 0, 1),
    ]
    assert view.rows("latest-unsync") == [(name, name, 2), (name, other, 1)]
    assert [row[1:] for row in view.rows("latest-by-field")] == [(name, 2, "stock.held", 1), (other, 1, "sku", 1)]
    assert [row[1:] for row in view.rows("latest-list")] == [
        (name, 2, "p021", "different", "stock.held", None, None, None, None, "false", "true"),
        (name, 2, "x1", "extra", *[None] * 7),
        (other, 1, "p001", "different", "sku", *[None] * 6),
    ]
    assert [row[1:] for row in view.rows("changes-by-roll")] == [(name, 2, 2, 1), (name, 1, 13, 0), (other, 1, 1, 0)]
    assert [row[1:] for row in view.rows("apart-by-roll")] == [(name, 2, 12, 0), (name, 1, 0, 0), (other, 1, 0, 1)]


def test_geokrety_objects_show_nothing_of_a_table(world):
    view = Viewer(world.es, shipped_objects(), **{"service.environment": [world.name]})
    assert [row[1:5] for row in view.rows("latest-list")] == [(f"{world.name}-gk", 1, "GK0003", "missing")]
    assert {line["alias"] for key in ("finished-rolls", "loads", "causes") for line in view.lines(key)} == {
        f"{world.name}-gk"
    }


def test_causes_have_their_sentence_their_count_their_accepted_part_and_their_records(view, world):
    causes = world.ok("causes")
    assert [(each["count"], each["accepted"]) for each in causes] == [(12, 12), (1, 0), (1, 0)]
    assert [row[2:-1] for row in view.rows("latest-causes") if row[1] == world.name] == [
        (2, each["id"], each["count"], each["accepted"], each["summary"]) for each in causes
    ]
    assert [row[3:5] for row in view.rows("latest-by-cause") if row[1] == world.name] == [
        ("other-presence", "x1"),
        ("other-stock.2eheld", "p021"),
    ]
    offsets = [line for line in view.lines("causes") if line["cause.kind"] == "offset"]
    assert [(line["rollId"], line["cause.count"], line["cause.accepted"]) for line in offsets] == [
        (2, 12, 12),
        (1, 12, 0),
    ]
    assert [row[2:] for row in view.rows("causes-by-roll") if row[3] == causes[0]["id"]] == [(2, ANY, 12), (1, ANY, 12)]


def test_accepted_differences_are_shown_apart(view):
    rows = view.rows("latest-accepted")
    assert [row[3] for row in rows] == [f"p{number:03}" for number in range(1, 13)]
    assert rows[0][2:] == (2, "p001", "different", "price", None, None, ANY, "3.5", None, None)
    assert {line["recordId"] for line in view.lines("accepted")} == {row[3] for row in rows}
    (line,) = view.lines("acceptances")
    assert line["message"].endswith("Reason: Tax")


def test_loads_show_what_they_changed_and_how(view, world):
    assert next(row[3:] for row in view.rows("load-changes") if row[1] == world.name) == (1, 2, 0)
    (second,) = (line for line in view.lines("loads") if line["load.previousCount"])
    assert [second[f"load.{name}"] for name in ("mode", "added", "changed", "removed")] == ["full", 1, 2, 0]


@pytest.mark.parametrize("database", ["absent", "down"])
def test_without_the_database_searches_still_show_both_values(world, database):
    url = "" if database == "absent" else f"{world.database_url}_gone"
    outcome = world.cli("kibana", "export", DATABASE_URL=url)
    assert (outcome.code, "only the saved searches will show values" in outcome.said) == (0, True)
    view = Viewer(world.es, by_id(outcome.stdout), "_products", alias=[world.name])
    (line,) = (line for line in view.lines("unsync") if line["recordId"] == "p020")
    assert (line["database.name"], line["mirror.name"]) == ("Mug 20", "Jug")
    assert [row[3:] for row in view.rows("latest-list")] == [("p021", "different", "stock.held"), ("x1", "extra", None)]


def test_a_dataset_gets_only_the_panels_that_apply(world):
    folder = world.folder / "datasets" / "orders"
    folder.mkdir()
    (folder / "dataset.json").write_text('{"idKey": "sku", "format": "none"}')
    (folder / "query.sql").write_text(QUERY)
    no_loads = exported(world, ES_INDEX="orders", GKM_EXPORT_BASIC="")
    assert not [name for name in no_loads if "load" in name]
    assert {"updater-trouble_orders"} < set(shown(no_loads, "updater-rolls_orders")) < no_loads.keys()

    no_rolls = exported(world, ES_INDEX="pharmacies")
    panels = [f"updater-{key}_pharmacies" for key in ("loads-over-time", "load-changes", "loads", "trouble")]
    assert shown(no_rolls, "updater-loading_pharmacies") == panels
    assert no_rolls.keys() == {*panels, *SHARED, "updater-loading_pharmacies", f"updater-index-{world.name}"}
    assert "rollId" not in json.dumps(no_rolls["updater-loading_pharmacies"])


def test_every_field_that_was_logged_can_be_searched(world):
    stream = f"/logs-updater-{world.name}"
    lines = [hit["_source"] for hit in world.es("POST", f"{stream}/_search", {"size": 1000})["hits"]["hits"]]
    assert {"cause", "accepted", "acceptance-added", "resynced"} <= {line["event"]["action"] for line in lines}
    searchable = world.es("GET", f"{stream}/_field_caps?fields=*")["fields"]
    assert {path for line in lines for path in paths_in(line)} - searchable.keys() == set()
