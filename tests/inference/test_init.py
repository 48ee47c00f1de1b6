"""`updater init`: what it refuses, what it keeps private, and the drift that it must not take for a rule."""

import secrets
from urllib.parse import urlsplit

import pytest

from tests.support.faults import Fault, engine, refuse  # noqa: F401
from tests.support.init import BARE, init

ITEMS = """
CREATE TABLE items (id int PRIMARY KEY, name text {columns});
INSERT INTO items SELECT n, 'Item ' || n {values} FROM generate_series(1, {count}) n
"""


@pytest.fixture
def fill(world, shop):
    def fill(columns="", values="", *, count=200, document="'name', name", where="true", id_of="id::text"):
        world.sql(ITEMS.format(columns=columns and f", {columns}", values=values and f", {values}", count=count))
        shop.create()
        shop.put(dict(world.sql(f"SELECT {id_of}, json_build_object({document}) FROM items WHERE {where}")))

    return fill


def attempt(world, *options, table="items", **variables):
    return world.cli("init", "--table", table, "--index", world.alias, *options, **BARE | variables)


def test_writes_a_dataset_with_its_evidence_and_never_overwrites_it(world, fill):
    fill("pin text", "'pin-' || n", document="'title', name, 'slug', lower(name)")
    world.sql("UPDATE items SET name = 'New' WHERE id <= 3")

    outcome = attempt(world)
    query = (world.folder / "datasets" / world.alias / "query.sql").read_text()
    again = attempt(world)

    assert outcome.code == 0
    assert f"updater compare datasets/{world.alias}" in outcome.stdout
    assert "Unchecked   slug" in outcome.stdout
    assert "-- By the values alone: 197 of 200 agree.\n    t.name AS title\n" in query
    assert not any(private in outcome.stdout + outcome.stderr + query for private in ("pin", "Item"))
    assert (again.code, "--out" in again.said) == (2, True)
    assert (world.folder / "datasets" / world.alias / "query.sql").read_text() == query


@pytest.mark.parametrize(
    ("change", "table", "said"),
    [
        ("DELETE FROM items", "items", "has no rows"),
        ("UPDATE items SET id = id + 1000", "items", "No sampled document"),
        ("ALTER TABLE items DROP CONSTRAINT items_pkey; ALTER TABLE items RENAME id TO number", "items", "--key"),
        ("SELECT", "itmes", "no table or view named"),
    ],
)
def test_table_that_does_not_fit_is_refused_and_nothing_is_written(world, fill, change, table, said):
    fill(count=5)
    world.sql(change)

    outcome = attempt(world, table=table)

    assert (outcome.code, said in outcome.said) == (2, True), outcome.said
    assert not (world.folder / "datasets").exists()


def test_index_that_is_absent_empty_or_without_source_is_refused(world, shop):
    world.sql(ITEMS.format(columns="", values="", count=1))
    absent = attempt(world)
    shop.create()
    empty = attempt(world)
    world.es("DELETE", f"/{world.alias}")
    shop.create(mappings={"_source": {"enabled": False}})
    without_source = attempt(world)

    assert (absent.code, "There is no index" in absent.said) == (1, True)
    assert (empty.code, "no documents" in empty.said) == (2, True)
    assert (without_source.code, "`_source` turned off" in without_source.said) == (2, True)


@pytest.fixture
def reader(world):
    """The name of an account with no grants, and the variables that use it."""
    role, url = f"reader_{secrets.token_hex(4)}", urlsplit(world.database_url)
    world.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'reader'")
    yield role, {"DATABASE_URL": url._replace(netloc=f"{role}:reader@{url.hostname}:{url.port}").geturl()}
    world.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


