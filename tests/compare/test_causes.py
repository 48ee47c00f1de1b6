import html
import random
import re
import sys
import tracemalloc
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest

from tests.support.causes import INTEGER, PRICE, TEXT, TIME, Table
from updater.causes import finder
from updater.causes.cause import Cause, Causes, Difference
from updater.causes.clues import clues, examine
from updater.database.types import column_type
from updater.values.equality import rule_for
from updater.values.types import CompareOptions
from updater.words import Words

WORDS = Words("product", "products", "the shop")
STATES = ["new", "paid", "sent"]
COLUMNS = {
    "name": TEXT,
    "owner": TEXT,
    "state": TEXT,
    "active": column_type("bool"),
    "stock": INTEGER,
    "price": PRICE,
    "sold": TIME,
    "tags": column_type("array", None, "text"),
}


def shop(keys=range(1, 801), seed=1):
    rng = random.Random(seed)
    rows = {
        key: {
            "name": f"{'Ż' * rng.randrange(9)}ółw & {rng.randrange(9999)} {'a' * rng.randint(1, 9)} and the old moles",
            "owner": rng.choice(["KretFanNew", "Ann", "Bob", "Cy"]),
            "state": rng.choice(STATES),
            "active": rng.random() < 0.5,
            "stock": rng.randrange(3000),
            "price": Decimal(rng.randrange(100, 99999)).scaleb(-2),
            "sold": datetime.fromtimestamp(rng.uniform(1e9, 2e9), UTC).isoformat(),
            "tags": [f"R&D{rng.randrange(99)}", "b", "c"],
        }
        for key in keys
    }
    return Table(COLUMNS, rows, rng)


def sentences(table, previous=None):
    counts = Counter(cause for _, cause in table.labelled(previous))
    return [cause.summary(count, WORDS) for cause, count in counts.most_common()]


def kinds(table, previous=None):
    return Counter((cause.kind, cause.field) for _, cause in table.labelled(previous))


