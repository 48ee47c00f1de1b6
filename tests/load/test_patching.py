"""A patched index holds exactly what a full load would."""

import random

import pytest

from tests.load.datasets import STRICT, blocked, changes, documents, load, set_records, things, use_dataset
from tests.support.world import Geokret, geokrety


def next_export(chance, records, step):
    """A few of each kind of change, then a shuffle, which can also change which record of an id is the last."""
    records = [dict(each) for each in records]
    for _ in range(chance.randint(1, 8)):
        at = chance.randrange(len(records))
        record = records[at]
        match chance.choice(["edit", "add", "remove", "repeat", "copy", "spoil", "mend", "reorder keys"]):
            case "edit":
                record["name"] = f"Edit {chance.randrange(3)}"
            case "add":
                records.append({"id": chance.randrange(400), "name": f"New {step}", "size": 1})
            case "remove":
                del records[at]
            case "repeat":
                records.append(record | {"size": chance.choice([step, "big"])})
            case "copy":
                records.append(dict(record))
            case "spoil":
                record["size"] = "big"
            case "mend":
                next((each for each in records if each.get("size") == "big"), record)["size"] = 7
            case "reorder keys":
                records[at] = dict(reversed(record.items()))
    records += [{"name": "no id"}] * chance.randrange(2)
    chance.shuffle(records)
    return records


def full_load_of(records):
    """The documents, and the counts of duplicates and of rejected records."""
    usable = [each for each in records if "id" in each]
    stored = [each for each in usable if each["size"] != "big"]
    duplicates = len(usable) - len({each["id"] for each in usable})
    return {str(each["id"]): each for each in stored}, duplicates, len(records) - len(stored)


