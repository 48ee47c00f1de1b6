"""Decide which of the demo's records the mirror gets wrong, through faults that each have a cause."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

SEED = 46464
# However great the drift, the export must not look as if it had been cut short.
MAX_MISSING_SHARE = 0.002
# After this many GeoKrety one id is skipped, as if deleted. The extra records have those ids.
IDS_BETWEEN_GAPS = 14
GENERATIONS_TO_HEAL = 3
# Each fault draws on its own tenth of the rows, so that no row has two. The last tenth holds the ownerless GeoKrety.
_POOLS = 10
# Later than any other change, but for those that are pending.
_STALL_BEGAN = datetime(2024, 12, 17, 14, tzinfo=UTC)


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong in a mirror. `kind` and `field` are those of the cause that a roll should name."""

    story: str
    kind: str
    field: str
    # Its part of the drift.
    share: float
    verdict: str = "different"


@dataclass(frozen=True)
class Planted:
    """What a roll should find, by id, among `size` database rows."""

    size: int
    different: dict[int, tuple[str, ...]]
    missing: set[int]
    extra: set[int]
    pending: set[int]
    # The ids that each fault has hit, in the order in which it did. Empty for random drift.
    faults: dict[Fault, list[int]] = field(default_factory=dict, compare=False)

    def faults_by_id(self) -> dict[int, tuple[Fault, int]]:
        """With the record's rank among those of its fault."""
        return {each: (fault, rank) for fault, ids in self.faults.items() for rank, each in enumerate(ids)}

    def verdicts(self) -> dict[str, tuple[str, tuple[str, ...]]]:
        """By record id: the verdict and the differing fields."""
        wanted = {each: ("different", fields) for each, fields in self.different.items()}
        wanted |= dict.fromkeys(self.missing, ("missing", ())) | dict.fromkeys(self.extra, ("extra", ()))
        return {str(each): verdict for each, verdict in wanted.items()}


def id_at(position: int) -> int:
    return position + 1 + position // IDS_BETWEEN_GAPS


def stalled_change_time(rank: int) -> datetime:
    return _STALL_BEGAN + timedelta(seconds=97 * (rank + 1))


def plan_faults(faults: Sequence[Fault], size: int, drift: float, generation: int = 0, seed: int = SEED) -> Planted:
    """A fault keeps its records as it grows or shrinks. Only stray differences move on with each generation."""
    planted = Planted(size, {}, set(), set(), set())
    pool = size // _POOLS
    # Missing records come first, since no other fault can show in them.
    for number, fault in sorted(enumerate(faults), key=lambda item: item[1].verdict != "missing"):
        if not (drift and fault.share and pool):
            continue
        limit = int(size * MAX_MISSING_SHARE) if fault.verdict == "missing" else pool
        count = max(1, min(round(size * drift * fault.share), limit))
        if fault.verdict == "missing":
            ids = [id_at(size // 3 + step) for step in range(count)]
        elif fault.verdict == "extra":
            ids = [id_at(size) + step for step in range(count)]
        else:
            first = generation * math.ceil(count / GENERATIONS_TO_HEAL) if fault.kind == "other" else 0
            numbers = [number * pool + (first + step) % pool for step in range(count)]
            ids = [each for each in map(id_at, scatter(numbers, size, seed)) if each not in planted.missing]
        planted.faults[fault] = ids
        if fault.verdict == "different":
            planted.different.update(dict.fromkeys(ids, (fault.field,)))
        else:
            getattr(planted, fault.verdict).update(ids)
    return planted


def ownerless_gkids(size: int, seed: int) -> set[int]:
    """One in a hundred, from the last pool: an owner who does not exist cannot be renamed."""
    return {id_at(position) for position in scatter(list(range(size - size // 100, size)), size, seed)}


def scatter(numbers: list[int], limit: int, seed: int) -> list[int]:
    """Spread neighbours over `range(limit)`, one to one, without holding a shuffled copy of it."""
    stride = int(limit * 0.618) + 1
    while math.gcd(stride, limit) != 1:
        stride += 1
    return [(number * stride + seed) % limit for number in numbers]
