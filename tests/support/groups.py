"""usNIC groups, driven over the control socket with no library in between."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .daemon import Daemon
from .netlink import Context, Fields, Refused, encode, request
from .wait import wait_until

ROCE, UDP = 1, 2
RESET, INIT, RTR, RTS, SQD, SQE, ERR = STATES = range(7)
NOTICE_QP_FATAL, NOTICE_PORT = 2, 5
SMALLEST = {"wq_count": 1, "rq_count": 1, "cq_count": 1}
# The moves that take a new group to each state that can be reached.
WAYS: dict[int, list[int]] = {
    RESET: [],
    INIT: [INIT],
    RTR: [INIT, RTR],
    RTS: [INIT, RTR, RTS],
    ERR: [INIT, ERR],
}


def bound(address: str = "127.0.0.1", port: int = 0) -> socket.socket:
    made = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        made.bind((address, port))
    except OSError:
        made.close()
        raise
    return made


def numbers(reply: Fields) -> list[int]:
    return [flow["flow_number"] for flow in reply.get("flow", [])]


class Owner(Context):
    """A context that makes groups. `fd` is whatever is to be passed as a udp flow's socket."""

    def __init__(self, daemon: Daemon) -> None:
        super().__init__(daemon.socket)
        self.daemon = daemon

    def _pass(self, command: str, fd: Any, fields: Fields) -> Fields:
        self.send(request(command, encode(**fields)), [] if fd is None else [fd.fileno()])
        return self.answer()

    def create(self, fd: Any = None, **fields: Any) -> Fields:
        usual = {"pdn": self.pdn, "flow_transport": ROCE if fd is None else UDP, **SMALLEST}
        return self._pass("group_new", fd, usual | fields)

    def move(self, qpn: int, state: int, fd: Any = None, **fields: Any) -> Fields:
        spec = {} if fd is None else {"flow_transport": UDP}
        return self._pass("group_set", fd, {"lqpn": qpn, "qp_state": state} | spec | fields)

    def create_in(self, state: int, fd: Any = None, **fields: Any) -> int:
        qpn: int = self.create(fd, **fields)["lqpn"]
        for step in WAYS[state]:
            self.move(qpn, step)
        return qpn

    def look(self, qpn: int) -> Fields:
        return self.call("qp_get", lqpn=qpn, details=1)

    def holdings(self) -> tuple[Any, ...]:
        """All that a request could leave behind in the daemon."""
        (quota,) = self.dump("quota", uid=os.getuid())
        used = {name: count for name, count in quota.items() if name.startswith("used_")}
        return used, self.counts(), self.dump("vf"), self.dump("qp"), open_files(self.daemon)

    @contextmanager
    def refused(self, error: str, words: str = "") -> Iterator[None]:
        """The request within is refused in this way, and changes nothing."""
        before = self.holdings()
        try:
            yield
        except Refused as refusal:
            assert str(refusal).startswith(f"{error}: ") and words in str(refusal), refusal
        else:
            raise AssertionError(f"there was no {error}")
        wait_until(lambda: self.holdings() == before, f"the daemon to hold {before} again")


def open_files(daemon: Daemon) -> int:
    return len(list(Path(f"/proc/{daemon.pid}/fd").iterdir()))
