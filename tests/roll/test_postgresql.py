"""A roll leaves no trace on PostgreSQL, outlasts a replica's conflicts, and reads it in bounded batches."""

import threading
from contextlib import closing

import psycopg2
import pytest

from tests.support.postgresql import pgbouncer, primary_and_replica
from tests.support.world import Geokret, World, geokrety, wait_for
from updater.compare.sides import open_query
from updater.database.table import PAGE_BYTES, Table
from updater.services import Services

SESSION = "SELECT name, setting FROM pg_settings WHERE name <> 'application_name'"


def ask(url, statement):
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_next_client_of_a_pooler_finds_its_connection_as_it_was(world):
    world.set_both(geokrety(3))
    with pgbouncer(world.database_url) as url:
        before = ask(url, SESSION)
        for command in ("check", "run"):
            assert world.cli(command, DATABASE_URL=url).code == 0
            assert ask(url, SESSION) == before
        assert world.cli("check", DATABASE_URL=url, DB_QUERY="legacy").code == 1
        assert ask(url, "INSERT INTO geokrety.gk_users (id, username) VALUES (9, 'next') RETURNING id") == [(9,)]


def test_each_statement_has_its_time_limit(world):
    world.set_both(geokrety(1))
    query = world.folder / "slow.sql"
    query.write_text("SELECT 1 AS id, pg_sleep(60)::text AS name")
    settings = world.settings(DB_QUERY=query, GKM_COMPARE_FIELDS="name")

    with (
        open_query(Services(settings).profile, settings, 0.3) as opened,
        pytest.raises(Exception, match="statement timeout"),
    ):
        list(Table(*opened, ["name"], 10).pages())


@pytest.mark.slow
def test_page_that_a_replica_cancels_is_tried_again(world):
    with primary_and_replica() as (primary, replica):
        site = World(world.es_url, world.redis_url, primary, world.name, world.folder)
        site.set_both(geokrety(3))
        wait_for(lambda: ask(replica, "SELECT pg_last_wal_replay_lsn()") == ask(primary, "SELECT pg_current_wal_lsn()"))
        query = world.folder / "slow.sql"
        query.write_text("SELECT gkid AS id, name || pg_sleep(0.4)::text AS name FROM geokrety.gk_geokrety")

        def conflict_with_a_page():
            wait_for(
                lambda: ask(replica, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query ~ '5000'")
            )
            site.sql("ALTER TABLE geokrety.gk_geokrety ADD colour text")

        conflict = threading.Thread(target=conflict_with_a_page)
        conflict.start()
        roll = site.ok("run", DATABASE_URL=replica, DB_QUERY=query, GKM_COMPARE_FIELDS="name")["roll"]
        conflict.join()

        assert (roll["analyzed"], roll["sync"]) == (3, 3)
        wait_for(lambda: ask(replica, "SELECT sum(confl_lock) FROM pg_stat_database_conflicts") == [(1,)])
        site.close()


@pytest.mark.slow
def test_batches_of_long_names_are_bounded_in_bytes_on_both_sides(world):
    size, count = 2**19, 60
    world.set_database([])
    world.sql("ALTER TABLE geokrety.gk_geokrety ALTER name TYPE text")
    world.set_database([Geokret(number, "a" * size) for number in range(1, count + 1)])
    world.set_export([Geokret(number, "a" * (size - 1) + "b") for number in range(1, count + 1)])
    world.ok("load")

    with Services(world.settings()).query() as opened:
        table = Table(*opened, ["name"], 5000)
        pages = [len(page.keys) for page in table.pages()]
        look_ups = [len(rows) for rows in table.look_up([str(number) for number in range(1, count + 1)])]

    assert world.ok("reconcile")["roll"]["different"] == count
    assert (sum(pages), sum(look_ups), max(pages + look_ups) * size) == (count, count, PAGE_BYTES)
