"""libusnic, as a program built against the installed header and library meets it."""

import os
from pathlib import Path

import pytest

from support import wait_until
from support.paths import SOURCE_DIR

SOURCE = Path(__file__).with_name("libusnic_client.c")
EXAMPLES = SOURCE_DIR / "docs/examples"


@pytest.fixture
def build(paths, processes, tmp_path):
    flags = processes.run(
        *("pkg-config", "--define-prefix", "--cflags", "--libs", "libusnic"),
        env={"PKG_CONFIG_PATH": os.path.join(paths.libdir, "pkgconfig"), "LD_PRELOAD": None},
    ).stdout.split()
    rpath = f"-Wl,-rpath,{paths.libdir}"

    def run(source):
        binary = tmp_path / source.stem
        command = ("cc", "-Wall", "-Wextra", "-Werror", source, "-o", binary, *flags, rpath)
        processes.run(*command, env={"LD_PRELOAD": None})
        return binary

    return run


@pytest.fixture
def program(build):
    return build(SOURCE)


def test_a_context_lasts_from_open_to_close(daemon, processes, program):
    client = processes.popen(program, env=daemon.env, interactive=True)
    client.wait_for_output("0 usnic0\n")
    assert [context["pid"] for context in daemon.json("ctx", "show")] == [client.pid]
    client.send("\n")
    client.wait_for_output("closed")
    wait_until(lambda: daemon.json("ctx", "show") == [], "the context to go")


def test_an_unknown_device_is_named(daemon, processes, program):
    output = processes.run(program, "usnic9", env=daemon.env, input="").stdout
    assert output.startswith("-19 ") and "usnic9" in output


def test_a_missing_daemon_is_named(processes, program):
    assert processes.run(program, input="").stdout.startswith("-111 no daemon is running in ")


def test_the_udp_example_echoes_until_its_group_fails(daemon, build):
    server = daemon.popen(build(EXAMPLES / "udp-echo.c"), "127.0.0.1")
    server.wait_for_output("\n")
    address = server.stdout.split()[-1]
    summary = daemon.json("ping", address, "count", 300, "interval", 0, "timeout", 30)[-1]
    assert summary["received"] == 300
    daemon.ctl("qp", "fail", "lqpn", address.partition(":")[2])
    assert "the group has failed" in server.wait(check=False).stderr


def test_the_roce_example_delivers(daemon, build):
    output = daemon.run(build(EXAMPLES / "roce-hello.c")).stdout
    assert output == '7000 got "hello" from 127.0.0.1:2\n'
