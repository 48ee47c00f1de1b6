import json
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from updater.causes.clues import examine
from updater.database.types import column_type
from updater.values.equality import rule_for
from updater.values.parsing import parse_json
from updater.values.showing import shown, shown_pair
from updater.values.types import CompareOptions

CASES = Path(__file__).parents[1] / "cases"
NOON = "2024-03-01T12:00:00.123756+00:00"
TEXTS = column_type("_text", None, "text")
PRICE = column_type("numeric", 2)
TYPES = (
    "int4 int8 numeric float4 float8 money bool date time timetz timestamp timestamptz interval uuid bpchar text "
    "citext jsonb bytea inet mood int4range daterange point vector"
)
COLUMNS = [PRICE, TEXTS, *map(column_type, TYPES.split())]


def equal(column, database, mirror, from_csv=False, mapping=None, is_synthetic=False, **options):
    column = column_type(column) if isinstance(column, str) else column
    rule = rule_for(column, CompareOptions(**options), mapping, from_csv=from_csv, is_synthetic=is_synthetic)
    # The fast path takes a trusted value for equal to its own JSON.
    assert (rule.trusts and not rule.trusts(database)) or rule.equal(database, database)
    return rule.equal(database, mirror)


@pytest.fixture
def read(database_url):
    """Gives a literal's column type, its value as a roll reads it, and its text as COPY writes it."""
    with closing(psycopg2.connect(database_url)) as connection, connection.cursor() as cursor:

        def read(sql_type, literal):
            cursor.execute(
                f"SELECT NULL::{sql_type}, to_json(v)::text, format('%%s', v), typname "
                f"FROM (SELECT %s::{sql_type} AS v) AS one JOIN pg_type ON oid = pg_typeof(v)",
                [literal],
            )
            _, value, text, name = cursor.fetchone()
            scale = cursor.description[0].scale if "," in sql_type else None
            column = column_type(name, scale, name[1:] if name[0] == "_" else None)
            return column, value and parse_json(value), text

        yield read


@pytest.mark.parametrize("name", ["values.json", "mapped-values.json"])
def test_values_from_postgresql_are_equal_as_the_cases_say(read, name):
    text = (CASES / name).read_text()
    for case in [*json.loads(text), *parse_json(text)]:
        column, value, _ = read(case["type"], case["database"])
        assert equal(column, value, case["mirror"], mapping=case.get("mapping")) is case["equal"], case


def test_a_value_equals_its_own_text_from_postgresql_and_no_other(read):
    for sql_type, *literals in [
        ("numeric", "NaN", "1e30", "-0.50"),
        ("float8", "Infinity", "-Infinity", "1e-300", "0"),
        ("money", "-1200.75", "1200.75"),
        ("bool", "true", "false"),
        ("timestamptz", "2024-03-01 10:00:00.5+01", "1900-01-01", "infinity", "-infinity"),
        ("timestamptz", "0044-03-15 10:00 BC", "0044-03-15 10:00", "12024-03-01"),
        ("timetz", "10:00+01", "10:00+02"),
        ("interval", "1 year 2 mons -3 days 04:05:06.5", "-1 hour", "1 hour"),
        ("bytea", "\\x00ff", "\\x00"),
        ("text[]", '{"a,b","say \\"hi\\"",NULL,"NULL",""," x","b\\\\s"}', "{{a,b},{c,d}}", "{a,b,c,d}", "{}"),
        ("int4range", "[1,5)", "[1,6)", "(,5)", "empty"),
        ("tstzrange", "[2024-03-01,2024-03-02)", "[2024-03-01,2024-03-02]", "[2024-03-01,)"),
        ("point", "(1,2)", "(2,1)"),
        ("bool[]", "{t,f}", "{f,t}"),
        ("timestamptz[]", '{"2024-03-01 10:00+00"}', '{"2024-03-01 11:00+00"}'),
        ("jsonb", '{"a": [1, true]}', '{"a": [1, 1]}', '"a"', "1"),
    ]:
        values = [read(sql_type, literal) for literal in literals]
        for column, value, own_text in values:
            for _, _, text in values:
                assert equal(column, value, text, from_csv=True) is (text == own_text), (sql_type, value, text)


