"""The schemas, the operator's own SQL, the optional fields and the least-privilege role."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg2
import pytest

from tests.support.schemas import create_legacy_schema
from tests.support.world import LONG_AGO, Geokret, geokrety
from updater.files import shipped_folder

ALL_FIELDS = "name,ownerName,distanceTraveledKm,ownerId,type,missing,state,lastPositionId"


@contextmanager
def shipped_role(world, file):
    """Roles belong to the whole server, so each test gives its own another name."""
    grants = (shipped_folder("mappings") / "geokrety" / file).read_text()
    world.sql(grants.replace("gkm_updater", world.name) + f"ALTER ROLE {world.name} PASSWORD 'secret'")
    parts = urlsplit(world.database_url)
    try:
        yield parts._replace(netloc=f"{world.name}:secret@{parts.hostname}:{parts.port}").geturl()
    finally:
        world.sql(f"DROP OWNED BY {world.name}; DROP ROLE {world.name}")


def test_least_privilege_role_compares_every_field_and_reads_no_secret(world):
    world.set_database([Geokret(number) for number in range(1, 8)])
    world.sql(
        "INSERT INTO geokrety.gk_moves (id, move_type, lat) VALUES (17, 3, 54.3), (18, 1, NULL);"
        "UPDATE geokrety.gk_geokrety SET type = 2, last_position = CASE gkid WHEN 7 THEN 18 ELSE 17 END;"
        "INSERT INTO geokrety.gk_geokrety (gkid, name) VALUES (NULL, 'no public identity')"
    )
    right = {"owner_id": 1, "type": 2, "missing": 0, "state": 3, "last_pos_id": 17}
    wrong = [{}, {"owner_id": 9}, {"type": 0}, {"missing": 1}, {"state": 0}, {"last_pos_id": 16}]
    attributes = [right | each for each in wrong] + [{"owner_id": 1, "type": 2}]
    texts = (" ".join(f'{name}="{value}"' for name, value in each.items()) for each in attributes)
    world.set_export(
        f'<geokret id="{number}" dist="5" ownername="ola" {text}>Red Boot</geokret>'
        for number, text in enumerate(texts, 1)
    )

    with shipped_role(world, "role.sql") as url:
        by_default = world.ok("run", DATABASE_URL=url)["roll"]
        world.ok("reconcile", DATABASE_URL=url, GKM_COMPARE_FIELDS=ALL_FIELDS)
        world.ok("run", DATABASE_URL=url, GKM_COMPARE_FIELDS=ALL_FIELDS)
        connection = psycopg2.connect(url)
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            connection.cursor().execute("SELECT tracking_code FROM geokrety.gk_geokrety")
        connection.close()

    assert (by_default["analyzed"], by_default["sync"]) == (7, 7)
    expected = {number: ("different", [field]) for number, field in enumerate(ALL_FIELDS.split(",")[3:], 2)}
    assert world.reported(2) == world.reported(3) == expected


def test_legacy_schema_with_its_nulls_and_zeros(world):
    create_legacy_schema(world.database_url)
    world.sql("""INSERT INTO "gk-users" (userid, "user") VALUES (0, 'nobody'), (1, 'ola')""")
    for row in [(1, "Red Boot", 1, LONG_AGO), (2, None, 0, None), (3, "Mole", None, None), (4, "Gone", 1, LONG_AGO)]:
        columns = 'id, nazwa, owner, data, "timestamp", droga'
        world.sql(f'INSERT INTO "gk-geokrety" ({columns}) VALUES (%s, %s, %s, %s, %s, 5)', *row, LONG_AGO)
    world.set_export([Geokret(1), Geokret(2, "", None), Geokret(3, "Mole", "ola")])

    with shipped_role(world, "role-legacy.sql") as url:
        world.ok("run", DATABASE_URL=url, DB_QUERY="legacy", GKM_CONSISTENCY_BATCH_SIZE=1)

    assert (world.keyed("ok"), world.reported(1)) == ({1, 2}, {3: ("different", ["ownerName"]), 4: ("missing", [])})


def test_own_sql_works_as_an_editor_saves_it(world):
    world.set_database(geokrety(3))
    world.set_export(geokrety(2))
    query = world.folder / "own.sql"
    text = "-- Mine\r\nSELECT gkid AS id, name, distance AS distance_traveled_km\r\n"
    query.write_bytes(f"\ufeff{text}FROM geokrety.gk_geokrety WHERE name LIKE 'Mole%'; -- end\r\n".encode())

    world.ok("run", DB_QUERY=query, GKM_COMPARE_FIELDS="name,distanceTraveledKm", GKM_CONSISTENCY_BATCH_SIZE=2)
    lacking = world.cli("reconcile", DB_QUERY=query)

    assert (world.keyed("ok"), world.reported(1)) == ({1, 2}, {3: ("missing", [])})
    assert lacking.code == 2
    assert "no column for ownerName" in lacking.said


def test_own_sql_cannot_write(world):
    world.set_both(geokrety(1))
    world.sql("CREATE SEQUENCE counter")
    query = world.folder / "writes.sql"
    query.write_text("SELECT gkid AS id, nextval('counter')::text AS name FROM geokrety.gk_geokrety")

    outcome = world.cli("run", DB_QUERY=query, GKM_COMPARE_FIELDS="name")

    assert (outcome.code, world.sql("SELECT is_called FROM counter")) == (1, [(False,)])
    assert "read-only" in outcome.said


def test_wrong_schema_or_password_is_explained_without_the_secret(world):
    world.set_both(geokrety(1))
    parts = urlsplit(world.database_url)
    wrong_password = parts._replace(netloc=f"{parts.username}:hunter2@{parts.hostname}:{parts.port}").geturl()

    wrong_schema, refused = world.cli("run", DB_QUERY="legacy"), world.cli("run", DATABASE_URL=wrong_password)

    assert (wrong_schema.code, refused.code) == (1, 1)
    assert "DB_QUERY" in wrong_schema.said
    assert "DATABASE_URL" in refused.said
    assert "hunter2" not in refused.stderr + str(world.manifest())
