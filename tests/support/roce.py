"""RoCEv2 frames by the book, sharing no code with ours, and captures of them."""

import socket
import struct
import zlib
from ipaddress import ip_address
from pathlib import Path

from .hosts import ROCE_PORT, Namespace

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33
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


class Capture:
    """What crosses an interface, either way, from now on. A few thousand packets fit."""

    def __init__(self, namespace: Namespace, interface: str) -> None:
        with namespace.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
            self._socket.bind((interface, ETH_P_ALL))
        self._socket.setblocking(False)

    def save(self, path: Path) -> None:
        """End the capture, and write it as a pcap file, without times."""
        with self._socket, path.open("wb") as file:
            file.write(PCAP_HEADER)
            while True:
                try:
                    packet = self._socket.recv(65535)
                except BlockingIOError:
                    return
                file.write(struct.pack("<4I", 0, 0, len(packet), len(packet)) + packet)
