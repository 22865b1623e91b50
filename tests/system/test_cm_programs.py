"""The distribution's own librdmacm programs, unmodified."""

import re

import pytest

from support.churn import Churn
from support.genl import Namespace
from support.net import free_tcp_port
from support.perftest import parse_table
from support.wait import wait_until

# Each test has its own daemon, and so its own ports.
PORT = 7471
RPING = "rping", "-V", "-v", "-C", 10, "-S", 200, "-p", PORT


def serve(daemon, *command):
    server = daemon.popen(*command)

    def listening():
        server.require_running()
        return any(entry["state"] == "LISTEN" for entry in daemon.json("cm_id", "show"))

    wait_until(listening, "a listening id")
    return server


def converse(daemon, server_command, client_command):
    """Returns what the server and the client printed, once both have passed."""
    server = serve(daemon, *server_command)
    client = daemon.run(*client_command)
    sides = server.wait(), client
    for side in sides:
        assert "usnic:" not in side.stderr, side
    return [side.stdout for side in sides]


def assert_pings(daemon, listen_on, connect_to, *options):
    outputs = converse(
        daemon,
        [*RPING, "-s", "-a", listen_on, *options],
        [*RPING, "-c", "-a", connect_to, *options],
    )
    for output in outputs:
        assert re.findall(r"ping data: rdma-ping-(\d+):", output) == list("0123456789")


def test_rping_to_loopback(daemon, each_user):
    assert_pings(daemon, "0.0.0.0", "127.0.0.1")


def test_rping_with_its_own_qps(daemon):
    assert_pings(daemon, "127.0.0.1", "127.0.0.1", "-q")


@pytest.mark.root
@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::1"])
def test_rping_to_the_hosts_own_address(processes, start_daemon, address):
    inside = Namespace(processes).user()
    script = """
        ip link add eth0 type veth peer name peer0
        ip address add 192.0.2.1/24 dev eth0
        ip address add 2001:db8::1/64 dev eth0 nodad
        for link in lo peer0 eth0; do ip link set $link up; done
    """
    processes.run("sh", "-ec", script, user=inside)
    daemon = start_daemon(user=inside)
    assert_pings(daemon, address, address)
    assert_pings(daemon, "::", address)


@pytest.mark.parametrize("options", [[], ["-m", "-t", 32, "-a", 20]], ids=["plain", "migrating"])
def test_ucmatose(daemon, options):
    command = "ucmatose", "-c", 8, "-C", 20, "-S", 3000, *options
    for output in converse(daemon, command, [*command, "-s", "127.0.0.1"]):
        assert "data transfers complete" in output
        assert "return status 0" in output


def test_udaddy(daemon):
    command = "udaddy", "-c", 3, "-C", 20, "-S", 1000
    for output in converse(daemon, command, [*command, "-s", "127.0.0.1"]):
        assert "data transfers complete" in output
        assert "return status 0" in output


def test_mckey(daemon):
    command = "stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-b", "127.0.0.1", "-C", 20
    receiver = daemon.popen(*command, "-c", 2)
    receiver.wait_for_output("joined dgid")
    sender = daemon.run(*command, "-s", "-o")
    for side in receiver.wait(), sender:
        assert "data transfers complete" in side.stdout
        assert "return status 0" in side.stdout
        assert side.stderr == ""


@pytest.mark.parametrize(
    "names", [("rdma_server", "rdma_client"), ("rdma_xserver", "rdma_xclient")], ids=["rc", "xrc"]
)
def test_rdma_server_and_client(daemon, names):
    server, client = names
    options = ["-c", "x"] if "x" in server else []
    for output in converse(daemon, [server, *options], [client, "-s", "127.0.0.1", *options]):
        assert ": end 0" in output


@pytest.mark.parametrize(
    "program",
    ["ib_send_bw", "ib_send_bw -c UD", "ib_write_lat", "ib_read_bw -q 2", "ib_atomic_lat"],
)
def test_perftest_through_the_connection_manager(daemon, program):
    command = *program.split(), "-R", "-F", "-n", 20, "-p", free_tcp_port()
    _, client = converse(daemon, command, [*command, "127.0.0.1"])
    assert re.search(r"rdma_cm QPs\s*: ON", client)
    assert [row["#iterations"] for row in parse_table(client)] == [40 if "-q" in program else 20]


def test_short_connections_leave_no_object_or_descriptor(daemon):
    churn = Churn(daemon)
    churn.run(5)
    before = churn.counts()
    churn.run(100)
    assert churn.counts() == before
