"""Health and summaries, from results alone."""

import pytest

from tests.support.snapshots import WORDS, ending, live, rolled, snapshot
from updater.cli.roll_summary import describe_roll
from updater.cli.summaries import describe_completion, describe_status, summarise
from updater.clock import DAY
from updater.compare.results import CauseCount
from updater.errors import ServiceError
from updater.jobs.runner import Report
from updater.load.result import LoadResult
from updater.status.drift import OpenCases
from updater.status.health import explain_counts, health_of
from updater.status.report import status_of
from updater.status.snapshot import DATABASE, Failure, latest_failure

FAILED = {"roll": [ending("roll", 1, "failed")], "monitor": [ending("monitor", 2, "failed")]}
RUNNING = {"host": "here", "since": "then"}
# In the order in which they win over each other.
TROUBLES = [
    ({"errors": {DATABASE: ServiceError("Refused.")}}, "failing", "PostgreSQL is unavailable"),
    ({"live": live(count=None)}, "failing", "The index is closed"),
    ({"endings": FAILED}, "failing", "The last monitor cycle failed"),
    ({"endings": {"load": [ending("load", 1, "refused")]}}, "failing", "The last export was refused"),
    ({"live": None, "last_loaded": ending("load", 1, "loaded")}, "unverified", "The live index was deleted"),
    ({"live": None, "running": RUNNING}, "unverified", "The first load is running"),
    ({"live": None}, "unverified", "Nothing is loaded yet"),
    ({"hold": ending("rollback", 1, "rolled-back")}, "unverified", "Loads are on hold"),
    ({"roll": None}, "unverified", "No roll has finished yet"),
    ({"cases": None}, "unverified", "The cases were not read"),
    ({"stored": {"roll": None}}, "unverified", "The cases were lost"),
    ({"live": live("shop_2")}, "unverified", "The live index has not been compared yet"),
    ({"roll": rolled(sync=0, pending=10)}, "unverified", "Nothing could be compared yet"),
    ({"roll": rolled(analyzed=0, sync=0)}, "unverified", "Nothing was compared"),
    ({"roll": rolled(analyzed=1000, pending=101)}, "unverified", "101 rows could not be compared yet"),
    ({"roll": rolled(not_compared=("name",))}, "unverified", "1 field could not be compared"),
    ({"roll": rolled(too_large=1)}, "unverified", "1 product is too large to compare"),
    ({"roll": rolled(null_keys=2)}, "unverified", "2 rows could not be compared"),
    ({"now": 9 * DAY}, "unverified", "A roll is overdue"),
    ({"live": live(fetched_at=9 * DAY)}, "unverified", "The export is stale"),
    ({"cases": OpenCases(3, accepted=2)}, "drift", "1 product is unsync"),
]


def test_each_trouble_wins_over_all_lesser_ones_and_has_a_remedy():
    together = {}
    for trouble, state, headline in reversed(TROUBLES):
        together |= trouble
        for changes in (trouble, together):
            found, detail = health_of(snapshot(**changes))
            assert (found, detail.headline, bool(detail.remedy)) == (state, headline, True)


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({}, "Everything is in sync"),
        ({"is_loaded": False, "live": live("theirs")}, "Everything is in sync"),
        ({"cases": OpenCases(2, 2), "roll": rolled(pending=1)}, "In sync, apart from 2 accepted and 1 pending"),
        ({"roll": rolled(analyzed=200, pending=100)}, "In sync, apart from 100 pending"),
        ({"roll": rolled(analyzed=2000, pending=200)}, "In sync, apart from 200 pending"),
    ],
)
def test_ok_claims_no_more_than_was_compared(changes, headline):
    state, detail = health_of(snapshot(**changes))
    assert (state, detail.headline) == ("ok", headline)


def test_counts_lead_from_what_the_roll_found_to_what_is_open_now():
    roll = rolled(1232, analyzed=5000, unsync=1226, accepted=5, pending=1)
    assert explain_counts(roll, OpenCases(1230, accepted=25, stuck=1), WORDS) == (
        "Roll 3 compared 5,000 products and found 1,226 unsync, besides 5 accepted. "
        "1 more from earlier rolls is still open, pending or unverified. 2 have healed since. "
        "25 are accepted now. 1 is stuck. 1 row changed too recently to judge."
    )


