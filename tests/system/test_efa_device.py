"""Devices of type efa: getting one, how it shows, and stock programs on it."""

import re
import sys

import pytest

from support.daemon import Daemon
from support.efa import run_efa
from support.net import free_tcp_port, wait_for_listen
from support.wait import wait_until

EFA = ["--type", "efa"]


@pytest.fixture
def efa(paths):
    daemon = Daemon(paths, "--no-config", *EFA)
    daemon.start()
    yield daemon
    daemon.close()


@pytest.mark.parametrize(
    "command, size",
    [
        ("ib_send_bw", 4096),
        ("ib_read_bw", 100001),
        ("fi_pingpong -e dgram", 1024),
        ("fi_pingpong -e rdm", 65536),
    ],
)
def test_stock_program(efa, command, size):
    run_efa(efa, efa, command, size, "127.0.0.1")
    wait_until(lambda: not efa.json("ctx"), "the contexts to go")
    assert efa.json("flow") == efa.json("vf") == efa.json("qp") == []


def test_the_cases_of_the_abi_leave_nothing_behind(efa, paths):
    efa.run(paths.built("tests/system/test_efa"))
    wait_until(lambda: not efa.json("ctx"), "the contexts to go")
    assert efa.json("flow") == efa.json("vf") == efa.json("qp") == efa.json("ah") == []


def test_run_adds_an_efa_device_beside_the_other(daemon):
    info = daemon.run("ibv_devinfo", flags=EFA).stdout
    assert re.findall(r"(?:hca|vendor)_id:\s+(\S+)", info) == ["usnic1", "0x1d0f"]
    assert [device["type"] for device in daemon.json("dev")] == ["roce", "efa"]
    driver = daemon.run("realpath", "/sys/class/infiniband/usnic1/device/driver").stdout
    assert driver.endswith("/efa\n")


def test_the_vendor_follows_the_type_unless_it_is_given(daemon):
    def vendor(*settings):
        daemon.ctl("dev", "set", "usnic0", *settings)
        return daemon.json("dev", "-d")[0]["vendor_id"]

    assert vendor("type", "efa") == "1d0f"
    assert vendor("type", "roce") == "2554e"
    assert vendor("vendor_id", "0x1137", "type", "efa") == "1137"


def test_an_ordinary_device_is_no_efa(daemon):
    call = (
        "import ctypes as c; v = c.CDLL('libefa.so.1'); "
        "v.ibv_get_device_list.restype = c.POINTER(c.c_void_p); "
        "v.ibv_open_device.restype = c.c_void_p; "
        "d = c.c_void_p(v.ibv_open_device(c.c_void_p(v.ibv_get_device_list(None)[0]))); "
        "print(v.efadv_query_device(d, c.create_string_buffer(32), 32))"
    )
    assert daemon.run(sys.executable, "-c", call).stdout == "95\n"
    assert daemon.run(sys.executable, "-c", call, flags=EFA).stdout == "0\n"


def test_an_srd_qp_shows_its_subtype_and_pins_the_type(efa):
    port = free_tcp_port()
    command = ["ib_send_bw", "-c", "SRD", "-F", "-s", 64, "-D", 20, "-p", port]
    wait_for_listen(port, efa.popen(*command))
    efa.popen(*command, "127.0.0.1")
    wait_until(lambda: len(efa.json("qp", "subtype", "SRD")) == 2, "two SRD QPs")
    assert [qp["type"] for qp in efa.json("qp")] == ["DRIVER", "DRIVER"]
    refused = efa.ctl("dev", "set", "usnic0", "type", "roce", check=False)
    assert refused.returncode and "the type cannot change" in refused.stderr


def test_a_plain_run_gets_a_roce_device_from_a_daemon_started_for_efa(processes):
    holder = processes.popen("usnicctl", "run", *EFA, "sh", "-c", "echo up; cat", interactive=True)
    holder.wait_for_output("up")
    info = processes.run("usnicctl", "run", "ibv_devinfo").stdout
    assert re.findall(r"(?:hca|vendor)_id:\s+(\S+)", info) == ["usnic1", "0x2554e"]
