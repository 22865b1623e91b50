"""SRD's goodput beside RC's, between two hosts whose Ethernet loses packets."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from .measures import Load, Perftest, Testbed, Unit, Wire

TRANSPORTS = {"SRD": "efa", "RC": "roce"}
PERCENTS = (0, 1, 5)
# SRD's goodput at 1% loss, as a share of its own at none.
TARGET = 0.7
MTU = 9000


@dataclass(frozen=True)
class LossRow:
    name: str
    program: str
    load: Load
    options: tuple[str, ...]
    # With offloads a GSO bundle crosses the bridge, or is lost, as a whole.
    offloads: bool

    def measure(self, transport: str, percent: int) -> Perftest:
        wire = Wire(MTU, "tc", TRANSPORTS[transport], self.offloads, percent)
        return Perftest(self.program, ("-c", transport, *self.options), wire)


# An SRD send is one packet at most, and is always signalled.
SENDS = ("ib_send_bw", Load(Unit.BANDWIDTH, 4096, 96_000), ("-Q1", "-l16", "-t256", "-r4096"))
READS = ("ib_read_bw", Load(Unit.BANDWIDTH, 1 << 20, 400), ("-Q1",))

ROWS = [
    LossRow(f"loss_{work}_{lost}", *how, offloads)
    for work, how in (("send_4k", SENDS), ("read_1m", READS))
    for lost, offloads in (("frames", False), ("bundles", True))
]


def report(testbed: Testbed, rows: list[LossRow], rounds: int) -> bool:
    """Measure in interleaved rounds, print the table, and return whether the target is met."""
    runs = [(row, name, percent) for row in rows for percent in PERCENTS for name in TRANSPORTS]
    samples: dict[tuple[LossRow, str, int], list[float]] = defaultdict(list)
    for number in range(1, rounds + 1):
        for row, name, percent in runs:
            value = row.measure(name, percent).take(testbed, row.load)
            samples[row, name, percent].append(value)
            label = f"{row.name} {name} {percent}%"
            print(f"round {number}/{rounds}: {label} {value:.3f} GB/s", flush=True)
    print("\nGoodput in GB/s, by the share of packets lost each way. Medians of the rounds.")
    print(f"{'row':26}", *(f"{percent:5}%" for percent in PERCENTS), " 1%/0%  target")
    all_met = True
    for row in rows:
        for name in TRANSPORTS:
            rates = {percent: median(samples[row, name, percent]) for percent in PERCENTS}
            ratio = rates[1] / rates[0]
            cells = [f"{row.name:22} {name:3}", *(f"{v:6.3f}" for v in (*rates.values(), ratio))]
            if name == "SRD":
                cells.append(f" >= {TARGET} {'met' if ratio >= TARGET else 'MISSED'}")
                all_met &= ratio >= TARGET
            print(*cells)
    return all_met
