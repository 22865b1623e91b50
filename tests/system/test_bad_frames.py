"""A frame that should not have come is dropped and counted by its cause, and does no harm."""

import json
import struct
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from support.hosts import ROCE_PORT
from support.roce import Sender, bth, sealed
from support.wait import wait_until

RC_SEND, RC_WRITE, RC_READ, RC_READ_RESPONSE, RC_ACK = 0x04, 0x0A, 0x0C, 0x10, 0x11
UC_SEND, UD_SEND, RD_SEND, CNP = 0x24, 0x64, 0x44, 0x81
PEER_QPN = 0x99
MULTICAST_QPN = 0xFFFFFF
CM_QKEY = 0x80010000
GREETING = b"greeting"
HARM = b"harmful!"


def flipped(frame, index):
    damaged = bytearray(frame)
    damaged[index] ^= 0x10
    return bytes(damaged)


def reth(qps, offset=0):
    return struct.pack(">QII", qps["address"] + offset, qps["rkey"], len(GREETING))


def datagram(qpn, qkey, payload):
    source_qpn = 1 if qpn == 1 else PEER_QPN
    return bth(UD_SEND, qpn) + struct.pack(">II", qkey, source_qpn) + payload


def bad_frames(peer, qps):
    """By the counter that must take them. Each write would show in the target's memory."""
    rc, ud, qkey, seal = qps["rc"], qps["ud"], qps["qkey"], peer.sealed
    body = reth(qps, 64) + HARM
    write = seal(bth(RC_WRITE, rc) + body)
    mad = datagram(1, CM_QKEY, bytes(256))
    return {
        "drop_malformed": [
            *(write[:size] for size in range(len(write)) if size < 32 or size % 4),
            seal(bth(RD_SEND, rc) + HARM),
            seal(bth(RC_WRITE, rc, version=1) + body),
            seal(bth(RC_WRITE, rc) + body[:8]),
            seal(datagram(ud, qkey, bytes(4100))),
            seal(mad)[:18],
            seal(mad[:-4]),
        ],
        "rx_icrc_errors": [
            write[:-4],
            *(flipped(write, index) for index in (2, 11, 12, 30, -1)),
            sealed(write[:-4], peer.source, ROCE_PORT + 1, peer.destination),
            flipped(seal(datagram(ud, qkey, HARM)), 20),
            flipped(seal(mad), 30),
        ],
        "drop_wrong_pkey": [seal(bth(RC_WRITE, rc, pkey=0x8001) + body)],
        "drop_unknown_qp": [
            *(seal(bth(RC_WRITE, qpn) + body) for qpn in (0, 0xABCDEF)),
            seal(datagram(MULTICAST_QPN, qkey, HARM)),
        ],
        "drop_wrong_type": [
            seal(bth(UC_SEND, rc) + HARM),
            seal(bth(RC_SEND, ud) + HARM),
            seal(datagram(rc, qkey, HARM)),
            seal(bth(RC_SEND, 1) + bytes(256)),
        ],
        "drop_wrong_state": [
            seal(bth(RC_SEND, qps["init"]) + HARM),
            seal(bth(RC_SEND, qps["err"]) + HARM),
            seal(bth(RC_ACK, qps["rtr"]) + b"\x1f\0\0\0"),
        ],
        "drop_wrong_peer": [seal(bth(RC_SEND, qps["local"]) + HARM)],
        "drop_wrong_qkey": [seal(datagram(qpn, qkey + 1, bytes(256))) for qpn in (ud, 1)],
    }


class Drops:
    """Keeps the device's drop counters to exactly what has been expected so far."""

    def __init__(self, host):
        self._host = host
        self._expected = Counter()

    def _counted(self):
        counters = self._host.counters().items()
        return Counter({name: n for name, n in counters if name.startswith(("drop_", "rx_icrc"))})

    def expect(self, **more):
        self._expected.update(more)
        with suppress(TimeoutError):
            wait_until(lambda: self._counted().total() >= self._expected.total())
        assert +self._counted() == self._expected


@pytest.mark.parametrize("family", [4, 6])
def test_bad_frames_are_counted_by_cause_and_the_qps_go_on(network, way_in, family, paths):
    host = network.add_host(steering=way_in)
    remote = network.add_host(daemon=False)
    other_address = {4: "198.51.100.77", 6: "2001:db8::77"}[family]
    remote.ip(f"address add {other_address} dev eth0" + " nodad" * (family == 6))
    # The host's, but not the device's.
    elsewhere = {4: "203.0.113.1", 6: "2001:db8:1::1"}[family]
    host.ip(f"address add {elsewhere} dev lo")
    remote.ip(f"route add {elsewhere} via {host.address(family)}")
    peer_gid = {4: f"::ffff:{remote.ipv4}", 6: remote.ipv6}[family]
    program = paths.built("tests/system/wire_target")
    target = host.daemon.popen(program, host.gid_index(family), peer_gid, interactive=True)
    target.wait_for_output("}\n")
    (qps,) = (json.loads(line) for line in target.stdout.splitlines() if line.startswith("{"))
    drops = Drops(host)

    with ExitStack() as sockets:
        peer, stranger = (
            Sender(remote, source, host.address(family))
            for source in (remote.address(family), other_address)
        )
        sockets.enter_context(peer.socket)
        sockets.enter_context(stranger.socket)
        for cause, frames in bad_frames(peer, qps).items():
            for frame in frames:
                peer.send(frame)
            drops.expect(**{cause: len(frames)})
        stranger.send(stranger.sealed(bth(RC_WRITE, qps["rc"]) + reth(qps, 64) + HARM))
        stranger.send(stranger.sealed(bth(CNP, qps["rc"]) + bytes(16)))
        drops.expect(drop_wrong_peer=2)
        stranger.destination = elsewhere
        stranger.send(stranger.sealed(datagram(qps["ud"], qps["qkey"], HARM)))
        drops.expect(drop_wrong_address=1)

        # Bad frames in a bundle take no good one with them, and any IPv4 id will do for that.
        write = bth(RC_WRITE, qps["rc"]) + reth(qps) + GREETING
        peer.send(
            flipped(peer.sealed(write), 30),
            peer.sealed(flipped(write, 5)),
            peer.sealed(write, ipv4_id=0xBEEF),
        )
        assert peer.reply() == (RC_ACK, PEER_QPN, 0, b"\x1f\0\0\1")
        drops.expect(rx_icrc_errors=1, drop_unknown_qp=1)
        peer.send(peer.sealed(bth(RC_READ, qps["rc"], psn=1) + reth(qps)))
        opcode, qpn, psn, rest = peer.reply()
        assert (opcode, qpn, psn, rest[4:]) == (RC_READ_RESPONSE, PEER_QPN, 1, GREETING)
        peer.send(peer.sealed(datagram(qps["ud"], qps["qkey"], GREETING)))

    target.close_stdin()
    target.wait()
    drops.expect()
