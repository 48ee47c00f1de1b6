"""Something other than a load writes to an index of the alias."""

import pytest

from tests.load.datasets import documents, load, set_records, things, use_dataset
from tests.support.faults import Fault, first

ORIGINAL = {str(each["id"]): each for each in things(200)}
ALL_BUT_TWO = {"query": {"range": {"size": {"gt": 2}}}}


@pytest.mark.parametrize(
    ("route", "body"),
    [("_delete_by_query", ALL_BUT_TWO), ("_update_by_query", {"script": "ctx._source.theirs = ctx._source.size"})],
)
def test_live_index_is_built_again_though_the_export_is_unchanged(world, route, body):
    use_dataset(world, {})
    load(world, things(200))
    world.es("POST", f"/{world.alias}/{route}?refresh", body)

    outcome = world.cli("load", "--json")

    assert (outcome.json["load"]["outcome"], documents(world)) == ("loaded", ORIGINAL)
    assert "Something has written to" in outcome.said
    assert world.ok("load")["load"]["outcome"] == "unchanged"


@pytest.mark.slow
@pytest.mark.parametrize("is_from_earlier_release", [False, True])
def test_threshold_counts_from_what_the_last_load_stored(world, is_from_earlier_release):
    use_dataset(world)
    index = load(world, things(200))["index"]
    if is_from_earlier_release:
        meta = world.es("GET", f"/{index}/_mapping")[index]["mappings"]["_meta"]
        del meta["count"], meta["sequenceNumbers"]
        world.es("PUT", f"/{index}/_mapping", {"_meta": meta})
    world.es("POST", f"/{index}/_delete_by_query?refresh", ALL_BUT_TWO)
    set_records(world, things(20))

    outcome = world.cli("load", "--json")

    assert (outcome.code, outcome.json["load"]["previousCount"]) == (3, 200)
    assert "vanished: 21, 22" in outcome.said


@pytest.mark.parametrize(
    ("moment", "path", "body"),
    [
        (r"GET /\w+/_stats", "_doc/7", {"name": "Edited"}),
        (r"GET /_cluster/health", "_doc/7", {"name": "Edited"}),
        pytest.param(r"GET /_cluster/health", "_mapping", {"dynamic": True}, marks=pytest.mark.slow),
        pytest.param(r"POST /_aliases", "_doc/7", {"name": "Edited"}, marks=pytest.mark.slow),
    ],
)
def test_edit_of_the_staged_index_makes_the_next_load_full(world, engine, moment, path, body):
    use_dataset(world)
    engine.hook = Fault(moment, first(lambda: world.es("PUT", f"/{world.indices()[-1]}/{path}", body)), times=1)
    load(world, things(199))

    assert (engine.hook.hits, load(world, things(200))["mode"], documents(world)) == (1, "full", ORIGINAL)
