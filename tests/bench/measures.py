"""How each contender is run, and its result brought to a common unit."""

import csv
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Protocol

from support import Daemon, Paths, Processes
from support.perftest import parse_table, run_pair

# Both perftest and UCX write "MB" and mean MiB.
GB_PER_MIB = 2**20 / 1e9
TIMEOUT = 120


class Unit(Enum):
    LATENCY = "us"
    BANDWIDTH = "GB/s"
    RATE = "Mmsg/s"


@dataclass(frozen=True)
class Testbed:
    paths: Paths
    daemon: Daemon
    processes: Processes
    cpus: tuple[int, int]


@dataclass(frozen=True)
class Load:
    unit: Unit
    size: int
    iterations: int


class Measure(Protocol):
    def take(self, testbed: Testbed, load: Load) -> float:
        """Run once, and return the result in `load.unit`."""


@dataclass(frozen=True)
class Perftest:
    """A stock perftest program on the device."""

    program: str
    options: tuple[str, ...] = ()

    def take(self, testbed: Testbed, load: Load) -> float:
        column, scale = {
            Unit.LATENCY: ("t_typical[usec]", 1),
            Unit.BANDWIDTH: ("BW average[MB/sec]", GB_PER_MIB),
            Unit.RATE: ("MsgRate[Mpps]", 1),
        }[load.unit]
        # -F: a varying CPU frequency is no error. -N: finding the peak takes quadratic time.
        command = [self.program, "-F", "-s", str(load.size), "-n", str(load.iterations)]
        command += [] if load.unit is Unit.LATENCY else ["-N"]
        _, client = run_pair(testbed.daemon.popen, [*command, *self.options], testbed.cpus, TIMEOUT)
        (row,) = parse_table(client.stdout)
        return row[column] * scale


@dataclass(frozen=True)
class Ucx:
    """A test of ucx_perftest, over shared memory."""

    test: str

    def take(self, testbed: Testbed, load: Load) -> float:
        column, scale = {
            Unit.LATENCY: ("50.0_percentile_lat", 1),
            Unit.BANDWIDTH: ("overall_bw", GB_PER_MIB),
            Unit.RATE: ("overall_mr", 1e-6),
        }[load.unit]
        command = ["ucx_perftest", "-t", self.test, "-s", str(load.size)]
        command += ["-n", str(load.iterations), "-f", "-v"]
        popen = partial(testbed.processes.popen, env={"UCX_TLS": "sm,self"})
        _, client = run_pair(popen, command, testbed.cpus, TIMEOUT)
        (row,) = csv.DictReader(line for line in client.stdout.splitlines() if line[:1].isalnum())
        return float(row[column]) * scale


@dataclass(frozen=True)
class Floor:
    """A bare mechanism, from limits.c, which chooses its own load."""

    name: str

    def take(self, testbed: Testbed, load: Load) -> float:
        limits = testbed.paths.built("tests/bench/limits")
        _, value, unit = testbed.processes.run(limits, *testbed.cpus, self.name).stdout.split()
        if unit != load.unit.value:
            raise ValueError(f"{self.name} is in {unit}, but its row is in {load.unit.value}")
        return float(value)
