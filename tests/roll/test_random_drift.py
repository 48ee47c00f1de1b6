import json
import random
from dataclasses import replace

import pytest

from tests.support.faults import Fault, engine, refuse  # noqa: F401
from tests.support.world import Geokret, geokrety

NAMES = ["Red Boot", "Żółw", "Salt & Pepper", "<b>½ mole</b>", "Крот", "もぐら", '"quoted"', "100%"]
CHANGES = {
    "name": lambda each: replace(each, name=each.name + "!"),
    "ownerName": lambda each: replace(each, owner=None if each.owner == "ola" else "ola"),
    "distanceTraveledKm": lambda each: replace(each, distance=each.distance + 1),
}


def plant(chance, size):
    """The database's rows, the export's records, and the verdict that each id must get."""
    rows, records, expected = [], [], {}
    for number in chance.sample(range(1, size * chance.choice([2, 50, 10**9])), size):
        created = f"2015-01-0{chance.randint(1, 3)}T00:00:00Z"
        row = Geokret(number, chance.choice(NAMES), chance.choice([None, "ola", "Zoé"]), chance.randrange(3), created)
        verdict = chance.choice(["sync", "sync", "different", "missing", "extra", "pending"])
        fields = [field for field in CHANGES if chance.random() < 0.5] or ["name"]
        record = row
        for field in fields if verdict in ("different", "pending") else ():
            record = CHANGES[field](record)
        rows += [] if verdict == "extra" else [replace(row, updated="now") if verdict == "pending" else row]
        records += [] if verdict == "missing" else [record]
        expected[number] = (verdict, fields if verdict == "different" else [])
    chance.shuffle(records)
    return rows, records, expected


@pytest.mark.parametrize(
    ("seed", "batch_sizes"),
    [
        pytest.param(1, (1, 2, 3), marks=pytest.mark.slow),
        (2, (7, 59, 60)),
        pytest.param(3, (61, 5000, 10**6), marks=pytest.mark.slow),
    ],
)
def test_roll_reports_exactly_the_planted_drift(world, seed, batch_sizes):
    chance = random.Random(seed)
    for roll_id, batch_size in enumerate(batch_sizes, 1):
        rows, records, expected = plant(chance, 60)
        world.set_database(rows)
        world.set_export(records)
        ids = {
            verdict: {number for number, (given, _) in expected.items() if given == verdict}
            for verdict in ("sync", "pending", "different", "missing", "extra")
        }
        unsync = ids["different"] | ids["missing"] | ids["extra"]

        roll = world.ok("run", "--accept-drop", GKM_CONSISTENCY_BATCH_SIZE=batch_size)["roll"]

        assert world.reported(roll_id) == {number: expected[number] for number in unsync}
        assert {verdict: roll[verdict] for verdict in ids} == {verdict: len(ids[verdict]) for verdict in ids}
        assert (roll["analyzed"], roll["unsync"]) == (len(rows), len(unsync))
        # A pending GeoKret keeps whichever key an earlier roll gave it.
        assert (world.keyed("ok") - ids["pending"], world.keyed("ko") - ids["pending"]) == (ids["sync"], unsync)
        counts = world.ok("status")["counts"]
        assert (counts["ok"], counts["ko"]) == (len(world.keyed("ok")), len(world.keyed("ko")))


@pytest.mark.parametrize(
    ("shards", "has_seq_no"), [(1, True), (1, False), pytest.param(3, True, marks=pytest.mark.slow)]
)
def test_roll_reads_each_document_of_a_patched_index_once(world, engine, shards, has_seq_no):  # noqa: F811
    world.env["ES_SHARDS"] = str(shards)
    if not has_seq_no:
        engine.hook = Fault("POST .*/_search", refuse(400, "illegal_argument_exception"), having="_seq_no")
    rows = geokrety(200)
    world.set_both(rows)
    world.ok("load")
    extra = (1, 100, 101, 102, 200, 201)
    world.set_database([row for row in rows if row.id not in extra])
    world.set_export([replace(row, distance=6) if row.id in (2, 150) else row for row in rows] + [Geokret(201)])

    result = world.ok("run")

    different = dict.fromkeys((2, 150), ("different", ["distanceTraveledKm"]))
    assert (result["load"]["mode"], result["roll"]["sync"]) == ("patched", 193)
    assert world.reported(1) == different | dict.fromkeys(extra, ("extra", []))
    assert json.loads(world.redis.get("updater:last-roll"))["documentCount"] == 201
