"""Stock programs between two hosts of ours: every type of QP and every operation."""

import pytest

from support import CURRENT_USER, ordinary_user
from support.stock import run_stock

COMMANDS = [
    "ibv_rc_pingpong -s 300001 -m 4096",
    "ibv_rc_pingpong -s 1 -e",
    "ibv_uc_pingpong -s 30001",
    "ibv_ud_pingpong -s 4096 -e",
    "ibv_srq_pingpong -s 5001 -q 4 -e",
    "ibv_xsrq_pingpong -s 5001",
    "ib_send_bw -s 100001 -b",
    "ib_send_lat -c UD -s 1001",
    "ib_send_bw -c XRC -s 5001",
    "ib_write_lat -s 4097",
    "ib_write_bw -c UC -s 5001",
    "ib_write_bw -c XRC -s 100001",
    "ib_read_bw -s 100001",
    "ib_read_lat -c XRC -s 5001",
    "ib_atomic_bw -A FETCH_AND_ADD",
    "ib_atomic_lat -A CMP_AND_SWAP",
]


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("command", COMMANDS)
def test_program(network, command, family):
    """The server is steered by tc over IPv4, and relayed over IPv6. The client is the other."""
    # perftest's XRC domain is a file with a fixed name, which root may have made.
    user = CURRENT_USER if "XRC" in command else ordinary_user()
    steered = network.add_host(steering="tc", offloads=family == 4)
    relayed = network.add_host(steering="relay", offloads=family == 6, user=user)
    server, client = (steered, relayed) if family == 4 else (relayed, steered)
    run_stock(server, client, command, family)
