"""Each search and panel, run on the logs of real rolls in two environments."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import ANY

import pytest

from tests.support.kibana_queries import Viewer, shipped_objects
from tests.support.servers import empty_redis_database, fresh_database, unique_name
from tests.support.world import Geokret, World, geokrety

RENAMED = Geokret(1, "<script>old</script>")
MOVED_AND_SOLD = Geokret(2, "Mole 2", owner="jan", distance=3)
EXTRA = Geokret(31, "Ghost")
# The database has 1 to 20.
FIRST_EXPORT = [RENAMED, MOVED_AND_SOLD, replace(RENAMED, id=3), *geokrety(15, first=4), EXTRA]
SECOND_EXPORT = [RENAMED, *geokrety(18, first=2), EXTRA]


class OneAliasEach(Viewer):
    """Here each environment has one alias, of its own name, so a row need not give both."""

    def rows(self, key):
        rows = super().rows(key)
        assert all(environment == alias for environment, alias, *_ in rows)
        return [row[1:] for row in rows]


@pytest.fixture(scope="module")
def worlds(servers, tmp_path_factory):
    """One environment still drifts. The other's drift has healed, and then a roll of its failed half way."""
    with (
        pytest.MonkeyPatch.context() as patch,
        unique_name(servers) as name,
        fresh_database(servers) as database,
        empty_redis_database(servers) as one_redis,
        empty_redis_database(servers) as other_redis,
        closing(World(servers.es_url, one_redis, database, f"{name}a", tmp_path_factory.mktemp("a"))) as drifting,
        closing(World(servers.es_url, other_redis, database, f"{name}b", tmp_path_factory.mktemp("b"))) as healed,
    ):
        patch.chdir(drifting.folder)
        drifting.set_database(geokrety(20))
        for export in (FIRST_EXPORT, SECOND_EXPORT):
            drifting.set_export(export)
            drifting.ok("run")
        drifting.ok("monitor", MONITOR_STUCK_HOURS=0)
        drifting.set_export(geokrety(2))
        assert drifting.cli("load").code == 3

        for export in (FIRST_EXPORT, geokrety(20), geokrety(20)):
            healed.set_export(export)
            healed.ok("run")
        # What a roll leaves behind when it is cut off after its first finding.
        (line, *_) = healed.shipped("unsync", **{"event.reason": "different"})
        healed.es("POST", f"/logs-updater-{healed.name}/_doc?refresh=true", line | {"rollId": 4})
        # Lines of earlier releases name no dataset.
        forget = {"script": "ctx._source.remove('dataset')"}
        assert healed.es("POST", f"/logs-updater-{healed.name}/_update_by_query?refresh=true", forget)["updated"]
        yield drifting, healed


@pytest.fixture
def a(worlds):
    return worlds[0].name


@pytest.fixture
def b(worlds):
    return worlds[1].name


@pytest.fixture
def view(worlds):
    def chosen(*environments, **controls):
        names = list(environments) or [world.name for world in worlds]
        return OneAliasEach(worlds[0].es, shipped_objects(), **{"service.environment": names}, **controls)

    return chosen


def column(lines, *names):
    return [tuple(line.get(name) for name in names) for line in lines]


@pytest.mark.slow
def test_the_data_views_find_the_logs_the_manifest_and_the_live_index(worlds, a):
    views = [each["attributes"] for each in shipped_objects(a).values() if each["type"] == "index-pattern"]
    assert len(views) == 3
    for each in views:
        own = [{"term": {"alias": a}}, {"exists": {"field": each["timeFieldName"]}}] if "timeFieldName" in each else []
        assert worlds[0].es("POST", f"/{each['title']}/_count", {"query": {"bool": {"filter": own}}})["count"] > 0


def test_latest_roll_is_each_environments_own(view, a, b):
    assert view().rows("latest-roll") == [
        (a, 2, ANY, 20, 3, 1, 1, 1, 0, 0, 3, 0, 0),
        (b, 3, ANY, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0),
    ]
    assert view().rows("latest-unsync") == [(a, 3), (b, 0)]


def test_todays_drift_holds_nothing_of_an_earlier_roll_or_an_unfinished_one(view, a):
    assert view().rows("latest-by-field") == [(a, 2, "name", 1)]
    assert view().rows("latest-list") == [
        (a, 2, "GK0001", "different", "name", "Mole 1", "<script>old</script>", "ola", "ola", "5", "5"),
        (a, 2, "GK0014", "missing", None, "Mole 20", None, "ola", None, "5", None),
        (a, 2, "GK001F", "extra", None, None, "Ghost", None, "ola", None, "5"),
    ]