@pytest.mark.parametrize(
    ("column", "database", "same", "different"),
    [
        (
            "int4",
            1,
            [[1], "1", " +1 ", Decimal("1.0")],
            [True, [1, 1], [], "0_1", "١", Decimal("1.001"), "1e999999999"],
        ),
        ("bool", True, [1, "TRUE", [True]], [2, "", "maybe", 0]),
        (PRICE, Decimal("19.99"), [19.989999771118164, 19.990000000001], [19.991, 19.9901, "NaN"]),
        (PRICE, Decimal("12345678901234567.89"), ["12345678901234567.89"], [12345678901234567.89]),
        ("numeric", Decimal("0.33333333333333333333"), [1 / 3], [0.333333, "0.33333333333333333334"]),
        ("float4", Decimal("16.777"), [16.777000427246094], [16.77701, 1e300]),
        ("float8", Decimal("0.3"), [0.1 + 0.2], [0.3000000001]),
        ("money", "-$1,200.75", [-1200.75, "-1200.750"], [1200.75]),
        (
            "timestamptz",
            NOON,
            ["2024-03-01T12:00:00.124Z", "2024-03-01T12:00:00Z", "2024/03/01 12:00:00", "2024-03-01 12:00:00 UTC"],
            ["2024-03-01T12:00:00.122Z", "2024-03-01T12:00:00.000Z", "2024-03-01T12:00:01Z", "2024-03-01", "2024Z"],
        ),
        ("timestamptz", NOON, [1709294400, "1709294400123", 1709294400.124], [1709294400000, 1709294401, True]),
        (column_type("timestamp", 0), "2024-03-01T12:00:01", ["2024-03-01T12:00:00.7Z"], ["2024-03-01T12:00:00.2Z"]),
        ("date", "2024-03-01", ["2024-03-01T00:00:00+01:00", 1709251200000], ["2024-02-29T23:00:00Z", 1709251200001]),
        ("time", "10:00:00.123456", ["10:00:00.123", "10:00:00"], ["10:00:01"]),
        ("time", "10:00:00", ["2000-01-01T10:00:00.000Z", "1970-01-01T10:00:00+00:00"], ["2000-01-01T10:00:01.000Z"]),
        ("time", "02:00:00", ["1999-12-31T21:00:00.000-05:00"], ["2000-01-01T21:00:00.000-05:00"]),
        ("interval", "1 day 02:00:00", ["1 02:00:00", "1 day, 2:00:00"], ["2 02:00:00", "-1 02:00:00"]),
        ("interval", "1 day 02:00:00", ["P1DT2H", "PT26H", 93600], ["P1D", ""]),
        ("bytea", "\\x00ff", ["AP8=", "00FF"], ["AP4="]),
        ("inet", "2001:db8::1", ["2001:0DB8:0::1/128"], ["2001:db8::2"]),
        ("citext", "Straße", ["STRASSE"], ["Strase"]),
        ("text", "true", [True, ["true"]], [1, {"true": 1}]),
        ("text", '["a","b"]', [], [["a", "b"]]),
        ("text", None, [[], [None], {}, {"id": None}], ["", 0, False, {"id": 0}]),
        (TEXTS, ["{a}"], ["{a}"], ["a", None, '["{a}"]']),
        (TEXTS, ["red", "blue"], [], ["{red,blue}", '["red","blue"]']),
        ("numeric", Decimal("1.000000000000009"), [], [1, "1", 1.0000000000001]),
        ("numeric", Decimal("1.00000000000000001"), [1.0], ["1"]),
        ("numeric", Decimal("0.12345678901234567"), [0.12345678901234566, "0.123456789012346"], [0.1234567890123]),
        ("date", "2017-09-15", [17424, "2017-09-15Z"], [17425]),
        ("time", "10:00:00.5", [36000500000, 36000500], [36000600000]),
        ("timestamp", "2024-03-01T12:00:00.123756", [1709294400123756, 1709294400123756000], [1709294400123757]),
        ("interval", "1 mon 00:00:01", [2629801000000], [2629802000000]),
        (
            "int4range",
            "[2,6)",
            [{"gte": 2, "lte": 5}, {"gt": 1, "lt": "6"}, "[2,5]"],
            [{"gte": 2}, {"gt": 2, "lt": 6}, {"gte": 2, "lt": 6, "x": 1}, None],
        ),
        ("int4range", "(,6)", [{"lt": 6}, {"gte": None, "lt": 6}], [{"gte": 0, "lt": 6}]),
        ("int4range", "empty", [None], [{"gte": 0}]),
        ("numrange", "[1.5,2.5)", [{"gte": 1.5, "lt": 2.5}], [{"gte": 1.5, "lte": 2.5}, {"gte": 1.5, "lte": 1.5}]),
        (
            "daterange",
            "[2024-01-01,2024-02-01)",
            [{"gte": "2024-01-01", "lte": "2024-01-31"}, {"gte": "2024-01-01", "lte": "2024-01-31T23:59:59.999Z"}],
            [{"gte": "2024-01-01", "lte": "2024-02-01"}],
        ),
        (
            "tstzrange",
            '["2024-03-01 10:00:00+00",infinity)',
            [{"gte": "2024-03-01T11:00:00+01:00"}, {"gte": 1709287200000}],
            [{"gt": "2024-03-01T10:00:00Z"}],
        ),
        (
            "point",
            "(21.01,52.23)",
            [[21.01, 52.23], "52.23,21.01", "POINT (21.01 52.23)", {"type": "Point", "coordinates": [21.01, 52.23]}],
            [[52.23, 21.01], "21.01,52.23", {"lon": 21.01, "lat": 52.2300001}],
        ),
        ("vector", "[0.1,1.5]", [[0.1, 1.5], [0.10000000149011612, 1.5]], [[1.5, 0.1], [0.1], [0.1001, 1.5]]),
        (column_type("_int4", None, "int4"), [1, 0], [["1", 0.0]], [[True, False], [1]]),
        ("jsonb", {"a": 1, "b": None}, [{"a": 1.0}, '{"a":1}'], [{"a": True}, {"a": "1"}, {}, "{"]),
        ("address", {"zip": "01234"}, [{"zip": "01234"}], [{"zip": 1234}]),
    ],
)
def test_the_type_decides_what_is_equal(column, database, same, different):
    assert [mirror for mirror in same if not equal(column, database, mirror)] == []
    assert [mirror for mirror in different if equal(column, database, mirror)] == []


