"""`updater demo`. Most tests lend it the tests' servers, since its own take long to start."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import requests

from tests.support.world import wait_for
from updater.demo import sandbox
from updater.demo.products import EXAMPLES_FOLDER
from updater.errors import Stopped
from updater.jobs.scheduler import Scheduler
from updater.local.cache import cache_folder
from updater.local.server import free_port
from updater.local.stack import Stack


@pytest.fixture
def lent(world, monkeypatch):
    stack = Stack(world.es_url, world.redis_url, world.database_url)
    own_names = sandbox.SETTINGS.model_copy(update={"environment": world.name, "es_alias": world.alias})
    monkeypatch.setattr(sandbox, "local_stack", lambda *_, **__: nullcontext(stack))
    monkeypatch.setattr(sandbox, "SETTINGS", own_names)
    return world


@pytest.mark.slow
def test_on_servers_of_its_own_it_finds_the_planted_drift_and_touches_none_of_the_operators(world):
    outcome = world.spawn("demo", "--size", 1000, "--json", GKM_COMPARE_FIELDS="nonsense").finish(timeout=900)
    assert (outcome.code, outcome.stderr) == (0, "")
    roll, planted = outcome.json["roll"], outcome.json["planted"]
    assert (outcome.json["exact"], roll["analyzed"]) == (True, 1000)
    assert {verdict: roll[verdict] for verdict in planted} == planted
    assert all(planted.values())
    assert (world.indices(), world.redis.dbsize()) == ([], 0)


def test_it_shows_planted_beside_found_with_examples_causes_and_what_to_try_next(lent):
    outcome = lent.cli("demo", "--size", 6000)
    lines = [line.split() for line in outcome.stdout.splitlines()]
    assert ["missing", "6", "6"] in lines
    assert ["A", "user", "was", "renamed", "same-change", "13", "13"] in lines
    assert '13 GeoKrety have owner "KretFan" where the database has "KretFanNew".' in outcome.stdout
    assert "all changed after 17 December 2024 14:00 UTC." in outcome.stdout
    assert ["GeoKret", "Reason", "State", "Since", "Row", "changed", "Field", "Database", "GKM"] in lines
    assert "updater demo --serve" in outcome.stdout
    assert (outcome.code, outcome.stderr) == (0, "")


@pytest.mark.slow
def test_the_shop_example_shows_compare_causes_and_a_repair_and_never_speaks_of_geokrety(lent):
    outcome = lent.cli("demo", "--dataset", "products", "--size", 5000, DATABASE_URL="postgresql://nonsense")
    assert (outcome.code, outcome.stderr) == (0, "")
    assert f"$ updater compare --table products --index {lent.alias}" in outcome.stdout
    assert "Compared    5,000 analyzed" in outcome.stdout
    assert "12 products have stock out of date: all changed after 17 December 2024 14:00 UTC." in outcome.stdout
    repair, comparison = outcome.stdout.split("\n$ updater ")[-2:]
    assert "50 seen equal, 0 still unsync" in repair
    assert "5,000 analyzed: 5,000 sync" in comparison
    # The folder's path may hold the package's name.
    said = outcome.stdout.replace(str(EXAMPLES_FOLDER), "").lower()
    assert ("kret" in said, "gkm" in said) == (False, False)


def test_the_shop_example_does_not_take_the_name_of_an_operators_dataset(world):
    outcome = world.cli("run", ES_INDEX="products")
    assert (outcome.code, "is not a dataset" in outcome.said, "_examples" in outcome.said) == (2, True, False)


@pytest.mark.slow
def test_a_cause_other_than_the_planted_one_fails_the_demo(lent, monkeypatch):
    fill = sandbox.fill_geokrety

    def with_no_rename_in_common(database_url, export, *others):
        fill(database_url, export, *others)
        parts = export.read_text().split('"KretFan"')
        export.write_text("".join(f'{part}"old{n}"' for n, part in enumerate(parts[:-1])) + parts[-1])

    monkeypatch.setattr(sandbox, "fill_geokrety", with_no_rename_in_common)
    outcome = lent.cli("demo", "--size", 6000, "--json")
    roll, planted = outcome.json["roll"], outcome.json["planted"]
    assert {verdict: roll[verdict] for verdict in planted} == planted
    assert [each["found"] for each in outcome.json["faults"] if each["kind"] == "same-change"] == [0]
    assert (outcome.code, outcome.json["exact"]) == (1, False)


def test_a_size_with_no_room_for_drift_says_so(lent):
    outcome = lent.cli("demo", "--size", 1)
    assert (outcome.code, "try --size 1000" in outcome.stdout) == (0, True)


def test_a_finding_that_was_not_planted_fails_the_demo(lent, monkeypatch):
    fill = sandbox.fill_geokrety

    def with_one_more_change(*arguments):
        fill(*arguments)
        lent.sql("UPDATE geokrety.gk_geokrety SET name = 'Unplanned' WHERE gkid < 5")

    monkeypatch.setattr(sandbox, "fill_geokrety", with_one_more_change)
    outcome = lent.cli("demo", "--size", 100, "--json")
    assert (outcome.code, outcome.json["exact"]) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["geokrety", "products"])
def test_serve_leaves_the_page_up_over_drift_that_grew_and_is_healing_with_one_cause_accepted(
    lent, monkeypatch, dataset
):
    port, seen = free_port(), {}

    def look_then_stop(_scheduler):
        for route in ("status", "rolls", "causes"):
            seen[route] = requests.get(f"http://127.0.0.1:{port}/api/{route}", timeout=60).json()
        raise Stopped(signal.SIGINT)

    monkeypatch.setattr(Scheduler, "serve", look_then_stop)
    served = lent.ok("demo", "--serve", "--dataset", dataset, "--size", 6000, "--port", port)
    assert served["url"] == f"http://127.0.0.1:{port}/"
    assert [cause["kind"] for cause in seen["causes"] if cause["accepted"]] == ["truncated"]
    unsync = [roll["unsync"] for roll in seen["rolls"]]
    assert unsync[0] < max(unsync) > unsync[-1] > seen["status"]["counts"]["ko"] > 0
    assert seen["status"]["health"] == "drift"
    assert seen["status"]["nextRun"] > seen["status"]["lastRoll"]["timestamp"]
    only_the_printed = dict.fromkeys(lent.env, "") | served["variables"]
    assert [cause["id"] for cause in lent.ok("causes", **only_the_printed)] == [cause["id"] for cause in seen["causes"]]
    assert lent.ok("reconcile", "--force", **only_the_printed)["roll"]["rollId"] == len(unsync) + 1


def test_a_port_in_use_is_refused_before_any_server_starts(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = world.cli("demo", "--serve", "--port", taken.getsockname()[1])
    assert (outcome.code, outcome.stdout) == (2, "")
    assert "choose another with --port" in outcome.said


def server_folders(pid):
    """Of the servers that this process started: each one's keeper is its child."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    orders = (Path(f"/proc/{child}/cmdline").read_text().split("\0")[-2] for child in children)
    return [Path(json.loads(each)["discard_folder"]) for each in orders]


# The bar rests at 67% while OpenSearch starts. The other two servers can be ready within one frame.
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("moment", "code"), [("67%", 130), ("Roll 2", 130), ("The status page is at", 0)])
def test_on_a_terminal_ctrl_c_ends_it_quietly_and_leaves_no_server_or_data(tmp_path, moment, code):
    screen, terminal = pty.openpty()
    shown = bytearray()

    def watch():
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                shown.extend(chunk)

    command = [sys.executable, "-m", "updater", "demo", "--serve", "--size", "200", "--port", str(free_port())]
    environment = os.environ | {"TERM": "xterm", "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as demo:
        os.close(terminal)
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            wait_for(lambda: moment.encode() in shown or demo.poll() is not None, 900)
            folders = server_folders(demo.pid)
        finally:
            demo.send_signal(signal.SIGINT)
    watcher.join(60)
    os.close(screen)
    assert (demo.returncode, b"Traceback" in shown) == (code, False)
    # The progress bar hides the cursor, and must have given it back.
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")
    assert [folder.is_relative_to(cache_folder()) for folder in folders] == [True] * 3
    wait_for(lambda: not any(folder.exists() for folder in folders))
    assert list(tmp_path.iterdir()) == []
