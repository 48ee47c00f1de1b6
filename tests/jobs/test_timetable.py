from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from updater.cron import Cron
from updater.jobs.scheduler import Timetable

PARIS = ZoneInfo("Europe/Paris")


def timetable(expression, start):
    return Timetable(Cron(expression, PARIS), 30, datetime.fromisoformat(start).replace(tzinfo=PARIS).timestamp())


def next_runs(table, outcomes):
    for succeeded in outcomes:
        table.after_run(table.next_run, succeeded=succeeded)
        yield datetime.fromtimestamp(table.next_run, PARIS).strftime("%d %H:%M:%S")


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-27T12:00", ["28 02:30:00", "29 03:00:00", "30 02:30:00"]),
        ("2026-10-23T12:00", ["24 02:30:00", "25 02:30:00", "26 02:30:00"]),
    ],
)
def test_half_past_two_runs_once_a_day_across_both_clock_changes(start, expected):
    assert list(next_runs(timetable("30 2 * * *", start), [True] * 3)) == expected


def test_failures_are_retried_with_backoff_and_then_wait_for_the_schedule():
    runs = next_runs(timetable("0 7 * * *", "2026-06-01T07:00"), [False] * 7 + [True])

    retries = ["01 07:00:30", "01 07:01:30", "01 07:03:30", "01 07:07:30", "01 07:15:30"]
    assert list(runs) == [*retries, "02 07:00:00", "02 07:00:30", "03 07:00:00"]


def test_retry_never_comes_after_the_next_scheduled_time():
    runs = next_runs(timetable("* * * * *", "2026-06-01T07:00"), [False] * 2)

    assert list(runs) == ["01 07:00:30", "01 07:01:00"]
