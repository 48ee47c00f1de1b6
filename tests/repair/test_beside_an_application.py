"""`--write` while an application works on the same records, and when it is killed."""

import random
import signal
import threading
import time

import pytest

from tests.repair.application import Application
from tests.support.world import wait_for

WRITE = ("--table", "items", "--apply", "--write", "--delete", "--max-deletes", 1000)
# The engine's clock, by which it forgets a deletion, ticks five times a second.
TICK = 0.25


@pytest.mark.parametrize("routed", [False, True], ids=["unrouted", "routed"])
@pytest.mark.parametrize("external", [False, True], ids=["internal", "external"])
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_index_ends_equal_and_no_write_of_the_application_is_refused_or_overwritten(
    shop, repair, engine, seed, external, routed
):
    application = Application(shop, seed, external=external, routed=routed)
    application.start_with_drift(120)
    engine.hook = application.interfere

    outcome = repair(*WRITE)
    engine.hook = None
    application.catch_up()

    assert outcome.code in (0, 4), outcome.stderr
    assert application.problems == []
    assert application.documents() == application.expected()
    assert outcome.result["repaired"] >= 5
    assert outcome.result["skipped"]["conflict"] >= 1


@pytest.mark.parametrize("kills", [1, pytest.param(100, marks=pytest.mark.slow)])
def test_undo_restores_exactly_what_was_there_after_a_kill_at_any_moment(shop, world, repair, engine, kills):
    application = Application(shop, 1, external=True, routed=True)
    application.start_with_drift(100)
    # So that each round can create the documents that the last undo deleted.
    world.es("PUT", f"/{shop.index}/_settings", {"gc_deletes": "0s"})
    before = application.documents()
    assert repair(*WRITE, "--undo-file", "whole.jsonl").code == 0
    paths = [request.path for request in engine.requests]
    # Earlier kills find nothing written, and no undo file.
    first, last = next(at for at, path in enumerate(paths) if "/_bulk" in path) - 1, len(paths) - 1
    assert repair("--undo", "whole.jsonl").result["repaired"] > 20
    assert application.documents() == before

    def kill_and_undo(undo_file, moment, delay):
        due, forwarding = threading.Event(), threading.Lock()

        def count(request, forward):
            with forwarding:
                if len(engine.requests) >= moment:
                    due.set()
                forward()

        engine.requests.clear()
        engine.hook = count
        process = repair(*WRITE, "--undo-file", undo_file, spawn=True)
        wait_for(lambda: due.wait(1) or process.popen.poll() is not None)
        time.sleep(delay)
        process.finish(signal.SIGKILL)
        # A request that was on its way still arrives.
        with forwarding:
            engine.hook = None
        return repair("--undo", undo_file).result["repaired"] if undo_file.exists() else 0

    chance, restored = random.Random(0), []
    for number in range(kills):
        restored += [kill_and_undo(world.folder / f"{number}.jsonl", chance.randint(first, last), chance.random() / 30)]
        assert application.documents() == before, f"kill {number}"

    assert sum(map(bool, restored)) > kills / 2
    time.sleep(TICK)
    assert repair(*WRITE).code == 0
    assert application.documents() == application.expected()
