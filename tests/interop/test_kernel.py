"""Stock programs between usnicd and Linux's Soft-RoCE, with each in either role."""

import socket
import struct
from contextlib import closing

import pytest

from support import CURRENT_USER, ordinary_user, wait_until
from support.guest import Guest
from support.hosts import ROCE_PORT, WAYS_IN, Network
from support.stock import run_stock

# One worker runs them all, so that the guest boots once.
pytestmark = [pytest.mark.root, pytest.mark.xdist_group("guest"), pytest.mark.timeout(180)]

# Where it can, a message has several packets and needs padding.
PERFTEST = ["ib_send_bw -s 20001", "ib_write_bw -s 20001", "ib_read_bw -s 20001", "ib_atomic_bw"]
OVER_IPV4 = [
    "rping -S 9001",
    "udaddy -S 1001",
    "ibv_rc_pingpong -s 9001",
    "ibv_uc_pingpong -s 9001",
    "ibv_ud_pingpong -s 1001",
    *PERFTEST,
    *(f"{command} -R" for command in PERFTEST),
    "mckey",
]
OVER_IPV6 = ["rping -S 9001", "udaddy -S 1001", "ibv_rc_pingpong -s 9001"]

# In bits from the UDP header: a datagram for QP 1, the attribute REJ, "invalid service id".
NO_LISTENER = "@th,64,8 0x64 @th,104,24 1 @th,352,16 0x12 @th,496,16 8"


@pytest.fixture(scope="module")
def lasting_network(paths):
    with closing(Network(paths)) as network:
        yield network


@pytest.fixture(scope="module")
def booted(lasting_network, paths):
    kernel = paths.build_dir / "guest"
    if not (kernel / "modules.cpio").exists():
        pytest.skip(f"{kernel} has no kernel; on amd64, ./bootstrap interop puts one there")
    return Guest(lasting_network, kernel)


@pytest.fixture(scope="module")
def hosts(lasting_network):
    return {way_in: lasting_network.add_host(daemon=False) for way_in in WAYS_IN}


@pytest.fixture
def guest(booted):
    yield booted
    booted.end_jobs()


@pytest.fixture
def host(hosts, way_in):
    """With a new daemon, which the guest must not take for the last. The relay needs no root."""
    user = ordinary_user() if way_in == "relay" else CURRENT_USER
    with closing(hosts[way_in].start_daemon(way_in, user)):
        yield hosts[way_in]
    hosts[way_in].heal()


def cases():
    """Each program runs with Linux in both roles and on both ways in, but not in all four."""
    programs = [(4, command) for command in OVER_IPV4] + [(6, command) for command in OVER_IPV6]
    for turn, (family, command) in enumerate(programs):
        for step, linux in enumerate(["serves", "calls"]):
            yield command, family, linux, WAYS_IN[(turn + step) % 2]


@pytest.mark.parametrize("command, family, linux, way_in", list(cases()))
def test_program(guest, host, command, family, linux):
    if linux == "calls":
        run_stock(host, guest, command, family)
        return
    # perftest -R calls a second time without waiting for its server to listen again, and the
    # emulated one may be late. If the refusal is lost, the request is repeated.
    if "-R" in command.split():
        host.drop(NO_LISTENER)
    run_stock(guest, host, command, family)


def test_the_guest_would_notice_a_bad_icrc(guest, hosts):
    before = guest.counters()["rx_icrc_errors"]
    ud_send_to_qp1 = struct.pack("!BBHIIII", 0x64, 0, 0xFFFF, 1, 0, 0x80010000, 1)
    with hosts["relay"].entered(), socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(ud_send_to_qp1 + bytes(256 + 4), (guest.ipv4, ROCE_PORT))
    wait_until(lambda: guest.counters()["rx_icrc_errors"] == before + 1, "the guest's refusal")
