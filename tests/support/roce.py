"""RoCEv2 frames by the book, sharing no code with ours, and captures of them."""

import socket
import struct
import zlib
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from .hosts import ROCE_PORT, Namespace

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33
UDP_SEGMENT = 103
DONT_FRAGMENT = 0x4000
PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)


def icrc(packet: bytes) -> bytes:
    """Of an IP packet without its last four bytes."""
    masked = bytearray(packet)
    if packet[0] >> 4 == 4:
        udp, variant = 20, [1, 8, 10, 11]
    else:
        udp, variant = 40, [1, 2, 3, 7]
        masked[0] |= 0x0F
    for index in *variant, udp + 6, udp + 7, udp + 12:
        masked[index] = 0xFF
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))


def sealed(frame: bytes, source: str, port: int, destination: str, ipv4_id: int = 0) -> bytes:
    """The frame with its ICRC, for a UDP socket to send."""
    addresses = ip_address(source).packed + ip_address(destination).packed
    length = 8 + len(frame) + 4
    if ip_address(source).version == 4:
        fields = 20 + length, ipv4_id, DONT_FRAGMENT, socket.IPPROTO_UDP
        header = struct.pack(">BxHHHxBxx", 0x45, *fields)
    else:
        header = struct.pack(">BxxxHBx", 0x60, length, socket.IPPROTO_UDP)
    return frame + icrc(header + addresses + struct.pack(">HHHxx", port, ROCE_PORT, length) + frame)


def bth(opcode: int, qpn: int, psn: int = 0, pkey: int = 0xFFFF, version: int = 0) -> bytes:
    """Asks for an acknowledgement, and has no pad."""
    return struct.pack(">BBHII", opcode, version, pkey, qpn, 1 << 31 | psn)


class Sender:
    """A UDP socket on port 4791 of a host that has no daemon, and where it sends."""

    def __init__(self, host: Namespace, source: str, destination: str) -> None:
        self.source, self.destination = source, destination
        with host.entered():
            family = socket.AF_INET6 if ":" in source else socket.AF_INET
            self.socket = socket.socket(family, socket.SOCK_DGRAM)
        self.socket.bind((source, ROCE_PORT))
        self.socket.settimeout(15)

    def sealed(self, frame: bytes, ipv4_id: int = 0) -> bytes:
        return sealed(frame, self.source, ROCE_PORT, self.destination, ipv4_id)

    def send(self, *frames: bytes) -> None:
        """Several frames, of one size, leave as one bundle."""
        size = [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", len(frames[0])))]
        self.socket.sendmsg(frames, size if frames[1:] else [], 0, (self.destination, ROCE_PORT))

    def reply(self) -> tuple[int, int, int, bytes]:
        """The opcode, QPN, PSN and the rest of the next frame, whose ICRC must be right."""
        frame, (_, port, *_) = self.socket.recvfrom(8192)
        assert frame == sealed(frame[:-4], self.destination, port, self.source)
        opcode, qpn, psn = struct.unpack_from(">BxxxII", frame)
        return opcode, qpn, psn & 0xFFFFFF, frame[12:-4]


class Capture:
    """What crosses an interface, either way, from now on. A few thousand packets fit."""

    def __init__(self, namespace: Namespace, interface: str) -> None:
        with namespace.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
            self._socket.bind((interface, ETH_P_ALL))
        self._socket.setblocking(False)

    def frames(self) -> list[bytes]:
        """End the capture, and return it."""
        frames = []
        with self._socket, suppress(BlockingIOError):
            while True:
                frames.append(self._socket.recv(65535))
        return frames

    def save(self, path: Path) -> None:
        """End the capture, and write it as a pcap file, without times."""
        with path.open("wb") as file:
            file.write(PCAP_HEADER)
            for frame in self.frames():
                file.write(struct.pack("<4I", 0, 0, len(frame), len(frame)) + frame)
