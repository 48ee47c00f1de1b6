"""`updater diff`."""

import csv
import json

from tests.load.datasets import load, set_records, things, use_dataset
from updater.load.difference import Change, summarise
from updater.search.aliases import Index, IndexMeta

HOSTILE = "=cmd|'/c calc'!A1\x1b[2J\u202e"


def test_diff_shows_the_last_load_or_a_refused_export_and_keeps_text_inert(world):
    use_dataset(world, {"dynamic": False})
    world.env |= {"ES_KEEP_PREVIOUS": "1", "CHANGE_THRESHOLD": "0.5"}
    old = load(world, [*things(9), {"id": "x", "address": {"city": "Bern"}, "open": 1}])["index"]
    alone = world.cli("diff")
    assert (alone.code, "ES_KEEP_PREVIOUS" in alone.said) == (2, True)
    edited = [things(1)[0] | {"name": HOSTILE}, {"id": "x", "address": {"city": "Zug"}, "open": True}]
    new = load(world, [*edited, *things(3, first=5), *things(2, first=9)])["index"]

    found = world.ok("diff", "--out", "changes.jsonl")

    assert (found["old"], found["new"], found["added"], found["changed"], found["removed"]) == (old, new, 1, 2, 4)
    assert (found["fields"], found["removedIds"]) == ({"name": 1, "address.city": 1, "open": 1}, ["2-4", "8"])
    lines = {each["recordId"]: each for each in map(json.loads, (world.folder / "changes.jsonl").open("rb"))}
    assert (len(lines), lines["1"]["old"], lines["1"]["new"]) == (7, {"name": "Thing 1"}, {"name": HOSTILE})
    text = world.cli("diff", "--out", "changes.csv").stdout
    assert all(words in text for words in ("1 added, 2 changed, 4 removed", "2-4, 8", '"Bern"', '"Zug"'))
    assert not {"\x1b", "\u202e"} & set(text)
    rows = list(csv.DictReader((world.folder / "changes.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 8
    assert next(row["new"] for row in rows if row["field"] == "name").startswith("'=cmd")
    assert world.ok("diff", new, old)["added"] == 4
    for arguments in (["other"], ["--out", "changes.xls"], ["--out", "absent/changes.csv"]):
        assert world.cli("diff", *arguments).code == 2

    set_records(world, things(1))
    refused = world.cli("load", "--json").json["load"]["index"]
    assert f"From {new} (live) to {refused} (refused)" in world.cli("diff").stdout
    assert "never went live" in world.cli("rollback", "--to", refused).said


def test_only_the_first_removed_ids_are_listed_and_the_rest_are_counted():
    index = Index("any", frozenset(), IndexMeta(), {})
    ids = ["007", *map(str, range(1000, 0, -2)), "3"]

    found = summarise(index, index, (Change(each, "removed", [], {}, {}) for each in ids))

    assert (found.removed_ids[:2], len(found.removed_ids), found.removed_ids_not_shown) == (["2-4", "6"], 20, 480)
    assert len(found.examples) == 3