def test_growing_drift_is_never_called_converging():
    roll = rolled(unsync=2648, different=2648, new=2553, previous_unsync=95, trend="growing")
    said = [
        *describe_roll(roll.result, (), WORDS),
        describe_completion("converging", {"name": 0}, "growing"),
        health_of(snapshot(roll=roll, cases=OpenCases(2648)))[1].headline,
    ]
    assert "2,648 unsync: 0 healed, 2,553 new; drift is growing (the roll before found 95)" in said[2]
    assert all("growing" in text and "converging" not in text for text in said[2:])


@pytest.mark.parametrize(
    ("cases", "trend", "summary"),
    [
        (OpenCases(92), "growing", "Growing since the roll before: from 34 to 92 unsync (2 healed, 60 new)."),
        (OpenCases(63), "growing", "Growing since the roll before: from 34 to 63 unsync (31 healed, 60 new)."),
        (OpenCases(4), "shrinking", "Shrinking since the roll before: from 34 to 4 unsync (90 healed, 60 new)."),
        (OpenCases(92, 92), "steady", "Steady since the roll before: from 34 to 0 unsync (2 healed, 60 new)."),
    ],
)
def test_count_and_trend_are_those_of_now(cases, trend, summary):
    roll = rolled(92, unsync=92, previous_unsync=34, new=60, healed=2, trend="growing")
    status = status_of(snapshot(roll=roll, cases=cases))
    assert (status.now.trend, status.now.summary) == (trend, summary)
    assert ("growing" in "".join(describe_status(status)).lower()) == (trend == "growing")


def test_record_that_is_too_large_is_said_by_a_comparison_and_by_the_status():
    roll = rolled(too_large=2)
    assert "2 products are too large to compare" in "".join(describe_roll(roll.result, (), WORDS, one_off=True))
    assert status_of(snapshot(roll=roll)).notes == ["Too large to compare: 2 products."]


@pytest.mark.parametrize("counts", [{"analyzed": 2, "too_large": 2}, {"analyzed": 0, "null_keys": 2}])
def test_rows_that_were_all_left_out_are_not_called_absent(counts):
    state, detail = health_of(snapshot(roll=rolled(sync=0, **counts)))
    assert (state, detail.headline[:2]) == ("unverified", "2 ")


def test_summary_gives_changes_keys_accepted_and_the_causes_that_are_not_accepted_first():
    load = LoadResult("loaded", "shop_1", 9, 8, added=2, changed=3, removed=1, mode="patched", left_out=4)
    roll = rolled(unsync=2, missing=2, accepted=7, duplicates=1, null_keys=2, healed=436, previous_unsync=438).result
    causes = [CauseCount(f"c{n}", "other", "name", n, 7 * (n == 7), "", f"{n} differ", []) for n in range(7, 0, -1)]

    text = "\n".join(summarise(Report(load, roll, causes=causes), WORDS))

    for words in (
        "(8 before, 4 left out); 2 added, 3 changed, 1 removed; patched",
        "2 unsync, 7 accepted",
        "2 missing from the shop",
        "2 unsync: 436 healed, 0 new",
        "1 key more than once",
        "2 rows could not be compared",
        "Causes      6 differ",
        "and 2 more causes",
    ):
        assert words in text
    assert "Nothing could be compared yet" in "".join(
        describe_roll(rolled(sync=0, pending=10).result, (), WORDS, one_off=True)
    )


def test_own_failure_stands_until_a_later_success_of_that_job():
    own, loaded = Failure("load", 21, "No engine.", 2), ending("load", 10, "loaded")

    assert latest_failure(own, [loaded]) == Failure("load", 21, "No engine.", 2)
    assert latest_failure(own, [ending("load", 30, "failed"), loaded]) == Failure("load", 30, "", 2)
    assert latest_failure(own, [ending("load", 30, "unchanged")]) is None
    assert latest_failure(None, []) is None