@pytest.mark.parametrize(
    "makers", ["SELECT", "GRANT SELECT ON makers TO public; ALTER TABLE makers ENABLE ROW LEVEL SECURITY"]
)
def test_account_that_may_read_some_columns_checks_those_and_lists_the_rest(world, fill, reader, makers):
    role, as_reader = reader
    fill("cost int, maker_id int", "n * 3, n % 5", document="'name', name, 'cost', cost, 'maker', 'Maker ' || maker_id")
    world.sql(f"""
        CREATE TABLE makers AS SELECT n AS id, 'Maker ' || n AS name FROM generate_series(0, 4) n;
        ALTER TABLE makers ADD PRIMARY KEY (id); ALTER TABLE items ADD FOREIGN KEY (maker_id) REFERENCES makers;
        GRANT SELECT (id, name, maker_id) ON items TO {role}; UPDATE items SET name = 'New' WHERE id = 7; {makers}""")

    written = init(world, "items", **as_reader)

    assert written.unchecked == ["cost", "maker"]
    assert written.differences(**as_reader) == {"7": {"name"}}


def test_row_security_must_be_meant(world, fill, reader):
    role, as_reader = reader
    fill(count=20, where="id <= 10")
    world.sql(f"""
        GRANT SELECT ON items TO {role}; ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON items USING (id <= 11)""")

    refused = attempt(world, **as_reader)

    assert (refused.code, "--row-security" in refused.said) == (2, True)
    assert init(world, "items", None, "--row-security", **as_reader).differences(**as_reader) == {"11": "missing"}


def test_odd_names_and_labels_stay_text_in_the_query(world, shop):
    world.sql("""
        CREATE SCHEMA "My Shop";
        CREATE TABLE "My Shop"."order" ("Key" text UNIQUE, "100%" text, "select" int, "a""b" text);
        INSERT INTO "My Shop"."order" SELECT 'k:' || n, 'P' || n, n % 2, 'Q' || n FROM generate_series(1, 40) n""")
    labels, long_name = ["'; DROP TABLE x; --", "back\\slash %s"], "long" * 20
    document = lambda n: {"100%": f"P{n}", "kind of": labels[n % 2], long_name: f"Q{n}", "x\nDROP": n * 1.5}  # noqa: E731
    shop.create()
    shop.put({f"o/k:{n}": document(n) for n in range(1, 41)} | {"o/k:1": document(1) | {long_name: "Stale"}})

    written = init(world, "My Shop.order")

    assert (written.description["idFormat"], written.unchecked) == ("o/{Key}", ["x\nDROP"])
    assert written.differences() == {"o/k:1": {"field_1"}}


def test_field_that_is_named_like_the_key_may_hold_another_column(world, fill):
    fill("code text", "md5(n::text)", count=30, document="'id', code")
    world.sql("UPDATE items SET code = 'new' WHERE id = 3")

    assert init(world, "items").differences() == {"3": {"field_1"}}


def test_table_is_told_from_another_by_the_prefix_where_no_value_can_tell(world, shop):
    world.sql(ITEMS.format(columns=", active boolean", values=", true", count=30))
    shop.create()
    for model, count in (("item", 12), ("maker", 30)):
        document = {"django_ct": f"shop.{model}", "active": True}
        shop.put({f"shop.{model}.{n}": document for n in range(1, count + 1)})

    assert init(world, "items").description["idFormat"] == "shop.item.{id}"


def test_document_that_marks_a_deleted_row_is_not_extra(world, shop, fill):
    fill(count=30, document="'name', name, '__deleted', 'false'")
    world.sql("DELETE FROM items WHERE id <= 2")
    shop.put({"1": {"__deleted": "true"}})

    assert init(world, "items").differences() == {"2": "extra"}


@pytest.mark.parametrize(("kind", "value"), [("numeric(9, 2)", "id / 2.0"), ("char(9)", "'k' || id")])
def test_key_that_its_type_pads_is_found_as_an_id_spells_it(world, fill, kind, value):
    fill(count=20, id_of=f"regexp_replace(({value})::text, '\\.?0{{2,}}$', '')")
    world.sql(f"UPDATE items SET name = 'New' WHERE id = 3; ALTER TABLE items ALTER id TYPE {kind} USING {value}")

    assert list(init(world, "items").differences().values()) == [{"name"}]


