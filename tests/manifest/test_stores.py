"""The two stores answer alike, and the live one lets one claim win."""

import random
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import product

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.faults import RECORDING, Fault, lose_reply, refuse
from tests.support.world import geokrety
from updater.clock import iso
from updater.errors import ServiceError
from updater.manifest.engine_store import EngineStore
from updater.manifest.history import History
from updater.manifest.records import ENDED, Query, Record, read_dump, write_dump
from updater.search.engine import Engine

STATES = ("NEW", "PROCESSING", *ENDED)
APPS = ("updater-load-0.1.0", "updater-load-0.1.01", "updater-loader-0.1.0", "updater-roll-0.1.0")
CLAIMANT = """
import sys
from updater.manifest.engine_store import EngineStore
from updater.manifest.records import Record
from updater.search.engine import Engine
from updater.settings import Settings

store = EngineStore(Engine(Settings(es_host=sys.argv[1])), sys.argv[2])
print("ready", flush=True)
for attempt in sys.stdin:
    claim = dict(id="a:1", app="app-1", state="PROCESSING", timestamp="2026-01-01T00:00:00Z", attempt=int(attempt))
    print(int(store.claim(Record(**claim))), flush=True)
"""


def record(number=0, **values):
    defaults = {"id": "a:1", "app": APPS[0], "state": "PROCESSING", "timestamp": iso(1_700_000_000 + number)}
    return Record(**defaults | values)


@pytest.fixture
def store(world, engine):
    with closing(Engine(world.settings())) as client:
        yield EngineStore(client, world.name)


def test_both_stores_give_the_matching_records_oldest_first(store, tmp_path):
    choose = random.Random(4).choice
    records = [
        record(number, id=choose(["a:1", "a:12", "A:1"]), app=choose(APPS), state=choose(STATES), attempt=number + 1)
        for number in range(200)
    ]
    assert list(map(store.append, (records[:50], records[50:]))) == [50, 150]
    dump = tmp_path / "dump.jsonl"
    assert write_dump(dump, records) == 200
    apps = {None: APPS, "updater-load": APPS[:2], APPS[0]: APPS[:1], "updater-l*": ()}
    for data_id, app, state in product((None, "a:1"), apps, (None, "FAILED")):
        wanted = [r for r in records if data_id in (None, r.id) and r.app in apps[app] and state in (None, r.state)]
        query = Query(data_id, app, state)
        assert list(store.query(query)) == list(filter(query.matches, read_dump(dump))) == wanted


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.text(min_size=1), st.dictionaries(st.text(), _JSON, max_size=3))
def test_file_keeps_any_id_and_data(tmp_path_factory, data_id, data):
    dump = tmp_path_factory.getbasetemp() / "any.jsonl"
    write_dump(dump, [record(id=data_id, data=data)])
    assert list(filter(Query(id=data_id).matches, read_dump(dump))) == [record(id=data_id, data=data)]


def test_data_is_free_form(store):
    shapes = [{"x": 1}, {"x": "one"}, {"x": {"": [None, 2**70], "a.b": 0.1}, "_id": "\u2028😀"}]
    records = [record(number, attempt=number + 1, data=data) for number, data in enumerate(shapes)]
    store.append(records)
    assert list(store.query(Query())) == records


@pytest.mark.slow
def test_one_of_several_processes_wins_each_attempt(world, store):
    command = [sys.executable, "-c", CLAIMANT, world.es_url, world.name]
    with ExitStack() as running:
        claimants = [
            running.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
            for _ in range(4)
        ]
        assert [each.stdout.readline() for each in claimants] == ["ready\n"] * 4
        for attempt in range(1, 16):
            for each in claimants:
                print(attempt, file=each.stdin, flush=True)
            assert sorted(int(each.stdout.readline()) for each in claimants) == [0, 0, 0, 1]
    assert store.count(Query()) == 15


def test_attempt_has_one_ending_and_a_lost_reply_does_not_lose_the_claim(store, engine):
    engine.hook = Fault(RECORDING, lose_reply, times=1)
    assert store.claim(record())
    assert [store.claim(record(1, state=state)) for state in ("PROCESSING", *ENDED)] == [False, True, False, False]
    assert [each.state for each in store.query(Query())] == ["PROCESSING", "PROCESSED"]


def test_manifest_deleted_between_two_writes_is_made_properly_again(world, store):
    store.claim(record())
    world.es("DELETE", f"/{store.index}")
    store.claim(record(state="FAILED"))
    assert store.count(Query("a:1", APPS[0], "FAILED")) == 1


def test_failed_search_is_not_an_empty_manifest(store, engine):
    assert History(store, "a").hold() is None
    engine.hook = Fault(r"POST .*/_search", refuse(404, "search_phase_execution_exception", "all shards failed"))
    with pytest.raises(ServiceError, match="all shards failed"):
        History(store, "a").hold()


def test_record_of_a_later_format_is_named(world, store):
    store.claim(record())
    world.es("PUT", f"/{store.index}/_doc/later?refresh=true", msgspec.to_builtins(record(version=2)))
    outcome = world.cli("manifest", "list")
    assert outcome.code == 1
    assert "use the release that wrote it" in outcome.said


@pytest.mark.slow
def test_queries_and_runs_fetch_only_what_they_need_of_100_000_records(world, store, engine):
    def made_up(number):
        job, state = ("load", "roll")[number // 2 % 2], ("PROCESSING", "PROCESSED")[number % 2]
        values = {"app": f"updater-{job}-0.0.1", "alias": world.alias, "job": job, "data": {"rollId": number // 4}}
        return record(number, id=f"{world.alias}:{number // 4}", state=state, **values)

    assert store.append(map(made_up, range(100_000))) == 100_000
    fetched = []
    engine.hook = Fault(rf"POST /({store.index}/)?_search", lambda _, forward: fetched.append(len(forward().body)))
    assert len(world.manifest("--id", f"{world.alias}:777")) == 4
    assert len(world.manifest("--id", f"{world.alias}:777", "--app", "updater-roll", "--state", "PROCESSED")) == 1
    assert world.manifest("--state", "FAILED") == []
    world.set_both(geokrety(3))
    assert world.ok("run")["roll"]["rollId"] == 25_000
    assert sum(fetched) < 100_000, "the whole manifest is 40 MB"

    assert world.ok("manifest", "dump", "all.jsonl") == {"manifest": {"dumped": 100_004}}
    assert world.ok("manifest", "restore", "all.jsonl") == {"manifest": {"read": 100_004, "restored": 0}}
