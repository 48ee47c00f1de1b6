"""Servers, and a private corner of each, for the benchmarks that invent their rows in SQL."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measuring import Measure
from tests.support.servers import URL_VARIABLES, empty_redis_database, fresh_database, running_servers, unique_name
from tests.support.world import World
from updater.cli.output import print_table
from updater.local.stack import Stack, local_stack
from updater.progress import Progress


@contextmanager
def servers() -> Iterator[Stack]:
    """Those in the TEST_ variables, or else the local stack, with the optimising compiler that the tests leave off."""
    given = any(map(os.environ.get, URL_VARIABLES))
    with running_servers() if given else local_stack(Progress(), postgres=True, keep_data=False) as stack:
        yield stack


@contextmanager
def made_world(stack: Stack) -> Iterator[World]:
    with ExitStack() as held:
        own = [held.enter_context(part(stack)) for part in (empty_redis_database, fresh_database, unique_name)]
        yield held.enter_context(closing(World(stack.es_url, *own, Path(held.enter_context(TemporaryDirectory())))))


def environment(world: World) -> dict[str, str]:
    return world.env | {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parents[1])}


def take_turns(
    world: World, contenders: Mapping[str, Callable[[], Measure]], repeats: int, warm_ups: int
) -> dict[str, list[Measure]]:
    results: dict[str, list[Measure]] = {name: [] for name in contenders}
    for turn in range(warm_ups + repeats):
        for name, contender in contenders.items():
            # Merges that are left over must not run on this contender's time.
            while world.es("GET", f"/*{world.name}*/_stats/merge")["_all"]["total"]["merges"]["current"]:
                time.sleep(0.2)
            results[name].append(contender())
            kind = "warm-up" if turn < warm_ups else "timed"
            print(f"{kind}: {name}, {results[name][-1].seconds:.2f} s", file=sys.stderr)
    return {name: turns[warm_ups:] for name, turns in results.items()}


def print_results(title: str, results: Mapping[str, Sequence[Measure]]) -> None:
    rows = []
    for name, turns in results.items():
        times, peak = sorted(turn.seconds for turn in turns), max(turn.megabytes or 0 for turn in turns)
        rows.append((name, f"{median(times):.2f}", f"{times[0]:.2f} to {times[-1]:.2f}", f"{peak:.0f}" if peak else ""))
    print()
    print_table((title, "Seconds", "Range", "Peak MB"), rows)
