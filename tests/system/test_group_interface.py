"""usNIC groups on a device with an interface: its changes, and the ways in to their flows."""

import os
import select
import socket
import struct
from contextlib import ExitStack, closing

import pytest

from support.groups import (
    ERR,
    INIT,
    NOTICE_PORT,
    NOTICE_QP_FATAL,
    RESET,
    ROCE,
    RTR,
    RTS,
    WAYS,
    Owner,
    bound,
    numbers,
)
from support.hosts import JUMBO, ROCE_PORT
from support.wait import wait_until

PORT_ERR, PORT_ACTIVE, GID_CHANGE, MTU_CHANGE = (1 << bit for bit in range(4))
SECOND_ADDRESS = "203.0.113.7"
UD = 4


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def owner_on(host, stack):
    with host.entered():
        owner = stack.enter_context(closing(Owner(host.daemon)))
    wait_until(lambda: len(owner.dump("dev", details=1)[0]["gid_entry"]) == 3, "every GID")
    return owner


def bound_on(host, stack, address):
    with host.entered():
        return stack.enter_context(bound(address))


def set_carrier(network, host, state):
    # Asking for a link makes the kernel act on its carrier now, and not within a second.
    network.switch.ip(f"link set {host.bridge_port} {state}", f"link show {host.bridge_port}")
    host.ip("link show eth0")


def failures_until(owner, change):
    """The QPNs of the fatal events that come before that port event."""
    failed = []
    while not (notice := owner.next_notice()).get("port_change", 0) & change:
        if notice["notice"] != NOTICE_PORT:
            assert notice["notice"] == NOTICE_QP_FATAL
            failed.append(notice["lqpn"])
    return failed


def test_each_change_of_the_interface(network, stack):
    host = network.add_host()
    owner = owner_on(host, stack)
    verbs_qpn = owner.create_qp(qp_type=UD)["lqpn"]
    owner.call("qp_set", lqpn=verbs_qpn, qp_mask=0x71, qp_state=INIT, pkey_index=0, port=1, qkey=1)

    def expect(change, fails, action):
        groups = {owner.create_in(state): state for state in WAYS}
        groups[owner.create_in(RTS, bound_on(host, stack, host.ipv4))] = RTS
        action()
        hit = [qpn for qpn, state in groups.items() if fails and state in (INIT, RTR, RTS)]
        assert failures_until(owner, change) == hit
        for qpn, state in groups.items():
            seen = owner.look(qpn)
            assert seen["qp_state"] == (ERR if qpn in hit else state)
            assert numbers(seen) == ([] if seen["qp_state"] == ERR else [qpn])
            assert seen["queues_enabled"] == (seen["qp_state"] in (RTR, RTS))
            owner.call("qp_del", lqpn=qpn)

    def ip(*lines):
        return lambda: host.ip(*lines)

    same_again = f"link set eth0 mtu {JUMBO} up", f"link set eth0 address {host.mac}"
    expect(GID_CHANGE, False, ip(*same_again, f"address add {SECOND_ADDRESS}/24 dev eth0"))
    expect(GID_CHANGE, False, ip(f"address delete {host.ipv6}/64 dev eth0"))
    only_one = owner.create_in(RTS, bound_on(host, stack, SECOND_ADDRESS))
    others = [owner.create_in(RTS), owner.create_in(RTS, bound_on(host, stack, host.ipv4))]
    host.ip(f"address delete {SECOND_ADDRESS}/24 dev eth0")
    assert failures_until(owner, GID_CHANGE) == [only_one]
    for qpn in others:
        owner.call("qp_del", lqpn=qpn)

    # The first leaves the path MTU as it is.
    expect(MTU_CHANGE, True, ip("link set eth0 mtu 9000"))
    expect(MTU_CHANGE, True, ip("link set eth0 mtu 1500"))
    expect(GID_CHANGE, True, ip("link set eth0 address 02:00:00:00:00:99"))

    idle, recovering = owner.create_in(RESET), owner.create_in(RTS)
    set_carrier(network, host, "down")
    assert failures_until(owner, PORT_ERR) == [recovering]
    owner.move(idle, INIT)
    set_carrier(network, host, "up")
    assert failures_until(owner, PORT_ACTIVE) == []
    assert [owner.look(qpn)["qp_state"] for qpn in (idle, recovering)] == [INIT, ERR]
    owner.call("qp_del", lqpn=idle)

    expect(PORT_ERR, True, lambda: set_carrier(network, host, "down"))
    set_carrier(network, host, "up")
    assert failures_until(owner, PORT_ACTIVE) == []
    expect(GID_CHANGE, True, ip(f"address delete {host.ipv4}/24 dev eth0"))
    host.ip(f"address add {host.ipv4}/24 dev eth0")
    assert failures_until(owner, GID_CHANGE) == []
    # The nearest thing to a reset of the PF.
    expect(PORT_ERR, True, ip("link delete eth0"))
    assert owner.look(verbs_qpn)["qp_state"] == INIT


