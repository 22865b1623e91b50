"""The TCP ports over which stock programs exchange their addresses."""

import socket
from pathlib import Path

from .process import Process
from .wait import wait_until

TCP_LISTEN = "0A"

_handed_out: set[int] = set()


def free_tcp_port() -> int:
    """A port that is free, and that no earlier caller may be about to bind."""
    while True:
        with socket.socket() as probe:
            probe.bind(("", 0))
            port = int(probe.getsockname()[1])
            if port not in _handed_out:
                _handed_out.add(port)
                return port


def _is_listening(port: int) -> bool:
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, _, state, *_ = line.split()
            if state == TCP_LISTEN and local.endswith(f":{port:04X}"):
                return True
    return False


def wait_for_listen(port: int, server: Process) -> None:
    """Wait until `server` listens. Connecting to find out would use up its one accept."""

    def listening() -> bool:
        server.require_running()
        return _is_listening(port)

    wait_until(listening, f"a listener on TCP port {port}")
