"""Sends of each size beside UCX's, for the plot."""

from statistics import median

from .compare import Row, Samples, Section
from .measures import Load, Unit
from .plot import Panel, size_label
from .rows import ours, ucx

SIZES = [8**power for power in range(1, 8)]
# The title, the unit, and the most messages and the most bytes of a run.
KINDS = {
    "lat": ("Send latency", Unit.LATENCY, 50_000, 1 << 28),
    "bw": ("Send bandwidth", Unit.BANDWIDTH, 300_000, 1 << 30),
}
LINES = {"usnicd": "usnic", "UCX": "rival"}


def size_row(kind: str, size: int) -> Row:
    title, unit, messages, volume = KINDS[kind]
    load = Load(unit, size, min(messages, volume // size))
    work = f"{title}, {size_label(size)}"
    return Row(f"size_{kind}_{size}", work, ours(f"ib_send_{kind}", load), ucx(f"tag_{kind}", load))


def panels(samples: Samples) -> list[Panel]:
    return [
        Panel(
            f"{title} ({unit.value})",
            {
                name: {size: median(samples[size_row(kind, size).name, side]) for size in SIZES}
                for name, side in LINES.items()
            },
            logarithmic=unit is Unit.LATENCY,
        )
        for kind, (title, unit, *_) in KINDS.items()
    ]


ROWS = [size_row(kind, size) for kind in KINDS for size in SIZES]
SECTION = Section("sizes", "By message size", ROWS, most_rounds=3)
