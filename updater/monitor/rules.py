"""Which cases a cycle takes, and how far a roll has healed."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping

from updater.reconcile.cases import Case
from updater.reconcile.results import FinishedRoll, healed_shares


def choose(cases: Iterable[Case], rested_since: float, limit: int) -> list[Case]:
    """Those that waited longest. A new case waits from when it was found, so a flood of them starves no old one."""
    rested = (case for case in cases if case.last_look <= rested_since)
    return heapq.nsmallest(limit, rested, key=lambda case: (case.last_look or case.first_time, case.key))


def completion_shares(roll: FinishedRoll, cases: Iterable[Case]) -> dict[str, float]:
    """For each measure, the share of the roll's differences that are no longer there."""
    unhealed: Counter[str] = Counter()
    accepted: Counter[str] = Counter()
    for case in cases:
        if _was_found_by(roll, case):
            measures = (measure for measure in case.roll_measures if _is_unhealed(measure, case))
            (accepted if case.accepted else unhealed).update(measures)
    return healed_shares(roll.result, unhealed, accepted)


def _was_found_by(roll: FinishedRoll, case: Case) -> bool:
    # An older case was pending in this roll. A later roll that did not finish has put its own id on what it met.
    roll_id = roll.result.roll_id
    return case.roll_id == roll_id or (case.roll_id > roll_id and case.first_time <= roll.ended_at)


def _is_unhealed(measure: str, case: Case) -> bool:
    # A wrong name has not healed just because the whole record vanished from one side.
    return case.verdict != "different" or measure in case.fields


def has_converged(shares: Mapping[str, float], thresholds: Mapping[str, float]) -> bool:
    return all(share >= thresholds.get(measure, 1) for measure, share in shares.items())
