"""What the job records, and what it does because of the records."""

import hashlib
import json
import re
import shutil
import time
from types import SimpleNamespace

import pytest

from tests.support.export_server import ExportServer, reply
from tests.support.faults import INDEXING, RECORDING, SWAP, Fault, kill_at, refuse, steps
from tests.support.world import export_xml, geokrety
from updater import __version__
from updater.files import shipped_folder

LOADED = [("PROCESSING", ""), ("PROCESSED", "loaded")]


def load(world, *options, **variables):
    return world.ok("load", *options, **variables)["load"]["outcome"]


def upgrade(monkeypatch):
    monkeypatch.setattr("updater.manifest.journal.__version__", "99.0.0")


def load_and_keep(world, *counts):
    """Returns the oldest index."""
    world.env["ES_KEEP_PREVIOUS"] = str(len(counts) - 1)
    for count in counts:
        world.set_export(geokrety(count))
        load(world)
    return world.indices()[0]


def test_load_and_its_rolls_share_the_id_of_the_content_and_no_record_changes(world):
    world.set_both(geokrety(3))
    result = world.ok("run")
    earlier = world.manifest()
    world.ok("run", GKM_EXPORT_BASIC=shutil.copy(world.export, world.folder / "moved.xml"))
    records = world.manifest()
    assert records[:4] == earlier
    assert {(each["id"], each["version"]) for each in records} == {
        (f"{world.alias}:{hashlib.sha256(world.export.read_bytes()).hexdigest()}", 1)
    }
    loader, roller = f"updater-load-{__version__}", f"updater-roll-{__version__}"
    assert [(each["app"], each["attempt"], each["state"]) for each in records] == [
        *((loader, 1, "PROCESSING"), (loader, 1, "PROCESSED"), (roller, 1, "PROCESSING"), (roller, 1, "PROCESSED")),
        *((loader, 2, "SKIPPED"), (roller, 2, "PROCESSING"), (roller, 2, "PROCESSED")),
    ]
    assert result["load"].items() <= records[1]["data"].items()
    assert result["roll"].items() <= records[3]["data"].items()


@pytest.mark.slow
def test_live_export_is_neither_downloaded_nor_indexed_again(world, engine):
    body = export_xml(geokrety(3)).encode()
    with ExportServer() as server:

        def publish(path, etag, content=body):
            world.env["GKM_EXPORT_BASIC"] = server.serve(path, reply(content, headers={"ETag": etag}))
            return load(world), server.requests[-1].headers["If-None-Match"]

        assert publish("/a.xml", '"1"') == ("loaded", None)
        engine.requests.clear()
        assert publish("/a.xml", '"1"', b"never sent") == ("unchanged", '"1"')
        assert publish("/a.xml", '"2"') == ("unchanged", '"1"')
        assert publish("/a.xml", '"2"', b"never sent") == ("unchanged", '"2"')
        assert not any(re.match(INDEXING, f"{each.method} {each.path}") for each in engine.requests)
        assert publish("/b.xml", '"2"', export_xml(geokrety(4)).encode()) == ("loaded", None)
        world.es("DELETE", f"/{world.live()[0]}")
        assert publish("/b.xml", '"2"') == ("loaded", None)


@pytest.mark.slow
def test_same_export_is_loaded_again_only_when_it_would_build_another_index(world, monkeypatch):
    world.set_export(geokrety(3))
    mapping = shutil.copytree(shipped_folder("mappings") / "geokrety", world.folder / "own/geokrety") / "mapping.json"
    world.env["MAPPINGS_DIR"] = str(world.folder / "own")
    assert load(world) == "loaded"
    upgrade(monkeypatch)
    assert load(world, CHANGE_THRESHOLD=0.5) == "unchanged"

    definition = json.loads(mapping.read_text())
    definition["mappings"]["properties"]["note"] = {"type": "keyword"}
    mapping.write_text(json.dumps(definition))
    assert load(world) == "loaded"
    assert load(world, GKM_COMPARE_FIELDS="name") == "unchanged"
    assert [load(world, ES_REPLICAS=0), load(world, ES_REPLICAS=0)] == ["loaded", "unchanged"]


def test_refused_export_is_judged_again_each_time(world):
    world.set_export(geokrety(4))
    load(world)
    world.set_export(geokrety(2))
    assert [world.cli("load").code for _ in range(2)] == [3, 3]
    assert steps(world, "load")[2:] == [("PROCESSING", ""), ("FAILED", "refused")] * 2
    assert len(world.indices()) == 2


