"""Follows the unsync count over time, to tell when it has risen, when it has doubled, and when the rise is over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from updater.compare.results import FinishedRoll
from updater.status.gaps import has_no_verdicts

# Counts always vary a little, so a rise is over once less than this share of the smallest alerting rise is left.
_TOLERANCE = 0.1

# Takes two times and a count. True if at least that many cases opened between them and are still unsync.
StillOpen = Callable[[float, float, float], bool]


@dataclass(frozen=True)
class OpenCases:
    """`total` includes the accepted."""

    total: int
    accepted: int = 0
    stuck: int = 0

    @property
    def unsync(self) -> int:
        return self.total - self.accepted


class Drift(msgspec.Struct, frozen=True, rename="camel"):
    """A rise is measured from the lowest count so far, so that one which creeps over many rolls is seen too."""

    roll_id: int
    lowest: int
    # 0 before the first roll.
    lowest_at: float
    unsync: int
    # When the alert began, for as long as it fires.
    rose_at: float | None = None
    # The monitor may see a record healed that the next roll finds wrong again. Once that has happened, only a roll
    # is believed, or the alert would end and begin again with every roll.
    ended_between_rolls: bool = False
    relapsed: bool = False
    doublings: int = 0
    # The count when the alert began or last doubled, and the lowest that a roll has found since.
    reported: int = 0
    trough: int = 0


def follow(
    drift: Drift | None,
    rolls: Sequence[FinishedRoll],
    share: float,
    cases: OpenCases | None,
    still_open: StillOpen,
    now: float,
) -> Drift | None:
    """Takes in the rolls that are new to `drift`, oldest first, and then the cases as they are now, if known."""
    if drift and rolls and rolls[-1].result.roll_id < drift.roll_id:
        # The rolls' numbers began again, so the manifest and Redis were both lost.
        drift = None
    if drift and drift.rose_at is not None and not drift.reported:
        # Earlier releases did not store these.
        drift = replace(drift, reported=drift.unsync, trough=drift.unsync)
    for roll in rolls:
        if not (drift and roll.result.roll_id <= drift.roll_id) and not has_no_verdicts(roll.result):
            drift = _after_roll(drift, roll, share, still_open if roll is rolls[-1] and cases else None)
    if drift is None or cases is None or has_no_verdicts(rolls[-1].result):
        return drift
    return _between_rolls(drift, rolls[-1], share, cases, still_open, now)


def _after_roll(drift: Drift | None, roll: FinishedRoll, share: float, still_open: StillOpen | None) -> Drift:
    roll_id, unsync, step = roll.result.roll_id, _unsync_after(roll), _step(roll, share)
    if drift is None:
        is_first = roll.result.previous_unsync is None
        drift = Drift(roll_id, 0, 0, 0) if is_first else Drift(roll_id, unsync, roll.ended_at, unsync)
    if drift.rose_at is not None and not _is_over(drift, unsync, step, still_open):
        return _still_risen(replace(drift, roll_id=roll_id, trough=min(drift.trough, unsync)), unsync, step)
    if unsync <= drift.lowest:
        return Drift(roll_id, unsync, roll.ended_at, unsync)
    calm = Drift(roll_id, drift.lowest, drift.lowest_at, unsync)
    if unsync - drift.lowest < _min_rise(drift, step):
        return calm
    return _risen(calm, unsync, roll.ended_at, relapsed=drift.ended_between_rolls)


def _between_rolls(
    drift: Drift, roll: FinishedRoll, share: float, cases: OpenCases, still_open: StillOpen, now: float
) -> Drift:
    """Applies what has changed since the last roll: healed cases, new acceptances and ended ones."""
    unsync, step = cases.unsync, _step(roll, share)
    if drift.relapsed:
        unsync = max(unsync, _unsync_after(roll) - (cases.accepted - roll.result.accepted))
    if drift.rose_at is None:
        if unsync - drift.lowest >= _min_rise(drift, step):
            return _risen(drift, unsync, now, relapsed=False)
    elif _is_over(drift, unsync, step, still_open):
        drift = Drift(drift.roll_id, drift.lowest, drift.lowest_at, unsync, ended_between_rolls=True)
    else:
        return _still_risen(drift, unsync, step)
    return replace(drift, lowest=0, lowest_at=now, unsync=0) if drift.lowest and not unsync else drift


def _risen(drift: Drift, unsync: int, moment: float, *, relapsed: bool) -> Drift:
    return replace(drift, unsync=unsync, rose_at=moment, relapsed=relapsed, reported=unsync, trough=unsync)


def _still_risen(drift: Drift, unsync: int, step: float) -> Drift:
    # After a fall, a doubling counts only if it is also large. Otherwise 1, 2, 1, 2 would notify each time.
    if unsync >= 2 * drift.reported or (unsync >= 2 * drift.trough and unsync - drift.trough >= max(step, 10)):
        return replace(drift, unsync=unsync, doublings=drift.doublings + 1, reported=unsync, trough=unsync)
    return replace(drift, unsync=unsync)


def _is_over(drift: Drift, unsync: int, step: float, still_open: StillOpen | None) -> bool:
    tolerated = _min_rise(drift, step) * _TOLERANCE
    if unsync - drift.lowest >= tolerated:
        return False
    # The count also falls when older drift heals or is accepted, which leaves the rise where it was.
    return not (unsync and still_open and drift.rose_at and still_open(drift.lowest_at, drift.rose_at, tolerated))


def _unsync_after(roll: FinishedRoll) -> int:
    """A case that was pending or unverified in this roll has not healed, so it still counts."""
    result = roll.result
    return max(result.unsync, (roll.open_cases or 0) - result.accepted)


def _step(roll: FinishedRoll, share: float) -> float:
    # Rounded, since 0.07 * 100 is a little over 7.
    return max(1, round(share * roll.result.analyzed, 6))


def _min_rise(drift: Drift, step: float) -> float:
    """The smallest rise that fires the alert. From none, that is one case."""
    return step if drift.lowest else 1
