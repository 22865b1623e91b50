"""SRD between hosts whose Ethernet loses and reorders packets, or has a path that is dead."""

import ctypes
import os
import re
import socket
import struct
from collections import Counter
from pathlib import Path

import pytest

from support.hosts import GID, ROCE_PORT, addresses_of, run_between
from support.net import free_tcp_port, wait_for_listen
from support.roce import Capture, icrc

pytestmark = pytest.mark.timeout(90)

PATHS = 8
STRAYS = 8
REM_INV_RD_REQ_ERR, RESP_TIMEOUT_ERR = 15, 20
ETHERNET_HEADER = 14
SLOW_CLASS = "1:1"
GO_SLOW = f"meta priority set {SLOW_CLASS}"
SYS_PIDFD_GETFD = 438


def courier(paths, messages, strays_to="-"):
    return [paths.built("tests/interop/courier"), GID, messages, strays_to]


def strays(result):
    """The status of each, and how many other messages had finished before it."""
    found = re.findall(r"stray: status (\d+) after (\d+)", result.stdout)
    return [(int(status), int(after)) for status, after in found]


def packets_from(host, frames):
    """(source port, IP packet) for each of the host's RoCEv2 frames, in order."""
    found = []
    for frame in frames:
        packet = frame[ETHERNET_HEADER:]
        udp, protocol = {4: (20, 9), 6: (40, 6)}.get(packet[0] >> 4, (0, 0))
        if udp and packet[protocol] == socket.IPPROTO_UDP and frame[6:12].hex(":") == host.mac:
            source, destination = struct.unpack_from(">HH", packet, udp)
            if destination == ROCE_PORT:
                found.append((source, packet))
    return found


def overtaken(sent, arrived):
    """How many packets arrived after one that left later. Any that was sent twice is left out."""
    copies = Counter(sent)
    place = {packet: index for index, packet in enumerate(sent) if copies[packet] == 1}
    newest, late = -1, 0
    for index in (place[packet] for packet in arrived if packet in place):
        late += index < newest
        newest = max(newest, index)
    return late


def treat_first_ports(namespace, family, interface, count, action):
    """An nftables action for all that leaves an interface from the first source ports seen."""
    match = f"oifname {interface} udp dport {ROCE_PORT}"
    namespace.nft(
        f"table {family} paths_{interface} {{\n"
        f"set chosen {{ type inet_service; size {count}; flags dynamic; }}\n"
        "chain sort { type filter hook postrouting priority 1\n"
        f"{match} add @chosen {{ udp sport }} counter {action}\n"
        "}\n}\n"
    )


def treated(network, host):
    listing = network.switch.run("nft", "list", "table", "bridge", f"paths_{host.bridge_port}")
    return int(re.findall(r"counter packets (\d+)", listing.stdout)[0])


def add_slow_class(namespace, interface, rate):
    """Other packets pass it by."""
    namespace.run(
        *("tc", "-batch", "-"),
        input=f"qdisc add dev {interface} root handle 1: htb\n"
        f"class add dev {interface} parent 1: classid {SLOW_CLASS} htb"
        f" rate {rate} burst 1 cburst 1 quantum 5000\n",
    )


def assert_came_by(hosts, way_in):
    for host in hosts:
        assert host.daemon.json("dev", "show")[0]["way_in"] == way_in
        counters = host.counters()
        assert counters["wire_rcvd_pkts"] > 0
        assert counters["rx_icrc_errors"] == counters["drop_malformed"] == 0


# The interfaces' MTU is the least that a full write over IPv6 fits.
@pytest.mark.parametrize("way_in, family", [("tc", 6), ("relay", 4)])
def test_every_message_arrives_once_despite_loss_and_reordering(paths, network, way_in, family):
    hosts = server, client = network.add_hosts(2, steering=way_in, offloads=False, type="efa")
    for host in hosts:
        host.lose(5)
        add_slow_class(network.switch, host.bridge_port, "100mbit")
        treat_first_ports(network.switch, "bridge", host.bridge_port, 3, GO_SLOW)
    captures = [Capture(host, host.interface) for host in (client, server)]
    run_between(server, client, courier(paths, 2500), family, timeout=60)
    sent, arrived = (packets_from(client, capture.frames()) for capture in captures)

    assert_came_by(hosts, way_in)
    assert all(host.dropped() > 20 for host in hosts)
    assert overtaken(sent, arrived) > 20
    assert len({port for port, _ in sent}) == PATHS
    assert all(packet[-4:] == icrc(packet[:-4]) for _, packet in sent)


@pytest.mark.parametrize("way_in, family", [("tc", 4), ("relay", 6)])
def test_every_message_arrives_once_despite_a_dead_path(paths, network, way_in, family):
    hosts = server, client = network.add_hosts(2, steering=way_in, type="efa")
    for host in hosts:
        treat_first_ports(network.switch, "bridge", host.bridge_port, 1, "drop")
    capture = Capture(server, server.interface)
    run_between(server, client, courier(paths, 2500), family, timeout=60)
    arrived = packets_from(client, capture.frames())

    assert_came_by(hosts, way_in)
    assert all(treated(network, host) > 0 for host in hosts)
    assert len({port for port, _ in arrived}) == PATHS - 1
    assert any(len(packet) > 2 * 4096 for _, packet in arrived), "no GSO bundle"


def shrink_udp_send_buffers(pid):
    """Those of a process of ours, so that one packet in a queue fills a socket."""
    process = os.pidfd_open(pid)
    for link in Path(f"/proc/{pid}/fd").iterdir():
        if link.is_socket():
            copy = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process, int(link.name), 0)
            with socket.socket(fileno=copy) as udp:
                if udp.proto == socket.IPPROTO_UDP:
                    udp.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 0)
    os.close(process)


def test_a_path_whose_socket_stays_full_holds_up_no_other(paths, network):
    server, client = network.add_hosts(2, type="efa")
    add_slow_class(server, server.interface, "8bit")
    treat_first_ports(server, "inet", server.interface, 1, GO_SLOW)
    port = free_tcp_port()
    command = [paths.built("tests/interop/courier"), 1, 2500, "-", "-p", port]
    listener = server.daemon.popen(*command)
    wait_for_listen(port, listener, Path(f"/proc/{server.pid}/net"))
    shrink_udp_send_buffers(server.daemon.json("res", "show", "ctx")[0]["pid"])
    client.daemon.run(*command, server.ipv4)
    listener.wait()
    assert server.counters()["send_err"] > 0


def test_a_dead_peer_does_not_delay_a_live_one(paths, network):
    """The live peer's messages go round the send queue several times while the others wait."""
    server, client = network.add_hosts(2, type="efa")
    nobody, _, _ = addresses_of(77)
    messages = 400
    monitor = client.daemon.clients.popen("usnicctl", "monitor", "qp", env=client.daemon.env)
    monitor.wait_for_output("\n")
    _, result = run_between(server, client, courier(paths, messages, f"::ffff:{nobody}"))
    assert strays(result) == [(RESP_TIMEOUT_ERR, messages)] * STRAYS
    monitor.wait_for_output(f"[SILENT] qp dgid ::ffff:{nobody} ")
    assert re.search(r"SILENT.* lqpn \d+ rqpn \d+", monitor.stdout)


def test_a_send_to_a_missing_qp_fails_alone(paths, network, way_in):
    server, client = network.add_hosts(2, steering=way_in, type="efa")
    _, result = run_between(server, client, courier(paths, 100, f"::ffff:{server.ipv4}"))
    assert [status for status, _ in strays(result)] == [REM_INV_RD_REQ_ERR] * STRAYS
