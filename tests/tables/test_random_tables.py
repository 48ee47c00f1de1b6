"""Random drift in tables of random column and key types is reported exactly."""

import json
import random
import uuid
from datetime import UTC, date, datetime, timedelta

import pytest

TEXTS = ["a", "A", "é", "z", "Z z", "a:b", ":", "Żółw", "10", "9", "a,b", "%", "'", "\\", "🐾", "_"]
SETUP = """
CREATE TYPE mood AS ENUM ('low', 'fine', 'high');
CREATE DOMAIN rating AS int CHECK (VALUE >= 0);
CREATE EXTENSION citext;
"""


def _instant(chance):
    return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(microseconds=chance.randrange(10**14))


def _as_milliseconds(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _text(chance):
    return "".join(chance.choices(TEXTS, k=chance.randint(1, 3)))


def _same(value):
    return value


# Each makes a value for the database, and spells it as an application would in a document.
COLUMNS = {
    "text": (_text, _same),
    "char(8)": (lambda chance: chance.choice("abc") * 2, _same),
    "bigint": (lambda chance: chance.randrange(-(2**63), 2**63), _same),
    "rating": (lambda chance: chance.randrange(5), str),
    "numeric(12, 2)": (lambda chance: f"{chance.randrange(10**8) / 100:.2f}", float),
    "money": (lambda chance: f"{chance.randrange(10**6) / 100:.2f}", float),
    "real": (lambda chance: str(chance.randrange(10**4) / 10), float),
    "double precision": (lambda chance: repr(chance.random()), float),
    "boolean": (lambda chance: chance.random() < 0.5, _same),
    "timestamptz": (_instant, _as_milliseconds),
    "timestamp(0)": (lambda chance: _instant(chance).replace(microsecond=0, tzinfo=None), datetime.isoformat),
    "date": (lambda chance: _instant(chance).date(), date.isoformat),
    "uuid": (lambda chance: str(uuid.UUID(int=chance.getrandbits(128))), str.upper),
    "mood": (lambda chance: chance.choice(["low", "fine", "high"]), _same),
    "text[]": (lambda chance: [_text(chance) for _ in range(chance.randint(1, 3))], _same),
    "jsonb": (lambda chance: json.dumps({"a": chance.randrange(99), "b": [_text(chance)]}), json.loads),
}
KEYS = {
    "int": lambda chance: str(chance.randrange(-500, 500)),
    "bigint": lambda chance: str(chance.randrange(2**63)),
    "numeric(8, 2)": lambda chance: f"{chance.randrange(4000) / 4:g}",
    "uuid": COLUMNS["uuid"][0],
    "date": lambda chance: _instant(chance).date().isoformat(),
    'text COLLATE "C"': _text,
    "varchar(40)": _text,
    # It takes `a` and `A` for equal, and sorts as no engine does.
    "citext": _text,
}


def _plant(chance, rows, kinds):
    documents, planted = {}, {}
    for key, (_, values) in rows.items():
        document = {name: None if value is None else COLUMNS[kinds[name]][1](value) for name, value in values.items()}
        fate = chance.random()
        if fate < 0.15:
            wrong = sorted(chance.sample(list(kinds), chance.randint(1, len(kinds))))
            for name in wrong:
                make, spell = COLUMNS[kinds[name]]
                document[name] = spell(next(each for each in iter(lambda: make(chance), None) if each != values[name]))  # noqa: B023
            planted[key] = ("different", wrong)
        elif fate < 0.35:
            planted[key] = ("missing" if fate < 0.25 else "extra", [])
        if planted.get(key) != ("missing", []):
            documents[key] = document
    return documents, planted


@pytest.mark.parametrize("seeds", [range(5), pytest.param(range(5, 150), marks=pytest.mark.slow)])
def test_exactly_the_planted_drift_is_found(shop, world, seeds):
    world.sql(SETUP)
    for seed in seeds:
        chance, name = random.Random(seed), f"{world.alias}{seed}"
        key_kinds = chance.choices(list(KEYS), k=chance.choice([1, 1, 2, 3]))
        kinds = {f"c{at}": kind for at, kind in enumerate(chance.sample(list(COLUMNS), chance.randint(1, 7)))}
        rows = {}
        for _ in range(80):
            parts = [KEYS[kind](chance) for kind in key_kinds]
            values = {
                column: COLUMNS[kind][0](chance) if chance.random() < 0.9 else None for column, kind in kinds.items()
            }
            rows[":".join(parts)] = parts, values
        documents, planted = _plant(chance, rows, kinds)
        documents["not:a key"], planted["not:a key"] = {}, ("extra", [])
        keys = [f"k{at}" for at in range(len(key_kinds))]
        columns = ", ".join(f"{column} {kind}" for column, kind in [*zip(keys, key_kinds, strict=True), *kinds.items()])
        stored = [
            (*parts, *values.values()) for key, (parts, values) in rows.items() if planted.get(key) != ("extra", [])
        ]
        world.sql(
            f"CREATE TABLE {name} ({columns}); INSERT INTO {name} VALUES {', '.join(['%s'] * len(stored))}", *stored
        )
        shop.create(name, mappings={"dynamic": False})
        shop.put(documents, name)

        options = ("--table", name, "--index", name, "--key", ",".join(keys))
        roll, found = shop.differences(*options, GKM_CONSISTENCY_BATCH_SIZE=chance.choice([3, 7, 1000]))

        assert (found, roll["analyzed"]) == (planted, len(stored)), (seed, key_kinds, kinds)
        world.es("DELETE", f"/{name}")
