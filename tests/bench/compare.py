"""Rows, each a ratio of two measures: how they are taken, and how they are judged."""

import math
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import median

from support import Paths

from .measures import Load, Measure, Testbed, Unit
from .tables import Table, figure

# In the order of their runs, which puts ours next to both of the others.
SIDES = ("rival", "usnic", "floor")
# Rows that follow each other share a run, if it is one of this many latest.
NEARBY = 3
RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge, ">": operator.gt}


@dataclass(frozen=True)
class Run:
    label: str
    measure: Measure
    load: Load


@dataclass(frozen=True)
class Target:
    relation: str
    bound: float

    def is_met(self, value: float) -> bool:
        return bool(RELATIONS[self.relation](value, self.bound))

    def verdict(self, value: float) -> str:
        return f"{self.relation} {self.bound:g}, {'met' if self.is_met(value) else 'MISSED'}"


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    usnic: Run
    # Any other run in the same unit, which may be one of ours.
    rival: Run | None = None
    # Bounds usnic / rival, or with no rival, the figure itself.
    target: Target | None = None
    # Only shown.
    floor: Run | None = None

    def __post_init__(self) -> None:
        if len({run.load.unit for run in self.runs().values()}) != 1:
            raise ValueError(f"the sides of {self.name} differ in their units")

    def runs(self) -> dict[str, Run]:
        return {side: run for side in SIDES if (run := getattr(self, side))}


@dataclass(frozen=True)
class Section:
    """The rows of one table."""

    name: str
    title: str
    rows: Sequence[Row]
    needs_root: bool = False
    # For what is too slow to take as often as the rest.
    most_rounds: int | None = None
    # For what is brief: how many rounds it takes for each that is asked for.
    repeats: int = 1
    # Names what else it needs, if that is missing.
    lacks: Callable[[Paths], str | None] = lambda paths: None


# By the name of the row, and the side.
Samples = dict[tuple[str, str], list[float]]


def take(testbed: Testbed, run: Run) -> float:
    try:
        value = run.measure.take(testbed, run.load)
    finally:
        testbed.end_clients()
    # Only a share of the CPU can truly be nothing.
    if not (0 < value < math.inf or (value == 0 and run.load.unit is Unit.CPU)):
        raise ValueError(f"{run} reported {value}")
    return value


def measure(testbed: Testbed, rows: Sequence[Row], sides: Collection[str], rounds: int) -> Samples:
    """A machine's speed drifts, so a row's sides run back to back, and take turns to go first."""
    turns = [(row, side, run) for row in rows for side, run in row.runs().items() if side in sides]
    samples: Samples = defaultdict(list)
    for number in range(1, rounds + 1):
        latest: deque[tuple[tuple[Measure, Load], float]] = deque(maxlen=NEARBY)
        for row, side, run in turns if number % 2 else reversed(turns):
            value = dict(latest).get((run.measure, run.load))
            if value is None:
                value = take(testbed, run)
                latest.append(((run.measure, run.load), value))
                result = f"{figure(value)} {run.load.unit.value}"
                print(f"round {number}/{rounds}: {row.name}, {run.label}: {result}", flush=True)
            samples[row.name, side].append(value)
    return samples


def tabulate(section: Section, samples: Samples) -> Table:
    header = ["Row", "Work", "usnicd", "Range", "Against", "Its figure", "Ratio", "Target", "Floor"]
    table = Table(section.name, section.title, header)
    for row in section.rows:
        series = {side: samples.get((row.name, side)) for side in SIDES}
        rival, ours, floor = (median(values) if values else None for values in series.values())
        ratio = ours / rival if ours is not None and rival else None
        judged = ratio if row.rival else ours
        verdict = ""
        if row.target and judged is not None:
            verdict = row.target.verdict(judged)
            table.missed += not row.target.is_met(judged)
        values = series["usnic"] or []
        table.rows.append(
            [
                row.name,
                f"{row.work} ({row.usnic.load.unit.value})",
                figure(ours),
                f"{figure(min(values))}-{figure(max(values))}" if len(values) > 1 else "",
                row.rival.label if row.rival else "",
                figure(rival),
                figure(ratio),
                verdict,
                figure(floor),
            ]
        )
    return table