@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 5), *(pytest.param(seed, 15, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_any_sequence_of_exports_leaves_what_a_full_load_would(world, seed, steps):
    chance = random.Random(seed)
    # With a transform, every record is converted. Without one, unchanged records are known by their raw hash.
    use_dataset(world, transform="def transform(record): return record" if seed % 2 else None, number_of_shards=2)
    world.env["CHANGE_THRESHOLD"] = "0.5"
    records = things(300) + [each | {"size": chance.choice([0, "big"])} for each in things(30)]
    load(world, records)
    before = full_load_of(records)[0]

    for step in range(steps):
        is_disturbed = step % 5 == 3
        if is_disturbed:
            method, body = chance.choice([("PUT", {"name": "by another program"}), ("DELETE", None)])
            world.es(method, f"/{world.alias}/_doc/{chance.choice(sorted(before))}", body)
        records = next_export(chance, records, step)
        result = load(world, records)

        after, duplicates, rejected = full_load_of(records)
        assert documents(world) == after
        assert (result["count"], result["duplicates"], result["rejected"]) == (len(after), duplicates, rejected)
        if is_disturbed:
            assert (result["mode"], result["changed"]) == ("full", None)
        else:
            changed = sum(before[each] != after[each] for each in before.keys() & after.keys())
            assert changes(result) == ("patched", len(after.keys() - before), changed, len(before.keys() - after))
        before = after

    forced = load(world, records, "--force")
    assert (changes(forced), documents(world), blocked(world)) == (("full", 0, 0, 0), before, [])
    assert (forced["duplicates"], forced["rejected"]) == (duplicates, rejected)


@pytest.mark.slow
def test_patched_index_serves_rolls_and_rollbacks_after_refused_and_dry_loads(world):
    world.env["ES_KEEP_PREVIOUS"] = "2"
    rows = geokrety(100)
    world.set_export(rows)
    first = world.ok("load")["load"]
    assert changes(first) == ("full", 100, 0, 0)
    rows = [Geokret(100, "Moved up and renamed"), *rows[1:99], Geokret(101)]
    world.set_export(rows[:-5])
    refused = world.cli("load", "--json")
    assert (refused.code, changes(refused.json["load"])) == (3, ("patched", 0, 1, 5))
    world.set_both(rows)
    assert changes(world.ok("load", "--dry-run")["load"]) == ("patched", 1, 1, 1)

    result = world.ok("run")

    assert (changes(result["load"]), result["roll"]["sync"]) == (("patched", 1, 1, 1), 100)
    assert world.indices() == [first["index"], result["load"]["index"]]
    assert world.manifest("--app", "updater-load")[-1]["data"]["mode"] == "patched"
    patched = documents(world)
    forced = world.ok("load", "--force")["load"]["index"]
    assert documents(world) == patched

    world.ok("rollback", "--to", first["index"])
    assert (world.live(), world.document(100)["name"], blocked(world)) == ([first["index"]], "Mole 100", [])
    assert world.ok("rollback", "--to", forced)["rollback"]["index"] == forced
    for name, said in ((forced, "is live already"), ("other", "is not an index of")):
        outcome = world.cli("rollback", "--to", name)
        assert (outcome.code, said in outcome.said, first["index"] in outcome.said) == (2, True, True)


def why_full(world, records, **variables):
    set_records(world, records)
    outcome = world.cli("load", "--json", **variables)
    assert (outcome.code, outcome.json["load"]["mode"]) == (0, "full")
    assert world.indices() == world.live()
    return outcome.said


@pytest.mark.slow
def test_load_is_full_wherever_a_clone_could_differ_and_says_why(world):
    use_dataset(world)
    load(world, things(100))
    world.es("PUT", f"/{world.alias}/_mapping", {"properties": {"theirs": {"type": "long"}}})
    assert "mapping or settings" in why_full(world, things(101))
    assert "the dataset, its settings" in why_full(world, things(102), ES_REPLICAS=0)
    world.env["ES_REPLICAS"] = "0"
    assert "of the first" in why_full(world, [each | {"size": -each["size"]} for each in things(102)])
    assert changes(load(world, things(103), LOAD_MODE="full")) == ("full", 1, 102, 0)
    world.es("DELETE", f"/updater-hashes-{world.alias}")
    assert "no hashes are stored" in why_full(world, things(104))


@pytest.mark.slow
def test_replaced_documents_add_up_to_a_full_load(world):
    use_dataset(world)
    load(world, things(100))

    modes = [load(world, things(89) + [each | {"size": -n} for each in things(11, 90)])["mode"] for n in range(4)]

    assert modes == ["patched", "patched", "full", "patched"]


@pytest.mark.slow
def test_types_that_the_engine_guessed_never_outlive_their_reason(world):
    use_dataset(
        world, {"properties": {"id": {"type": "keyword"}, "size": {"type": "long"}, "parts": {"type": "nested"}}}
    )
    records = [each | {"parts": [{"code": "a"}]} for each in things(50)]
    load(world, [*records, {"id": "x", "rare": 1}])
    result = load(world, [*records, {"id": "x", "rare": 2}, {"id": "y", "size": "big"}], CHANGE_THRESHOLD=0.9)
    assert (result["mode"], result["rejected"]) == ("patched", 1)

    assert "'rare' has a value of another kind" in why_full(world, [*records, {"id": "x", "rare": "two"}])
    assert world.document("x")["rare"] == "two"
    assert "no record has 'rare'" in why_full(world, [*records, {"id": "x"}])


@pytest.mark.slow
def test_transform_that_reads_a_file_is_asked_about_unchanged_records_too(world):
    note = world.folder / "note"
    transform = f"def transform(r): return r | {{'name': open({str(note)!r}).read()}} if r['id'] == 7 else r"
    use_dataset(world, transform=transform)
    note.write_text("before")
    load(world, things(100))
    note.write_text("after")

    assert changes(load(world, things(101))) == ("patched", 1, 1, 0)
    assert world.document(7)["name"] == "after"


def test_hashes_stay_out_of_documents_and_go_with_their_index(world):
    use_dataset(world, STRICT, "import updater\ndef transform(r): return updater.SKIP if r['size'] == 0 else r")
    load(world, things(100))
    records = [*things(100), *({"id": -n, "size": 0} for n in range(1, 50)), {"size": 1}]
    records.append({"id": 200, "size": "big"})

    result = load(world, records, CHANGE_THRESHOLD=0.95)

    assert (result["mode"], result["count"], result["leftOut"], result["rejected"]) == ("patched", 100, 49, 2)
    assert world.document(1) == things(1)[0]
    rejections = world.manifest()[-1]["data"]["rejections"]
    assert "size" in rejections["200"]
    assert max(map(len, rejections.values())) <= 200
    hashes = f"updater-hashes-{world.alias}"
    world.es("POST", f"/{hashes}/_refresh")
    meta = world.es("GET", f"/{world.alias}/_mapping")[result["index"]]["mappings"]["_meta"]
    assert {each["loadId"] for each in documents(world, hashes).values()} == {meta["loadId"]}


@pytest.mark.slow
def test_transform_that_remembers_records_starts_afresh_when_a_patch_is_given_up(world):
    use_dataset(
        world, transform="import itertools\nn = itertools.count(1)\ndef transform(r): return r | {'size': next(n)}"
    )
    load(world, things(100))

    assert "of the first" in why_full(world, [each | {"name": f"Renamed {each['id']}"} for each in things(100)])
    assert world.document(1)["size"] == 1


@pytest.mark.slow
def test_new_index_gets_the_aliases_of_a_template(world):
    use_dataset(world)
    template = {"index_patterns": [f"{world.alias}_*"], "template": {"aliases": {f"{world.name}-all": {}}}}
    world.es("PUT", f"/_index_template/{world.name}-all", template)
    load(world, things(100))

    assert load(world, things(101))["index"] in world.live(f"{world.name}-all")
