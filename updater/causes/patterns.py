"""Finds the causes that show in one field's values, by weighing each clue against what chance would give."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from itertools import islice

from updater.causes.cause import Cause, Difference, amount_of, cause_id, cause_of_clue
from updater.causes.clues import COMMON_TYPO, FILLED, TEXT_FAULTS, TIME_UNITS, TYPO, factors
from updater.causes.evidence import MIN_RECORDS, contrast, stands_out, typical_count
from updater.values.parsing import UNREADABLE, parse_money

MAX_CAUSES_PER_FIELD = 50

# Of two patterns that fit equally many differences, the earlier one is claimed.
_PRECEDENCE = ("empty", *TEXT_FAULTS, "truncated", "rounded", "offset", "scaled", "same-change")
_NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
# At most this share of random typos fits one clue, such as `case`, or is a COMMON_TYPO.
_TYPO_SHARE = 0.04
_COMMON_TYPO_SHARE = 0.3
_MAX_CONSTANTS = 5
# Random flips of a boolean reach this contrast between its two values about once in 200 tries.
_MIN_FLIP_CONTRAST = 5.3

Finding = tuple[Cause, list[Difference]]


def find_patterns(field: str, differences: list[Difference], rows: Mapping[str, float] | None = None) -> list[Cause]:
    """Takes the largest pattern first. Its differences then neither support nor hide another one.

    For a boolean, `rows` estimates how many rows have each value, scaled down as the differences were sampled.
    """
    causes: list[Cause] = []
    paired: list[Difference] = []
    while len(causes) < MAX_CAUSES_PER_FIELD and (
        findings := sorted(_Evidence(field, differences, rows).findings(), key=_rank)
    ):
        taken: set[int] = set()
        for cause, supporters in findings:
            # One that overlaps much with a larger one is weighed again in the next round.
            if sum(id(difference) in taken for difference in supporters) * 10 <= len(supporters):
                causes.append(cause)
                taken.update(map(id, supporters))
                paired += supporters if cause.kind == "same-change" else []
        differences = [difference for difference in differences if id(difference) not in taken]
    # A placeholder also shows as one `same-change` for each frequent value that it replaces. Those become one cause.
    constants = _find_constants(field, [*differences, *paired])
    placeholders = {cause.mirror for cause in constants}
    causes = [cause for cause in causes if cause.kind != "same-change" or cause.mirror not in placeholders]
    return [*causes[: MAX_CAUSES_PER_FIELD - len(constants)], *constants]


def _find_constants(field: str, differences: list[Difference]) -> list[Cause]:
    """The values that the mirror has far more often than others, in place of many different ones."""
    counts = Counter(difference.mirror for difference in differences if "empty" not in difference.clues)
    commonest = counts.most_common(_MAX_CONSTANTS + 1)
    in_database = {difference.database for difference in differences}
    causes = []
    for place, (value, count) in enumerate(commonest[:_MAX_CONSTANTS]):
        rivals = [rival for _, rival in commonest[place + 1 :]]
        # Among a few values that replace each other, each is frequent. One must dominate.
        is_real_value = value in in_database
        expected = max(rivals, default=0) * 2.5 if is_real_value else typical_count(rivals)
        replaced = len({difference.database for difference in differences if difference.mirror == value})
        is_many = replaced >= MIN_RECORDS or (replaced >= 3 and count >= 2 * MIN_RECORDS and not is_real_value)
        if not value or value.endswith("…") or not is_many or not stands_out(count, expected, len(counts)):
            break
        causes.append(Cause(cause_id("constant", field, value), "constant", field, mirror=value))
    return causes


def _rank(finding: Finding) -> tuple[int, int, bool, Decimal, str]:
    cause, supporters = finding
    amount, unit = amount_of(cause.clue) if cause.kind in ("rounded", "truncated") else (Decimal(0), "")
    # In a tie, characters beat bytes, and the coarser rounding and the shorter limit win.
    amount = -amount if cause.kind == "rounded" else amount
    return -len(supporters), _PRECEDENCE.index(cause.kind), unit == "b", amount, cause.id


class _Evidence:
    def __init__(self, field: str, differences: list[Difference], rows: Mapping[str, float] | None) -> None:
        self._field, self._rows = field, rows or {}
        self._by_clue: dict[str, list[Difference]] = defaultdict(list)
        for difference in differences:
            for clue in difference.clues:
                self._by_clue[clue].append(difference)
        self._by_kind: dict[str, dict[str, list[Difference]]] = defaultdict(dict)
        for clue, supporters in self._by_clue.items():
            self._by_kind[clue.partition(":")[0]][clue] = supporters

    def findings(self) -> Iterator[Finding]:
        tests = dict.fromkeys(TEXT_FAULTS, self._exceeds_typos) | {
            "empty": lambda clue, supporters: stands_out(len(supporters), len(self._by_clue[FILLED])),
            "truncated": self._is_truncated,
            "rounded": self._is_rounded,
            "offset": self._is_offset,
            "same-change": self._is_same_change,
        }
        for kind, test in tests.items():
            frequent = [item for item in self._by_kind[kind].items() if len(item[1]) >= MIN_RECORDS]
            for clue, supporters in heapq.nlargest(4 * MAX_CAUSES_PER_FIELD, frequent, key=lambda item: len(item[1])):
                if test(clue, supporters):
                    yield cause_of_clue(clue, supporters[0]), supporters
        yield from _find_factor(self._field, self._by_kind["scaled"])

    def _exceeds_typos(self, clue: str, supporters: list[Difference]) -> bool:
        typos = sum(TYPO in difference.clues for difference in supporters)
        common = sum(COMMON_TYPO in difference.clues for difference in supporters)
        other_typos = len(self._by_clue[TYPO]) - typos
        return (
            stands_out(len(supporters) - typos, 0)
            or stands_out(len(supporters) - common, other_typos * _TYPO_SHARE)
            or stands_out(len(supporters), other_typos * _COMMON_TYPO_SHARE)
        )

    def _is_truncated(self, clue: str, supporters: list[Difference]) -> bool:
        length, unit = amount_of(clue)
        nearby = (self._by_clue[f"truncated:{length + step}{unit}"] for step in _NEIGHBOURS)
        rivals = [sum(clue not in difference.clues for difference in differences) for differences in nearby]
        expected = max(typical_count(rivals), self._chance_count("truncated", len(supporters)) if any(rivals) else 0)
        tried = len(self._by_kind["truncated"])
        # One frequent value that was renamed is no evidence of a cut. Many different values with one start are.
        distinct = len({difference.database for difference in supporters})
        varied = max(_varied_count(supporters), distinct)
        if not (stands_out(varied, expected, tried) and self._exceeds_typos(clue, supporters)):
            return False
        # If values of other lengths lack the very same ending, it was added in the database, and nothing was cut.
        [(ending, count)] = Counter(map(_ending, supporters)).most_common(1)
        others = (one for found in self._by_kind["truncated"].values() for one in found if clue not in one.clues)
        return count * 2 < len(supporters) or not ending or ending not in map(_ending, others)

    def _is_offset(self, clue: str, supporters: list[Difference]) -> bool:
        amount, unit = amount_of(clue)
        expected = self._chance_count("offset", len(supporters))
        tried = len(self._by_kind["offset"])
        if not stands_out(len(supporters), expected, tried):
            return False
        # Noise may come in steps, such as cents, tens or whole days, so neighbours are sought at each step.
        steps = TIME_UNITS if unit else [Decimal(1).scaleb(amount.adjusted() - place) for place in range(8)]
        for step in steps:
            if amount % step:
                continue
            nearby = {-amount, *(amount + step * distance for distance in _NEIGHBOURS)}
            rivals = [len(self._offsets.get(rival, ())) for rival in nearby]
            # Offsets of one and two hours occur together in summer time. In other units, small offsets are noise.
            is_tiny = abs(amount) <= 2 * step and (step <= 1 or step == TIME_UNITS[-1])
            expected = max(expected, max(rivals) if is_tiny else typical_count(rivals))
        return stands_out(_varied_count(supporters), expected, tried)

    def _is_rounded(self, clue: str, supporters: list[Difference]) -> bool:
        size, unit = amount_of(clue)
        near = (differences for gap, differences in self._offsets.items() if abs(gap) < size)
        close = [difference for differences in near for difference in differences if clue not in difference.clues]
        # Of the values that are a little off, one in ten ends in 0 anyway, and one in five in 0 or 5.
        expected = len(close) / (4 if size.normalize().as_tuple().digits == (5,) else 9)
        if not unit:
            # If round values are common, noise moves away from them as often as it lands on them.
            expected = max(expected, sum(_is_multiple(difference.database, size) for difference in close))
        return stands_out(_varied_count(supporters), expected, len(self._by_kind["rounded"]))

    @cached_property
    def _offsets(self) -> dict[Decimal, list[Difference]]:
        return {amount_of(clue)[0]: differences for clue, differences in self._by_kind["offset"].items()}

    def _is_same_change(self, clue: str, supporters: list[Difference]) -> bool:
        ours, theirs = supporters[0].database, supporters[0].mirror
        by_database, by_mirror = self._pairs
        same_database = [count for pair, count in by_database[ours].items() if pair != clue]
        same_mirror = [count for pair, count in by_mirror[theirs].items() if pair != clue]
        expected = max(
            typical_count(same_database), typical_count(same_mirror), self._chance_count("same-change", len(supporters))
        )
        if self._rows.get(ours) and self._rows.get(theirs):
            # Random flips mostly hit the commoner value, so the two values' rates of change are compared.
            flips, flips_back = len(supporters), sum(by_database.get(theirs, {}).values())
            rows, other_rows = max(self._rows[ours], flips), max(self._rows[theirs], flips_back)
            is_likelier = flips * other_rows > 2 * flips_back * rows
            return is_likelier and contrast(flips, rows, flips_back, other_rows) >= _MIN_FLIP_CONTRAST
        if theirs in by_database or self._by_kind["offset"]:
            # Among a few values that replace each other, every pair is frequent. One must dominate.
            reverse = [count for pair, count in by_database.get(theirs, {}).items() if pair in by_mirror.get(ours, {})]
            strongest = max([0, *same_database, *same_mirror, *reverse])
            if len(supporters) < 5 * strongest:
                return False
            expected = max(expected, strongest)
        return stands_out(len(supporters), expected, len(self._by_kind["same-change"]))

    @cached_property
    def _pairs(self) -> tuple[dict[str, dict[str, int]], dict[str, dict[str, int]]]:
        """The count of each pair of values, by the database's value and by the mirror's."""
        by_database: dict[str, dict[str, int]] = {}
        by_mirror: dict[str, dict[str, int]] = {}
        for pair, differences in self._by_kind["same-change"].items():
            by_database.setdefault(differences[0].database, {})[pair] = len(differences)
            by_mirror.setdefault(differences[0].mirror, {})[pair] = len(differences)
        return by_database, by_mirror

    def _chance_count(self, kind: str, own_count: int) -> float:
        """How many records a clue of this kind gets by chance, judged by how often the others repeat."""
        others = len(self._by_kind[kind]) - 1
        if others < 10:
            return 0
        return min(2 * (self._repeats[kind] - min(own_count - 1, 10)) / others, 10)

    @cached_property
    def _repeats(self) -> dict[str, int]:
        # Capped, so that a few large causes do not raise what is expected of chance.
        kinds = ("truncated", "offset", "same-change")
        return {kind: sum(min(len(found) - 1, 10) for found in self._by_kind[kind].values()) for kind in kinds}


def _ending(difference: Difference) -> str:
    return difference.database[len(difference.mirror) :]


def _is_multiple(shown: str, size: Decimal) -> bool:
    try:
        times = parse_money(shown) / size
    except UNREADABLE:
        return False
    return times == times.to_integral_value()


def _varied_count(supporters: list[Difference]) -> int:
    """Counts the mirror's commonest value once, so that one renamed value cannot pass for an offset or a rounding."""
    if len({difference.database for difference in supporters}) < 3:
        return 0
    return len(supporters) - max(Counter(difference.mirror for difference in supporters).values()) + 1


