"""Measure the rows in interleaved rounds, and print medians and ratios.

The exit status is 1 if a target is missed.
"""

import argparse
import math
import os
import sys
from collections import defaultdict
from contextlib import closing
from fnmatch import fnmatchcase
from statistics import median

from support import Daemon, Paths, Processes

from . import bus, loss
from .measures import Load, Measure, Testbed, Unit
from .rows import CONTENDERS, ROWS, Row

Samples = dict[tuple[Measure, Load], list[float]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench BENCH_ARGS=", description=__doc__)
    known = [*(row.name for row in ROWS), *(row.name for row in loss.ROWS), "dbus"]
    names = ", ".join(known)
    parser.add_argument("rows", nargs="*", default=["*"], help=f"names or patterns: {names}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="may be repeated")
    allowed = sorted(os.sched_getaffinity(0))
    parser.add_argument("--cpus", type=int, nargs=2, default=allowed[:2], metavar="CPU")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(set(arguments.cpus) & set(allowed)) != 2:
        parser.error(f"needs two different CPUs out of {allowed}")
    for pattern in arguments.rows:
        if not any(fnmatchcase(name, pattern) for name in known):
            parser.error(f"no row matches {pattern!r}; the rows are {names}")
    return arguments


def measure(testbed: Testbed, rows: list[Row], contenders: list[str], rounds: int) -> Samples:
    """Contenders take turns, so that a noisy spell on the machine falls on them all."""
    runs: dict[tuple[Measure, Load], str] = {}
    for row in rows:
        for contender in contenders:
            if method := getattr(row, contender):
                runs.setdefault((method, row.load), f"{row.name} {contender}")
    samples: Samples = defaultdict(list)
    for number in range(1, rounds + 1):
        for (method, load), label in runs.items():
            value = method.take(testbed, load)
            if not 0 < value < math.inf:
                raise ValueError(f"{label} reported {value}")
            samples[method, load].append(value)
            print(f"round {number}/{rounds}: {label} {value:.3f} {load.unit.value}", flush=True)
    return samples


def summary(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f}-{max(values):.2f})" if values else "-"


def report(rows: list[Row], samples: Samples) -> bool:
    """Print the table, and return whether every target that was measured is met."""
    table = [["row", "unit", *CONTENDERS, "usnic/ucx", "usnic/floor", "target"]]
    all_met = True
    for row in rows:
        series = [samples.get((getattr(row, name), row.load), []) for name in CONTENDERS]
        ours, *others = series
        ratios = [median(ours) / median(other) if ours and other else None for other in others]
        verdict = ""
        ratio = ratios[CONTENDERS.index(row.rival) - 1]
        if row.target is not None and ratio is not None:
            lower_is_better = row.load.unit is Unit.LATENCY
            met = ratio <= row.target if lower_is_better else ratio >= row.target
            verdict = f"{'<=' if lower_is_better else '>='} {row.target} "
            verdict += "met" if met else "MISSED"
            all_met &= met
        cells = [row.name, row.load.unit.value, *map(summary, series)]
        table.append([*cells, *(f"{r:.2f}" if r else "-" for r in ratios), verdict])
    widths = [max(map(len, column)) for column in zip(*table)]
    print("\nMedian (least-most) of the rounds. GB is 10^9 bytes.")
    for cells in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip())
    return all_met


def main() -> int:
    arguments = parse_arguments()
    rows = [row for row in ROWS if any(fnmatchcase(row.name, p) for p in arguments.rows)]
    lossy = [row for row in loss.ROWS if any(fnmatchcase(row.name, p) for p in arguments.rows)]
    if os.geteuid() != 0 and (lossy or any(row.needs_root for row in rows)):
        print("The wire rows are left out: making their namespaces needs root.", file=sys.stderr)
        rows, lossy = [row for row in rows if not row.needs_root], []
    contenders = arguments.only or list(CONTENDERS)
    paths = Paths.from_environment()
    with closing(Daemon(paths)) as daemon, closing(Processes()) as processes:
        if "usnic" in contenders:
            daemon.start()
        testbed = Testbed(paths, daemon, processes, (arguments.cpus[0], arguments.cpus[1]))
        samples = measure(testbed, rows, contenders, arguments.rounds)
    all_met = not rows or report(rows, samples)
    if "usnic" in contenders and lossy:
        all_met &= loss.report(testbed, lossy, arguments.rounds)
    if "usnic" in contenders and any(fnmatchcase("dbus", p) for p in arguments.rows):
        bus.report(paths, arguments.rounds)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
