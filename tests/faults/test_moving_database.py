"""Each row is read exactly once, however the database is ordered and however it changes meanwhile."""

from dataclasses import replace

import pytest

from tests.support.faults import steps
from tests.support.proxy import TcpProxy
from tests.support.world import geokrety


def test_rows_that_share_a_creation_time_or_have_none_are_each_read_once(world):
    world.set_export(geokrety(400))
    world.set_database([])
    world.sql("ALTER TABLE geokrety.gk_geokrety ALTER created_on_datetime DROP NOT NULL")
    times = ["2016-05-05T10:00:00.123456Z"] * 250 + [None] * 120 + ["2016-05-05T10:00:00.123457Z"] * 30
    world.set_database([replace(row, name="Other", created=times[row.id * 7 % 400]) for row in geokrety(400)])
    outcome = world.cli("run", "--json", GKM_CONSISTENCY_BATCH_SIZE=100)
    assert (outcome.json["roll"]["analyzed"], outcome.json["roll"]["different"]) == (400, 400)
    assert sorted(line["geokretyId"] for line in outcome.logs if "geokretyId" in line) == list(range(1, 401))


def test_rows_that_come_go_and_move_during_the_roll_give_no_false_verdict(world):
    world.set_database(geokrety(50))
    world.set_export(geokrety(52))
    edits = [
        # Behind the roll's back, ahead of it, gone after it was read, and read but now due again.
        "INSERT INTO geokrety.gk_geokrety (id, gkid, name, owner, distance, created_on_datetime, updated_on_datetime) "
        "VALUES (1, 51, 'Mole 51', 1, 5, '2020-01-01', '2020-01-01'), (2, 52, 'Mole 52', 1, 5, '2001-01-01', NULL)",
        "DELETE FROM geokrety.gk_geokrety WHERE gkid IN (49, 50)",
        "UPDATE geokrety.gk_geokrety SET created_on_datetime = '2000-01-01' WHERE gkid = 48",
        # Not read yet, and now behind the roll's back.
        "UPDATE geokrety.gk_geokrety SET created_on_datetime = '2021-01-01' WHERE gkid = 3",
    ]

    def edit_before_the_second_page(data):
        while b"<= '2015" in data and edits:
            world.sql(edits.pop(0))

    with TcpProxy(world.database_url) as database:
        database.on_client_data = edit_before_the_second_page
        roll = world.ok("run", DATABASE_URL=f"{database.url}?sslmode=disable", GKM_CONSISTENCY_BATCH_SIZE=10)["roll"]
    assert edits == []
    assert (roll["analyzed"], roll["sync"], roll["unsync"]) == (52, 52, 0)


@pytest.mark.slow
def test_more_than_ten_thousand_extra_rows_and_a_batch_over_ten_thousand(world):
    records = geokrety(20_300)
    world.set_export(records)
    world.set_database(records[::2])
    roll = world.ok("run", GKM_CONSISTENCY_BATCH_SIZE=15_000, LOG_LEVEL="error")["roll"]
    assert (roll["sync"], roll["extra"], roll["unsync"]) == (10_150, 10_150, 10_150)
    assert world.keyed("ko") == {each.id for each in records[1::2]}
    assert world.es("GET", f"/logs-updater-{world.name}/_count?q=event.reason:extra")["count"] == 10_150


def test_query_with_no_rows_fails_and_reports_nobody(world):
    world.set_database([])
    world.set_export(geokrety(5))
    outcome = world.cli("run")
    assert outcome.code == 1
    assert "returned no rows" in outcome.said
    assert (world.shipped("unsync"), world.keyed("ko"), world.redis.get("rollEndDate")) == ([], set(), None)
    assert steps(world, "roll") == [("FAILED", "failed")]
