"""The fast path may call a record equal only where the exact rules do."""

import random
from contextlib import closing
from decimal import Decimal

import msgspec
import pytest

from updater.compare.fast_path import Plan, digest_mirror, hash_keys
from updater.compare.profile import OwnRule
from updater.compare.rules import Column, Rules
from updater.database.table import Page
from updater.database.types import column_type
from updater.geokrety.profile import _is_same_name
from updater.geokrety.text import normalise_all_stored
from updater.search.reading import Hit
from updater.spool import Spool
from updater.values.equality import Rule, rule_for
from updater.values.parsing import json_parser, parse_json
from updater.values.spelling import spellings_for
from updater.values.types import CompareOptions

NUMBERS = ["0", "1", "10", "100", "1.0", "1.50", "1.5", "1.51", "-0.0", "1e2", "9.99", "1.000000000000009", "0.1",
           "0.10000000000000000001", "12345678901234567", "12345678901234568"]  # fmt: skip
TEXTS = [
    '"a"',
    '"A"',
    '" a"',
    '"1"',
    '"1.50"',
    '""',
    '"true"',
    '"é"',
    '"\\u00e9"',
    '"a&amp;b"',
    '"a&b"',
    '"a\\nb"',
    '"long text"',
]
TIMES = [f'"2024-03-01T10:00:0{rest}"' for rest in ("0{}", "1{}", "0.5{}", "0.123456{}", "0.123{}", "0.9999{}")]
OTHERS = ["true", "false", "[]", "[1]", '["a"]', '["a", "b"]', '["b","a"]', "{}", '{"a": 1.0}', '{"a":1}', '{"a":true}']
KINDS = [
    ("int8", ["0", "1", "10", "12345678901234567"], [None, {"type": "long"}, {"type": "keyword"}, {"type": "float"}]),
    ("numeric", NUMBERS[:8] + NUMBERS[10:], [None, {"type": "long"}, {"type": "double"}, {"type": "keyword"}]),
    ("text", TEXTS, [None, {"type": "text"}, {"type": "keyword", "ignore_above": 4}]),
    ("bool", ["true", "false"], [None, {"type": "boolean"}]),
    ("jsonb", NUMBERS + TEXTS + OTHERS, [None, {"properties": {"a": {"type": "long"}}}]),
    (
        "timestamptz",
        [*(each.format("+00:00") for each in TIMES), '"infinity"', '"0044-03-15T10:00:00+00:00 BC"'],
        [None, {"type": "date"}, {"type": "long"}, {"type": "keyword"}, {"type": "date", "format": "epoch_second"}],
    ),
    ("timestamp", [each.format("") for each in TIMES], [None, {"type": "date"}, {"type": "date_nanos"}]),
]
ANYTHING = ["null", *NUMBERS, *TEXTS, *OTHERS, *(each.format("Z") for each in TIMES), "1709287200", "1709287200000"]
encode = msgspec.json.Encoder(decimal_format="number").encode


def made_up_column(chance, name):
    """A column, its possible values as JSON, and how an application spells them."""
    type_name, values, mappings = chance.choice(KINDS)
    kind = column_type(type_name)
    options = CompareOptions(tolerance=chance.choice([0, 0, 0.01]), ignore_case=chance.random() < 0.2)
    own = OwnRule(Rule(_is_same_name), normalise_all_stored) if type_name == "text" and chance.random() < 0.3 else None
    rule = own.rule if own else rule_for(kind, options, chance.choice(mappings))

    def nudged(values):
        return [each + Decimal("0.004") if isinstance(each, Decimal) else each for each in values]

    spell = own.spelling if own else chance.choice([list, list, nudged, *spellings_for(kind)])
    paths = chance.choice([[name], [name], [f"inner{name}.value"], [f'{name} in "\\']])
    return Column(name, kind, paths, {"": rule}, own_rule=own), [*values, "null"], spell


def member(column, text):
    outer, _, inner = encode(column.paths[0]).decode()[1:-1].partition(".")
    return f'"{outer}": {{"{inner}": {text}}}' if inner else f'"{outer}": {text}'


def verdicts(made_up, chance, size, drift):
    """What the fast path and the exact rules say of each record."""
    columns, keys = [column for column, _, _ in made_up], [str(number) for number in range(size)]
    ours = {column.name: [chance.choice(values) for _ in keys] for column, values, _ in made_up}
    texts = {name: f"[{', '.join(values)}]" for name, values in ours.items()}
    page = Page(encode(keys).decode(), encode([None] * size).decode(), None, None, texts)
    theirs = [
        [
            member(column, chance.choice(ANYTHING) if chance.random() < drift else encode(value).decode())
            for value in spell(parse_json(texts[column.name]))
        ]
        for column, _, spell in made_up
    ]
    documents = ["{" + ", ".join(members) + "}" for members in zip(*theirs, strict=True)]
    pairs = list(zip(page.rows(range(size)), map(Hit, keys, map(parse_json, documents)), strict=True))

    plan = Plan(columns, pairs[: chance.choice([0, 3, 40]) if drift else size])
    hits = list(map(Hit, keys, map(json_parser(plan.shape.type, plan.shape.float_hook), documents)))
    with closing(Spool()) as ids, closing(Spool()) as kept:
        mirror = digest_mirror(plan, iter([hits[size // 2 :], hits[: size // 2]]), ids, kept)
        fast = mirror.in_sync(plan, page, hash_keys(keys), plan.digest_rows(page)).tolist()
    rules = Rules(columns, [column.name for column in columns], "id")
    return fast, [rules.diff(row.key, [row], [hit]).verdict == "sync" for row, hit in pairs], pairs


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 3000), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_fast_path_never_calls_equal_what_the_exact_rules_do_not(seeds):
    taken = equal = 0
    for seed in seeds:
        chance = random.Random(seed)
        made_up = [made_up_column(chance, f"c{number}") for number in range(chance.randint(1, 3))]

        fast, exact, pairs = verdicts(made_up, chance, 60, drift=0.2)

        assert [pair for pair, says, is_so in zip(pairs, fast, exact, strict=True) if says and not is_so] == [], seed
        taken, equal = taken + sum(fast), equal + sum(exact)
    assert taken > equal * 0.7


def test_column_that_is_spelt_otherwise_or_has_a_tolerance_stays_on_the_fast_path():
    time, price = column_type("timestamptz"), column_type("numeric", 2)
    times, prices = [each.format("+00:00") for each in TIMES], ["1.50", "9.99", "10.00"]
    cases = [(time, 0, times, spell) for spell in spellings_for(time)]
    cases += [(price, 0, prices, lambda values: list(map(str, values)))]
    cases += [(price, 0.01, prices, lambda values: [each + Decimal("0.01") for each in values])]
    for kind, tolerance, values, spell in cases:
        column = Column("c", kind, ["c"], {"": rule_for(kind, CompareOptions(tolerance=tolerance))})

        assert verdicts([(column, values, spell)], random.Random(0), 30, drift=0)[0] == [True] * 30


def test_field_whose_name_json_escapes_stays_on_the_fast_path_with_the_others():
    kind = column_type("numeric", 2)
    columns = [Column(name, kind, [name], {"": rule_for(kind, CompareOptions())}) for name in ('width (")', "price")]
    made_up = [(column, ["1.50", "10.00", "null"], list) for column in columns]

    assert verdicts(made_up, random.Random(0), 30, drift=0)[0] == [True] * 30