def test_view_with_a_key_that_is_named(world, fill):
    fill(id_of="'item-' || id")
    world.sql("CREATE VIEW listing AS SELECT id AS number, name FROM items WHERE id > 1")

    assert init(world, "listing", None, "--key", "number").differences() == {"item-1": "extra"}


@pytest.mark.parametrize(
    ("column", "value", "where"),
    [
        ("genre int", "n % 12", "genre <> 7"),
        ("notes text", "CASE WHEN n % 12 > 0 THEN 'Notes' END", "notes IS NOT NULL"),
        ("created_at timestamptz", "to_timestamp(n)", "id <= 182"),
        ("has_video boolean", "n % 12 = 0", "has_video = false"),
        ("indexed_at timestamptz", "CASE WHEN n <= 185 THEN to_timestamp(n) END", "indexed_at IS NOT NULL"),
        ("sync_status text", "CASE WHEN n % 12 = 0 THEN 'failed' ELSE 'done' END", "sync_status = 'done'"),
        ("status text", "CASE WHEN n % 12 = 0 THEN 'backorder' ELSE 'open' END", "status = 'open'"),
        ("state int", "CASE WHEN n % 12 = 0 THEN 2 ELSE n % 2 END", "state <> 2"),
        ("status text", "CASE n % 24 WHEN 0 THEN 'sold' WHEN 1 THEN 'backorder' ELSE 'open' END", "status = 'open'"),
    ],
)
def test_small_group_of_missing_rows_stays_drift(world, fill, column, value, where):
    fill(column, value, where=where)

    written = init(world, "items")

    assert "WHERE" not in written.sql
    assert written.differences() == {str(n): "missing" for (n,) in world.sql(f"SELECT id FROM items WHERE NOT {where}")}


@pytest.mark.parametrize("drafts", [10, 80])
def test_status_that_drift_took_is_not_left_out_with_the_drafts(world, fill, drafts):
    status = f"CASE WHEN n <= 12 THEN 'backorder' WHEN n > {200 - drafts} THEN 'Draft' ELSE 'shelf ' || n % 2 END"
    fill("status text", status, where="status ~ 'shelf'")

    assert init(world, "items").differences() == dict.fromkeys(map(str, range(1, 13)), "missing")


def test_condition_that_may_be_drift_is_written_as_a_comment_that_can_be_switched_on(world, fill):
    fill("status text", "CASE WHEN n % 12 = 0 THEN 'staff''s' ELSE 'open' END", where="status = 'open'")
    written = init(world, "items")

    (written.folder / "query.sql").write_text(written.query.replace("-- WHERE", "WHERE"))

    assert written.differences() == {}


def test_index_without_sequence_numbers_is_sampled(world, fill, engine):  # noqa: F811
    fill(count=20, where="id > 1")
    engine.hook = Fault("POST .*/_search", refuse(400, "illegal_argument_exception"), having="_seq_no")

    assert init(world, "items").differences() == {"1": "missing"}
    assert engine.hook.hits


@pytest.mark.parametrize("field", ["kind", "type"])
def test_documents_of_deleted_rows_get_no_filter_from_the_value_that_they_share(world, fill, field):
    fill(
        "kind text",
        "CASE WHEN n > 185 THEN 'old' ELSE 'new' END",
        document=f"'name', name, '{field}', kind, 'x', kind || 1",
    )
    world.sql("DELETE FROM items WHERE kind = 'old'")

    assert init(world, "items").differences() == dict.fromkeys(map(str, range(186, 201)), "extra")


def test_few_documents_of_another_table_are_told_by_their_type_and_their_fields(world, shop, fill):
    fill(document="'name', name, 'type', 'item'")
    world.sql("DELETE FROM items WHERE id = 5")
    shop.put({str(n): {"type": "maker", "country": "PL"} for n in range(901, 905)})

    assert init(world, "items").differences() == {"5": "extra"}


