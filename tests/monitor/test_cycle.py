"""A cycle against the mock GKM's API: from drift found to the roll converged."""

import json
import re
import shutil
from dataclasses import replace

import pytest

from tests.monitor.drift import (
    CASES,
    DATABASE,
    DRIFTED,
    EXTRA,
    MISSING,
    NEW_OWNER,
    RENAMED,
    cycle,
    everything_in_redis,
    healed,
    listed,
    logged_ids,
    pass_hours,
    renamed,
    roll_over,
    states,
    stored_cases,
)
from tests.monitor.mock_gkm import failing
from tests.support.export_server import reply
from tests.support.proxy import HttpProxy, Reply
from tests.support.world import geokrety

ALL_HEALED = {"name": 1, "ownerName": 1, "distanceTraveledKm": 1, "presence": 1}


def convergences(world):
    """The roll ids of the transitions in the log stream, and in the manifest."""
    records = [each for each in world.manifest("--app", "updater-monitor") if each["outcome"] == "converged"]
    return [line["rollId"] for line in world.shipped("roll-converged")], [each["data"]["rollId"] for each in records]


def test_drift_goes_from_found_through_repair_requested_to_healed_and_converged(world, gkm):
    roll_over(world, gkm=gkm)
    world.env["MONITOR_REPAIR"] = "true"
    assert states(world) == dict.fromkeys(CASES, "open")

    assert cycle(world) == {
        "outcome": "finished",
        "checked": 4,
        "skipped": 0,
        "failed": 0,
        "resynced": 0,
        "stuck": 0,
        "repairsRequested": 4,
        "rollId": 1,
        "completion": {"name": 0, "ownerName": 0, "distanceTraveledKm": 1, "presence": 0},
        "state": "converging",
        "accepted": {},
        "notes": [],
    }
    assert sorted(gkm.queued) == list(CASES)
    assert states(world) == dict.fromkeys(CASES, "repair-requested")

    gkm.crawl()
    second = cycle(world)
    assert (second["resynced"], second["repairsRequested"], second["state"]) == (3, 1, "converging")
    assert second["completion"] == ALL_HEALED | {"presence": 0.5}
    assert (world.keyed("ok"), world.keyed("ko")) == (set(range(1, 11)), {EXTRA})
    assert convergences(world) == ([], [])

    gkm.mirror = DATABASE
    third = cycle(world)
    assert (third["resynced"], third["completion"], third["state"]) == (1, ALL_HEALED, "converged")
    assert (world.keyed("ok"), world.keyed("ko")) == (set(range(1, 11)), set())
    assert world.ok("status")["counts"] == {"ok": 10, "ko": 0, "stuck": 0}

    gkm.paths.clear()
    assert cycle(world)["state"] == "converged"
    assert gkm.paths == []
    assert convergences(world) == ([1], [1])
    lines = world.shipped("resynced")
    assert sorted((each["geokretyId"], each["gkCode"], each["rollId"], each["unsyncFields"]) for each in lines) == [
        (RENAMED, "GK0001", 1, ["name"]),
        (NEW_OWNER, "GK0002", 1, ["ownerName"]),
        (MISSING, "GK0003", 1, []),
        (EXTRA, "GK000B", 1, []),
    ]


def test_geokret_deleted_from_the_database_is_gone_or_extra_as_gkm_has_it(world, gkm):
    roll_over(world, gkm=gkm)
    world.set_database([each for each in DATABASE if each.id not in (RENAMED, MISSING)])

    result = cycle(world)

    assert MISSING not in world.keyed("ok") | world.keyed("ko")
    assert [(line["geokretyId"], line["event"]["reason"]) for line in world.shipped("resynced")] == [(MISSING, "gone")]
    assert listed(world)[RENAMED]["reason"] == "extra"
    assert (result["completion"]["name"], result["completion"]["presence"]) == (0, 0.5)


def test_look_uses_the_rolls_own_comparison_and_shows_what_is_wrong_now(world, gkm):
    roll_over(world, gkm=gkm)
    escaped = replace(DATABASE[0], name="Tom &amp; Jerry")
    just_edited = replace(DATABASE[2], updated="now")
    world.set_database([escaped, DATABASE[1], just_edited, *DATABASE[3:]])
    gkm.mirror = [replace(escaped, name=" Tom & Jerry "), replace(DATABASE[1], distance=4), *DRIFTED[2:]]
    pending_before = stored_cases(world)[MISSING]

    result = cycle(world, MONITOR_REPAIR="true")

    assert logged_ids(world, "resynced") == [RENAMED]
    entry = listed(world)[NEW_OWNER]
    assert (entry["unsyncFields"], entry["count"]) == (["distanceTraveledKm"], 1)
    assert result["completion"] == ALL_HEALED | {"presence": 0}
    pending = stored_cases(world)[MISSING]
    assert pending == pending_before | {"last_look": pending["last_look"]}
    assert sorted(gkm.queued) == [NEW_OWNER, EXTRA]