def millis(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def stall(table, count):
    for key in table.latest(count):
        table.change("stalled", key, "stock", lambda value: value + table.rng.randint(1, 200))


@pytest.mark.parametrize(
    ("field", "change", "fault"),
    [
        ("name", html.escape, "HTML- or URL-escaped once more than in the database"),
        ("name", quote, "HTML- or URL-escaped once more than in the database"),
        ("tags", lambda tags: list(map(html.escape, tags)), "HTML- or URL-escaped once more than in the database"),
        ("name", lambda text: text.encode().decode("cp1252", "replace"), "garbled by a wrong character set"),
        ("name", lambda text: text.encode("iso8859-2").decode("latin-1"), "garbled by a wrong character set"),
        ("name", lambda text: text.encode("latin-1", "replace").decode("latin-1"), "garbled by a wrong character set"),
        ("name", str.upper, "differing only in letter case"),
        (
            "name",
            lambda text: text.replace(" ", "\xa0") + "\u200b",
            "differing only in white space or invisible characters",
        ),
        ("name", lambda text: "", "empty or absent in the shop"),
        ("name", lambda text: text[:24], "cut short at 24 characters"),
        ("name", lambda text: text[:24].rstrip(), "cut short at 24 characters"),
        ("name", lambda text: text[:21] + "...", "cut short at 24 characters"),
        ("name", lambda text: text.encode()[:21].decode(errors="ignore"), "cut short at 21 bytes"),
        ("tags", lambda tags: tags[:2], "cut short at 2 items"),
        ("stock", lambda value: value - 1, "lower by 1 than in the database"),
        ("price", lambda value: float(value) + 0.1, "higher by 0.1 than in the database"),
        ("sold", lambda text: millis(text) - 3_600_000, "1 hour earlier than in the database"),
        ("sold", lambda text: millis(text) // 1000 + 19_800, "5 hours 30 minutes later than in the database"),
        ("stock", lambda value: round(value * 1.609), "multiplied by 1.609 in the shop"),
        ("stock", lambda value: int(value * 0.62), "multiplied by 0.62 in the shop"),
        ("price", lambda value: int(value * 100), "multiplied by 100 in the shop"),
        ("price", lambda value: -value, "multiplied by -1 in the shop"),
        ("stock", lambda value: round(value, -1), "rounded to a multiple of 10"),
        ("stock", lambda value: round(value / 50) * 50, "rounded to a multiple of 50"),
        ("price", int, "rounded to a whole number"),
        ("price", lambda value: round(value, 1), "rounded to 1 decimal place"),
        ("sold", lambda text: text[:10], "rounded to a whole day"),
    ],
)
def test_a_fault_is_named_with_its_amount(field, change, fault):
    table = shop(range(100))
    table.plant("", field, change, 40)
    assert sentences(table) == [f"40 products have {field} {fault}."]
    assert table.find().causes[0].summary(1, WORDS, "label") == f"1 product has label {fault}."


def test_five_clear_cases_are_a_cause_and_three_are_not():
    table = shop(range(10))
    table.plant("", "name", html.escape, 3)
    assert sentences(table) == ["3 products differ in name, with no pattern found."]
    table.plant("", "name", html.escape, 2)
    assert kinds(table) == {("escaped", "name"): 5}


def test_one_renamed_value_is_not_taken_for_a_cut():
    table = shop()
    table.plant("", "owner", lambda owner: owner.removesuffix("New"), 90)
    table.plant("", "owner", lambda owner: None if owner == "Ann" else owner, 20)
    assert sentences(table) == [
        '90 products have owner "KretFan" where the database has "KretFanNew".',
        "20 products have owner empty or absent in the shop.",
    ]


def test_many_values_that_are_cut_to_the_same_start_are_a_cut():
    names = [f"Travelling mole of the far north no. {number}" for number in range(40)]
    differences = [
        Difference(key, "name", "different", None, None, clues(name, name[:24], TEXT), name, name[:24])
        for key, name in enumerate(names)
    ]

    assert [cause.clue for cause in finder.CauseFinder().find(lambda: differences).causes] == ["truncated:24"]


def test_an_ending_that_the_database_has_added_is_not_taken_for_a_cut():
    table = Table({"name": TEXT}, {key: {"name": f"Mole {key} (lost)"} for key in range(1000)})
    table.plant("", "name", lambda name: name.removesuffix(" (lost)"), 100)
    assert kinds(table) == {("other", "name"): 100}


def test_different_amounts_are_different_causes():
    table = shop()
    for hours, count in ((1, 60), (2, 50)):
        table.plant("", "sold", lambda text, hours=hours: millis(text) + hours * 3_600_000, count)
    for length, count in ((24, 40), (25, 30)):
        table.plant("", "name", lambda text, length=length: text[:length], count)
    assert sorted(Counter(cause.id for _, cause in table.labelled()).values()) == [30, 40, 50, 60]


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("active", lambda rng, value: not value),
        ("state", lambda rng, value: rng.choice(STATES)),
        ("stock", lambda rng, value: value + rng.choice([-1, 1])),
        ("stock", lambda rng, value: value + rng.randint(1, 3)),
        ("stock", lambda rng, value: value + rng.randint(-9, 9)),
        ("stock", lambda rng, value: value + int(rng.expovariate(0.4))),
        ("stock", lambda rng, value: round(value * rng.uniform(1.1, 1.3))),
        ("price", lambda rng, value: value + rng.randint(1, 9) * 10),
        ("sold", lambda rng, text: millis(text) + rng.randint(1, 12) * 3_600_000),
        ("name", lambda rng, text: text[: rng.randint(5, 25)]),
    ],
)
def test_random_changes_have_no_cause(field, change):
    for count in (8, 30, 300):
        table = shop(range(300), seed=count)
        table.plant("", field, lambda value, rng=table.rng: change(rng, value), count)
        assert kinds(table).keys() == {("other", field)}, count


def test_a_pair_that_dominates_a_column_of_few_values_is_a_cause():
    table = shop()
    table.plant("", "state", lambda state: "new" if state == "paid" else state, 100)
    table.plant("", "state", lambda state: table.rng.choice(STATES), 30)
    assert [(cause.mirror, cause.database) for cause in table.find().causes] == [("new", "paid")]


