"""Measure the rows in interleaved rounds, and print medians and ratios.

The exit status is 1 if a target is missed.
"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase

from support import Paths

from . import bus, loss, rows
from .compare import SIDES, measure, tabulate
from .measures import Testbed
from .tables import Table

SECTIONS = [*rows.SECTIONS, loss.SECTION]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench BENCH_ARGS=", description=__doc__)
    known = [*(row.name for section in SECTIONS for row in section.rows), "dbus"]
    names = ", ".join(known)
    parser.add_argument("rows", nargs="*", default=["*"], help=f"names or patterns: {names}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", action="append", choices=SIDES, help="may be repeated")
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
    arguments.rows = {name for name in known if any(fnmatchcase(name, p) for p in arguments.rows)}
    return arguments


def run(paths: Paths, arguments: argparse.Namespace) -> Iterator[Table]:
    sides = arguments.only or SIDES
    for section in SECTIONS:
        chosen = [row for row in section.rows if row.name in arguments.rows]
        if not chosen:
            continue
        if section.needs_root and os.geteuid() != 0:
            print(f"Left out: {section.title}. Making namespaces needs root.", file=sys.stderr)
            continue
        rounds = min(arguments.rounds, section.most_rounds or arguments.rounds)
        with closing(Testbed(paths, (arguments.cpus[0], arguments.cpus[1]))) as testbed:
            samples = measure(testbed, chosen, sides, rounds)
        yield tabulate(replace(section, rows=chosen), samples)
    if "usnic" in sides and "dbus" in arguments.rows:
        yield bus.report(paths, arguments.rounds)


def main() -> int:
    arguments = parse_arguments()
    # The programs have sessions of their own, and would spin on without us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tables = list(run(Paths.from_environment(), arguments))
    print("\nMedians of the rounds. GB is 10^9 bytes.")
    for table in tables:
        print(f"\n{table.text()}")
    return 1 if any(table.missed for table in tables) else 0


if __name__ == "__main__":
    sys.exit(main())