@pytest.mark.slow
def test_load_killed_before_its_swap_is_closed_as_failed_by_a_later_release(world, engine, monkeypatch):
    world.set_export(geokrety(3))
    kill_at(world, engine, SWAP, "load")
    assert (steps(world, "load"), world.live()) == (LOADED[:1], [])
    upgrade(monkeypatch)
    assert load(world) == "loaded"
    assert steps(world, "load") == [("PROCESSING", ""), ("FAILED", "abandoned"), *LOADED]
    assert [each["app"][13:] for each in world.manifest()] == [__version__] * 2 + ["99.0.0"] * 2
    assert world.indices() == world.live()


@pytest.mark.slow
def test_load_killed_after_its_swap_is_recorded_and_not_repeated(world, engine):
    world.set_export(geokrety(3))
    load(world)
    world.set_export(geokrety(4))
    kill_at(world, engine, SWAP, "load", applied=True)
    assert (load(world), world.count(), world.indices()) == ("unchanged", 4, world.live())
    assert steps(world, "load")[2:] == [("PROCESSING", ""), ("FAILED", "abandoned"), ("PROCESSED", "unchanged")]


@pytest.mark.slow
def test_hold_outlasts_a_crash_an_upgrade_newer_exports_and_a_refused_forced_load(world, engine, monkeypatch):
    previous = load_and_keep(world, 3, 4)
    kill_at(world, engine, SWAP, "rollback")
    assert (steps(world, "rollback"), world.count()) == ([("SKIPPED", "rolled-back")], 4)

    upgrade(monkeypatch)
    world.redis.flushdb()
    world.set_export(geokrety(5))
    assert (load(world), world.live()) == ("skipped", [previous])
    world.set_export(geokrety(1))
    assert world.cli("load", "--force").code == 3
    world.set_export(geokrety(6))
    assert load(world, "--dry-run", "--force") == "validated"
    assert (load(world, "--accept-drop"), world.live()) == ("skipped", [previous])

    assert [load(world, "--force"), load(world)] == ["loaded", "unchanged"]
    assert world.indices() == [previous, *world.live()]


@pytest.mark.slow
def test_forced_load_killed_after_its_swap_has_ended_the_hold(world, engine):
    load_and_keep(world, 3, 4)
    world.ok("rollback")
    world.set_export(geokrety(5))
    kill_at(world, engine, SWAP, "load", "--force", applied=True)

    world.set_export(geokrety(6))
    assert (load(world), world.count(), world.ok("status")["hold"]) == ("loaded", 6, None)


@pytest.mark.slow
def test_rollback_moves_nothing_unless_recorded_and_goes_back_one_step_when_repeated(world, engine):
    load_and_keep(world, 2, 3, 4)
    for engine.hook in (Fault(RECORDING, refuse(500)), Fault(SWAP, refuse(500))):
        assert (world.cli("rollback").code, world.count()) == (1, 4)
    engine.hook = None
    world.ok("rollback")
    assert (world.count(), len(steps(world, "rollback"))) == (3, 1)


@pytest.mark.slow
def test_host_with_a_slow_clock_cannot_reorder_the_records(world, monkeypatch):
    load_and_keep(world, 3, 4)
    monkeypatch.setattr("updater.cli.wiring.time", SimpleNamespace(time=lambda: time.time() - 3600))
    world.ok("rollback")
    assert [load(world), load(world, "--force"), load(world)] == ["skipped", "loaded", "unchanged"]


@pytest.mark.slow
def test_roll_that_is_killed_after_an_acceptance_lapsed_is_closed_by_the_next_run(world, engine):
    world.set_database(geokrety(3))
    world.set_export(geokrety(2))
    world.ok("run")
    world.ok("accept", 3, "--reason", "Known")
    world.set_database(geokrety(2))

    kill_at(world, engine, RECORDING, "reconcile", having="lapsed", applied=True)
    assert steps(world, "roll")[-1] == ("PROCESSING", "")
    assert world.manifest()[-1]["outcome"] == "lapsed"
    world.ok("load")

    assert steps(world, "roll")[-1] == ("FAILED", "abandoned")


def test_roll_ids_go_on_from_the_logs_when_redis_and_the_manifest_are_lost(world):
    world.set_database(geokrety(6))
    world.set_export(geokrety(1))
    world.ok("run")
    world.redis.flushdb()
    world.es("DELETE", f"/updater-manifest-{world.name}")

    roll_id = world.ok("reconcile")["roll"]["rollId"]

    assert (roll_id, len(world.shipped("unsync")), len(world.shipped("roll-finished"))) == (2, 10, 2)
