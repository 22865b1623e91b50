"""Stock EFA programs between two daemons, or one and itself, and the proof that they used it."""

import re
from pathlib import Path

from .daemon import Daemon
from .net import free_tcp_port, wait_for_listen
from .perftest import parse_table
from .process import Word

ROUNDS = 20
# Without this, libfabric's reliable endpoints reach a peer on the same host by its own means.
NO_SHORTCUT: dict[str, Word] = {"FI_EFA_ENABLE_SHM_TRANSFER": 0}


def counters(daemon: Daemon) -> dict[str, int]:
    (device,) = daemon.json("stat", "show", "usnic0")
    return {name: value for name, value in device.items() if isinstance(value, int)}


def run_efa(server: Daemon, client: Daemon, command: str, size: int, address: str) -> None:
    """`command` is fi_pingpong or one of perftest's programs. The daemons must be fresh."""
    port = free_tcp_port()
    words: list[Word] = [*command.split()]
    fabric = words[0] == "fi_pingpong"
    if fabric:
        words += ["-p", "efa", "-c", "-I", ROUNDS, "-S", size]
    else:
        words += ["-c", "SRD", "-F", "-n", ROUNDS, "-s", size]
    listener = server.popen(*words, "-B" if fabric else "-p", port, env=NO_SHORTCUT)
    wait_for_listen(port, listener, Path(f"/proc/{server.pid}/net"))
    caller = client.popen(*words, "-P" if fabric else "-p", port, address, env=NO_SHORTCUT)
    results = [caller.wait(20), listener.wait(20)]
    for result in results:
        complaint = r"error|fail|couldn't|unable|usnic:"
        assert not re.search(complaint, result.stdout + result.stderr, re.I), result
        assert not fabric or re.search(rf"^\S+ +{ROUNDS} +={ROUNDS} ", result.stdout, re.M), result
    if not fabric:
        assert [row["#iterations"] for row in parse_table(results[0].stdout)] == [ROUNDS]

    reader = "_read_" in command
    counted = counters(client if reader else server)
    assert counted["rcvd_bytes"] >= ROUNDS * size, counted
    assert counters(server)["rx_read_requests" if reader else "rdma_recvs"] >= ROUNDS
    assert (counted["wire_rcvd_pkts"] >= ROUNDS) == (server is not client), counted
