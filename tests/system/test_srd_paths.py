"""An efa context's paths, SRD frames that have nowhere to go, and what is shown of peers."""

import os
import signal
import socket
import struct
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support.bus import PATH, Bus
from support.hosts import JUMBO
from support.net import free_tcp_port, wait_for_listen
from support.netlink import Context, Refused
from support.roce import Sender, bth
from support.wait import wait_until

PATHS = 8
SEND, WRITE, ACK, OPEN, REJECT, UNASSIGNED = 0xC4, 0xCA, 0xD1, 0xD8, 0xDA, 0xC0
BAD_QP = 4
OUR_QPN, NO_QPN = 0x99, 0xABCDEF
REJECTS_AT_ONCE, REJECTS_A_SECOND = 256, 1000


def header(qpn=OUR_QPN, verdict=0):
    return struct.pack(">I4B3I", verdict << 24 | qpn, 1, 2, 3, 0, 0x1111, 0x2222, 0x3333)


def open_context(host):
    with host.entered():
        return closing(Context(host.daemon.socket))


def connections(host):
    return host.daemon.json("quota", "show", "uid", 0)[0]["connections"]


def test_paths_have_their_own_ports_and_take_nothing_in(network):
    host = network.add_host(type="efa")
    with open_context(host) as context, ExitStack() as sockets:
        with host.entered():
            sender = sockets.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        main, _, *paths = (
            sockets.enter_context(socket.socket(fileno=os.dup(fd))) for fd in context.fds[2:]
        )
        ports = {udp.getsockname()[1] for udp in (main, *paths)}
        assert len(ports) == 1 + PATHS
        for port in ports:
            sender.sendto(b"unasked", (host.ipv4, port))
        # Once this one is back, the kernel has dealt with those before it.
        sender.sendto(b"last", (host.ipv4, sender.getsockname()[1]))
        assert sender.recv(8) == b"last"
        for udp in paths:
            with pytest.raises(BlockingIOError):
                udp.recv(8, socket.MSG_DONTWAIT)


def test_paths_count_as_connections(network):
    host = network.add_host(type="efa", settings=f"[quota 0]\nconnections = {2 * PATHS}\n")
    # The one that asks.
    idle = 1
    with open_context(host):
        wait_until(lambda: connections(host) == idle + 1 + PATHS, "the charge")
        with pytest.raises(Refused, match='EDQUOT: .* quota "connections"'):
            open_context(host)
        assert len(host.daemon.json("res", "show", "ctx")) == 1
    wait_until(lambda: connections(host) == idle, "the refund")


@pytest.mark.parametrize("mtu, active", [(JUMBO, 4096), (JUMBO - 1, 2048)])
def test_the_mtu_leaves_room_for_srds_headers(network, mtu, active):
    listing = network.add_host(type="efa", mtu=mtu).daemon.run("ibv_devinfo").stdout
    assert f"active_mtu: {active} " in " ".join(listing.split())


@pytest.mark.parametrize("way_in, family", [("tc", 4), ("relay", 6)])
def test_only_a_sound_request_for_a_missing_qp_is_rejected(network, way_in, family):
    host = network.add_host(steering=way_in, type="efa")
    remote = network.add_host(daemon=False)
    peer = Sender(remote, remote.address(family), host.address(family))
    with peer.socket:
        request = peer.sealed(bth(OPEN, NO_QPN, psn=5) + header())
        unanswered = [
            *(peer.sealed(bth(opcode, NO_QPN) + header()) for opcode in (ACK, REJECT, UNASSIGNED)),
            *(peer.sealed(bth(opcode, NO_QPN) + header()) for opcode in (SEND, WRITE)),
            peer.sealed(bth(OPEN, NO_QPN) + header()[:-4]),
            peer.sealed(bth(OPEN, NO_QPN, pkey=1) + header()),
            request[:-1] + bytes([request[-1] ^ 1]),
        ]
        for frame in *unanswered, request:
            peer.send(frame)
        assert peer.reply() == (REJECT, OUR_QPN, 5, header(NO_QPN, BAD_QP))
        counters = host.counters()
        assert (counters["drop_unknown_qp"], counters["wire_sent_pkts"]) == (len(unanswered) + 1, 1)

        start, flood = time.monotonic(), 40 * 60
        for _ in range(40):
            peer.send(*[request] * 60)
        wait_until(lambda: host.counters()["drop_unknown_qp"] > len(unanswered) + flood)
        answered = host.counters()["wire_sent_pkts"] - 1
        allowed = REJECTS_AT_ONCE + REJECTS_A_SECOND * (time.monotonic() - start)
        assert REJECTS_AT_ONCE - 4 <= answered <= allowed


def test_peers_are_shown_alike_in_text_json_and_on_the_bus(paths):
    with closing(Bus(paths, "session")) as bus:
        bus.start()
        daemon = bus.start_daemon("--type", "efa")
        port = free_tcp_port()
        command = ["ib_read_bw", "-c", "SRD", "-F", "-x", 1, "-n", 5_000_000, "-N", "-p", port]
        server = daemon.popen(*command)
        wait_for_listen(port, server)
        client = daemon.popen(*command, "127.0.0.1")

        def sender():
            qps = daemon.json("-d", "qp", "show")
            return next((qp for qp in qps if any(peer["sent"] for peer in qp["peers"])), None)

        pid = wait_until(sender, "traffic")["pid"]
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text(), "the stop")
        wait_until(lambda: sender() == sender(), "its last thread to stop")
        qp = sender()
        (peer,) = qp["peers"]
        (target,) = (other for other in daemon.json("qp", "show") if other["pid"] != pid)
        assert qp["peer_count"] == peer["paths"] == 1
        assert (peer["dgid"], peer["rqpn"]) == ("::ffff:127.0.0.1", target["lqpn"])
        line = " ".join(f"{name} {value}" for name, value in peer.items())
        assert f"    peers {line}\n" in daemon.ctl("-d", "qp", "show").stdout
        on_bus = {name.title().replace("_", ""): value for name, value in peer.items()}
        assert bus.properties(f"{PATH}/qp/{qp['lqpn']}")["Peers"] == [on_bus]
        client.kill()
        server.kill()