def test_choosing_a_roll_shows_that_roll_in_place_of_the_latest(view, b):
    chosen = view(b, rollId=[1])
    assert chosen.rows("latest-roll") == [(b, 1, ANY, 20, 6, 3, 2, 1, 0, 6, 0, 0, 0)]
    assert chosen.rows("latest-by-field") == [
        (b, 1, "name", 2),
        (b, 1, "distanceTraveledKm", 1),
        (b, 1, "ownerName", 1),
    ]
    assert len(chosen.rows("latest-list")) == len(chosen.lines("unsync")) == 6


def test_rolls_that_share_an_interval_are_not_added_up(view, a, b):
    assert sorted(view().rows("compared-over-time")) == [(a, "time", 20), (b, "time", 20)]
    assert sorted(view().rows("unsync-over-time")) == [(a, "time", 6), (b, "time", 6)]


def test_verdicts_come_by_roll_newest_first_with_clean_rolls_among_them(view, a, b):
    assert view().rows("verdicts-by-roll") == [
        *((a, 2, 1, 1, 1), (a, 1, 3, 2, 1)),
        *((b, 3, 0, 0, 0), (b, 2, 0, 0, 0), (b, 1, 3, 2, 1)),
    ]


def test_rolls_of_one_hour_have_a_bar_each(view, worlds, a):
    first, second = (line["event"]["duration"] for line in worlds[0].shipped("roll-finished"))
    assert view(a).rows("roll-duration") == [(a, 2, second), (a, 1, first)]
    assert view(a).rows("changes-by-roll") == [(a, 2, 0, 3), (a, 1, 6, 0)]


def test_causes_are_the_latest_rolls_with_their_records(view, worlds, a):
    counts = {"other-presence": 2, "other-name": 1}
    summaries = {cause["id"]: cause["summary"] for cause in worlds[0].ok("causes")}
    assert view().rows("latest-causes") == [
        (a, 2, name, count, 0, summaries[name], ANY) for name, count in counts.items()
    ]
    assert [row[:5] for row in view().rows("latest-by-cause")] == [
        (a, 2, "other-presence", "GK0014", "missing"),
        (a, 2, "other-presence", "GK001F", "extra"),
        (a, 2, "other-name", "GK0001", "different"),
    ]
    assert view(a).rows("causes-by-roll")[:4] == [
        *((a, 2, name, count) for name, count in counts.items()),
        *((a, 1, "other-presence", 3), (a, 1, "other-name", 2)),
    ]


def test_each_load_has_a_bar_with_its_outcome_and_its_changes(view, a):
    assert view(a).rows("loads-over-time") == [(a, ANY, "refused", 2), (a, ANY, "loaded", 20), (a, ANY, "loaded", 19)]
    assert view(a).rows("load-changes")[0] == (a, ANY, 1, 2, 0)
    assert column(view(a).lines("loads"), "load.outcome", "load.count", "load.previousCount") == [
        ("refused", 2, 20),
        ("loaded", 20, 19),
        ("loaded", 19, 0),
    ]


def test_most_often_unsync_counts_rolls_and_names_the_last(view, a):
    assert view(a).rows("most-often-unsync") == [
        *((a, code, 2, 2) for code in ("GK0001", "GK0014", "GK001F")),
        *((a, code, 1, 1) for code in ("GK0002", "GK0003", "GK0013")),
    ]


def test_the_unsync_search_has_the_newest_roll_first_and_both_values(view, a):
    lines = view(a).lines("unsync")
    assert [line["rollId"] for line in lines] == [2] * 3 + [1] * 6
    assert {
        "service.environment": a,
        "alias": a,
        "causes": ["other-ownerName", "other-distanceTraveledKm"],
        "rollId": 1,
        "gkCode": "GK0002",
        "event.reason": "different",
        "unsyncFields": ["ownerName", "distanceTraveledKm"],
        **{"database.name": "Mole 2", "database.ownerName": "ola", "database.distanceTraveledKm": "5"},
        **{"gkm.name": "Mole 2", "gkm.ownerName": "jan", "gkm.distanceTraveledKm": "3"},
    } in lines


@pytest.mark.parametrize(
    ("search", "columns", "expected"),
    [
        ("missing", ("rollId", "geokretyId", "database.name"), [(1, 19, "Mole 19"), (1, 20, ANY), (2, 20, "Mole 20")]),
        ("extra", ("rollId", "geokretyId", "gkm.name"), [(1, 31, "Ghost"), (2, 31, "Ghost")]),
        ("stuck", ("gkCode", "gkm.name"), [("GK0001", RENAMED.name), ("GK0014", None), ("GK001F", "Ghost")]),
        ("resynced", ("rollId", "gkCode"), [(2, "GK0002"), (2, "GK0003"), (2, "GK0013")]),
        ("finished-rolls", ("rollId", "roll.analyzed", "roll.unsync"), [(1, 20, 6), (2, 20, 3)]),
        ("trouble", ("event.action",), [("load-refused",)]),
    ],
)
def test_a_search_finds_its_own_lines_and_no_others(view, a, search, columns, expected):
    assert sorted(column(view(a).lines(search), *columns)) == expected
