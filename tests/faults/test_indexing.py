"""The engine misbehaves while the new index is being filled."""

import json
import re

import pytest

from tests.load.datasets import load, things, use_dataset
from tests.support.faults import (
    INDEXING,
    LEASING,
    Fault,
    edit_reply,
    first,
    lose_reply,
    operations_in,
    refuse,
    refuse_items,
    steps,
)
from tests.support.proxy import Reply
from tests.support.world import Geokret, geokrety

CREATING = r"PUT /\w+_\d{14}$"
FLOOD_STAGE = (
    "index [x] blocked by: [TOO_MANY_REQUESTS/12/disk usage exceeded flood-stage watermark, "
    "index has read-only-allow-delete block];"
)


def ids_sent(engine):
    requests = (each for each in engine.requests if re.match(INDEXING, f"{each.method} {each.path}"))
    return [[json.loads(each.splitlines()[1])["id"] for each in operations_in(request)] for request in requests]


@pytest.fixture
def live(world):
    """One index is live, and a larger export waits."""
    world.set_export(geokrety(10))
    index = world.ok("load")["load"]["index"]
    world.set_export(geokrety(20))
    return index


def test_only_items_refused_with_429_are_sent_again(world, engine):
    world.set_export(geokrety(9))
    overloaded = refuse_items(lambda document: document["id"] % 3 == 0, 429, "es_rejected_execution_exception")
    engine.hook = Fault(INDEXING, overloaded, times=2)
    result = world.ok("load")["load"]
    assert ids_sent(engine) == [list(range(1, 10)), [3, 6, 9], [3, 6, 9]]
    assert (result["count"], result["rejected"], world.count()) == (9, 0, 9)


@pytest.mark.slow
def test_batch_whose_reply_is_lost_is_stored_once(world, engine):
    world.set_export(geokrety(9))
    engine.hook = Fault(INDEXING, lose_reply, times=1)
    result = world.ok("load")["load"]
    assert len(ids_sent(engine)) == 2
    assert (result["count"], result["duplicates"], result["rejected"]) == (9, 0, 0)


def test_413_splits_the_batch_and_names_the_one_oversized_record(world, engine):
    world.set_export([*geokrety(127), Geokret(777, "x" * 20_000)])
    engine.hook = Fault(INDEXING, lambda request, _: Reply(413) if len(request.body) > 10_000 else None)
    outcome = world.cli("load", "--json")
    assert (outcome.code, outcome.json["load"]["count"], outcome.json["load"]["rejected"]) == (0, 127, 1)
    assert re.search(r"777.*too large", outcome.said)
    assert ids_sent(engine).count([777]) == 1
    assert len(ids_sent(engine)) < 20


@pytest.mark.slow
def test_index_deleted_in_mid_load_never_goes_live(world, engine, live):
    world.set_export(geokrety(5001))
    engine.hook = Fault(INDEXING, first(lambda: world.es("DELETE", f"/{world.indices()[-1]}")), skip=1, times=1)
    outcome = world.cli("load", CHANGE_THRESHOLD=0)
    assert outcome.code == 1
    assert (world.live(), world.count()) == ([live], 10)
    assert len(world.indices()) == 2, "the late batch created the index again"

    world.set_export(geokrety(20))
    assert [world.ok("load")["load"]["index"]] == world.live() == world.indices()


def test_records_that_the_engine_accepted_and_lost_fail_the_load(world, engine, live):
    def lose_one():
        world.es("DELETE", f"/{world.indices()[-1]}/_doc/1")

    engine.hook = Fault(r"POST /\w+_\d{14}/_refresh", first(lose_one))
    outcome = world.cli("load", CHANGE_THRESHOLD=0)
    assert (outcome.code, world.live()) == (1, [live])
    assert "lost records" in outcome.said


@pytest.mark.slow
@pytest.mark.usefixtures("short_retry_timeout")
def test_full_disk_is_named_after_bounded_retries(world, engine, live):
    def block_writes():
        world.es("PUT", f"/{world.indices()[-1]}/_settings", {"index.blocks.read_only_allow_delete": True})

    # A healthy engine lifts this block again within 30 s, so it is set before each batch.
    in_mid_load = Fault(INDEXING, first(block_writes))
    from_the_start = Fault(LEASING, refuse(429, "cluster_block_exception", FLOOD_STAGE))
    for engine.hook in (in_mid_load, from_the_start):
        outcome = world.cli("load")
        assert (outcome.code, world.live(), world.count()) == (1, [live], 10)
        assert "free disk space" in outcome.said
        assert engine.hook.hits < 6

    engine.hook = None
    assert [world.ok("load")["load"]["index"]] == world.indices()


@pytest.mark.slow
@pytest.mark.usefixtures("short_retry_timeout")
def test_sick_engine_is_never_taken_for_a_bad_export(world, engine, live):
    faults = [
        Fault(INDEXING, refuse_items(lambda document: document["id"] > 5, 503, "unavailable_shards_exception")),
        Fault(INDEXING, refuse_items(lambda _: True, 400, "illegal_argument_exception", "pipeline with id [x] does")),
        Fault(r"POST /\w+_\d{14}/_refresh", edit_reply(lambda body: body["_shards"].update(failed=1))),
        Fault(r"GET /_cluster/health", refuse(408)),
    ]
    for engine.hook in faults:
        assert (world.cli("load").code, world.live()) == (1, [live])
    assert steps(world, "load")[2:] == [("PROCESSING", ""), ("FAILED", "failed")] * len(faults)


