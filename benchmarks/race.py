"""Lets the contenders take turns, and sets their medians against each other."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import contenders
from benchmarks.bed import Bed
from benchmarks.measuring import Measure

OURS, UNCHANGED, FLOOR, TEXTBOOK, ELASTICDUMP = "ours", "ours, export unchanged", "floor", "textbook", "elasticdump"
PATCHED, FULL_LOAD, BASELINE = "ours, 1% changed", "ours, a full load alone", "the baseline's full load"
# By their names on the command line, in the order of their turns.
CONTENDERS = {
    "forced": OURS,
    "patched": PATCHED,
    "unchanged": UNCHANGED,
    "floor": FLOOR,
    "textbook": TEXTBOOK,
    "elasticdump": ELASTICDUMP,
}
Results = Mapping[str, Sequence[Measure]]


def race(
    bed: Bed,
    repeats: int,
    warm_ups: int,
    *,
    with_elasticdump: bool,
    chosen: Collection[str] = tuple(CONTENDERS),
    baseline: Path | None = None,
) -> Results:
    """With a `baseline`, its full load and ours take turns too."""
    known: dict[str, Callable[[Bed], Measure]] = {
        OURS: contenders.ours,
        PATCHED: contenders.ours_patched,
        UNCHANGED: contenders.ours_unchanged,
        FLOOR: contenders.floor,
        TEXTBOOK: contenders.textbook,
        ELASTICDUMP: contenders.elasticdump,
    }
    names = [name for key, name in CONTENDERS.items() if key in chosen and (with_elasticdump or name != ELASTICDUMP)]
    entrants = {name: known[name] for name in names}
    if baseline:
        entrants |= {FULL_LOAD: contenders.full_load, BASELINE: partial(contenders.baseline_load, baseline=baseline)}
    if names[:1] == [UNCHANGED]:
        bed.updater("load")
    results: dict[str, list[Measure]] = {name: [] for name in entrants}
    for turn in range(warm_ups + repeats):
        for name, contender in entrants.items():
            bed.settle()
            results[name].append(contender(bed))
            kind = "warm-up" if turn < warm_ups else "timed"
            print(f"{bed.planted.size:,}, {kind}: {name}, {results[name][-1].seconds:.2f} s", file=sys.stderr)
    return {name: turns[warm_ups:] for name, turns in results.items()}


def seconds(turns: Sequence[Measure]) -> float:
    return median(turn.seconds for turn in turns)


def rows(results: Results) -> Iterator[Sequence[str]]:
    yield "", "Seconds", "Range", "Load", "Roll", "Peak MB"
    for name, turns in results.items():
        times = sorted(turn.seconds for turn in turns)
        load, roll = median(turn.load_seconds for turn in turns), median(turn.roll_seconds for turn in turns)
        peak = max(turn.megabytes or 0 for turn in turns)
        split = (f"{load:.2f}", f"{roll:.2f}") if roll else ("", "")
        yield name, f"{seconds(turns):.2f}", f"{times[0]:.2f} to {times[-1]:.2f}", *split, f"{peak:.0f}" if peak else ""


def ratios(results: Results) -> Iterator[str]:
    for name, label in ((PATCHED, "With 1% changed"), (OURS, "Forced to load in full")):
        if name not in results:
            continue
        whole, load = seconds(results[name]), median(turn.load_seconds for turn in results[name])
        if FLOOR in results:
            yield f"{label}, the run takes {whole / seconds(results[FLOOR]):.2f} times the floor."
        if TEXTBOOK in results:
            yield f"{label}, the run is {seconds(results[TEXTBOOK]) / whole:.2f} times as fast as the textbook job."
        if ELASTICDUMP in results:
            yield f"{label}, the load is {seconds(results[ELASTICDUMP]) / load:.2f} times as fast as elasticdump."
    if BASELINE in results:
        yield f"A full load takes {seconds(results[FULL_LOAD]) / seconds(results[BASELINE]):.2f} times the baseline's."