def test_random_flips_of_a_boolean_that_is_nearly_always_true_have_no_cause():
    def table(seed):
        rng = random.Random(seed)
        rows = {key: {"active": rng.random() < 0.97} for key in range(2000)}
        return Table({"active": COLUMNS["active"]}, rows, rng)

    for seed, count in enumerate((6, 20, 60, 100, 400)):
        flipped = table(seed)
        flipped.plant("", "active", lambda value: not value, count)
        assert kinds(flipped) == {("other", "active"): count}
    for wrong, count in ((True, 10), (False, 1000)):
        stuck = table(0)
        stuck.plant("", "active", lambda value, wrong=wrong: wrong, count)
        assert kinds(stuck) == {("same-change", "active"): count}


def test_one_value_in_place_of_many_is_a_constant():
    table = shop()
    table.plant("", "name", lambda name: "__debezium_unavailable_value", 30)
    table.plant("", "owner", lambda owner: "n/a", 25)
    table.plant("", "stock", lambda stock: 0, 20)
    table.plant("", "stock", lambda stock: table.rng.randrange(1, 3000), 10)
    assert sentences(table) == [
        '30 products have name "__debezium_unavailable_value" where the database has many different values.',
        '25 products have owner "n/a" where the database has many different values.',
        '20 products have stock "0" where the database has many different values.',
        "10 products differ in stock, with no pattern found.",
    ]


def test_a_pair_keeps_its_cause_when_a_constant_would_take_it_over():
    table = shop()
    table.plant("", "owner", lambda owner: "n/a" if owner == "Ann" else owner, 20)
    before = table.find()
    table.plant("", "owner", lambda owner: owner if owner == "Ann" else "n/a", 30)
    assert kinds(table, before) == {("same-change", "owner"): 20, ("constant", "owner"): 30}


def test_the_same_items_in_another_order_are_reordered():
    table = shop()
    table.plant("", "tags", lambda tags: tags[::-1], 3)
    option = '"compare": {"tags": {"order": false}}'
    assert sentences(table) == [f"3 products have tags in another order. To allow that, add {option} to dataset.json."]


def albums():
    rows = {
        key: {"album": {"title": f"T{key}", "artist": {"name": "Prince"}, "songs": [{"n": key}, {"n": key * 7 + 50}]}}
        for key in range(100)
    }
    return Table({"album": column_type("jsonb")}, rows)


def test_a_cause_inside_an_object_or_a_list_is_named_by_its_path():
    table = albums()
    table.plant("", "album", lambda album: album | {"artist": {"name": "TAFKAP"}}, 20)
    table.plant("", "album", lambda album: album | {"songs": [{"n": song["n"] + 40} for song in album["songs"]]}, 10)
    assert sentences(table) == [
        '20 products have album.artist.name "TAFKAP" where the database has "Prince".',
        "10 products have album.songs.n higher by 40 than in the database.",
    ]


def test_a_path_never_takes_a_record_that_also_differs_elsewhere():
    table = albums()
    for key in range(20):
        changes = {"artist": {"name": "TAFKAP"}} | ({"title": "?"} if key == 0 else {})
        table.change("", key, "album", lambda album, changes=changes: album | changes)
    assert kinds(table) == {("same-change", "album.artist.name"): 19, ("other", "album"): 1}


def test_only_a_right_source_has_the_cause_mapping():
    short = rule_for(TEXT, CompareOptions(), {"type": "keyword", "ignore_above": 3})
    assert examine(short, "abcd", "abcd").clues == ("mapping:keyword with ignore_above 3",)
    for database, mirror in (("abcd", "abce"), ("", None), (None, "")):
        assert examine(short, database, mirror).clues[0].startswith("same-change")
    lines = rule_for(column_type("jsonb"), CompareOptions(), {"properties": {"price": {"type": "long"}}})
    many = [{"price": Decimal("9.99")}] * 50
    assert examine(lines, many, many) == (".price", ("mapping:long",), "9.99", "9.99 (indexed as 9)")
    assert examine(lines, many, [*many[1:], {"price": 1}]).path == ""


