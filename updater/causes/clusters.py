"""Finds differences that lie together: in a run of keys, or after a time when the mirror stalled."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from updater.causes.cause import PRESENCE, Cause, Difference, cause_id, other
from updater.causes.evidence import FALSE_ALARM_RATE, MIN_RECORDS, contrast, is_unlikely
from updater.clock import HOUR, MINUTE

_MAX_RANGES = 50

# A run continues past rows that are in sync, as long as four rows in five differ.
_HOLE_COST = 4
_MAX_HOLE_COST = 40

# In a stall, at least this share of the rows that changed since differ, and at most that share of the earlier ones.
_MIN_LATE_SHARE = 0.75
_MAX_EARLY_SHARE = 0.25
# Chance reaches this contrast about once in 60,000 tries.
_MIN_CONTRAST = 11
# Rows that other causes explain are left out, but a stall must account for this share of all rows since.
_MIN_SHARE = 0.2
_YEAR_9999 = 253_370_764_800

Integers = NDArray[np.int64]
Run = tuple[int, int]
Times = Sequence[float]


def find_runs(positions: Integers, rows: int) -> list[Run]:
    """Takes rising positions among `rows` rows. Returns the first and last index of each run too long for chance."""
    edges = np.concatenate([[0], np.flatnonzero(np.diff(positions) > 1) + 1, [len(positions)]])
    unbroken = [(int(edges[at]), int(edges[at + 1]) - 1) for at in np.flatnonzero(np.diff(edges) >= MIN_RECORDS)]
    unbroken.sort(key=lambda run: run[1] - run[0], reverse=True)
    runs: list[Run] = []
    hits = len(positions)
    for first, last in unbroken:
        if any(start <= first <= end for start, end in runs):
            continue
        length = last - first + 1
        rate = (hits - length + 1) / (max(rows, hits) - length + 2)
        log_chance = math.log(hits - length + 1) + length * math.log(rate)
        if len(runs) == _MAX_RANGES or log_chance > math.log(FALSE_ALARM_RATE):
            break
        lowest = max((end + 1 for _, end in runs if end < first), default=0)
        highest = min((start - 1 for start, _ in runs if start > last), default=len(positions) - 1)
        first, last = _extend(positions, first, lowest), _extend(positions, last, highest)
        runs.append((first, last))
        hits -= last - first + 1
        rows -= positions.item(last) - positions.item(first) + 1
    return runs


def _extend(positions: Integers, start: int, limit: int) -> int:
    step = 1 if limit > start else -1
    end, score = start, 0
    for index in range(start + step, limit + step, step):
        score += 1 - _HOLE_COST * (abs(positions.item(index) - positions.item(index - step)) - 1)
        if score > 0:
            end, score = index, 0
        elif score < -_MAX_HOLE_COST:
            break
    return end


def missing_positions(missing: Integers, keys: Integers) -> Integers:
    """The position of each missing key among the table's keys, both sorted. A gap in the keys does not break a run."""
    return np.cumsum(np.append(0, 1 + _rows_between(missing, keys)))


