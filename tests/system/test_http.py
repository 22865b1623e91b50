"""The metrics endpoint, on ports of the loopback address that each test picks."""

import contextlib
import os
import select
import signal
import socket

import pytest

from support import free_tcp_port, metrics, wait_until
from support.metrics import fetch


@pytest.fixture
def configure(tmp_path):
    def write(listen):
        path = tmp_path / "usnicd.conf"
        path.write_text(f"[metrics]\nlisten = {listen}\n" if listen else "")
        return path

    return write


@pytest.fixture
def port():
    return free_tcp_port()


@pytest.fixture
def served(start_daemon, configure, port):
    daemon = start_daemon("--config", configure(port))
    daemon.ctl("dev")
    return daemon


def listeners(daemon):
    lines = daemon.clients.run("ss", "-Hltnp").stdout.splitlines()
    return [line.split()[3] for line in lines if f"pid={daemon.pid}," in line]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=15)


def read_to_end(client):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := client.recv(65536):
            data += piece
    return data


def test_it_is_off_unless_asked_for(daemon):
    daemon.ctl("dev")
    assert listeners(daemon) == []


def test_a_scrape_is_what_usnicctl_prints(served, port):
    served.popen("ibv_rc_pingpong", "-g", 1, "-p", free_tcp_port())
    wait_until(lambda: served.json("qp", "state", "init"), "the program's QP")
    status, kind, text = fetch(port)
    assert (status, kind) == (200, "text/plain; version=0.0.4; charset=utf-8")
    assert text == served.ctl("metrics").stdout
    assert "usnic_process_qps" in {name for name, _ in metrics.parse(text)}
    assert listeners(served) == [f"127.0.0.1:{port}"]
    assert fetch(port, method="HEAD") == (200, kind, "")
    assert fetch(port, "/")[0] == 404
    assert fetch(port, method="POST")[0] in (405, 501)


@pytest.mark.parametrize(
    "data",
    [
        b"nonsense\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\nX: " + b"x" * 9000 + b"\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\nX: " + b"x" * 30000,
        b"GET /metrics HTTP/1.1\r\nContent-Length: 5\r\n\r\nhello",
    ],
    ids=["garbage", "long-header", "endless-header", "body"],
)
def test_a_bad_request_is_refused(served, port, data):
    with connect(port) as client:
        client.sendall(data)
        assert read_to_end(client).startswith((b"HTTP/1.1 400", b"HTTP/1.1 413"))
    assert fetch(port)[0] == 200


def test_idle_connections_are_bounded_and_keep_no_scraper_out(served, port):
    def descriptors():
        return len(os.listdir(f"/proc/{served.pid}/fd"))

    before = descriptors()
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(port)) for _ in range(100)]
        assert fetch(port)[0] == 200
        assert all(read_to_end(client) == b"" for client in idle[:-31])
        assert select.select(idle[-31:], [], [], 0)[0] == []
    wait_until(lambda: descriptors() <= before, "the connections to close")
    with connect(port):
        assert fetch(port)[0] == 200
        served.stop()


def test_a_request_that_trickles_is_cut_off(served, port):
    with connect(port) as client:
        client.sendall(b"GET /metrics HTTP/1.1\r\nX: ")
        for _ in range(30):
            if select.select([client], [], [], 1)[0]:
                break
            client.sendall(b"x")
        else:
            pytest.fail("the connection is still open")
        assert read_to_end(client) == b""


def test_it_follows_reloads(served, configure, port):
    def reload(listen):
        configure(listen)
        served.process.send_signal(signal.SIGHUP)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        other = taken.getsockname()[1]
        reload(other)
        cause = f"cannot serve metrics at 127.0.0.1:{other}: Address already in use"
        wait_until(lambda: cause in served.process.stderr, "the complaint")
    assert fetch(port)[0] == 200
    reload(other)
    wait_until(lambda: listeners(served) == [f"127.0.0.1:{other}"], "the new port")
    assert fetch(other)[0] == 200
    reload(None)
    wait_until(lambda: listeners(served) == [], "the port to close")


def test_a_port_that_is_taken_stops_the_start(processes, configure):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        path = configure(taken.getsockname()[1])
        result = processes.run("usnicd", "--bus", "none", "--config", path, check=False)
    assert result.returncode == 1
    assert "cannot serve metrics at 127.0.0.1:" in result.stderr
