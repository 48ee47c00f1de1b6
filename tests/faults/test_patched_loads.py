"""A patched load is killed, refused or disturbed."""

import signal

import pytest

from tests.load.datasets import blocked, changes, documents, load, set_records, things, use_dataset
from tests.support.faults import INDEXING, SWAP, Fault, first, held_at, json_reply, kill_at, lose_reply, refuse

CLONING = r"POST /\w+/_clone/"
SETTINGS = r"PUT /\w+_\d{14}/_settings"
HASHES = r"\w+ /updater-hashes-"
DENIED = refuse(403, "security_exception", "action is unauthorized for user [updater]")


def export(generation):
    """Each adds one record, changes one and removes one."""
    return [each | {"size": -generation} if each["id"] == 50 else each for each in things(100, first=generation + 1)]


def holds(world, generation, index=None):
    return documents(world, index) == {str(each["id"]): each for each in export(generation)}


@pytest.fixture
def live(world, engine):
    use_dataset(world)
    index = load(world, export(0))["index"]
    set_records(world, export(1))
    return index


def slow(*values, **named):
    return pytest.param(*values, marks=pytest.mark.slow, **named)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        pytest.param(CLONING, {"applied": True}, id="cloned"),
        slow(SETTINGS, {}, id="before the block"),
        slow(SETTINGS, {"applied": True}, id="blocked"),
        slow(r"PUT /\w+/_mapping", {}, id="unblocked, with the live index's _meta"),
        slow(INDEXING, {"applied": True}, id="written"),
        slow(INDEXING, {"applied": True, "having": '{"delete"'}, id="deleted"),
        slow(HASHES, {"having": "summary"}, id="half of the hashes stored"),
        slow(SWAP, {}, id="before the swap"),
        slow(SWAP, {"applied": True}, id="swapped"),
        slow(r"POST /\S+/_delete_by_query", {}, id="old hashes left"),
    ],
)
def test_run_after_a_kill_lifts_the_block_and_keeps_only_indices_that_were_live(world, engine, live, pattern, options):
    is_pruning = "_delete_by_query" in pattern
    world.env["ES_KEEP_PREVIOUS"] = "0" if is_pruning else "5"
    kill_at(world, engine, pattern, "load", **options)
    has_swapped = world.live() != [live]
    assert holds(world, 1 if has_swapped else 0)
    were_live = sorted({live, *world.live()})

    result = load(world, export(2))

    assert changes(result) == (("patched", 1, 1, 1) if has_swapped else ("patched", 2, 1, 2))
    assert (holds(world, 2), blocked(world)) == (True, [])
    assert world.indices() == ([] if is_pruning else were_live) + [result["index"]]
    assert is_pruning or holds(world, 0, live)


@pytest.mark.slow
def test_left_block_is_lifted_though_the_export_is_unchanged_and_a_signal_leaves_none(world, engine, live):
    process, gate = held_at(world, engine, CLONING, "load")
    assert blocked(world) == [live]
    process.finish(signal.SIGTERM)
    gate.close()
    assert blocked(world) == []

    kill_at(world, engine, CLONING, "load")
    assert (load(world, export(0))["outcome"], blocked(world)) == ("unchanged", [])


@pytest.mark.parametrize("after_a_kill", [False, slow(True)])
def test_operators_own_block_is_never_lifted_or_passed_on(world, engine, live, after_a_kill):
    if after_a_kill:
        kill_at(world, engine, SETTINGS, "load")
    world.es("PUT", f"/{live}/_settings", {"index.blocks.write": True})

    result = load(world, export(1), ES_KEEP_PREVIOUS=1)

    assert (result["mode"], holds(world, 1), blocked(world)) == ("patched", True, [live])


def deny_deletes(request, forward):
    item = {"delete": {"status": 403, "error": {"type": "security_exception", "reason": "unauthorized"}}}
    return json_reply({"errors": True, "items": [item] * request.body.count(b"\n")})


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        pytest.param(Fault(INDEXING, deny_deletes, having='{"delete"'), "did not delete records", id="delete"),
        slow(Fault(CLONING, DENIED), "unauthorized", id="clone"),
        slow(Fault(SETTINGS, DENIED, having="blocks.write"), "unauthorized", id="block"),
        slow(Fault(HASHES, DENIED), "/updater-hashes-", id="hashes"),
        slow(Fault(r"GET /\w+/_stats", DENIED), "does not tell", id="stats"),
        slow(Fault(CLONING, lose_reply, times=1), "already exists", id="lost reply"),
    ],
)
def test_what_the_cluster_refuses_a_patch_leads_to_a_full_load_with_the_reason(world, engine, live, fault, said):
    engine.hook = fault

    outcome = world.cli("load", "--json", ES_KEEP_PREVIOUS=1)

    result = outcome.json["load"]
    assert (outcome.code, result["mode"], result["added"], result["removed"]) == (0, "full", 1, 1)
    assert any(line["message"].startswith("Loading in full") and said in line["message"] for line in outcome.logs)
    assert (holds(world, 1), blocked(world), world.indices()) == (True, [], [live, result["index"]])


def test_write_by_another_program_while_the_export_is_read_is_wiped(world, engine, live):
    overwrite = first(lambda: world.es("PUT", f"/{world.alias}/_doc/60", {"name": "by another program"}))
    engine.hook = Fault(SETTINGS, overwrite, times=1)

    outcome = world.cli("load", "--json")

    assert (outcome.json["load"]["mode"], holds(world, 1)) == ("full", True)
    assert "another program has written" in outcome.said