def test_a_summary_without_values_quotes_none():
    table = drifted([f"secret{number:03}" for number in range(800)])
    table.plant("", "name", lambda name: "secret", 20)
    mapping = Cause("", "mapping", "price", "mapping:long", "9.99", "9.99 (indexed as 9)")
    causes = [cause for cause in table.find().causes if cause.kind not in ("stalled", "scaled")]
    assert {"id-range", "same-change", "constant"} <= {cause.kind for cause in causes}
    assert not re.search(
        "secret|KretFan|9", " ".join(c.summary(2, WORDS, with_values=False) for c in [*causes, mapping])
    )


@pytest.mark.parametrize("marks", ["", "'", '"', "'\""])
def test_long_texts_have_the_clues_of_short_ones(marks):
    padding = f"żółw{marks} 😀\n" * 9000
    database, mirror = f"{padding}R&D{padding}", f"{padding}R&amp;D{padding}"
    pair = "same-change:" + xxh3_64_hexdigest(ascii((database, mirror)).encode())
    assert clues(database, mirror, TEXT) == (pair, "escaped")


def test_the_clues_of_a_huge_text_take_less_than_twice_its_memory():
    database = "żółw and mole " * 100_000
    for mirror in (database.upper(), database[:-1], database + "x", f"x{database}"):
        tracemalloc.start()
        examine(rule_for(TEXT, CompareOptions()), database, mirror)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2.1 * sys.getsizeof(database)


def test_a_run_of_text_keys_ends_at_its_last_missing_row_when_a_row_behind_it_has_vanished():
    keys = [f"k{number:03}" for number in range(100)]
    verdicts = dict.fromkeys(range(40, 60), "missing") | {60: "extra"}
    differences = [Difference(keys[at], "presence", each, None, at, (), "", "") for at, each in verdicts.items()]
    search = finder.CauseFinder()
    search.add_rows(keys, [None] * len(keys))
    assert [(cause.first, cause.last, cause.size) for cause in search.find(lambda: differences).causes] == [
        ("k040", "k059", 20)
    ]


def test_a_stall_names_its_time():
    table = shop(range(100))
    table.changed_at = {key: 1_765_980_000 + 600 + (key - 80) * 3600 for key in table.rows}
    stall(table, 20)
    assert sentences(table) == ["20 products have stock out of date: all changed after 17 December 2025 14:00 UTC."]


def test_a_stall_spans_fields_and_presence_and_takes_the_patterns_that_it_makes():
    table = shop()
    table.plant("escaped", "name", html.escape, 200)
    table.plant("rounded", "price", int, 800)
    for place, key in enumerate(table.latest(120)):
        if place % 3 == 0 or table.rows[key]["state"] == "new":
            table.change("stalled", key, "stock", lambda value: value + table.rng.randint(1, 200))
        elif place % 3 == 1:
            table.change("stalled", key, "state", lambda state: "new")
        else:
            table.lose("stalled", [key])
    assert [(planted, cause) for planted, cause in table.labelled() if planted != cause.kind] == []
    assert len({cause.after for cause in table.find().causes if cause.kind == "stalled"}) == 1


def test_half_of_the_latest_rows_are_no_stall():
    table = shop()
    for key in table.latest(200)[::2]:
        table.change("", key, "stock", lambda value: table.rng.randrange(3000))
    assert kinds(table).keys() == {("other", "stock")}


def test_a_fault_in_every_recent_row_keeps_its_own_name():
    table = shop()
    for key in table.latest(50):
        table.change("", key, "sold", lambda text: millis(text) + 3_600_000)
    assert kinds(table) == {("offset", "sold"): 50}


def test_the_newest_rows_missing_are_a_stall_and_older_ones_a_range():
    table = shop()
    table.changed_at = {key: 1_765_000_000 + key * 100 for key in table.rows}
    table.lose("", [*range(100, 130), *range(751, 801)])
    assert kinds(table) == {("stalled", "presence"): 50, ("id-range", "presence"): 30}


@pytest.mark.parametrize("step", [3, 10**12])
def test_a_range_goes_on_over_gaps_in_the_keys_and_a_few_survivors(step):
    keys = [number * step for number in range(800)]
    table = shop(random.Random(1).sample(keys, len(keys)))
    table.lose("", [*keys[100:130], *keys[131:161], keys[400], keys[402]])
    table.add_extra("", [*range(900 * step, 920 * step, step), 5 * step + 1, 2000 * step])
    assert sentences(table) == [
        f"60 products are missing from the shop, in the run of ids from {100 * step} to {160 * step}.",
        f"20 products are only in the shop, in the run of ids from {900 * step} to {919 * step}.",
        "4 products are missing or extra, with no pattern found.",
    ]


