"""usnicctl ping: with plain UDP sockets, with itself, and with bad input."""

import json
import os
import re
import signal
import socket
import struct
from contextlib import ExitStack, nullcontext

import pytest

from support import wait_until
from support.hosts import Namespace
from support.process import TIMEOUT

LOOPBACK = "127.0.0.1"
# Back to back, and patient enough for a busy machine.
BRISK = ("interval", 0, "timeout", TIMEOUT)


@pytest.fixture
def plain_socket():
    with ExitStack() as cleanup:

        def make(host=None):
            with host.entered() if host else nullcontext():
                made = cleanup.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            made.bind((host.ipv4 if host else LOOPBACK, 0))
            made.settimeout(TIMEOUT)
            return made

        yield make


@pytest.fixture
def start(daemon, processes):
    return lambda *words: processes.popen("usnicctl", "ping", *words, env=daemon.env)


def name_of(plain):
    return "%s:%d" % plain.getsockname()


def address_of(listener):
    listener.wait_for_output("\n")
    ip, port = re.search(r"([\d.]+):(\d+)", listener.stdout).groups()
    return ip, int(port)


def echo(plain):
    request, source = plain.recvfrom(65536)
    plain.sendto(request, source)
    return request, source


def test_both_ways_with_a_plain_socket_on_another_host(network, plain_socket):
    ours, theirs = network.add_host(), network.add_host(daemon=False)
    plain, env = plain_socket(theirs), ours.daemon.env

    ping = ours.popen("usnicctl", "ping", name_of(plain), "count", 3, *BRISK, env=env)
    for _ in range(3):
        request, (ip, port) = echo(plain)
        assert (len(request), ip) == (56, ours.ipv4)
    lines = re.sub(r"\d+\.\d{3}(?=/| ms)", "T", ping.wait().stdout).splitlines()
    assert lines == [
        f"PING {name_of(plain)} from {ip}:{port} dev usnic0: 56 bytes of data",
        *(f"56 bytes from {name_of(plain)}: seq={seq} time=T ms" for seq in (1, 2, 3)),
        "",
        f"--- {name_of(plain)} ping statistics ---",
        "3 sent, 3 received, 0% loss",
        "rtt min/median/max = T/T/T ms",
    ]

    listener = ours.popen("usnicctl", "ping", "--listen", f"{ours.ipv4}:7000", env=env)
    assert address_of(listener) == (ours.ipv4, 7000)
    for datagram in b"hello", b"", bytes(range(256)) * 16:
        plain.sendto(datagram, (ours.ipv4, 7000))
        assert plain.recvfrom(65536) == (datagram, (ours.ipv4, 7000))
    listener.wait_for_output(f"4096 bytes from {name_of(plain)}\n")

    ours.ip("link set eth0 mtu 1400")
    result = listener.wait(check=False)
    assert result.returncode == 2 and "QP 7000 has failed" in result.stderr
    assert result.stdout.endswith("3 received, 3 echoed\n")


def test_a_daemon_is_started_on_the_interface(daemon_on_demand, network, plain_socket):
    ours, theirs = network.add_hosts(daemon=False)
    plain = plain_socket(theirs)
    ping = ours.popen("usnicctl", "ping", name_of(plain), "count", 1, *BRISK)
    echo(plain)
    assert " dev usnic0: " in ping.wait().stdout


def test_the_device_follows_the_route(network, plain_socket, start_daemon):
    ours, theirs = network.add_host(daemon=False), network.add_host(daemon=False)
    plain, daemon = plain_socket(theirs), start_daemon(user=ours.user())
    words = ("usnicctl", "ping", name_of(plain), "count", 1, *BRISK)

    refused = ours.run(*words, "dev", "usnic0", env=daemon.env, check=False)
    assert refused.returncode == 2 and "sends nothing off the host" in refused.stderr
    ours.ip("address add 198.51.100.77/24 dev eth0")
    for more, source in ((), ours.ipv4), (("from", "198.51.100.77"), "198.51.100.77"):
        ping = ours.popen(*words, *more, env=daemon.env)
        assert echo(plain)[1][0] == source
        assert " dev usnic1: " in ping.wait().stdout


@pytest.fixture
def daemon_on_demand(runtime_dir):
    """Ends the one that the test caused to start, which would stay for some seconds."""
    yield
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        if probe.connect_ex(f"{runtime_dir}/control") == 0:
            credentials = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            os.kill(struct.unpack("3i", credentials)[0], signal.SIGTERM)
    wait_until(lambda: not (runtime_dir / "control").exists(), "the daemon to leave")


def test_with_itself_and_no_daemon_running(daemon_on_demand, processes):
    listener = processes.popen("usnicctl", "-j", "ping", "--listen", f"{LOOPBACK}:0", "count", 200)
    _, port = address_of(listener)
    words = (f"localhost:{port}", "-c", 200, "-s", 1000, "-i", 0, "-W", TIMEOUT, "-j")
    first, *replies, summary = json.loads(processes.run("usnicctl", "ping", *words).stdout)
    assert (first["type"], first["peer"]) == ("start", f"{LOOPBACK}:{port}")
    assert [(reply["type"], reply["seq"], reply["bytes"]) for reply in replies] == [
        ("reply", seq, 1000) for seq in range(1, 201)
    ]
    times = sorted(reply["rtt_us"] for reply in replies)
    assert (summary["rtt_min_us"], summary["rtt_max_us"]) == (times[0], times[-1])
    assert summary["rtt_median_us"] == pytest.approx((times[99] + times[100]) / 2, abs=0.002)
    assert (summary["sent"], summary["received"], summary["loss_percent"]) == (200, 200, 0)
    echoes = json.loads(listener.wait().stdout)
    assert echoes[1] == {"type": "echo", "from": first["local"], "bytes": 1000}
    assert echoes[-1] == {"type": "summary", "received": 200, "echoed": 200, "errors": 0}


