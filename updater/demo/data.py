"""Fill a database and write its export, with known drift between the two."""

import io
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg2
from psycopg2.extensions import cursor as Cursor

from updater.demo.drift import SEED, Planted
from updater.demo.geokrety import GEOKRETY, MOVES, USERS, GeokretyGenerator
from updater.errors import UsageError
from updater.progress import Progress
from updater.urls import public_url

BATCH_SIZE = 10_000
_PILE_SIZE = 25_000
TABLES = ("geokrety.gk_users", "geokrety.gk_moves", "geokrety.gk_geokrety")
MARK = "Filled by the demo of gkm-updater, which may empty it again."

# Stand-ins for GeoKrety's tables: the columns that the job reads, and some private ones that it must not.
CURRENT_TABLES = """
CREATE SCHEMA IF NOT EXISTS geokrety;
CREATE TABLE IF NOT EXISTS geokrety.gk_users (
    id bigserial PRIMARY KEY,
    username varchar(80) NOT NULL,
    email varchar(150),
    password varchar(120),
    updated_on_datetime timestamptz(0) DEFAULT now()
);
CREATE TABLE IF NOT EXISTS geokrety.gk_moves (
    id bigserial PRIMARY KEY,
    geokret bigint,
    move_type smallint NOT NULL,
    lat double precision,
    lon double precision,
    waypoint varchar(11)
);
CREATE TABLE IF NOT EXISTS geokrety.gk_geokrety (
    id bigserial PRIMARY KEY,
    gkid bigint,
    name varchar(75) NOT NULL,
    owner bigint,
    distance bigint NOT NULL DEFAULT 0,
    created_on_datetime timestamptz(0) NOT NULL DEFAULT now(),
    updated_on_datetime timestamptz(0) DEFAULT now(),
    type smallint NOT NULL DEFAULT 0,
    missing boolean NOT NULL DEFAULT false,
    last_position bigint,
    tracking_code varchar(9)
);
"""

CURRENT_INDEXES = """
CREATE UNIQUE INDEX IF NOT EXISTS gk_geokrety_gkid ON geokrety.gk_geokrety (gkid);
CREATE INDEX IF NOT EXISTS gk_geokrety_created ON geokrety.gk_geokrety (created_on_datetime);
CREATE INDEX IF NOT EXISTS gk_geokrety_owner ON geokrety.gk_geokrety (owner);
"""

DROP_CURRENT_INDEXES = """
DROP INDEX IF EXISTS geokrety.gk_geokrety_gkid, geokrety.gk_geokrety_created, geokrety.gk_geokrety_owner;
"""


def fill_geokrety(database_url: str, export_path: Path, planted: Planted, progress: Progress, seed: int = SEED) -> None:
    """Replaces the export and all rows of the tables. Refuses tables with rows that an earlier call did not make."""
    size = planted.size
    generator = GeokretyGenerator(planted, seed)
    progress.begin(f"Inventing {size:,} GeoKrety", size)
    with _shuffled_export(export_path, size, seed) as export, transaction(database_url) as cursor:
        if table := _table_with_foreign_rows(cursor):
            raise UsageError(
                f"{table} in {public_url(database_url)} holds rows that the demo did not make; nothing was changed. "
                "Give it an empty database."
            )
        # Building the indexes afterwards is much quicker than keeping them up row by row.
        cursor.execute(f"{CURRENT_TABLES} {DROP_CURRENT_INDEXES} TRUNCATE {', '.join(TABLES)}")
        cursor.execute("COMMENT ON TABLE geokrety.gk_geokrety IS %s", [MARK])
        for positions in batches(generator.user_count):
            copy_lines(cursor, USERS, generator.users(positions))
        for positions in batches(size):
            batch = generator.geokrety(positions)
            copy_lines(cursor, GEOKRETY, batch.geokrety)
            copy_lines(cursor, MOVES, batch.moves)
            export(batch.records)
            progress.advance(len(positions))
        strays = generator.strays()
        copy_lines(cursor, GEOKRETY, strays.geokrety)
        export(strays.records)
        progress.begin("Indexing the database and writing the export")
        cursor.execute(CURRENT_INDEXES)
        for table in TABLES:
            cursor.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
            cursor.execute(f"ANALYZE {table}")


@contextmanager
def transaction(database_url: str) -> Iterator[Cursor]:
    with closing(psycopg2.connect(database_url, client_encoding="UTF8")) as connection, connection:
        yield connection.cursor()


def _table_with_foreign_rows(cursor: Cursor) -> str | None:
    def ask(query: str, *values: str) -> object:
        cursor.execute(query, values)
        return cursor.fetchall()[0][0]

    if ask("SELECT obj_description(to_regclass('geokrety.gk_geokrety'), 'pg_class')") == MARK:
        return None
    # The compose demo marks its database with this table.
    if ask("SELECT to_regclass('public.updater_demo')"):
        return None
    existing = (table for table in TABLES if ask("SELECT to_regclass(%s)", table))
    return next((table for table in existing if ask(f"SELECT EXISTS (SELECT FROM {table})")), None)


def batches(count: int) -> Iterator[range]:
    for start in range(0, count, BATCH_SIZE):
        yield range(start, min(start + BATCH_SIZE, count))


def copy_lines(cursor: Cursor, table: str, lines: list[str]) -> None:
    # FREEZE spares the first reader, and a vacuum in the middle of a benchmark, from rewriting every page.
    cursor.copy_expert(f"COPY {table} FROM STDIN (FREEZE)", io.BytesIO("".join(lines).encode()))


@contextmanager
def _shuffled_export(path: Path, size: int, seed: int) -> Iterator[Callable[[list[str]], None]]:
    """Yield a function that deals records into piles on disk. At the end each pile is shuffled into the export."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=path.parent)))
        piles = [stack.enter_context((folder / str(n)).open("w+b")) for n in range(size // _PILE_SIZE + 1)]

        def deal(records: list[str]) -> None:
            for number, pile in enumerate(piles):
                pile.write("\n".join([*records[number :: len(piles)], ""]).encode())

        yield deal
        chance = random.Random(seed)
        unfinished = folder / "export"
        with unfinished.open("wb") as export:
            export.write(b"<gkxml><geokrety>")
            for pile in piles:
                pile.seek(0)
                shuffled = pile.read().split(b"\n")
                chance.shuffle(shuffled)
                export.write(b"".join(shuffled))
            export.write(b"</geokrety></gkxml>")
        if path.exists():
            # A web server's Last-Modified counts whole seconds, and a quick rewrite must not look unchanged.
            modified = max(unfinished.stat().st_mtime, int(path.stat().st_mtime) + 1)
            os.utime(unfinished, (modified, modified))
        unfinished.replace(path)
