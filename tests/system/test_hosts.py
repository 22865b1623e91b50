"""The network that other tests stand on does what they take it to do."""

import socket

import pytest

from support import wait_until
from support.hosts import ROCE_PORT

UDP_SEGMENT, UDP_GRO = 103, 104


@pytest.mark.parametrize("family, offloads", [(4, True), (6, False)])
def test_bundles_and_loss(network, family, offloads):
    here, there = network.add_hosts(2, daemon=False, offloads=offloads)
    domain = {4: socket.AF_INET, 6: socket.AF_INET6}[family]
    target = there.address(family), ROCE_PORT
    with here.entered():
        sender = socket.socket(domain, socket.SOCK_DGRAM)
    with there.entered():
        receiver = socket.socket(domain, socket.SOCK_DGRAM)
    with sender, receiver:
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 4096)
        receiver.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
        receiver.settimeout(10)
        receiver.bind(target)

        there.lose(100)
        sender.sendto(b"lost", target)
        wait_until(lambda: there.dropped() == 1, "the drop")
        there.heal()
        there.lose(0)
        sender.sendto(bytes(8192), target)
        assert len(receiver.recv(65536)) == (8192 if offloads else 4096)
