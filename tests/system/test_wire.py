"""Programs reach another host when they are asked to, and only then. tests/interop has more."""

import os
from pathlib import Path

import pytest

from support import free_tcp_port, ordinary_user, wait_for_listen, wait_until
from support.stock import run_stock

PINGPONG = "ibv_rc_pingpong", "-g", 1, "-c", "-n", 20


def udp_sockets(host):
    return host.run("ss", "--no-header", "--all", "--udp", "--numeric").stdout.splitlines()


@pytest.mark.parametrize("family", [4, 6])
def test_each_type_of_qp(network, way_in, family):
    server, client = network.add_hosts(2, steering=way_in)
    for program in "rc_pingpong -s 20001", "uc_pingpong -s 5001", "ud_pingpong -s 1001":
        run_stock(server, client, f"ibv_{program} -e", family)


def test_run_with_an_interface_needs_no_daemon_and_no_privilege(network, paths, runtime_dir):
    server, client = network.add_host(), network.add_host(daemon=False)
    user, port = ordinary_user(), free_tcp_port()
    os.chown(runtime_dir, user.uid, user.gid)
    listener = server.daemon.popen(*PINGPONG, "-e", "-p", port)
    wait_for_listen(port, listener, Path(f"/proc/{server.pid}/net"))

    run = paths.usnicctl, "run", "--private", "--netdev", client.interface, "--"
    called = client.run(*run, *PINGPONG, "-e", "-p", port, server.ipv4, user=user)
    for side in listener.wait(), called:
        assert "20 iters in" in side.stdout and "invalid data" not in side.stdout
    assert server.counters()["wire_rcvd_pkts"] >= 20
    wait_until(lambda: not udp_sockets(client), "the daemon to leave")


def test_without_an_interface_nothing_is_bound_or_sent(network, start_daemon):
    server, client = network.add_host(), network.add_host(daemon=False)
    client.daemon = start_daemon(user=client.user())
    port = free_tcp_port()
    server.lose(100)

    listener = server.daemon.popen(*PINGPONG, "-e", "-p", port)
    wait_for_listen(port, listener, Path(f"/proc/{server.pid}/net"))
    local = client.daemon.popen(*PINGPONG, "-p", port)
    wait_for_listen(port, local, Path(f"/proc/{client.pid}/net"))
    assert udp_sockets(client) == []

    gid = client.gid_index()
    attempts = [
        ["ibv_rc_pingpong", "-g", gid, "-e", "-p", port, server.ipv4],
        ["rping", "-c", "-C", 1, "-a", server.ipv4],
    ]
    for command in attempts:
        assert client.daemon.run(*command, check=False).returncode != 0
    assert server.dropped() == 0
    assert client.counters()["wire_sent_pkts"] == 0
