"""Stock programs that need the view of /sys and /dev."""

import re

from support.perftest import run_pair


def test_ucx_finds_the_device(daemon):
    found = re.findall(
        r"Transport: (\w+)\n#\s+Device: usnic0:1", daemon.run("ucx_info", "-d").stdout
    )
    assert sorted(found) == ["rc_verbs", "ud_verbs"]


def test_perftest_reports_counters(daemon):
    counters = "counters/port_xmit_data,hw_counters/rx_write_requests"
    _, client = run_pair(daemon.popen, ["ib_write_bw", "-F", "-n", 100, "-s", 400, "-W", counters])
    assert re.findall(r"(\w+)=(\d+)", client.stdout) == [
        ("port_xmit_data", "10000"),
        ("rx_write_requests", "100"),
    ]
