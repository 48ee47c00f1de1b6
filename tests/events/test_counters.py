from collections import Counter

import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from updater.events.counters import MAX_NUMBER, NAMES_KEY, Event, add_events, bucket_starts, prune_buckets, read_buckets

WIDTHS = {
    "min": 60,
    "5min": 300,
    "15min": 900,
    "hour": 3600,
    "day": 86400,
    "week": 604800,
    "month": 2592000,
    "year": 31536000,
}
DAY = 86400
NOW = 20_000 * DAY


@pytest.fixture
def store(redis_url):
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        yield client


def test_an_event_lands_in_one_bucket_of_each_resolution(store):
    assert add_events(store, [Event("view", 3, 1415809680)]) == [""]
    assert store.smembers(NAMES_KEY) == {"view"}
    assert {key: store.hgetall(key) for key in set(store.keys()) - {NAMES_KEY}} == {
        "gaia:view:min": {"1415809680": "3"},
        "gaia:view:5min": {"1415809500": "3"},
        "gaia:view:15min": {"1415808900": "3"},
        "gaia:view:hour": {"1415808000": "3"},
        "gaia:view:day": {"1415750400": "3"},
        "gaia:view:week": {"1415232000": "3"},
        "gaia:view:month": {"1415232000": "3"},
        "gaia:view:year": {"1387584000": "3"},
    }


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.data(), st.sampled_from(list(WIDTHS)))
def test_any_range_reads_back_what_was_added(store, data, resolution):
    width = WIDTHS[resolution]
    times = st.integers(0, 12 * width)
    events = data.draw(st.lists(st.builds(Event, st.just("view"), st.integers(0, 2**58), times), max_size=20))
    start, end = sorted([data.draw(times), data.draw(times)])
    store.flushdb()
    add_events(store, events)
    sums = Counter()
    for event in events:
        sums[event.timestamp // width] += event.increment
    parts = read_buckets(store, "view", resolution, bucket_starts(start, end, resolution))
    assert [(each.timestamp, each.count) for part in parts for each in part] == [
        (number * width, sums[number]) for number in range(start // width, end // width + 1)
    ]


def test_an_event_that_one_resolution_refuses_counts_in_none_and_spares_its_neighbours(store):
    add_events(store, [Event("full", MAX_NUMBER, 0)])
    errors = add_events(store, [Event("other", 1, 0), Event("full", 5, DAY), Event("other", 1, 0)])
    assert [bool(each) for each in errors] == [False, True, False]
    assert errors[1].startswith("gaia:full:week")
    assert [sum(map(int, store.hvals(f"gaia:full:{each}"))) for each in WIDTHS] == [MAX_NUMBER] * 8
    assert store.hget("gaia:other:year", "0") == "2"


def test_retention_deletes_only_buckets_that_are_wholly_past_their_own_days(store):
    edge = NOW - 7 * DAY
    add_events(store, [Event("view", 1, moment) for moment in (0, edge - 1, edge, NOW)])
    store.hset("gaia:view:min", "note", "kept")
    store.set("gaia:text:min", "kept")
    store.hset("other:view:min", "0", "kept")
    assert prune_buckets(store, {"min": 7, "day": 0}, NOW + 59) == 5
    assert set(store.hkeys("gaia:view:min")) == {str(edge), str(NOW), "note"}
    assert store.hkeys("gaia:view:day") == [str(NOW)]
    assert store.hlen("gaia:view:5min") == 4
    assert store.get("gaia:text:min") == store.hget("other:view:min", "0") == "kept"


def test_retention_takes_a_large_hash_in_short_commands(store, monkeypatch):
    store.hset("gaia:view:min", mapping=dict.fromkeys([*range(0, 60 * 5000, 60), NOW], 1))
    commands, execute = [], store.execute_command
    monkeypatch.setattr(store, "execute_command", lambda *args, **more: commands.append(args) or execute(*args, **more))
    assert prune_buckets(store, {"min": 1}, NOW) == 5000
    assert {command[0] for command in commands} == {"SCAN", "HSCAN", "HDEL"}
    assert max(map(len, commands)) <= 1002
    assert store.hkeys("gaia:view:min") == [str(NOW)]