def extra_positions(extra: Integers, keys: Integers) -> Integers:
    """A position for each sorted extra key. Two are consecutive if they are about as close as the table's keys."""
    # Measured on the middle half, so that a few outlying keys do not count.
    spacing = (keys.item(len(keys) * 3 // 4) - keys.item(len(keys) // 4)) * 2 / len(keys) if len(keys) else 1
    # If the table's keys have no gaps, any gap breaks a run. Otherwise only a wide one does.
    widest = 1 + 4 * max(spacing - 1, 0)
    # Unsigned, since the gap between two keys may not fit a key's type.
    gaps = np.diff(extra).view(np.uint64) - 1
    holes = np.minimum(gaps / widest, _MAX_HOLE_COST).astype(np.int64)
    return np.cumsum(np.append(0, 1 + np.maximum(holes, _rows_between(extra, keys))))


def _rows_between(bounds: Integers, keys: Integers) -> Integers:
    """How many keys lie strictly between each bound and the next."""
    between: Integers = np.searchsorted(keys, bounds[1:]) - np.searchsorted(keys, bounds[:-1], side="right")
    return between.clip(min=0)


def _count_since(times: Times, moment: float) -> int:
    return len(times) - bisect_left(times, moment)


class _Stall(NamedTuple):
    contrast: float
    start: float


class StallFinder:
    """Finds a time after which nearly every changed row differs, and before which few do.

    The differences of one row must be added one after another. Those of `newest_run` count as unexplained.
    """

    def __init__(self, row_times: "array[float]", newest_run: Cause | None) -> None:
        self._row_times, self._newest_run = row_times, newest_run
        self._latest: Times = []
        # When the rows changed.
        self._by_cause: dict[Cause, array[float]] = defaultdict(lambda: array("d"))
        self._newest_rows, self._unexplained_rows, self._explained_rows = array("d"), array("d"), array("d")
        self._last_key: int | str | None = None
        self._last_is_explained = False

    def add(self, difference: Difference, cause: Cause) -> None:
        moment = difference.changed_at
        if moment is None or not 0 < moment < _YEAR_9999:
            return
        if cause is self._newest_run:
            self._newest_rows.append(moment)
            cause = other(PRESENCE)
        self._by_cause[cause].append(moment)
        is_explained = cause.kind != "other"
        if difference.key != self._last_key:
            self._last_key, self._last_is_explained = difference.key, is_explained
            (self._explained_rows if is_explained else self._unexplained_rows).append(moment)
        elif self._last_is_explained and not is_explained:
            self._last_is_explained = False
            self._unexplained_rows.append(self._explained_rows.pop())

    def find(self) -> list[Cause]:
        """Returns at most one stall for each field."""
        if len(self._unexplained_rows) < MIN_RECORDS:
            return []
        rows = (self._row_times, self._newest_rows, self._unexplained_rows, self._explained_rows)
        for times in (*self._by_cause.values(), *rows):
            np.asarray(times).sort()  # In place.
        self._latest = self._latest_rows(int(len(self._unexplained_rows) / _MIN_SHARE) + 1)
        own = {cause.field: self._search_field(cause) for cause in self._by_cause if cause.kind == "other"}
        # A stall may show in the name of one row, in the price of another, and as the absence of a third.
        across = [self._search(self._unexplained_rows, excluded) for excluded in ([self._explained_rows], [])]
        stalls = sorted(filter(None, [*own.values(), *across]), reverse=True)
        fields = sorted({cause.field for cause in self._by_cause})
        return [cause for field in fields if (cause := self._stall_of(field, own.get(field), stalls))]

    def is_symptom(self, cause: Cause, stall: Cause) -> bool:
        """Whether the cause's rows gather in the stall, as when most stale rows have the same old status."""
        times = self._newest_rows if cause is self._newest_run else self._by_cause[cause]
        return self._is_concentrated(times, stall.after)

    def _latest_rows(self, wanted: int) -> Times:
        """The `wanted` latest times and a margin. A stall can reach no further back."""
        times = self._row_times
        first = len(times) - wanted * 5 // 4 - 21
        return times[bisect_left(times, times[first]) :] if first > 0 else times

    def _search_field(self, unexplained: Cause) -> _Stall | None:
        """A row cannot show a stall in this field if it is missing, or if the field has another fault there."""
        others = (each for each in self._by_cause if each != unexplained)
        excluded = [self._by_cause[each] for each in others if each.field in (unexplained.field, PRESENCE)]
        return self._search(self._by_cause[unexplained], excluded)

    def _search(self, hits: Times, excluded: Sequence[Times]) -> _Stall | None:
        max_count = _count_since(hits, self._latest[0]) if self._latest else 0
        if max_count < MIN_RECORDS:
            return None
        all_rows = len(self._row_times) - sum(map(len, excluded))

        def weigh(count: int) -> tuple[float, int, bool]:
            start = hits[-count]
            late_hits, since = _count_since(hits, start), _count_since(self._latest, start)
            late = max(since - sum(_count_since(times, start) for times in excluded), late_hits)
            early_hits = len(hits) - late_hits
            early = max(all_rows - late, early_hits)
            if late_hits * early <= early_hits * late:
                return 0, count, False
            is_late_stale = late_hits >= max(late * _MIN_LATE_SHARE, since * _MIN_SHARE)
            is_stall = is_late_stale and early_hits <= early * _MAX_EARLY_SHARE
            return contrast(late_hits, late, early_hits, early), count, is_stall

        # First in steps of 2%, then row by row around the best.
        steps = range(int(math.log(max_count / MIN_RECORDS, 1.02)) + 2)
        rough = max(weigh(min(round(MIN_RECORDS * 1.02**step), max_count)) for step in steps)[1]
        reach = rough // 50 + 1
        around = range(max(rough - reach, MIN_RECORDS), min(rough + reach, max_count) + 1)
        strength, count, is_stall = max(map(weigh, around))
        return _Stall(strength, hits[-count]) if is_stall and strength >= _MIN_CONTRAST else None

    def _stall_of(self, field: str, own: _Stall | None, stalls: list[_Stall]) -> Cause | None:
        every = [times for cause, times in self._by_cause.items() if cause.field == field]
        for stall in stalls:
            if own:
                # Fields that stalled together name the same time.
                gap = abs(_count_since(self._latest, stall.start) - _count_since(self._latest, own.start))
                belongs = gap <= _count_since(self._latest, own.start) / 20
            else:
                belongs = any(self._is_concentrated(times, stall.start) for times in every)
            if belongs:
                until = max(times[-1] for times in every)
                after = self._round_time(min(stall.start, own.start) if own else stall.start)
                size = sum(_count_since(times, after) for times in every)
                return Cause(cause_id("stalled", field), "stalled", field, after=after, until=until, size=size)
        return None

    def _is_concentrated(self, times: Times, start: float) -> bool:
        """Whether far more of these rows changed since `start` than the earlier ones would suggest."""
        late_hits = _count_since(times, start)
        early_hits = len(times) - late_hits
        late = max(_count_since(self._latest, start), 1)
        expected = (early_hits + 0.5) * late / max(len(self._row_times) - late, 1)
        return is_unlikely(late_hits, expected, odds=1e-3)

    def _round_time(self, start: float) -> float:
        """The hour or minute at which the stall's first row changed, unless that would take in an earlier row."""
        place = bisect_left(self._latest, start)
        earlier = self._latest[place - 1] if place else start
        return next((start // unit * unit for unit in (HOUR, MINUTE) if start // unit * unit > earlier), start)
