"""SRD's goodput beside RC's, between two hosts whose Ethernet loses packets."""

from dataclasses import replace

from .compare import Row, Run, Section, Target
from .measures import Load, Perftest, Unit, Wire

TRANSPORTS = {"SRD": "efa", "RC": "roce"}
# SRD's goodput at 1% loss, as a share of its own at none.
TARGETS = {("SRD", 1): Target(">=", 0.7)}
MTU = 9000

# An SRD send is one packet at most, and is always signalled.
WORK = {
    "send_4k": ("ib_send_bw", Load(Unit.BANDWIDTH, 4096, 76_800), "-Q1 -l16 -t256 -r4096"),
    "read_1m": ("ib_read_bw", Load(Unit.BANDWIDTH, 1 << 20, 320), "-Q1"),
}
# With offloads a GSO bundle crosses the bridge, or is lost, as a whole.
OFFLOADS = {"frames": False, "bundles": True}


def loss_row(work: str, lost: str, transport: str, percent: int) -> Row:
    program, load, options = WORK[work]
    if not OFFLOADS[lost]:
        # Frames cross at a fraction of the speed.
        load = replace(load, iterations=load.iterations // 4)

    def run(label: str, loss: int) -> Run:
        wire = Wire(MTU, "tc", TRANSPORTS[transport], OFFLOADS[lost], loss)
        return Run(label, Perftest(program, ("-c", transport, *options.split()), wire), load)

    return Row(
        f"loss_{work}_{lost}_{transport.lower()}_{percent}",
        f"{transport} {work.partition('_')[0]}s, {percent}% of {lost} lost",
        run("usnicd", percent),
        run("no loss", 0),
        TARGETS.get((transport, percent)),
    )


ROWS = [
    loss_row(work, lost, transport, percent)
    for work in WORK
    for lost in OFFLOADS
    for transport in TRANSPORTS
    for percent in (1, 5)
]
SECTION = Section("loss", "Goodput under loss", ROWS, needs_root=True, most_rounds=3)