@pytest.mark.slow
def test_cases_rest_between_looks_and_those_that_waited_longest_go_first(world, gkm):
    roll_over(world, geokrety(5), renamed(geokrety(5)), gkm)
    world.env["MONITOR_REPAIR"] = "true"

    def taken():
        gkm.paths.clear()
        result = cycle(world, MONITOR_LIMIT=2, MONITOR_RECHECK_HOURS="")
        ids = [each for request in gkm.looked_up for each in request]
        assert (result["checked"], result["skipped"]) == (len(ids), 5 - len(ids))
        assert sorted(gkm.asked("/dirty")) == [f"/gk/{each}/dirty" for each in sorted(ids)]
        return ids

    assert [taken(), taken(), taken()] == [[1, 2], [3, 4], [5]]
    world.ok("reconcile")
    pass_hours(world, 5.9)
    assert taken() == []
    pass_hours(world, 1)
    pass_hours(world, 1, only={4})
    assert taken() == [4, 1]


def test_look_ups_stay_under_the_cut_and_a_bad_record_fails_only_its_own_case(world, gkm):
    everyone = geokrety(120)
    roll_over(world, everyone, renamed(everyone), gkm)
    gkm.mirror = everyone
    gkm.fault = lambda path: re.search(r"gkid=.*\b77\b", path) and reply(b"<gkxml><geokret id=77>")
    before = stored_cases(world)

    outcome = world.cli("monitor", "--json")

    assert max(map(len, gkm.looked_up)) == 50
    result = outcome.json["monitor"]
    assert (outcome.code, result["checked"], result["resynced"], result["failed"]) == (0, 119, 119, 1)
    assert "1 of 120 cases were not looked at" in outcome.said
    assert stored_cases(world) == {77: before[77]}
    gkm.fault = None
    assert cycle(world, MONITOR_RECHECK_HOURS=6)["state"] == "converged"


def test_records_of_the_api_go_through_the_operators_transform(world, gkm):
    own = world.folder / "datasets" / "geokrety"
    shutil.copytree(world.settings().dataset_folder, own)
    (own / "transform.py").write_text(
        "from updater.geokrety.record import to_document\n"
        "def transform(record):\n    return to_document(record | {'name': record['name'].title()})"
    )
    world.env["MAPPINGS_DIR"] = str(own.parent)
    roll_over(world, gkm=gkm)
    gkm.mirror = [replace(each, name=each.name.upper()) for each in DATABASE]

    assert cycle(world)["resynced"] == 4


def test_error_for_the_case_that_comes_first_blocks_no_other(world, gkm):
    roll_over(world, gkm=gkm)
    world.set_export(DATABASE)
    gkm.fault = failing("/gk/", reply(status=500))

    assert (cycle(world)["resynced"], gkm.looked_up) == (4, [])


def test_cycle_that_can_look_nothing_up_fails_and_changes_no_case(world, gkm):
    roll_over(world, gkm=gkm)
    pass_hours(world, 100)
    before = everything_in_redis(world)
    gkm.mirror = DATABASE

    gkm.fault = failing("/export2.php", reply(b"Access denied."))
    outcome = world.cli("monitor", MONITOR_REPAIR="true")
    assert (outcome.code, "Access denied." in outcome.said) == (1, True)

    gkm.fault = None
    world.set_database([])
    outcome = world.cli("monitor", MONITOR_REPAIR="true")
    assert (outcome.code, "returned no rows" in outcome.said) == (1, True)

    assert everything_in_redis(world) == before
    assert gkm.queued == []


@pytest.mark.slow
def test_case_keeps_its_age_only_when_the_very_next_roll_opens_it_again(world, gkm):
    roll_over(world, gkm=gkm)
    pass_hours(world, 100)
    assert cycle(world)["stuck"] == 4
    first_time = stored_cases(world)[RENAMED]["first_time"]
    gkm.mirror = DATABASE
    assert cycle(world)["resynced"] == 4

    roll_over(world, mirror=healed(NEW_OWNER), gkm=gkm)
    reopened = stored_cases(world)[RENAMED]
    assert (reopened["first_time"], reopened["count"]) == (first_time, "2")
    assert (cycle(world)["stuck"], logged_ids(world, "stuck")) == (3, list(CASES))

    roll_over(world, gkm=gkm)
    assert int(stored_cases(world)[NEW_OWNER]["first_time"]) > int(first_time)
    assert states(world) == dict.fromkeys(CASES, "stuck") | {NEW_OWNER: "open"}


def test_resting_case_is_looked_at_when_it_comes_of_age_and_is_logged_as_stuck_once(world, gkm):
    roll_over(world, gkm=gkm)
    pass_hours(world, 71)
    assert cycle(world)["stuck"] == 0
    pass_hours(world, 2, only={RENAMED})

    first = world.cli("monitor", "--json")
    world.ok("reconcile")
    second = world.cli("monitor", "--json", MONITOR_RECHECK_HOURS=0)

    assert [(each.json["monitor"]["checked"], each.json["monitor"]["stuck"]) for each in (first, second)] == [
        (1, 1),
        (4, 1),
    ]
    assert [each.said.count("GK0001 is stuck") for each in (first, second)] == [1, 0]
    [line] = world.shipped("stuck")
    assert (line["rollId"], line["geokretyId"], line["gkCode"], line["unsyncFields"]) == (1, 1, "GK0001", ["name"])


