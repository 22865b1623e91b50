"""What D-Bus costs QP creation, and what many QPs cost D-Bus."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

from support import Daemon, Paths
from support.bus import NAME, PATH, PROPERTIES, Bus
from support.netlink import Context

from .tables import Table, figure

FEW, MANY = 2_000, 100_000
QPS_A_ROUND = 1_000
CALLS_A_ROUND = 20


def cpu_seconds(daemon: Daemon) -> float:
    return int(Path(f"/proc/{daemon.pid}/schedstat").read_text().split()[0]) / 1e9


class Rig:
    """A daemon that holds some QPs, on a bus of its own or on none."""

    def __init__(self, stack: ExitStack, paths: Paths, qps: int, on_bus: bool = True) -> None:
        self.bus = stack.enter_context(closing(Bus(paths, "session")))
        if on_bus:
            self.bus.start()
            self.daemon = self.bus.start_daemon()
            self.connection = self._connect()
        else:
            self.daemon = stack.enter_context(closing(Daemon(paths)))
            self.daemon.start()
        self.context = stack.enter_context(closing(Context(self.daemon.socket)))
        self.qps = self.create(qps)

    def _connect(self) -> Any:
        from gi.repository import Gio  # type: ignore[import]

        flags = Gio.DBusConnectionFlags
        return Gio.DBusConnection.new_for_address_sync(
            self.bus.address, flags.AUTHENTICATION_CLIENT | flags.MESSAGE_BUS_CONNECTION, None, None
        )

    def create(self, count: int) -> list[int]:
        return [self.context.create_qp()["lqpn"] for _ in range(count)]

    def timed(self, work: Callable[[], object], count: int) -> tuple[float, float]:
        """Microseconds for each: on the clock, and of the daemon's CPU."""
        start, cpu = time.perf_counter(), cpu_seconds(self.daemon)
        work()
        wall = time.perf_counter() - start
        return 1e6 * wall / count, 1e6 * (cpu_seconds(self.daemon) - cpu) / count

    def time_creation(self) -> tuple[float, float]:
        made: list[int] = []
        times = self.timed(lambda: made.extend(self.create(QPS_A_ROUND)), QPS_A_ROUND)
        for lqpn in made:
            self.context.call("qp_del", lqpn=lqpn)
        return times

    def time_call(self, path: str, interface: str, method: str, text: str) -> tuple[float, float]:
        from gi.repository import GLib

        arguments = GLib.Variant.parse(None, text, None, None)
        words = (NAME, path.format(self.qps[-1]), interface, method, arguments, None, 0, -1, None)
        return self.timed(
            lambda: [self.connection.call_sync(*words) for _ in range(CALLS_A_ROUND)], CALLS_A_ROUND
        )


CALLS = {
    "GetAll of a QP": (PATH + "/qp/{}", PROPERTIES, "GetAll", "('',)"),
    "Introspect of qp/": (PATH + "/qp", "org.freedesktop.DBus.Introspectable", "Introspect", "()"),
    "List, a full page": (PATH, NAME, "List", "('qp', @a{ss} {}, false, @u 0)"),
    "List, no match": (PATH, NAME, "List", "('qp', {'state': 'ERR'}, false, @u 0)"),
}


def report(paths: Paths, rounds: int) -> Table:
    samples: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    with ExitStack() as stack:
        few, many = Rig(stack, paths, FEW), Rig(stack, paths, MANY)
        creators = {
            f"no bus, {FEW} QPs": Rig(stack, paths, FEW, on_bus=False),
            f"bus, {FEW} QPs": few,
            f"bus, {MANY} QPs": many,
            f"subscriber, {FEW} QPs": (watched := Rig(stack, paths, FEW)),
        }
        for _ in range(rounds):
            for label, rig in creators.items():
                # A new one each round, so that its backlog falls on no other row.
                listener = rig.bus.subscribe() if rig is watched else None
                samples["Create a QP"][label].append(rig.time_creation())
                if listener:
                    listener.process.kill()
            for name, call in CALLS.items():
                for rig in few, many:
                    samples[name][f"{len(rig.qps)} QPs"].append(rig.time_call(*call))
    title = "D-Bus, with each figure's ratio to the first of its kind"
    table = Table(
        "dbus", title, ["Work", "With", "Elapsed (us)", "Ratio", "Daemon CPU (us)", "Ratio"]
    )
    for name, cases in samples.items():
        medians = {
            label: [median(pair[column] for pair in times) for column in (0, 1)]
            for label, times in cases.items()
        }
        first = next(iter(medians.values()))
        for label, values in medians.items():
            cells = (figure(x) for value, base in zip(values, first) for x in (value, value / base))
            table.rows.append([name, label, *cells])
    return table
