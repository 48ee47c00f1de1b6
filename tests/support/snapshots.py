"""Snapshots made by hand, for the functions of one."""

from dataclasses import replace
from types import SimpleNamespace

from updater.clock import HOUR, iso
from updater.compare.results import FinishedRoll, RollResult
from updater.manifest.records import Record
from updater.search.aliases import IndexMeta
from updater.settings import Settings
from updater.status.drift import Drift, OpenCases
from updater.status.snapshot import CaseState, LiveIndex, Snapshot
from updater.words import Words

WORDS = Words("product", "products", "the shop")


def rolled(open_cases=None, **counts):
    result = RollResult(**{"roll_id": 3, "analyzed": 10, "sync": 10} | counts)
    return FinishedRoll(result, "shop_1", 100, 1, open_cases)


def ending(job, second, outcome, **data):
    return Record(id="a", app="b", state="FAILED", timestamp=iso(second), job=job, outcome=outcome, data=data)


def live(name="shop_1", count=10, **meta):
    return LiveIndex(name, count, IndexMeta(**{"fetched_at": 50, "first_fetched_at": 50} | meta))


def snapshot(*, roll=rolled(), cases=OpenCases(0), stored=None, is_loaded=True, now=HOUR, errors=(), **engine):  # noqa: B008
    """All is well, but for what is given. `stored` changes what Redis holds, and `cases=None` leaves Redis out."""
    state = CaseState(**{"roll": roll, "open": cases} | (stored or {}))
    return Snapshot(
        now=now,
        settings=Settings(),
        profile=SimpleNamespace(words=WORDS, is_loaded=is_loaded),
        logs={"waiting": 0, "dropped": 0} if cases else None,
        stored_cases=state if cases else None,
        errors=dict(errors),
        **{"live": live(), "recorded_rolls": [roll] if roll else []} | engine,
    )


EVERY_ALERT = replace(
    snapshot(
        stored={"newly_stuck": 1},
        live=live(fetched_at=10**6, older_by=1),
        hold=ending("rollback", 1, "rolled-back"),
        endings={"load": [ending("load", 1, "refused")], "roll": [ending("roll", 2, "failed")] * 3},
    ),
    drift=Drift(2, 0, 0, 9, rose_at=1),
)
