"""Many QPs in one process, and more processes than CPUs."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache

from support import Daemon, wait_until
from support.net import free_tcp_port, wait_for_listen
from support.process import Process

from .compare import Row, Run, Section, Target
from .measures import TIMEOUT, Load, Pair, Perftest, Testbed, Ucx, Unit
from .rows import KIB, LISTS, RATE_8, ours

BUSY_QPS = 1_000
IDLE_QPS = 10_000


@cache
def connect(testbed: Testbed, idle: int, load: Load) -> Process:
    """With a daemon of its own, so that it outlasts each run."""
    daemon = testbed.cleanup.enter_context(closing(Daemon(testbed.paths)))
    daemon.start()
    program = testbed.paths.built("tests/bench/among_idle")
    words = (*testbed.cpus, idle, load.size, load.iterations)
    process = daemon.popen(program, *words, interactive=True)
    process.wait_for_output("connected")
    return process


@dataclass(frozen=True)
class AmongIdle:
    """From among_idle.c, since perftest keeps all of its QPs busy."""

    idle: int

    def take(self, testbed: Testbed, load: Load) -> float:
        process = connect(testbed, self.idle, load)
        seen = len(process.stdout)

        def answer() -> str:
            process.require_running()
            return process.stdout[seen:]

        process.send("\n")
        return float(wait_until(answer, "a rate", TIMEOUT).split()[0])


@dataclass(frozen=True)
class Crowded:
    """Pairs that start together and share some CPUs. The slowest stands for them all."""

    program: Pair
    pairs: int
    cpus: int

    def take(self, testbed: Testbed, load: Load) -> float:
        start = self.program.starter(testbed)
        cpus = ",".join(map(str, testbed.cpus[: self.cpus]))
        command = ["taskset", "-c", cpus, *self.program.command(load)]
        ports = [free_tcp_port() for _ in range(self.pairs)]
        servers = [start(*command, "-p", port) for port in ports]
        for port, server in zip(ports, servers):
            wait_for_listen(port, server)
        clients = [start(*command, "-p", port, "127.0.0.1") for port in ports]
        results = [self.program.result(c.wait(TIMEOUT).stdout, load.unit) for c in clients]
        for server in servers:
            server.wait()
        return max(results) if load.unit is Unit.MEAN_LATENCY else self.pairs * min(results)


BUSY = [
    Row(
        "qps_busy",
        f"Sends, 8 B, on {BUSY_QPS:,} QPs",
        # perftest counts for each QP.
        ours(
            "ib_send_bw",
            replace(RATE_8, iterations=RATE_8.iterations // BUSY_QPS),
            *LISTS,
            f"--qp={BUSY_QPS}",
        ),
        replace(ours("ib_send_bw", RATE_8, *LISTS), label="one QP"),
        Target(">=", 0.7),
    ),
]

# The target is far narrower than a machine's noise, so this takes many short turns.
BURST = Load(Unit.RATE, 8, 512_000)
AMONG_IDLE = [
    Row(
        "qps_idle",
        f"Sends, 8 B, on one QP among {IDLE_QPS:,} idle",
        Run("usnicd", AmongIdle(IDLE_QPS), BURST),
        Run("none idle", AmongIdle(0), BURST),
        Target(">=", 0.95),
    ),
]

# Each run must last much longer than it takes the pairs to start, or they would not overlap. UCX
# pays a time slice for each turn, so it gets there in fewer messages: the last figure.
WORK = {
    "lat": ("Send latency, 8 B", "8", Load(Unit.MEAN_LATENCY, 8, 5_000), 80),
    "bw": ("Send bandwidth, 64 KiB", "64k", Load(Unit.BANDWIDTH, 64 * KIB, 20_000), 1_500),
}
PLACES = {"one_cpu": ("both ends on one CPU", 1, 1), "four_pairs": ("4 pairs on 2 CPUs", 4, 2)}

RANKS = [
    Row(
        f"{place}_send_{kind}_{size}",
        f"{work}, {where}",
        Run("usnicd", Crowded(Perftest(f"ib_send_{kind}"), pairs, cpus), load),
        Run(
            f"UCX tag_{kind}",
            Crowded(Ucx(f"tag_{kind}"), pairs, cpus),
            replace(load, iterations=few),
        ),
    )
    for place, (where, pairs, cpus) in PLACES.items()
    for kind, (work, size, load, few) in WORK.items()
]

SECTIONS = [
    Section("busy-qps", "Many busy QPs", BUSY),
    Section("idle-qps", "Many idle QPs", AMONG_IDLE, repeats=9),
    Section("ranks", "More ranks than CPUs", RANKS, most_rounds=3),
]
