"""Works out a roll's causes from its rows and differences, in bounded memory."""

import math
import random
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from updater.causes.cause import EXTRA, FILTERED, MISSING, PRESENCE, Cause, Causes, Difference, cause_id, cause_of_clue
from updater.causes.clues import MAPPING, REORDERED
from updater.causes.clusters import StallFinder, extra_positions, find_runs, missing_positions
from updater.causes.evidence import MIN_RECORDS
from updater.causes.patterns import find_patterns

MAX_CAUSES = 200
SAMPLE_SIZE = 20_000

# A stall can look like these kinds. For example, stale rows may share an old status, have a counter that is one
# behind, or be the newest ids.
_STALL_SYMPTOMS = frozenset({"same-change", "empty", "offset", "truncated", "constant", "id-range"})
# The clues of these kinds are proof, and come first among a difference's clues.
_PROVEN = (MAPPING, REORDERED, FILTERED)
_INT64 = range(-(2**63), 2**63)

Differences = Callable[[], Iterable[Difference]]
# By boolean field, the share of the rows that have `true`, and the share that have `false`.
Shares = Mapping[str, Mapping[str, float]]


class CauseFinder:
    def __init__(self) -> None:
        self._rows = 0
        self._keys = array("q")
        self._times = array("d")

    def add_rows(self, keys: Sequence[int | str], changed_at: Sequence[float | None]) -> None:
        """Takes every row that got a verdict, in sync or not. Give None as the time of a `pending` row."""
        self._rows += len(keys)
        # struct.pack is several times quicker than filling an array item by item.
        times = list(filter(None, changed_at))
        self._times.frombytes(struct.pack(f"{len(times)}d", *times))
        if keys and type(keys[0]) is int:
            try:
                self._keys.frombytes(struct.pack(f"{len(keys)}q", *keys))
            except struct.error:
                self._keys.extend(key for key in keys if type(key) is int and key in _INT64)

    def find(self, differences: Differences, previous: Causes | None = None, shares: Shares | None = None) -> Causes:
        """Reads the differences up to three times. Those of one record must come next to each other."""
        earlier = previous.causes if previous else []
        shares = shares or {}
        proven, ranges, sample = self._first_pass(differences())
        patterns = [*proven, *sample.patterns(self._rows, shares)]
        # A large cause crowds small ones out of the sample, so what it leaves is sampled again.
        crowded = {cause.field for cause in patterns} & sample.rates.keys()
        newest = self._newest_range(ranges)
        tally = _Tally([*patterns, *ranges], earlier, StallFinder(self._times, newest))
        sample = tally.count(differences(), crowded)
        if smaller := sample.patterns(self._rows, shares):
            tally = _Tally([*patterns, *smaller, *ranges], earlier, StallFinder(self._times, newest))
            tally.count(differences())
        return tally.causes()

    def _first_pass(self, differences: Iterable[Difference]) -> tuple[list[Cause], list[Cause], "_Sample"]:
        """Returns the proven causes, the ranges, and a sample of the differences that can have neither."""
        proven: dict[tuple[str, str], Cause] = {}
        sample = _Sample()
        # Where the missing and extra records lie: their integer keys, or the positions of their text keys.
        keys, positions = {MISSING: array("q"), EXTRA: array("q")}, array("q")
        for difference in differences:
            if difference.clues and (clue := difference.clues[0]).startswith(_PROVEN):
                if len(proven) < MAX_CAUSES and (difference.field, clue) not in proven:
                    proven[difference.field, clue] = cause_of_clue(clue, difference)
            elif difference.verdict not in keys:
                sample.add(difference)
            # An extra record has a position too, if its row was deleted after it was read.
            elif difference.position is not None and difference.verdict == MISSING:
                positions.append(difference.position)
            elif type(difference.key) is int and difference.key in _INT64:
                keys[difference.verdict].append(difference.key)
        ranges = [*self._key_ranges(MISSING, keys[MISSING]), *self._key_ranges(EXTRA, keys[EXTRA])]
        ordered = np.sort(positions)
        for first, last in find_runs(ordered, self._rows):
            # The keys at both ends are filled in by the tally, so that no text keys need be kept.
            ends = (ordered.item(first), ordered.item(last))
            ranges.append(Cause(f"{ends}", "id-range", PRESENCE, verdict=MISSING, first="", last="", positions=ends))
        return list(proven.values()), ranges, sample

    def _key_ranges(self, verdict: str, keys: Sequence[int]) -> list[Cause]:
        if len(keys) < MIN_RECORDS:
            return []
        ordered, all_keys = np.sort(keys), np.asarray(self._keys)
        all_keys.sort()
        if verdict == MISSING:
            runs = find_runs(missing_positions(ordered, all_keys), self._rows)
        else:
            runs = find_runs(extra_positions(ordered, all_keys), self._rows + len(keys))
        return [_range(verdict, ordered.item(first), ordered.item(last)) for first, last in runs]

    def _newest_range(self, ranges: list[Cause]) -> Cause | None:
        """The missing run at the table's end. New rows get the highest keys, so it may be nothing but a stall."""
        missing = [run for run in ranges if run.verdict == MISSING]
        highest = max(self._keys) if missing and self._keys else None
        at_end = (
            run for run in missing if run.last == highest or (run.positions and run.positions[1] >= self._rows - 1)
        )
        return next(at_end, None)