def test_odd_replies_are_told_apart(start, plain_socket):
    plain, stranger = plain_socket(), plain_socket()
    ping = start(name_of(plain), "count", 2, *BRISK, "-j")
    first, source = echo(plain)
    second, _ = plain.recvfrom(65536)
    stranger.sendto(b"no reply at all", source)
    flipped = second[:-1] + bytes([second[-1] ^ 1])
    for datagram in first, flipped, second[:-1], second + b"!", b"?", second:
        plain.sendto(datagram, source)
    result = ping.wait(check=False)
    _, *replies, summary = json.loads(result.stdout)
    assert [(reply["type"], reply.get("seq"), reply["bytes"]) for reply in replies] == [
        ("reply", 1, 56),
        ("duplicate", 1, 56),
        ("corrupt", 2, 56),
        ("corrupt", 2, 55),
        ("corrupt", 2, 57),
        ("corrupt", None, 1),
        ("reply", 2, 56),
    ]
    assert [summary[key] for key in ("received", "lost", "duplicate", "corrupt")] == [2, 0, 1, 4]
    assert result.returncode == 1


def test_a_late_reply_stays_lost(start, plain_socket):
    plain = plain_socket()
    ping = start(name_of(plain), "interval", 1000, "timeout", 0.01)
    ping.wait_for_output("no reply: seq=1\n")
    echo(plain)
    ping.wait_for_output(" ms (late)\n")
    ping.send_signal(signal.SIGTERM)
    result = ping.wait(check=False)
    assert result.stdout.endswith("1 sent, 0 received, 1 late, 100% loss\n")
    assert result.returncode == 1


def test_requests_do_not_wait_for_replies_and_sigint_gives_the_summary(start, plain_socket, daemon):
    plain = plain_socket()
    ping = start(name_of(plain), "count", 3, "interval", 0.01, "timeout", 1000, "-jp")
    requests = [plain.recvfrom(65536) for _ in range(3)]
    (qp,) = daemon.json("qp", "show")
    assert (qp["pid"], qp["lqpn"]) == (ping.pid, requests[0][1][1])
    plain.sendto(*requests[1])
    ping.wait_for_output('"reply"')
    ping.send_signal(signal.SIGINT)
    _, reply, summary = json.loads(ping.wait().stdout)
    assert (reply["seq"], summary["sent"], summary["received"], summary["lost"]) == (2, 3, 1, 0)
    wait_until(lambda: daemon.json("qp", "show") == [], "the group to go")


def test_silence_is_loss(start, plain_socket):
    result = start(name_of(plain_socket()), "-q", "-c2", "-i0", "-W0.01").wait(check=False)
    assert "no reply" not in result.stdout
    assert result.stdout.endswith("2 sent, 0 received, 100% loss\n") and result.returncode == 1


def test_what_the_host_or_the_daemon_refuses(start, plain_socket):
    taken = name_of(plain_socket())
    for words, complaint in [
        (("--listen", taken), f"cannot bind {taken}: Address already in use"),
        ((taken, "dev", "usnic9"), "usnic9"),
    ]:
        result = start(*words).wait(check=False)
        assert (result.returncode, result.stdout) == (2, "") and complaint in result.stderr


BAD_INPUT = [
    ("", "needs ADDR:PORT"),
    ("127.0.0.1", "is not ADDR:PORT"),
    (":7", "is not ADDR:PORT"),
    ("127.0.0.1:0", "the port is a number from 1 to 65535"),
    ("127.0.0.1:65536", "the port is a number"),
    ("127.0.0.1:7x", "the port is a number"),
    ("[::1]:7", "is for IPv4"),
    ("no..name:7", 'cannot find an IPv4 address for "no..name"'),
    ("224.0.0.1:7", "one address of one host"),
    ("--listen 0.0.0.0:7", "one address of one host"),
    ("198.51.100.9:7", "no route to 198.51.100.9"),
    ("--listen 198.51.100.9:7", "198.51.100.9 is not an address of this host"),
    ("127.0.0.1:7 from 198.51.100.9", "198.51.100.9 is not an address of this host"),
    ("198.51.100.9:7 from 127.0.0.1", "no other host can be reached from 127.0.0.1"),
    ("127.0.0.1:7 127.0.0.1:8", "takes one address"),
    ("127.0.0.1:7 count", "count needs a value"),
    ("127.0.0.1:7 -c", "-c needs a value"),
    ("127.0.0.1:7 count 0", "count is a number from 1"),
    ("127.0.0.1:7 count -1", 'count cannot be "-1"'),
    ("127.0.0.1:7 size 7", "size is a number from 8 to 65507"),
    ("127.0.0.1:7 size 65508", "size is a number from 8 to 65507"),
    ("127.0.0.1:7 interval nan", "interval is from 0 to"),
    ("127.0.0.1:7 timeout 0", "timeout is from 0.001 to"),
    ("127.0.0.1:7 --flood", 'no option "--flood"'),
    ("--listen 127.0.0.1:7 size 9", "size does not go with --listen"),
]


@pytest.mark.root
def test_bad_input_is_named_and_starts_nothing(processes, runtime_dir):
    alone = Namespace(processes)
    for line, complaint in BAD_INPUT:
        result = alone.run("usnicctl", "ping", *line.split(), check=False)
        assert (result.returncode, result.stdout) == (2, "") and complaint in result.stderr, line
    assert not list(runtime_dir.iterdir())
