"""`make bench`. It starts servers of its own, and wants an idle machine."""

import argparse
import os
import platform
import sys
from itertools import pairwise
from pathlib import Path

from benchmarks.bed import made_bed
from benchmarks.contenders import install_elasticdump
from benchmarks.measuring import measure
from benchmarks.race import CONTENDERS, OURS, race, ratios, rows, seconds
from updater.cli.output import print_lines, print_table
from updater.local.stack import local_stack
from updater.progress import Progress


def _baseline(text: str) -> Path:
    # With no package in the folder, Python would quietly run this checkout instead.
    path = Path(text).absolute()
    if not (path.is_file() or (path / "updater" / "__main__.py").exists()):
        raise argparse.ArgumentTypeError(f"{text} is neither a checkout nor a Python")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000], metavar="N")
    parser.add_argument("--repeats", type=int, default=3, help="timed turns of each contender")
    parser.add_argument("--warm-ups", type=int, help="untimed turns; by default 2 at the first size, then 1")
    everything = list(CONTENDERS)
    parser.add_argument("--contenders", nargs="*", choices=everything, default=everything, help="by default all")
    parser.add_argument(
        "--baseline", type=_baseline, help="also time the full load of this other checkout, or of this Python's updater"
    )
    options = parser.parse_args()
    with_elasticdump = "elasticdump" in options.contenders and install_elasticdump()
    print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
    if "elasticdump" in options.contenders and not with_elasticdump:
        print("Node is not installed, so elasticdump is left out.")
    whole_runs: dict[int, float] = {}
    with local_stack(Progress(), postgres=True, keep_data=False) as stack:
        for size in sorted(options.sizes):
            with made_bed(stack, size) as bed:
                # Java needs a second round to finish compiling.
                usual = 2 if size == min(options.sizes) else 1
                results = race(
                    bed,
                    options.repeats,
                    usual if options.warm_ups is None else options.warm_ups,
                    with_elasticdump=with_elasticdump,
                    chosen=options.contenders,
                    baseline=options.baseline,
                )
                if OURS in results:
                    whole_runs[size] = seconds(results[OURS])
            print(f"\n{size:,} GeoKrety")
            header, *body = rows(results)
            print_table(header, body)
            print_lines(ratios(results))
            sys.stdout.flush()
    print()
    for small, large in pairwise(whole_runs):
        print(f"{large / small:g} times the data takes {whole_runs[large] / whole_runs[small]:.1f} times as long.")
    helps = [measure([sys.executable, "-m", "updater", "--help"], {})[0] for _ in range(9)]
    print(f"`updater --help` answers in {seconds(helps):.2f} s.")


if __name__ == "__main__":
    main()