def test_flows_are_checked_against_the_interface_in_order(network, stack):
    host = network.add_host()
    owner = owner_on(host, stack)
    good, loopback = bound_on(host, stack, host.ipv4), bound_on(host, stack, "127.0.0.1")
    wildcard = bound_on(host, stack, "0.0.0.0")
    network.switch.ip(f"address add {host.ipv4}/32 dev lo")
    with owner.refused("EFAULT", "not an address of usnic0"):
        owner.create(loopback)
    with owner.refused("EFAULT", "another network namespace"):
        owner.create(bound_on(network.switch, stack, host.ipv4))
    with host.entered(), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as ipv6:
        with owner.refused("EINVAL", "not AF_INET"):
            owner.create(ipv6)
    with host.entered(), socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP) as raw:
        with owner.refused("EPERM", "not a UDP socket"):
            owner.create(raw)
    released = owner.create_in(INIT)
    owner.move(released, RESET)

    host.ip(f"address delete {host.ipv4}/24 dev eth0")
    failures_until(owner, GID_CHANGE)
    with owner.refused("EACCES"):
        owner.create(wildcard)
    for descriptor in good, loopback:
        with owner.refused("EINVAL", "has no IPv4 address"):
            owner.create(descriptor)

    set_carrier(network, host, "down")
    failures_until(owner, PORT_ERR)
    with owner.refused("EINVAL", "is taken"):
        owner.create(flow_number=released)
    with socket.socket() as tcp, owner.refused("EPERM", "not a UDP socket"):
        owner.create(tcp)
    for descriptor in None, wildcard:
        with owner.refused("EPERM", "has no carrier"):
            owner.create(descriptor)
    with owner.refused("EPERM", "has no carrier"):
        owner.move(released, INIT)

    set_carrier(network, host, "up")
    failures_until(owner, PORT_ACTIVE)
    assert owner.create()["lqpn"] == released + 1


def test_every_roce_flow_is_steered_until_it_is_released(network, stack, way_in):
    host, far = network.add_host(steering=way_in), network.add_host(daemon=False)
    owner, sender = owner_on(host, stack), bound_on(far, stack, far.ipv4)
    way = owner.fds[{"tc": 2, "relay": 3}[way_in]]

    def send(number):
        frame = struct.pack("!II", 0x6400FFFF, number).ljust(64)
        sender.sendto(frame, (host.ipv4, ROCE_PORT))
        return frame

    def expect_delivery(number):
        frame = send(number)
        assert select.select([way], [], [], 15)[0]
        assert os.read(way, 4096).endswith(frame)

    def expect_drop(number):
        drops = owner.dump("stat")[0]["stat_drop_unknown_qp"]
        send(number)
        wait_until(lambda: owner.dump("stat")[0]["stat_drop_unknown_qp"] > drops, "the drop")

    qpn = owner.create()["lqpn"]
    owner.move(qpn, INIT, flow_transport=ROCE, flow_number=900)
    _, _, port = numbers(owner.move(qpn, INIT, bound_on(host, stack, host.ipv4)))
    expect_delivery(qpn)
    expect_delivery(900)
    assert [flow.get("flow_packets") for flow in owner.dump("flow")] == [1, 1, None]
    expect_drop(port)
    owner.move(qpn, RESET)
    expect_drop(qpn)
    owner.move(qpn, INIT)
    expect_delivery(qpn)
    expect_drop(900)
