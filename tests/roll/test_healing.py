"""Healed means seen equal."""

from dataclasses import replace

from tests.support.world import Geokret, geokrety
from updater.files import shipped_folder

ROWS = geokrety(4)


def test_field_that_was_not_compared_heals_nothing_and_keeps_its_age(world):
    world.set_database(ROWS)
    world.set_export([replace(ROWS[0], owner="old"), replace(ROWS[1], owner="old", name="Old"), *ROWS[2:]])
    world.ok("run")
    before = {each["geokretyId"]: each for each in world.ok("unsync")}
    world.set_export([replace(row, owner=None) for row in ROWS])

    roll = world.ok("run")["roll"]
    cycle = world.ok("monitor", MONITOR_RECHECK_HOURS=0)["monitor"]

    assert (roll["notCompared"], roll["unverified"], roll["healed"]) == (["ownerName"], {"ownerName": 2}, 0)
    assert (world.shipped("resynced"), world.keyed("ko"), world.keyed("ok")) == ([], {1, 2}, {3, 4})
    assert (cycle["resynced"], cycle["completion"]["ownerName"], cycle["state"]) == (0, 0, "converging")
    for case in world.ok("unsync"):
        assert (case["unsyncFields"], case["gkm"]["ownerName"]) == (["ownerName"], "old")
        assert case["since"] == {"ownerName": before[case["geokretyId"]]["firstTime"]}

    world.set_export(ROWS)
    assert (world.ok("run")["roll"]["healed"], len(world.shipped("resynced"))) == (2, 2)


def test_field_that_is_taken_out_of_the_comparison_closes_its_cases_as_not_healed(world):
    world.set_database(ROWS)
    world.set_export([replace(ROWS[0], owner="old"), *ROWS[1:]])
    world.ok("run")

    roll = world.ok("reconcile", GKM_COMPARE_FIELDS="name")["roll"]

    assert (roll["healed"], world.shipped("resynced"), world.keyed("ko")) == (0, [], set())


def test_record_that_vanished_from_one_side_has_not_healed(world):
    world.set_database(ROWS)
    world.set_export([replace(ROWS[0], name="Old"), *ROWS[1:]])
    world.ok("run")
    world.set_export([replace(row, id=row.id + 10**6) for row in ROWS])

    roll = world.ok("run")["roll"]

    assert (roll["sync"], roll["trend"], roll["new"], roll["healed"]) == (0, "growing", 7, 0)
    assert set(world.ok("status")["lastRoll"]["completion"].values()) == {0}
    assert world.ok("explain", 1)["case"]["since"].keys() == {"name", "presence"}


def test_key_that_the_query_repeats_is_never_in_sync(world):
    world.set_both(ROWS)
    query = world.folder / "twice.sql"
    rows = "SELECT gkid AS id, name, created_on_datetime AS created_at FROM geokrety.gk_geokrety"
    query.write_text(f"{rows} UNION ALL VALUES (2, 'other', '2001-01-01Z'::timestamptz), (3, 'Mole 3', NULL)")

    outcome = world.cli("run", "--json", DB_QUERY=query, GKM_COMPARE_FIELDS="name", GKM_CONSISTENCY_BATCH_SIZE=1)

    assert [outcome.json["roll"][name] for name in ("duplicates", "analyzed", "sync", "unsync")] == [2, 4, 2, 2]
    assert world.reported(1) == {2: ("different", ["name"]), 3: ("different", ["id"])}
    assert "2 keys more than once: 2, 3" in outcome.said
    cycle = world.ok("monitor", DB_QUERY=query, GKM_COMPARE_FIELDS="name")["monitor"]
    assert (cycle["checked"], cycle["resynced"]) == (2, 0)


def test_time_far_ahead_of_the_databases_clock_excuses_nothing(world):
    times = ["2099-01-01Z", "infinity", "now"]
    world.set_database([Geokret(number, "New", updated=time) for number, time in enumerate(times, 1)])
    world.sql("UPDATE geokrety.gk_users SET updated_on_datetime = 'infinity'")
    world.set_export([Geokret(1, "Old"), Geokret(2, "New", "former"), Geokret(3, "Old")])

    roll = world.ok("run")["roll"]

    assert (roll["pending"], world.keyed("ko"), len(world.ok("unsync"))) == (1, {1, 2}, 2)


def test_operators_own_folder_gives_the_query(world):
    world.set_database(ROWS)
    world.set_export(ROWS[:2])
    shipped, own = world.settings().dataset_folder, world.folder / "datasets" / "geokrety"
    own.mkdir(parents=True)
    for name in ("dataset.json", "mapping.json", "transform.py"):
        (own / name).write_text((shipped / name).read_text())
    (own / "current.sql").write_text((shipped / "current.sql").read_text() + "WHERE g.gkid <= 2")

    roll = world.ok("run", MAPPINGS_DIR=own.parent)["roll"]

    assert (roll["analyzed"], roll["unsync"]) == (2, 0)


def test_field_that_was_not_compared_gives_every_command_the_same_exit_code(world):
    world.set_database(ROWS)
    world.set_export([replace(row, owner=None) for row in ROWS])
    commands = (("run", "--fail-on-unsync"), ("compare", shipped_folder("mappings") / "geokrety"))

    outcomes = [world.cli(*command) for command in commands]

    assert [each.code for each in outcomes] == [4, 4]
    assert all("1 field could not be compared" in each.stdout for each in outcomes)
