"""`updater compare`: a table or a query against an index or a file, with no set-up."""

import csv
import json
from contextlib import closing

import psycopg2

from tests.support.proxy import HttpProxy

DRIFT = {"p002": ("different", ["price"]), "p003": ("missing", []), "gone": ("extra", [])}


def drifted(documents):
    documents["p002"]["price"] = 99
    documents["gone"] = documents.pop("p003") | {"sku": "gone"}
    return documents


def test_table_is_compared_by_its_primary_key_and_nothing_is_written(shop, world):
    shop.create()
    shop.put(shop.fill())
    assert shop.compare().code == 0
    shop.put(drifted(shop.faithful()))
    shop.delete("p003")

    with HttpProxy(world.es_url) as engine:
        roll, found = shop.differences(ES_HOST=engine.url, GKM_CONSISTENCY_BATCH_SIZE=3)
    text = shop.compare()

    assert (found, roll["analyzed"], roll["sync"], roll["pending"]) == (DRIFT, 10, 8, 0)
    reads = ("/_search", "/_mget", "/_search/scroll")
    assert all(each.method == "GET" or each.path.partition("?")[0].endswith(reads) for each in engine.requests)
    assert (text.code, world.redis.dbsize()) == (4, 0)
    assert any(
        line.split()[:1] + line.split()[-3:] == ["p002", "price", "2.50", "99"] for line in text.stdout.split("\n")
    )
    assert "GeoKret" not in text.stdout + text.stderr


def test_json_and_csv_files_need_no_engine_and_their_cells_take_the_columns_types(shop, world):
    documents = drifted(shop.fill())
    world.sql("UPDATE products SET name = CASE sku WHEN 'p004' THEN '007' END WHERE sku IN ('p004', 'p005')")
    documents["p004"]["name"], documents["p005"]["name"] = "007", None
    lines, table = world.folder / "products.jsonl", world.folder / "products.csv"
    # The last record of an id counts, as in a load.
    lines.write_text("\n".join(map(json.dumps, [documents["p001"] | {"price": 0}, *documents.values()])))
    rows = (
        f"{each['sku']};{each['name'] or ''};{each['price']};{str(each['inStock']).upper()}"
        for each in documents.values()
    )
    table.write_text("\r\n".join(["\ufeffSKU;Name;Price;In_Stock", *rows]))

    assert shop.differences("--export", lines, ES_HOST="")[1] == DRIFT
    assert shop.differences("--export", table, ES_HOST="")[1] == DRIFT


def test_column_that_the_index_lacks_stops_it_and_its_values_are_never_shown(shop, world):
    shop.create()
    shop.put(shop.fill())
    world.sql(
        "ALTER TABLE products ADD password_hash text DEFAULT 'hunter2'; ALTER TABLE products RENAME name TO names"
    )

    stopped = shop.compare()
    shared, _ = shop.differences("--shared-columns")

    assert (stopped.code, "hunter2" in stopped.stdout + stopped.stderr) == (2, False)
    assert all(
        part in stopped.said for part in ("names (nearest: name)", "password_hash", "--ignore", "--shared-columns")
    )
    assert (shared["notCompared"], shared["sync"]) == (["names", "password_hash"], 10)
    assert shop.compare("--ignore", "names", "--ignore", "password_hash").code == 0
    assert shop.compare("--shared-columns").code == 0


def test_null_and_repeated_keys_are_reported_whatever_the_order_of_the_rows(shop, world):
    shop.create()
    shop.put(shop.fill(4))
    query = world.folder / "query.sql"
    repeats = "('p001', 'Mug 1'), ('p002', 'other'), (NULL, 'a'), (NULL, 'b')"
    query.write_text(f"SELECT sku, name FROM products UNION ALL VALUES {repeats};")

    roll, found = shop.differences("--query", query, "--key", "sku", GKM_CONSISTENCY_BATCH_SIZE=1)
    said = shop.compare("--query", query, "--key", "sku").said

    assert found == {"p001": ("different", ["sku"]), "p002": ("different", ["name"])}
    assert (roll["duplicates"], roll["nullKeys"], roll["analyzed"], roll["sync"]) == (2, 2, 4, 2)
    assert ("p001, p002" in said, "2 rows whose key is NULL" in said) == (True, True)


def test_only_a_recent_change_is_pending_and_only_with_a_lag(shop, world):
    shop.create()
    shop.put(shop.fill(4))
    times = "CASE sku WHEN 'p001' THEN now() WHEN 'p002' THEN 'infinity' ELSE '2099-01-01Z' END"
    world.sql(f"UPDATE products SET name = 'New', updated_at = {times} WHERE sku < 'p004'")

    assert list(shop.differences()[1]) == ["p001", "p002", "p003"]
    roll, found = shop.differences("--lag", 600)
    assert (roll["pending"], list(found)) == (1, ["p002", "p003"])


