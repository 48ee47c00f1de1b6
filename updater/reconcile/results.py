"""How a roll ended, and how far its differences have healed since."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import msgspec

from updater.compare.verdicts import PRESENCE


class RollResult(msgspec.Struct, rename="camel", kw_only=True):
    outcome: Literal["finished"] = "finished"
    roll_id: int
    analyzed: int = 0
    sync: int = 0
    pending: int = 0
    unsync: int = 0
    different: int = 0
    missing: int = 0
    extra: int = 0
    not_compared: tuple[str, ...] = ()
    # How many unsync records differ in each compared field.
    fields: dict[str, int] = {}
    # Keys that the query gives more than once, and rows that it gives with no key.
    duplicates: int = 0
    null_keys: int = 0
    # Records whose differences are all accepted. They count under no verdict.
    accepted: int = 0
    # Cases that opened and closed since the roll before.
    new: int = 0
    healed: int = 0
    trend: Literal["growing", "steady", "shrinking"] = "steady"
    previous_unsync: int | None = None
    # By field, the open cases in which this roll could not compare a field that was wrong.
    unverified: dict[str, int] = {}

    @property
    def differences(self) -> dict[str, int]:
        """By measure: each compared field, and presence."""
        totals = Counter(self.fields)
        totals.update(self.unverified)
        totals.update({PRESENCE: self.missing + self.extra})
        return dict(totals)

    @property
    def compared_nothing(self) -> bool:
        """No record was on both sides, so no field is known to be right."""
        return self.analyzed > 0 and self.analyzed == self.missing + self.pending


class NoRoll(msgspec.Struct, rename="camel", omit_defaults=True):
    outcome: Literal["throttled", "busy"]
    reason: str
    next_roll_due: str | None = None


class FinishedRoll(msgspec.Struct, rename="camel"):
    result: RollResult
    index: str
    ended_at: float
    seconds: float
    # With those that were pending or accepted. Earlier releases did not store it.
    open_cases: int | None = None


class Completion(msgspec.Struct, rename="camel"):
    roll_id: int
    shares: dict[str, float]
    state: Literal["converging", "converged"]

    @classmethod
    def at_end_of(cls, roll: RollResult) -> "Completion":
        shares = healed_shares(roll, roll.differences)
        return cls(roll.roll_id, shares, "converging" if roll.unsync or roll.unverified else "converged")


def healed_shares(roll: RollResult, unhealed: Mapping[str, int], accepted: Mapping[str, int] = {}) -> dict[str, float]:
    """What has been `accepted` since the roll counts as neither healed nor unhealed."""
    totals = {measure: max(0, total - accepted.get(measure, 0)) for measure, total in roll.differences.items()}
    shares = {measure: max(0, total - unhealed.get(measure, 0)) / total for measure, total in totals.items() if total}
    # Where no record was on both sides, a field is seen to be right only as the records come back.
    untouched = shares.get(PRESENCE, 1.0) if roll.compared_nothing else 1.0
    return {measure: shares.get(measure, untouched) for measure in totals}


class Example(msgspec.Struct, rename="camel"):
    """One record of a cause. `label` is its id as people know it; a side that lacks the record has None."""

    record_id: str
    label: str
    database: str | None
    mirror: str | None


class CauseCount(msgspec.Struct, rename="camel"):
    """A cause as it is reported. `accepted` is the part of `count` that is accepted."""

    id: str
    kind: str
    field: str
    count: int
    accepted: int
    since: str
    summary: str
    examples: list[Example]