LONG, SHORT_KEYWORD = {"type": "long"}, {"type": "keyword", "ignore_above": 3}
TENTHS = {"type": "scaled_float", "scaling_factor": 10}
ALBUM = {"properties": {"price": LONG, "out": {"type": "date"}, "artist": {"properties": {"name": SHORT_KEYWORD}}}}


@pytest.mark.parametrize(
    ("column", "mapping", "database", "same", "different"),
    [
        ("int4", LONG, 3, [3.0, "3"], [2.9999999999999996]),
        ("text", LONG, "9.5", [], ["9.5"]),
        ("text", SHORT_KEYWORD, "ééé", ["ééé"], []),
        ("text", SHORT_KEYWORD, "😀😀", [], ["😀😀"]),
        ("text", SHORT_KEYWORD | {"index": False, "doc_values": False}, "abcd", ["abcd"], []),
        (TEXTS, SHORT_KEYWORD, ["a", "abcd"], [], [["a", "abcd"]]),
        (PRICE, TENTHS, Decimal("19.99"), [], [19.99, 20]),
        ("float8", TENTHS, Decimal("19.99"), [19.99], [19.98]),
        ("bool", {"type": "boolean", "ignore_malformed": True}, True, ["true"], ["t", 1]),
        ("inet", {"type": "ip", "ignore_malformed": True}, "10.0.0.1/24", [], ["10.0.0.1/24"]),
        ("point", {"type": "geo_point", "ignore_malformed": True}, "(1,2)", [[1, 2]], ["(1,2)"]),
        ("point", {"type": "xy_point"}, "(1,2)", ["1,2", {"x": 1, "y": 2}], ["2,1"]),
        ("timestamptz", {"type": "date", "ignore_malformed": True}, "infinity", [], ["infinity"]),
        ("text", SHORT_KEYWORD | {"type": "wildcard"}, "abcd", [], ["abcd"]),
        ("date", {"type": "date", "format": "dateOptionalTime||basicDate"}, "2024-03-01", ["2024-3-1"], ["2024-3-2"]),
        ("time", {"type": "date"}, "10:00:00", ["2000-01-01T10:00:00.000Z"], ["2000-01-02T10:00:00.000Z"]),
        ("time", {"type": "date", "format": "HH:mm"}, "10:11:00", ["10:11"], ["10:12"]),
        ("text", {"type": "constant_keyword", "value": "book"}, "book", [None, "book"], []),
        ("text", {"type": "constant_keyword", "value": "book"}, "film", [], [None, "book"]),
        ("text", {"type": "constant_keyword", "value": "book"}, None, [], [None]),
        ("int4range", {"type": "integer_range"}, None, [None], [{}]),
        ("numrange", {"type": "long_range"}, "[1.5,3)", [], [{"gte": 1.5, "lt": 3}]),
        (
            "daterange",
            {"type": "date_range", "format": "dd/MM/yyyy"},
            "[2024-01-02,)",
            [{"gte": "02/01/2024"}],
            [{"gte": "01/02/2024"}],
        ),
        (
            column_type("_float8", None, "float8"),
            {"type": "dense_vector"},
            [Decimal("0.123456789")],
            [[0.12345679]],
            [],
        ),
        ("jsonb", ALBUM, {"price": 9}, [{"price": "9"}, [{"price": [9], "artist": {}}]], [{"price": 8}]),
        ("jsonb", ALBUM, [{"price": Decimal("9.99")}], [], [[{"price": Decimal("9.99")}]]),
        ("jsonb", ALBUM, {"out": NOON}, [{"out": 1709294400123}], [{"out": 1709294400}]),
        ("jsonb", ALBUM, {"artist": {"name": "ABBA"}}, [], [{"artist": {"name": "ABBA"}}]),
        ("jsonb", ALBUM | {"enabled": False}, {"price": Decimal("9.99")}, [{"price": 9.99}], []),
    ],
)
def test_the_mapping_decides_what_is_equal(column, mapping, database, same, different):
    assert [mirror for mirror in same if not equal(column, database, mirror, mapping=mapping)] == []
    assert [mirror for mirror in different if equal(column, database, mirror, mapping=mapping)] == []