def test_enum_that_is_named_like_a_foreign_key_is_not_joined(world, fill):
    world.sql("CREATE TYPE code AS ENUM ('eur'); CREATE TABLE currencies (code text PRIMARY KEY)")
    fill("currency_id code", "'eur'", count=20, document="'name', name, 'slug', lower(name)")

    assert init(world, "items").unchecked == ["slug"]


def test_stale_label_of_a_whole_value_is_not_learnt(world, fill):
    fill("size int", "n % 2", document="'name', name, 'size', (ARRAY['small', 'large'])[size + 1]")
    world.sql("UPDATE items SET size = 2 WHERE id <= 12")

    assert init(world, "items").differences() == {str(n): {"size"} for n in range(1, 13)}


def test_stale_copy_of_a_column_is_never_taken_for_it(world, fill):
    fill("sort_name text", "'Item ' || n", document="'name', name, 'heading', name, 'other', name")
    world.sql("ALTER TABLE items ADD a text, ADD b text; UPDATE items SET a = name, b = name")
    world.sql("UPDATE items SET name = 'New', a = 'New' WHERE id <= 5")
    beside_its_twin = init(world, "items")
    world.sql("ALTER TABLE items DROP name, DROP sort_name")
    alone = init(world, "items", None, "--out", "alone")

    assert beside_its_twin.sql == "SELECT t.id, t.name, t.name AS heading, t.name AS other FROM items t"
    assert alone.unchecked == ["heading", "name", "other"]
    assert "heading is like both b and a" in alone.query


def test_column_that_its_mapping_spoils_is_selected_so_that_compare_reports_it(world, shop):
    world.sql(ITEMS.format(columns=", price numeric", values=", n + 0.5", count=20))
    shop.create(mappings={"properties": {"price": {"type": "long"}}})
    shop.put({str(n): {"name": f"Item {n}", "price": n + 0.5} for n in range(1, 21)})

    assert init(world, "items").unchecked == []


@pytest.mark.slow
def test_json_column_and_sorted_array_are_compared_whole(world, fill):
    values = "json_build_object('key' || n, n), ARRAY['z', 'a' || n]"
    fill("extra jsonb, tags text[]", values, count=50, document="'extra', extra, 'tags', ARRAY[tags[2], tags[1]]")
    world.sql("UPDATE items SET extra = '{}' WHERE id = 1; UPDATE items SET tags = '{z}' WHERE id = 2")

    assert init(world, "items").differences() == {"1": {"extra"}, "2": {"tags"}}


@pytest.mark.slow
def test_rare_label_condition_and_type_that_a_sample_misses_are_found(world, shop, fill):
    document = "'name', name, 'size', (ARRAY['small', 'large', 'huge'])[size + 1], '_class', 'Item'"
    values = "CASE WHEN n % 9000 = 1 THEN 2 ELSE n % 2 END, CASE WHEN n % 7000 = 0 THEN now() END"
    fill("size int, deleted_at timestamptz", values, count=30_000, document=document, where="deleted_at IS NULL")
    world.sql("CREATE TABLE makers AS SELECT n AS id, 'Maker ' || n AS name FROM generate_series(1, 4) n")
    shop.put({f"maker.{n}": {"name": f"Maker {n}", "_class": "Maker"} for n in range(1, 5)})

    assert init(world, "items").differences() == {}
    assert init(world, "makers", None, "--out", "makers").differences() == {}


@pytest.mark.slow
def test_large_documents_make_a_smaller_sample(world, fill):
    fill("body text", "repeat(md5(n::text), 4000)", count=300, document="'name', name, 'content', body")
    world.sql("UPDATE items SET body = 'New' WHERE id = 1")

    written = init(world, "items")

    assert "of 300 sampled documents" not in written.query
    assert written.differences() == {"1": {"content"}}


def test_large_column_that_the_index_lacks_leaves_the_sample_whole(world, fill):
    fill("body text", "repeat(md5(n::text), 2000)")

    assert "By name: 200 of 200 agree" in init(world, "items").query
