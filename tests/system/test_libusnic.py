"""libusnic, as a program built against the installed header and library meets it."""

import os
from pathlib import Path

import pytest

from support import wait_until

SOURCE = Path(__file__).with_name("libusnic_client.c")


@pytest.fixture
def program(paths, processes, tmp_path):
    binary = tmp_path / "client"
    flags = processes.run(
        *("pkg-config", "--define-prefix", "--cflags", "--libs", "libusnic"),
        env={"PKG_CONFIG_PATH": os.path.join(paths.libdir, "pkgconfig"), "LD_PRELOAD": None},
    ).stdout.split()
    rpath = f"-Wl,-rpath,{paths.libdir}"
    processes.run("cc", SOURCE, "-o", binary, *flags, rpath, env={"LD_PRELOAD": None})
    return binary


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
