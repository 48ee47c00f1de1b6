"""Plants causes of random sizes and amounts among noise, and checks where each difference lands."""

import html
import random
import string
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.support.causes import INTEGER, PRICE, START, TEXT, TIME, Table

ROWS = 4000
WORDS = ["little", "Mole", "Travel", "bug", "Żółw", "coin", "of", "the", "North", "Café", "green", "R&D", "Wanderer"]


def name(rng):
    return " ".join([*rng.choices(WORDS, k=rng.randint(2, 7)), str(rng.randrange(10_000))])


def typo(rng, text):
    at, letter = rng.randrange(len(text)), rng.choice(string.ascii_letters + " ")
    return rng.choice([text[:at] + letter + text[at + 1 :], text[:at] + text[at + 1 :], text[:at] + letter + text[at:]])


def shifted(moment, seconds):
    return (datetime.fromisoformat(moment) + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


def geokrety(rng):
    owners = [f"{rng.choice(WORDS)}Fan{number}" for number in range(300)]
    rows = {
        key: {
            "name": name(rng),
            "ownerName": "KretFanNew" if rng.random() < 0.1 else rng.choice(owners),
            "distance": int(rng.expovariate(1 / 1500)),
        }
        for key in sorted(rng.sample(range(1, ROWS * 2), ROWS))
    }
    table = Table({"name": TEXT, "ownerName": TEXT, "distance": INTEGER}, rows, rng)
    noise = {
        "name": lambda value: rng.choice([typo(rng, value), name(rng)]),
        "ownerName": lambda value: rng.choice([typo(rng, value), rng.choice(owners)]),
        "distance": lambda value: rng.choice([value + rng.randint(-20, 20), rng.randrange(5000)]),
    }
    offset, factor = (
        rng.choice([-1, 1]) * rng.randint(1, 500),
        rng.choice([0.621371, 1.609344, 1000, rng.uniform(1.1, 9)]),
    )
    unit, cut = rng.choice([10, 100]), rng.choice([round, int])
    faults = [
        ("same-change", "ownerName", lambda value: "KretFan" if value == "KretFanNew" else value),
        ("empty", "ownerName", lambda value: None),
        ("offset", "distance", lambda value: value + offset),
        ("scaled", "distance", lambda value: cut(value * factor)),
        ("rounded", "distance", lambda value: cut(value / unit) * unit),
    ]
    return table, noise, faults, {"distance": lambda value: value - rng.randint(1, 300)}


def orders(rng):
    rows = {
        key: {
            "name": name(rng),
            "status": rng.choice(["new", "paid", "sent", "done"]),
            "price": Decimal(rng.randint(100, 50_000)).scaleb(-2),
            "paid": datetime.fromtimestamp(START - rng.uniform(0, 1e7), UTC).isoformat(),
        }
        for key in sorted(str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(ROWS))
    }
    table = Table({"name": TEXT, "status": TEXT, "price": PRICE, "paid": TIME}, rows, rng)
    noise = {
        "name": lambda value: typo(rng, value),
        "status": lambda value: rng.choice(["new", "paid", "sent", "done"]),
        "price": lambda value: value + Decimal(rng.randint(-500, 500)).scaleb(rng.choice([-2, -2, -1])),
        "paid": lambda value: shifted(value, rng.choice([rng.uniform(-1e5, 1e5), rng.randint(1, 30) * 86400])),
    }
    offset, factor = rng.randint(1, 2000) / 100, rng.choice([100, 1.23, 0.9, rng.uniform(1.05, 5)])
    hours, places = rng.choice([-8, -5, -1, 1, 2, 5.5]), rng.choice([0, 1])
    faults = [
        ("same-change", "status", lambda value: "shipped" if value == "sent" else value),
        ("empty", "paid", lambda value: None),
        ("offset", "paid", lambda value: shifted(value, hours * 3600)),
        ("offset", "price", lambda value: float(value) + offset),
        ("scaled", "price", lambda value: round(float(value) * factor, 2)),
        ("rounded", "price", lambda value: round(value, places)),
    ]
    return table, noise, faults, {field: noise[field] for field in ("price", "status", "name")}


def add_noise(table, noise, rng, most):
    for field, change in noise.items():
        table.plant("other", field, change, rng.randint(5, most))
    table.lose("other", rng.sample(table.untouched(), rng.randint(0, most)))


def share_under_the_right_cause(make, seed):
    """Returns that share for the planted differences, and for all of them with the noise."""
    rng = random.Random(seed)
    table, noise, faults, stale = make(rng)
    length = rng.randint(10, 30)
    faults += [
        ("truncated", "name", lambda value: value[:length]),
        ("escaped", "name", html.escape),
        ("garbled", "name", lambda value: value.encode().decode("latin-1")),
        ("case", "name", rng.choice([str.upper, str.lower])),
        ("spacing", "name", lambda value: value + " "),
        ("stalled", None, None),
        ("id-range", None, None),
    ]
    chosen = rng.sample(faults, 8)
    if ("id-range", None, None) in chosen:
        first = rng.randrange(ROWS - 400)
        table.lose("id-range", list(table.rows)[first : first + rng.randint(20, 300)])
    if ("stalled", None, None) in chosen:
        for key in table.latest(rng.randint(20, 300)):
            field = rng.choice(list(stale))
            while key not in table.lost and not table.change("stalled", key, field, stale[field]):
                pass
    for kind, field, change in chosen:
        if field:
            table.plant(kind, field, change, rng.randint(20, 300))
    add_noise(table, noise, rng, most=60)
    outcomes = Counter((planted == "other", planted == cause.kind) for planted, cause in table.labelled())
    planted = outcomes[False, True] / (outcomes[False, True] + outcomes[False, False])
    return planted, (outcomes[False, True] + outcomes[True, True]) / outcomes.total()


def causes_of_noise(make, seed):
    rng = random.Random(seed)
    table, noise, _, _ = make(rng)
    add_noise(table, noise, rng, most=rng.choice([10, 100, 600]))
    return table.find().causes


@pytest.mark.parametrize("make", [geokrety, orders])
@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 203), marks=pytest.mark.slow)], ids=["few", "many"])
class TestRandomDrift:
    def test_eight_causes_at_once_take_their_own_differences(self, make, seeds):
        shares = {seed: share_under_the_right_cause(make, seed) for seed in seeds}
        planted, overall = zip(*shares.values(), strict=True)
        low = {seed: share for seed, share in shares.items() if min(share) < 0.95}
        print(f"planted {sum(planted) / len(seeds):.2%}, with noise {sum(overall) / len(seeds):.2%}, low seeds {low}")
        assert min(sum(planted), sum(overall)) / len(seeds) >= 0.97
        assert len(low) <= len(seeds) // 20

    def test_pure_noise_gives_other_alone(self, make, seeds):
        assert {seed: causes for seed in seeds if (causes := causes_of_noise(make, seed))} == {}