def test_old_server_is_named_and_left_alone(world, engine):
    world.set_export(geokrety(3))
    old = {"Elasticsearch 7.17.9": {}, "OpenSearch 2.18.0": {"distribution": "opensearch"}}
    for name, traits in old.items():
        version = {"number": name.split()[1], **traits}
        engine.hook = Fault(r"GET /$", edit_reply(lambda body, version=version: body.update(version=version)))
        outcome = world.cli("load")
        assert outcome.code == 1
        assert name in outcome.said
    assert world.es("GET", f"/*{world.name}*/_alias") == {}


def test_refusal_to_create_the_index_is_blamed_on_its_own_cause(world, engine):
    world.set_export(geokrety(3))
    full = "Validation Failed: 1: this action would add [1] total shards, but this cluster currently has [1000]/[1000]"
    engine.hook = Fault(CREATING, refuse(400, "illegal_argument_exception", full))
    at_the_limit = world.cli("load")
    engine.hook = None
    streams = {"index_patterns": [f"{world.name}-logs-*-*"], "data_stream": {}}
    world.es("PUT", f"/_index_template/{world.name}-logs", streams)
    matching = world.cli("load", ES_ALIAS=f"{world.name}-logs-shop-eu", REDIS_URL="")

    assert (at_the_limit.code, "limit of shards" in at_the_limit.said) == (1, True)
    assert (matching.code, "template for data streams" in matching.said, "ES_ALIAS" in matching.said) == (2, True, True)
    assert "mapping.json" not in at_the_limit.said + matching.said


@pytest.mark.slow
def test_cluster_that_wants_a_copy_in_each_of_three_zones_gets_two_replicas(world, engine):
    rule = "Validation Failed: 1: expected total copies needs to be a multiple of total awareness attributes [3];"

    def balance(request, forward):
        body = json.loads(request.body)
        settings = {name.removeprefix("index."): value for name, value in body.get("settings", body).items()}
        is_even = int(settings.get("number_of_replicas", 2)) == 2
        return None if is_even else refuse(400, "illegal_argument_exception", rule)(request, forward)

    engine.hook = Fault(rf"{CREATING}|PUT /\w+/_settings|POST /\w+/_clone", balance)
    for count, mode in ((10, "full"), (11, "patched")):
        world.set_export(geokrety(count))
        assert world.ok("load")["load"]["mode"] == mode
    (index,) = world.es("GET", f"/{world.alias}/_settings").values()
    assert index["settings"]["index"]["number_of_replicas"] == "2"
    assert "ES_REPLICAS=2" in world.cli("load", "--force", ES_REPLICAS=1).said


def test_record_that_a_pipeline_fails_is_rejected_and_one_that_it_drops_is_left_out(world):
    processors = [
        {"drop": {"if": "ctx.size % 100 < 10"}},
        {"fail": {"if": "ctx.size == 50", "message": "not this one"}},
        {"dissect": {"field": "name", "pattern": "%{word} %{number}"}},
    ]
    world.es("PUT", f"/_ingest/pipeline/{world.name}", {"processors": processors})
    use_dataset(world, {"dynamic": False}, default_pipeline=world.name)
    try:
        result = load(world, [*things(299), {"id": "odd", "name": "unparted", "size": 20}])
    finally:
        world.es("DELETE", f"/_ingest/pipeline/{world.name}")

    assert (result["outcome"], result["count"], result["rejected"], result["leftOut"]) == ("loaded", 269, 2, 29)
    rejections = world.manifest()[-1]["data"]["rejections"]
    assert (rejections.keys(), "not this one" in rejections["50"]) == ({"50", "odd"}, True)


def test_bulk_requests_are_bounded_in_bytes_and_split_after_a_429(world, engine, monkeypatch):
    def refuse_large(request, forward):
        return refuse(429, "circuit_breaking_exception")(request, forward) if len(request.body) > 300_000 else None

    monkeypatch.setattr("updater.search.bulk.MAX_BULK_BYTES", 1_000_000)
    use_dataset(world, {"dynamic": False})
    engine.hook = Fault(INDEXING, refuse_large)

    assert load(world, [each | {"name": "x" * 50_000} for each in things(30)])["count"] == 30
    assert 300_000 < max(len(each.body) for each in engine.requests) <= 1_000_000


def test_index_on_elasticsearch_9_2_keeps_its_vectors_in_the_source(world, engine):
    version = Fault(r"GET /$", edit_reply(lambda body: body.update(version={"number": "9.2.0"})))
    creating = Fault(CREATING, refuse(500))
    engine.hook = lambda request, forward: version(request, forward) or creating(request, forward)
    world.set_export(geokrety(3))

    world.cli("load")

    (request,) = (each for each in engine.requests if re.match(CREATING, f"{each.method} {each.path}"))
    assert json.loads(request.body)["settings"]["mapping.exclude_source_vectors"] is False
