"""Stock EFA programs between two hosts."""

import pytest

from support.efa import run_efa


@pytest.mark.parametrize(
    "command, size, steering",
    [
        ("ib_send_bw", 4096, "tc"),
        ("ib_send_lat", 1, "relay"),
        ("ib_read_bw", 100001, "relay"),
        ("ib_read_lat", 5001, "tc"),
        ("fi_pingpong -e dgram", 1024, "tc"),
        ("fi_pingpong -e rdm", 65536, "relay"),
        ("fi_pingpong -e rdm -m tagged", 1048576, "tc"),
    ],
)
def test_program(network, command, size, steering):
    server, client = network.add_hosts(2, type="efa", steering=steering)
    run_efa(server.daemon, client.daemon, command, size, server.ipv4)