def test_names_and_values_stay_text_in_sql_and_in_a_spreadsheet(shop, world):
    world.sql(
        'CREATE TABLE "Odd %s" ("the ""id""" int PRIMARY KEY, "=a,%b" text); INSERT INTO "Odd %s" VALUES (1, \'=1+1\')'
    )
    shop.create()
    shop.put({"1": {"=a,%b": "x"}, "1'; --\0\\": {}})
    out = world.folder / "out.csv"

    assert shop.compare("--table", "Odd %s", "--out", out).code == 4

    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [(row["reason"], row["database.=a,%b"]) for row in rows] == [("different", "'=1+1"), ("extra", "")]


def test_empty_index_has_every_row_missing_and_shows_no_value_that_it_does_not_map(shop, world):
    shop.fill(2)
    world.sql("ALTER TABLE products ADD password_hash text DEFAULT 'hunter2'")
    shop.create(mappings={"properties": {"name": {"type": "text"}}})

    roll, _ = shop.differences()

    assert (roll["missing"], "hunter2" in (world.folder / "differences.jsonl").read_text()) == (2, False)


def test_awkward_values_keys_and_limits_are_compared_like_any_other(shop, world):
    world.sql(
        "CREATE TABLE chat (id text PRIMARY KEY, presence text, extra json, updated_at timestamp);"
        f"ALTER DATABASE {world.database_url.rpartition('/')[2]} SET timezone = 'Asia/Tokyo';"
        "INSERT INTO chat VALUES ('', 'on'), ('a', 'on'), ('b', 'on');"
        """UPDATE chat SET extra = '"\\ud83d"' WHERE id = 'a';"""
        "INSERT INTO chat VALUES ('new', 'on', NULL, now() AT TIME ZONE 'UTC')"
    )
    shop.create(settings={"max_result_window": 1000}, mappings={"dynamic": False})
    shop.put({"a": {"presence": "on", "extra": "\ud83d", "teaser": "cut \ud83d"}, "b": {"presence": "off"}})
    options = ("--table", "chat", "--lag", 600, "--ignore", "updated_at")

    roll, found = shop.differences(*options)

    assert (found, roll["pending"]) == ({"": ("missing", []), "b": ("different", ["presence"])}, 1)
    assert [cause["count"] for cause in shop.compare(*options, "--json").json["causes"]] == [1, 1]


def test_table_equals_its_own_copy_and_a_record_that_cannot_be_read_is_no_all_clear(shop, world):
    world.sql(
        "CREATE TABLE readings (at timestamptz, ok bool, code char(4), host inet, n int, "
        "PRIMARY KEY (at, ok, code, host));"
        "INSERT INTO readings VALUES ('2024-01-01 10:00:00.5Z', true, 'AB', '10.0.0.1', 1)"
    )
    file = world.folder / "readings.csv"
    with closing(psycopg2.connect(world.database_url)) as connection, file.open("w") as text:
        connection.cursor().copy_expert("COPY readings TO STDOUT CSV HEADER", text)
    assert shop.compare("--table", "readings", "--export", file).code == 0

    file.write_text(file.read_text() + ",f,CD,10.0.0.2,2\n")
    outcome = shop.compare("--table", "readings", "--export", file, "--json")
    assert (outcome.code, outcome.json["roll"]["unreadable"]) == (4, 1)


def test_each_mistake_is_named_with_its_way_out(shop, world):
    shop.fill(1)
    world.sql("CREATE VIEW keyless AS SELECT * FROM products")
    shop.create(mappings={"_source": {"enabled": False}})
    for options, code, words in [
        ((), 2, "`_source` turned off"),
        (("--table", "produce"), 2, "no table or view named"),
        (("--table", "keyless"), 2, "with --key"),
        (("--key", "skew"), 2, "Did you mean sku"),
        (("--index", f"{world.alias}-absent"), 1, "no index, alias or data stream"),
        (("--index", f"{world.alias}-absent*"), 1, "no index, alias or data stream"),
        (("--index", "a/_delete_by_query?"), 2, "--index is not valid"),
        (("--index", "a", "--export", "b"), 2, "either --index"),
    ]:
        outcome = shop.compare(*options)
        assert (outcome.code, words in outcome.said) == (code, True), outcome.stderr


def test_ids_whose_characters_have_the_same_bytes_are_told_apart(shop, world):
    """Python gives "ba" and "慢" one hash, and "ef" and "晥" another."""
    world.sql("CREATE TABLE products AS SELECT unnest(ARRAY['ba', 'ef', 'y', 'z']) AS sku, 'Mug' AS name")
    shop.create()
    shop.put({key: {"name": "Mug"} for key in ("慢", "ef", "晥", "y", "z")})

    assert shop.differences("--key", "sku")[1] == {"ba": ("missing", []), "慢": ("extra", []), "晥": ("extra", [])}
