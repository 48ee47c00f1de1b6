"""The sample inputs of tests/cases, through real servers."""

import json
from pathlib import Path

import pytest

from tests.support.world import Geokret

CASES = Path(__file__).parents[1] / "cases"
THE_TWO = [Geokret(46464, "Salt &amp; Pepper", "Zoé", 175), Geokret(65536, "Żółw", None, 0)]


def test_each_comparison_gives_its_verdict(world):
    cases = dict(enumerate(json.loads((CASES / "compare.json").read_text(encoding="utf-8")), 1))
    rows = {number: case["database"] for number, case in cases.items() if case["database"]}
    world.set_database(
        [Geokret(number, row["name"], row["ownerName"], row["distanceTraveledKm"]) for number, row in rows.items()]
    )
    world.set_export(
        [case["export"].replace('"ID"', f'"{number}"') for number, case in cases.items() if case["export"]]
    )

    world.ok("run")

    found = world.reported(1) | dict.fromkeys(world.keyed("ok"), ("sync", []))
    assert {case["why"]: found[number] for number, case in cases.items()} == {
        case["why"]: (case["verdict"], case["unsyncFields"]) for case in cases.values()
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["basic-2019", "basic-today", "details", "export2-no-owner-names", "with-moves"])
def test_each_export_shape_is_in_sync(world, name):
    world.set_database(THE_TWO)
    has_owners = "no-owner" not in name

    result = world.ok("run", GKM_EXPORT_BASIC=CASES / "exports" / f"{name}.xml")

    roll, document = result["roll"], world.document(46464)
    assert (result["load"]["count"], roll["sync"], roll["unsync"]) == (2, 2, 0)
    assert roll["notCompared"] == ([] if has_owners else ["ownerName"])
    assert (document["gkCode"], document["name"], document["distanceTraveledKm"]) == ("GKB580", "Salt & Pepper", 175)
    assert document.get("ownerName") == ("Zoé" if has_owners else None)


def test_each_bad_export_is_refused_with_its_cause(world):
    causes = {
        "refuse-cut-short": "cut short",
        "refuse-empty": "holds no records",
        "refuse-errors": "Too many requests",
        "refuse-listing": "<html><head><title>Index of /export",
        "refuse-text": "That period is too long",
    }
    assert causes.keys() == {path.stem for path in CASES.glob("exports/refuse-*")}
    world.set_both(THE_TWO)
    live = world.ok("load")["load"]["index"]

    for name, cause in causes.items():
        outcome = world.cli("run", "--json", GKM_EXPORT_BASIC=CASES / "exports" / f"{name}.xml")

        assert (outcome.code, list(outcome.json), outcome.json["load"]["outcome"]) == (3, ["load"], "refused")
        assert cause in outcome.json["load"]["reason"]
        assert (world.live(), world.count()) == ([live], 2)
    assert len(world.shipped("load-refused")) == len(causes)
    assert world.redis.get("rollId") is None
