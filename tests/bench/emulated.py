"""usnicd beside Linux's Soft-RoCE, each with both ends inside the same emulated guest."""

import shutil
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from support import Paths
from support.guest import Guest
from support.hosts import Network
from support.net import free_tcp_port

from .compare import Row, Run, Section, Target
from .measures import TIMEOUT, Load, Perftest, Testbed, Unit
from .rows import KIB, MIB

QEMU = "qemu-system-x86_64"
STAGE = Path("/tmp/stage")
ATTEMPTS = 3


def kernel_dir(paths: Paths) -> Path:
    return paths.build_dir / "guest"


def lacks(paths: Paths) -> str | None:
    missing = [program for program in (QEMU, "cpio") if not shutil.which(program)]
    if not (kernel_dir(paths) / "modules.cpio").exists():
        missing.append(f"a kernel in {kernel_dir(paths)}")
    return f"{' and '.join(missing)} (see ./bootstrap bench)" if missing else None


@cache
def boot(testbed: Testbed) -> Guest:
    """With rxe0 and usnic0."""
    network = testbed.cleanup.enter_context(closing(Network(testbed.paths)))
    guest = Guest(network, kernel_dir(testbed.paths))
    guest.copy_in(testbed.paths.stage, str(STAGE))
    inside = Paths(testbed.paths.build_dir, STAGE)
    daemon = guest.popen(inside.usnicd, "--bus", "none", "--config", "/dev/null")
    guest.run("sh", "-c", "until [ -S /run/usnic/control ]; do sleep 0.1; done")
    assert daemon.poll() is None, daemon.stdout
    return guest


@dataclass(frozen=True)
class InGuest:
    program: Perftest
    device: str

    def take(self, testbed: Testbed, load: Load) -> float:
        """perftest prints 0 if it cannot time the CPU's clock, which an emulator makes uneven."""
        figures = (self.run_once(testbed, load) for _ in range(ATTEMPTS))
        return next(filter(None, figures), 0.0)

    def run_once(self, testbed: Testbed, load: Load) -> float:
        guest = boot(testbed)
        port = free_tcp_port()
        command = [*self.program.command(load), "-d", self.device, "-p", port]
        if self.device == "rxe0":
            command += ["-x", guest.gid_index()]
        else:
            command = [Paths(testbed.paths.build_dir, STAGE).usnicctl, "run", "--", *command]
        server = guest.popen("taskset", "-c", 0, *command)
        guest.run("await_tcp", f"{port:04X}")
        client = guest.popen("taskset", "-c", 1, *command, "127.0.0.1").wait(TIMEOUT)
        server.wait()
        figure = self.program.result(client.stdout, load.unit)
        if not figure:
            print(f"{self.device} gave no figure:\n{client.stdout}", file=sys.stderr)
        return figure


WORK = {
    "lat": ("lat", "latency, 8 B", Load(Unit.LATENCY, 8, 500), Target("<", 1)),
    "rate": ("bw", "rate, 8 B", Load(Unit.RATE, 8, 5_000), Target(">", 1)),
    "bw_64k": ("bw", "bandwidth, 64 KiB", Load(Unit.BANDWIDTH, 64 * KIB, 200), Target(">", 1)),
    "bw_1m": ("bw", "bandwidth, 1 MiB", Load(Unit.BANDWIDTH, MIB, 20), Target(">", 1)),
}

ROWS = [
    Row(
        f"emulated_{verb}_{name}",
        f"{verb.title()} {work}, emulated",
        Run("usnicd", InGuest(Perftest(f"ib_{verb}_{kind}"), "usnic0"), load),
        Run("Soft-RoCE", InGuest(Perftest(f"ib_{verb}_{kind}"), "rxe0"), load),
        target,
    )
    for name, (kind, work, load, target) in WORK.items()
    for verb in ("send", "write", "read")
]
SECTION = Section(
    "emulated", "Inside one emulated guest", ROWS, needs_root=True, most_rounds=1, lacks=lacks
)
