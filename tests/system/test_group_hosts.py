"""What a program with usNIC groups meets when its daemon, its interface or its network changes."""

import errno
import re
import socket

import pytest

GROUP_FATAL, PORT_ACTIVE, PORT_ERR, GID_CHANGE = 1, 3, 4, 5
BURST = 250

both_transports = pytest.mark.parametrize("transport", ["roce", "udp"])


class Holder:
    """tests/system/group_holder, with the installed library."""

    def __init__(self, paths, daemon, transport):
        program = paths.built("tests/system/group_holder")
        env = {"LD_LIBRARY_PATH": paths.libdir}
        self.process = daemon.popen(program, transport, env=env, interactive=True)
        self.lines = 0
        assert self.ask("talk") == 0

    def ask(self, line):
        self.lines += 1
        self.process.send(f"{line}\n")
        self.process.wait_for_output(f"{self.lines}: ")
        return int(re.findall(r": (-?\d+)\.", self.process.stdout)[-1])


@both_transports
def test_traffic_outlives_the_daemon(paths, daemon, transport):
    holder = Holder(paths, daemon, transport)
    daemon.kill()
    assert holder.ask("reset") == -errno.ECONNRESET
    assert holder.ask("talk") == 0
    holder.process.send("\n")
    holder.process.wait()


def test_changes_of_the_interface_are_events(paths, network):
    host = network.add_host()
    holder = Holder(paths, host.daemon, "udp")
    host.ip(f"address add 203.0.113.1/24 dev {host.interface}")
    assert holder.ask("event") == GID_CHANGE
    assert holder.ask("talk") == 0

    host.ip(f"link set {host.interface} down")
    events = []
    while PORT_ERR not in events:
        events.append(holder.ask("event"))
    assert events.count(GROUP_FATAL) == 1
    assert holder.ask(f"send {host.ipv4}:7000") == -errno.ECANCELED
    host.ip(f"link set {host.interface} up")
    while holder.ask("event") != PORT_ACTIVE:
        pass
    assert holder.ask("reset") == 0


def test_gid_1_is_refused_when_it_is_empty(paths, network):
    host = network.add_host()
    holder = Holder(paths, host.daemon, "udp")
    assert holder.ask("gid 1") == 0
    host.ip(f"address delete {host.ipv4}/24 dev {host.interface}")
    while holder.ask("event") != GID_CHANGE:
        pass
    assert holder.ask("gid 0") == 0
    assert holder.ask("gid 1") == -errno.ENOENT


def test_an_mtu_that_verbs_would_not_notice_is_an_event(paths, network):
    host = network.add_host()
    holder = Holder(paths, host.daemon, "udp")
    host.ip(f"link set {host.interface} mtu 9000")
    events = []
    while PORT_ACTIVE not in events:
        events.append(holder.ask("event"))
    assert events.count(GROUP_FATAL) == 1


@both_transports
def test_without_an_interface_nothing_leaves_the_host(paths, network, start_daemon, transport):
    near, far = network.add_hosts(2, daemon=False)
    holder = Holder(paths, start_daemon(user=near.user()), transport)
    assert holder.ask(f"send {far.ipv4}:7000") == -errno.ENETUNREACH
    assert holder.ask(f"send {near.ipv4}:7000") == 0


def test_sends_wait_while_the_socket_is_full(paths, network):
    near, far = network.add_host(), network.add_host(daemon=False)
    shaper = "tbf", "rate", "20mbit", "burst", "8k", "limit", "4m"
    near.run("tc", "qdisc", "add", "dev", near.interface, "root", *shaper)
    holder = Holder(paths, near.daemon, "udp")
    with far.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as peer:
        so_rcvbufforce = 33
        peer.setsockopt(socket.SOL_SOCKET, so_rcvbufforce, 4 << 20)
        peer.settimeout(10)
        peer.bind((far.ipv4, 7000))
        # Until the neighbour is known, the kernel keeps only a few datagrams.
        for word, count in ("send", 1), ("burst", BURST):
            assert holder.ask(f"{word} {far.ipv4}:7000") == 0
            assert [len(peer.recv(2000)) for _ in range(count)] == [1000] * count
