"""The GID table, in a network namespace whose addresses the test changes."""

import re

import pytest


@pytest.mark.root
def test_new_addresses_are_appended_and_indices_stay(processes, paths):
    daemon = processes.popen("unshare", "--net", paths.usnicd, "--ready-fd", 1)
    daemon.wait_for_output("\n")

    def address(verb, text):
        words = "ip", "address", verb, f"{text}/32", "dev", "lo"
        processes.run("nsenter", "--net", "--target", daemon.pid, *words)

    def gids():
        output = processes.run("usnicctl", "run", "--", "ibv_devinfo", "-v").stdout
        return dict(re.findall(r"GID\[ *([1-9]\d*)\]:\s+::ffff:([\d.]+)", output))

    assert gids() == {"1": "127.0.0.1"}
    address("add", "192.0.2.9")
    assert gids() == {"1": "127.0.0.1", "2": "192.0.2.9"}
    address("delete", "192.0.2.9")
    address("add", "192.0.2.1")
    assert gids() == {"1": "127.0.0.1", "2": "192.0.2.9", "3": "192.0.2.1"}