def test_tolerance_includes_its_limit_and_counts_seconds_for_times():
    assert equal(PRICE, Decimal("19.99"), 20.29, tolerance=0.3)
    assert not equal(PRICE, Decimal("19.99"), 20.3, tolerance=0.3)
    assert equal("timestamptz", NOON, "2024-03-01T12:00:02Z", tolerance=2)
    assert not equal("timestamptz", NOON, "2024-03-01T12:00:03Z", tolerance=2)
    assert equal("jsonb", {"a": [1]}, {"a": [1.5]}, tolerance=1)
    assert equal("interval", "00:00:30", 90, tolerance=60)
    assert equal("interval", "01:00:00", 3_630_000_000, tolerance=60)
    assert not equal("interval", "00:00:30", 86400, tolerance=60)


def test_tolerance_does_not_excuse_what_the_mapping_loses_or_what_is_no_number():
    assert equal(PRICE, Decimal("19.99"), Decimal("19.98"), mapping=TENTHS, tolerance=0.02)
    assert not equal(PRICE, Decimal("19.95"), Decimal("19.94"), mapping=TENTHS, tolerance=0.02)
    assert not equal(PRICE, Decimal("NaN"), 1, tolerance=5)
    assert not equal("int4", 1, True, tolerance=5)


def test_without_order_a_list_still_needs_each_item_as_often():
    assert equal(TEXTS, ["a", "B", None], [None, "b", "A"], order=False, ignore_case=True)
    assert not equal(TEXTS, ["a", "a", "b"], ["a", "b", "b"], order=False)
    assert equal("jsonb", {"a": [{"x": 1}, 2]}, {"a": [2, {"x": 1}]}, order=False)


def test_a_csv_cannot_tell_null_from_empty_text():
    for database, mirror in [(None, ""), ("", None), ("  ", None), ("  ", "")]:
        assert equal("bpchar", database, mirror, from_csv=True)
    assert equal(TEXTS, [], "", from_csv=True)
    assert not equal("int4", 0, "", from_csv=True)
    assert not equal("text", " ", None, from_csv=True)


def test_values_are_shown_as_short_plain_text():
    values = [None, True, 1e-7, Decimal("1E+3"), Decimal("44.00"), {"é": [Decimal("1.5"), None]}, Decimal("1e9999")]
    assert list(map(shown, values)) == ["", "true", "0.0000001", "1000", "44.00", '{"é":[1.5,null]}', "1e+9999"]
    assert shown("x" * 256) == "x" * 256
    assert len(shown("x" * 257)) == len(shown(list(range(1000)))) == 256


def test_a_pair_is_shown_where_it_differs():
    assert shown_pair(None, "") == (None, "")
    assert shown_pair({"a": 1}, 2) == ('{"a":1}', "2")
    assert shown_pair("a" + "x" * 300, "b" + "x" * 300) == (shown("a" + "x" * 300), shown("b" + "x" * 300))
    ours, theirs = shown_pair("x" * 9000 + "old" + "y" * 300, "x" * 9000 + "new")
    assert (ours, theirs) == ("…" + "x" * 64 + "old" + "y" * 187 + "…", "…" + "x" * 64 + "new")
    album = {"notes": "x" * 300, "artists": [{"name": "A"}, {"name": "B"}]}
    renamed = album | {"artists": [{"name": "A"}, {"name": "C"}]}
    assert shown_pair(album, renamed) == ("artists[1].name: B", "artists[1].name: C")
    assert shown_pair(list(range(200)), list(range(199))) == ("[199]: 199", "[199]: null")


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from([NOON, "{", "1e99999", "P"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


ANY_RULE = [
    rule_for(column, CompareOptions(order=False), mapping, is_synthetic=mapping is ALBUM)
    for column in COLUMNS
    for mapping in (None, ALBUM, {"type": "date", "ignore_malformed": True}, TENTHS)
]


@settings(max_examples=60)
@given(ANY_JSON, ANY_JSON)
def test_any_two_values_get_an_answer(database, mirror):
    for rule in ANY_RULE:
        assert rule.equal(database, mirror) or examine(rule, database, mirror).path is not None
        assert rule.trusts is None or rule.trusts(database) in (True, False)
    assert len(shown(mirror)) <= 256
