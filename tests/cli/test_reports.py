"""status, unsync, explain and check."""

import csv
import io

import pytest

from tests.support.export_server import ExportServer, reply
from tests.support.world import Geokret

HOSTILE = "=1+1\x1b[2J"


@pytest.fixture
def rolled(world):
    world.set_database([Geokret(1), Geokret(2, HOSTILE), Geokret(3, "Red\u200b Boot"), Geokret(46464, distance=175)])
    world.set_export([Geokret(1), Geokret(2, "@old"), Geokret(4), Geokret(46464, distance=170)])
    world.summary = world.cli("run").stdout
    return world


def test_summary_and_status_tell_where_things_stand(rolled):
    status, text = rolled.ok("status"), rolled.cli("status").stdout

    assert (status["live"]["index"], status["live"]["count"], status["rollDue"]) == (*rolled.live(), 4, True)
    assert (status["lastLoad"]["outcome"], status["lastRoll"]["unsync"], status["counts"]["ok"]) == ("loaded", 4, 1)
    for shown in (rolled.summary, text):
        assert "4 analyzed: 1 sync, 0 pending, 4 unsync" in shown
        assert "2 different (name 1, distanceTraveledKm 1), 1 missing from GKM, 1 extra in GKM" in shown


def test_unsync_lists_and_filters(rolled):
    listed = rolled.cli("unsync", "--format", "json").json

    assert [(each["geokretyId"], each["gkCode"], each["reason"], each["unsyncFields"]) for each in listed] == [
        (2, "GK0002", "different", ["name"]),
        (3, "GK0003", "missing", []),
        (4, "GK0004", "extra", []),
        (46464, "GKB580", "different", ["distanceTraveledKm"]),
    ]
    assert all((each["state"], each["count"], each["firstTime"]) == ("open", 1, each["lastTime"]) for each in listed)
    assert [each["geokretyId"] for each in rolled.ok("unsync", "--field", "name")] == [2]
    assert [each["geokretyId"] for each in rolled.ok("unsync", "--field", "presence")] == [3, 4]
    assert rolled.cli("unsync", "--field", "colour").code == 2
    assert rolled.cli("unsync", "--search", 1).stdout.startswith("No case has the id GK0001. `updater explain")
    assert ["--limit" in rolled.cli("unsync", "--limit", most).stdout for most in (3, 4)] == [True, False]


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(rolled):
    rows = list(csv.DictReader(io.StringIO(rolled.cli("unsync", "--format", "csv").stdout)))

    assert (len(rows), rows[0]["database.name"], rows[0]["gkm.name"]) == (4, "'=1+1\\x1b[2J", "'@old")
    for command in (["unsync"], ["explain", 2]):
        assert "=1+1\\x1b[2J" in rolled.cli(*command).stdout
    assert rolled.ok("unsync")[0]["database"]["name"] == HOSTILE
    for command in (["unsync"], ["explain", 3], ["causes", "--format", "markdown"]):
        assert "Red\\u200b Boot" in rolled.cli(*command).stdout


def test_explain_sets_the_two_sides_beside_each_other(rolled):
    found = rolled.ok("explain", "GKB580")

    assert (found["verdict"], found["case"]["count"]) == ("different", 1)
    assert found["fields"][2] == {"field": "distanceTraveledKm", "database": "175", "gkm": "170", "equal": False}
    assert [(entry["action"], entry["rollId"]) for entry in found["history"]] == [("unsync", 1)]
    verdicts = [rolled.ok("explain", number)["verdict"] for number in (1, 3, 4, 5)]
    assert verdicts == ["sync", "missing", "extra", "unknown"]
    assert rolled.cli("explain", "B580").code == 2


def test_before_the_first_run_each_command_points_to_it(world):
    world.set_both([Geokret(1)])

    for command in (["status"], ["unsync"], ["explain", 1], ["reconcile"]):
        outcome = world.cli(*command)
        assert "`updater run`" in outcome.stdout + outcome.said or "`updater load`" in outcome.said
    assert world.ok("unsync") == []


def test_check_gives_a_line_each_and_changes_nothing(world):
    world.set_both([Geokret(1)])

    healthy = world.cli("check")
    broken = world.cli("check", "--json", DB_QUERY="legacy", GKM_EXPORT_BASIC=world.folder / "absent.xml", TZ="Mars")

    names = ["settings", "elasticsearch", "redis", "postgresql", "export"]
    assert (healthy.code, [line.split()[:2] for line in healthy.stdout.splitlines()]) == (0, [["ok", n] for n in names])
    assert (broken.code, [each["name"] for each in broken.json if each["ok"]]) == (2, ["elasticsearch", "redis"])
    assert (world.indices(), world.redis.dbsize()) == ([], 0)


def test_missing_and_bad_settings_are_listed_together(world):
    outcome = world.cli("run", ES_HOST="", DATABASE_URL="", GKM_EXPORT_BASIC="", CHANGE_THRESHOLD=99, LOG_LEVEL=60)

    assert (outcome.code, outcome.stdout) == (2, "")
    named = {line["message"].split()[0] for line in outcome.logs}
    assert named == {"ES_HOST", "DATABASE_URL", "GKM_EXPORT_BASIC", "CHANGE_THRESHOLD"}


def test_check_fails_on_a_redirect_that_the_real_command_would_not_follow(world):
    world.set_both([Geokret(1)])
    with ExportServer() as server:
        for route in ("/api/v2/status", "/api/status", "/export2.php"):
            server.serve(route, reply(status=302, headers={"Location": "/login"}))
        urls = dict.fromkeys(("ALERTMANAGER_URL", "KIBANA_URL", "GKM_API_ENDPOINT"), f"http://{server.address}")
        checks = world.cli("check", "--json", **urls).json

    assert [each["name"] for each in checks if not each["ok"]] == ["alertmanager", "kibana"]


def test_address_that_no_request_can_be_made_of_is_named_and_fails_no_job(world):
    world.set_both([Geokret(1)])
    with ExportServer() as server:
        world.env["ALERTMANAGER_URL"] = f"http://ops:€@{server.address}"
        run, check = world.cli("run"), world.cli("check")

    assert (run.code, check.code) == (0, 1)
    assert "check ALERTMANAGER_URL" in run.said
    assert "check ALERTMANAGER_URL" in check.stdout


def test_unknown_redis_option_is_a_usage_error(world):
    outcome = world.cli("status", REDIS_URL=f"{world.redis_url}?ssl=true")

    assert (outcome.code, "REDIS_URL has an option" in outcome.said) == (2, True)


def test_host_may_be_named_twice(world):
    assert world.ok("status", ES_HOST=f"{world.es_url},{world.es_url}/")["live"] is None