def test_case_that_healed_while_it_rested_never_becomes_stuck(world, gkm):
    roll_over(world, gkm=gkm)
    pass_hours(world, 71)
    cycle(world)
    pass_hours(world, 2, only={RENAMED})
    gkm.mirror = healed(RENAMED)

    result = world.ok("monitor")["monitor"]

    assert (result["resynced"], result["stuck"], world.shipped("stuck")) == (1, 0, [])
    assert "GkmCasesStuck" not in [alert["name"] for alert in world.ok("status")["alerts"]]


@pytest.mark.slow
def test_roll_converges_only_when_every_measure_reaches_its_threshold(world, gkm):
    roll_over(world, gkm=gkm)
    gkm.mirror = healed(RENAMED, MISSING)

    assert cycle(world, MONITOR_THRESHOLDS="presence=0.5")["state"] == "converging"
    assert cycle(world, MONITOR_THRESHOLDS="ownerName=0,presence=0.51")["state"] == "converging"
    assert cycle(world, MONITOR_THRESHOLDS="ownerName=0,presence=0.5")["state"] == "converged"

    gkm.mirror = healed(RENAMED, MISSING, EXTRA)
    later = cycle(world)
    assert (later["state"], later["completion"]["presence"]) == ("converged", 1)

    world.ok("reconcile")
    assert world.ok("status")["lastRoll"]["state"] == "converging"
    gkm.mirror = DATABASE
    cycle(world)
    assert convergences(world) == ([1, 2], [1, 2])


def test_monitor_has_nothing_to_do_before_a_roll_and_a_clean_roll_is_converged_at_once(world):
    world.set_both(DATABASE)
    before = cycle(world)
    assert (before["checked"], before["completion"], before["state"]) == (0, {}, None)

    world.ok("run")

    roll = world.ok("status")["lastRoll"]
    assert (roll["state"], roll["completion"]) == ("converged", ALL_HEALED)
    assert cycle(world)["state"] == "converged"


def test_completion_is_saved_before_the_transition_which_a_later_cycle_finishes(world, gkm):
    roll_over(world, gkm=gkm)
    gkm.mirror = DATABASE

    def refuse_the_transition(request, _forward):
        is_transition = "/_create/" in request.path and json.loads(request.body).get("outcome") == "converged"
        return Reply(403, {}, b"{}") if is_transition else None

    with HttpProxy(world.es_url) as engine:
        engine.hook = refuse_the_transition
        assert world.cli("monitor", ES_HOST=engine.url).code == 1
    roll = world.ok("status")["lastRoll"]
    assert (roll["state"], roll["completion"]) == ("converging", ALL_HEALED)

    unsaved = world.redis.get("updater:completion")
    assert cycle(world)["state"] == "converged"
    # As if that cycle had died between the manifest and Redis.
    world.redis.set("updater:completion", unsaved)
    assert cycle(world)["state"] == "converged"
    assert convergences(world) == ([1], [1])


@pytest.mark.slow
def test_more_cases_than_one_redis_script_takes_are_all_followed(world):
    everyone = geokrety(1100)
    roll_over(world, everyone, renamed(everyone))
    assert cycle(world, MONITOR_STUCK_HOURS=0, MONITOR_LIMIT=5000)["stuck"] == 1100
    assert world.ok("status")["counts"] == {"ok": 0, "ko": 1100, "stuck": 1100}

    world.set_export(everyone)
    assert cycle(world, MONITOR_LIMIT=5000)["resynced"] == 1100
    assert world.ok("status")["counts"] == {"ok": 1100, "ko": 0, "stuck": 0}


def test_dry_run_foretells_the_cycle_and_changes_and_sends_nothing(world, gkm):
    roll_over(world, gkm=gkm)
    pass_hours(world, 100)
    gkm.mirror = healed(RENAMED, NEW_OWNER, MISSING)
    options = {"MONITOR_REPAIR": "true", "MONITOR_THRESHOLDS": "presence=0.5"}

    def everything():
        return everything_in_redis(world), world.manifest(), world.indices(), world.count(f"logs-updater-{world.name}")

    before = everything()
    foretold = cycle(world, "--dry-run", ALERTMANAGER_URL=gkm.url, **options)

    assert everything() == before
    assert gkm.paths == ["/gk/1", "/export2.php?gkid=1,2,3,11"]
    assert (foretold["resynced"], foretold["stuck"], foretold["state"]) == (3, 1, "converged")
    assert cycle(world, **options) == foretold | {"outcome": "finished", "repairsRequested": 1}