def _find_factor(field: str, by_clue: dict[str, list[Difference]]) -> Iterator[Finding]:
    """Each clue allows a span of factors. A factor is real if many spans hold it and few just miss it."""
    spans = {clue: factors(clue) for clue in by_clue}
    # A wide span fits nearly any factor, and is no evidence.
    narrow = {
        clue: (low, high)
        for clue, (low, high) in spans.items()
        if (high - low) * 3 < min(abs(low + high), abs(low + high - 2)) / 2
    }
    untried = list(narrow.values())
    ratios = Counter(float(clue.split(":")[1]) for clue in narrow).most_common()
    # The commonest factor may be mere noise, with a real one behind it.
    for _ in range(3):
        if len(untried) < MIN_RECORDS:
            return
        factor = _commonest_factor(untried)
        # How many of its own widths each span lies from the factor: 0 if it holds it.
        misses = Counter((factor - low) // (high - low) for low, high in narrow.values())
        if misses[0] < MIN_RECORDS:
            return
        # Round values give simple ratios by chance.
        others = (count for ratio, count in ratios if not math.isclose(ratio, factor, rel_tol=0.01))
        simple = next(islice(others, 2, None), 1) - 1
        nearby = [misses[distance] for distance in _NEIGHBOURS]
        # In much noise, all six neighbouring spans may be empty by chance.
        luck = min((len(narrow) - misses[0]) / 50, 1)
        if stands_out(misses[0], max(typical_count(nearby), sum(nearby) / len(nearby), simple) + luck, len(narrow)):
            supporters = [one for clue, (low, high) in spans.items() if low <= factor <= high for one in by_clue[clue]]
            yield Cause(cause_id("scaled", field, f"{factor:.5g}"), "scaled", field, factor=factor), supporters
        untried = [(low, high) for low, high in untried if not low <= factor <= high]


def _commonest_factor(spans: list[tuple[float, float]]) -> float:
    """The number that lies in most spans, rounded to as few digits as will lose at most 1% of them."""
    lows, highs = sorted(low for low, _ in spans), sorted(high for _, high in spans)
    most, start = max((opened - bisect_left(highs, low), low) for opened, low in enumerate(lows, 1))
    middle = (start + highs[bisect_left(highs, start)]) / 2
    for digits in range(1, 10):
        short = float(f"{middle:.{digits}g}")
        if bisect_right(lows, short) - bisect_left(highs, short) >= most - most // 100:
            return short
    return middle