def test_a_range_of_extra_keys_is_found_between_the_ends_of_bigint():
    table = shop(range(100))
    table.add_extra("", [-(2**63), *range(2**63 - 20, 2**63)])
    assert [(cause.first, cause.last) for cause in table.find().causes] == [(2**63 - 20, 2**63 - 1)]


def test_scattered_missing_and_extra_records_are_no_range():
    for count in (20, 400, 720):
        table = shop()
        table.lose("", table.rng.sample(list(table.rows), count))
        table.add_extra("", table.rng.sample(range(1000, 3000), count))
        assert table.find().causes == [], count


def test_a_range_of_text_keys_follows_the_order_of_the_database():
    keys = sorted((f"{letter}{number:02}" for letter in "aBcD" for number in range(50)), key=str.lower)
    table = shop(keys)
    table.lose("", keys[40:60])
    assert sentences(table) == ['20 products are missing from the shop, in the run of ids from "a40" to "B09".']


def drifted(keys=range(1, 801)):
    table = shop(keys)
    table.lose("", list(table.rows)[100:140])
    stall(table, 60)
    table.plant("", "price", lambda value: round(float(value) * 1.234567, 2), 40)
    table.plant("", "owner", lambda owner: owner.removesuffix("New"), 40)
    return table


@pytest.mark.parametrize("keys", [range(1, 801), [f"k{number:03}" for number in range(800)]], ids=["integer", "text"])
def test_causes_keep_their_ids_while_they_shift_and_their_last_records_while_they_heal(keys):
    table = drifted(keys)
    before = msgspec.json.decode(msgspec.json.encode(table.find()), type=Causes)
    ids = {cause.id for cause in before.causes}
    table.heal([*list(table.rows)[100:110], *table.latest(60)[:10]])
    shifted = table.find(before)
    assert {cause.id for cause in shifted.causes} == ids
    last = {shifted.of(difference).id: difference.key for difference in table.differences()}
    table.heal(set(table.rows) - set(last.values()))
    assert table.find().causes == []
    assert {cause.id for _, cause in table.labelled(shifted)} == ids
    table.heal(table.rows)
    assert table.find(shifted).causes == []


def test_a_stall_takes_later_changes_until_it_has_ended():
    table = shop()
    stall(table, 60)
    later = Difference(1, "stock", "different", 1.9e9, None, (), "1", "2")
    during = table.find()
    table.heal(table.latest(58))
    assert (during.of(later).kind, table.find(during).of(later).kind) == ("stalled", "other")


def test_a_small_cause_is_found_beside_one_that_fills_the_sample(monkeypatch):
    monkeypatch.setattr(finder, "SAMPLE_SIZE", 60)
    table = shop()
    table.plant("", "name", html.escape, 6)
    table.plant("", "name", str.upper, 790)
    assert kinds(table) == {("case", "name"): 790, ("escaped", "name"): 6}


@given(st.text(min_size=1))
@settings(max_examples=40)
def test_any_field_has_an_other_with_a_safe_id(field):
    cause = Causes().of(Difference(1, field, "different", None, None, (), "", ""))
    assert re.fullmatch(r"[\w.-]+", cause.id, re.ASCII)
    assert Causes().get(cause.id) == cause
    assert Causes().get("escaped-name") is None


VALUES = st.none() | st.booleans() | st.integers() | st.decimals() | st.floats() | st.text() | st.lists(st.text())


@given(VALUES, VALUES)
@settings(max_examples=100)
def test_any_two_values_have_clues_that_the_finder_can_read(database, mirror):
    found = [clues(database, mirror, column) for column in COLUMNS.values()]
    differences = [
        Difference(key, "f", "different", None, None, some, str(database), str(mirror))
        for key, some in enumerate(found * 5)
    ]
    causes = finder.CauseFinder().find(lambda: differences)
    assert all(causes.of(difference).summary(2, WORDS).startswith("2 products ") for difference in differences)