class _Sample:
    """Keeps all differences up to SAMPLE_SIZE. Past that it thins out the field that has most."""

    def __init__(self) -> None:
        self._by_field: dict[str, list[Difference]] = defaultdict(list)
        self.rates: dict[str, float] = {}
        self._size = 0
        self._random = random.Random(0).random

    def add(self, difference: Difference) -> None:
        rate = self.rates.get(difference.field)
        if rate and self._random() > rate:
            return
        self._by_field[difference.field].append(difference)
        self._size += 1
        if self._size > SAMPLE_SIZE:
            field, kept = max(self._by_field.items(), key=lambda item: len(item[1]))
            self._by_field[field] = [one for one in kept if self._random() < 0.75]
            self.rates[field] = self.rates.get(field, 1) * 0.75
            self._size -= len(kept) - len(self._by_field[field])

    def patterns(self, rows: int, shares: Shares) -> list[Cause]:
        causes = []
        for field, kept in sorted(self._by_field.items()):
            sampled_rows = rows * self.rates.get(field, 1)
            by_value = {value: share * sampled_rows for value, share in shares.get(field, {}).items()}
            causes += find_patterns(field, kept, by_value)
        return causes


class _Tally:
    """Counts the differences of the causes that were `found` and of `earlier` ones, and searches them for stalls."""

    def __init__(self, found: list[Cause], earlier: list[Cause], stalls: StallFinder) -> None:
        self._earlier, self._stalls = earlier, stalls
        ids = {cause.id for cause in found}
        lost = [cause for cause in earlier if cause.id not in ids]
        kept = [cause for cause in lost if any(_supersedes(each, cause) for each in found)]
        self._fresh = Causes([*kept, *found])
        healing = (cause for cause in lost if cause not in kept)
        self._healing = Causes([replace(each, positions=None, has_ended=each.kind == "stalled") for each in healing])
        self._counts: dict[str, int] = defaultdict(int)
        # The text keys at the ends of each run, by position.
        self._ends: dict[int, int | str] = {}

    def count(self, differences: Iterable[Difference], sampled_fields: Collection[str] = ()) -> _Sample:
        """Returns a sample of what no fresh cause explains in these fields."""
        sample = _Sample()
        for difference in differences:
            cause = self._fresh.of(difference)
            self._stalls.add(difference, cause)
            if cause.kind == "other":
                if difference.field in sampled_fields:
                    sample.add(difference)
                if self._healing.causes:
                    cause = self._healing.of(difference)
            elif cause.positions and difference.position in cause.positions:
                self._ends[difference.position] = difference.key
            self._counts[cause.id] += 1
        return sample

    def causes(self) -> Causes:
        stalls = {stall.field: stall for stall in self._stalls.find()}
        # The first cause that fits takes a difference, so a stall goes ahead of its symptoms.
        ahead: list[Cause] = []
        behind: list[Cause] = []
        for cause in self._fresh.causes:
            if size := self._counts[cause.id]:
                stall = stalls.get(cause.field)
                is_symptom = stall and cause.kind in _STALL_SYMPTOMS and self._stalls.is_symptom(cause, stall)
                named = _range(MISSING, *(self._ends[at] for at in cause.positions)) if cause.positions else cause
                (behind if is_symptom else ahead).append(replace(named, positions=cause.positions, size=size))
        # A cause that has lost its evidence stays only while it shrinks. Otherwise it would collect noise for ever.
        healing = [
            replace(cause, size=self._counts[cause.id])
            for cause in self._healing.causes
            if 0 < self._counts[cause.id] <= cause.size
        ]
        ordered = _keep_ids([*ahead, *stalls.values(), *behind], self._earlier)
        ids = {cause.id for cause in ordered}
        ordered += [cause for cause in healing if cause.id not in ids]
        largest = {cause.id for cause in sorted(ordered, key=lambda cause: -cause.size)[:MAX_CAUSES]}
        return Causes([cause for cause in ordered if cause.id in largest])


def _supersedes(wider: Cause, old: Cause) -> bool:
    """Whether it would take over an earlier `same-change`. That one then stays, as it may be accepted."""
    takes_its_records = wider.kind == REORDERED or (wider.kind == "constant" and wider.mirror == old.mirror)
    return old.kind == "same-change" and wider.field == old.field and takes_its_records


def _range(verdict: str, first: int | str, last: int | str) -> Cause:
    name = cause_id("id-range", verdict, str(first))
    return Cause(name, "id-range", PRESENCE, verdict=verdict, first=first, last=last)


def _keep_ids(causes: list[Cause], earlier: list[Cause]) -> list[Cause]:
    """Gives a range or a factor that has shifted a little the id that it had before."""
    taken = {cause.id for cause in causes}
    kept = []
    for cause in causes:
        if not any(old.id == cause.id for old in earlier):
            same = (old.id for old in earlier if old.id not in taken and _is_continued(old, cause))
            cause = replace(cause, id=next(same, cause.id))
            taken.add(cause.id)
        kept.append(cause)
    return kept


def _is_continued(old: Cause, new: Cause) -> bool:
    if (old.kind, old.field, old.verdict) != (new.kind, new.field, new.verdict):
        return False
    if old.kind == "scaled":
        is_near = math.isclose(old.factor, new.factor, rel_tol=0.01)
        return is_near and math.isclose(old.factor - 1, new.factor - 1, rel_tol=0.1)
    return old.kind == "id-range" and (old.spans(new.first) or old.spans(new.last) or new.spans(old.first))
