"""The distribution's own verbs programs, unmodified, as root and as an ordinary user."""

import re

import pytest

from support.perftest import perftest, run_pair

ROUNDS = 100


def listed_gids(daemon):
    listing = daemon.run("ibv_devinfo", "-v").stdout
    return {int(index): gid for index, gid in re.findall(r"GID\[ *(\d+)\]:\s+(.*)", listing)}


def pingpong(daemon, program, size, *options):
    """With -c, the server checks a byte in each page. It reports a bad one, but exits with 0."""
    sides = run_pair(daemon.popen, [program, "-c", "-s", size, "-n", ROUNDS, *options])
    for side in sides:
        assert "invalid data" not in side.stdout
        assert f"{2 * size * ROUNDS} bytes in" in side.stdout
        assert f"{ROUNDS} iters in" in side.stdout
        assert side.stderr == ""
    server, client = (re.findall(r"QPN (0x\w+)", side.stdout) for side in sides)
    assert len(set(server)) == 2
    assert client == server[::-1]


def test_devices_lists_the_one_device(daemon, each_user):
    listing = daemon.run("ibv_devices").stdout
    assert re.findall(r"(\S+)\s+[0-9a-f]{16}", listing) == ["usnic0"]


def test_devinfo_shows_an_active_ethernet_port(daemon, each_user):
    result = daemon.run("ibv_devinfo", "-v")
    fields = dict(re.findall(r"^\s*(\w+):\s+(.*)$", result.stdout, re.M))
    assert result.stderr == ""
    assert fields["hca_id"] == "usnic0"
    assert fields["transport"] == "InfiniBand (0)"
    assert fields["phys_port_cnt"] == "1"
    assert fields["state"] == "PORT_ACTIVE (4)"
    assert fields["phys_state"] == "LINK_UP (5)"
    assert fields["link_layer"] == "Ethernet"
    assert "invalid" not in result.stdout


def test_devinfo_lists_roce_v2_gids_with_ipv4_at_index_1(daemon):
    gids = listed_gids(daemon)
    assert {0, 1} <= gids.keys()
    assert gids[1].startswith("::ffff:")
    assert all(gid.endswith(", RoCE v2") for gid in gids.values())


@pytest.mark.parametrize("options", [[], ["-e"]], ids=["polling", "events"])
@pytest.mark.parametrize("size", [1, 4096, 300_000])
def test_rc_pingpong(daemon, each_user, size, options):
    pingpong(daemon, "ibv_rc_pingpong", size, "-g", 1, *options)


@pytest.mark.parametrize("options", ["-t", "-o", "-o -O", "-o -P", "-N"])
def test_rc_pingpong_with_timestamps_paging_and_new_posting(daemon, options):
    pingpong(daemon, "ibv_rc_pingpong", 10_000, "-g", 1, *options.split())


@pytest.mark.parametrize("size", [1, 300_000])
def test_uc_pingpong(daemon, size):
    pingpong(daemon, "ibv_uc_pingpong", size, "-g", 1)


@pytest.mark.parametrize("options", [[], ["-e"]], ids=["polling", "events"])
def test_ud_pingpong(daemon, each_user, options):
    pingpong(daemon, "ibv_ud_pingpong", 1024, "-g", 1, *options)


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong"])
def test_pingpong_on_every_listed_gid(daemon, each_user, program):
    gids = listed_gids(daemon)
    assert gids
    for index in gids:
        pingpong(daemon, program, 1024, "-g", index)


@pytest.mark.parametrize("measure", ["lat", "bw"])
@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_perftest(daemon, each_user, operation, measure):
    assert perftest(daemon, f"ib_{operation}_{measure}", 5, "-s", 1 << 20) == [1 << 20]


@pytest.mark.parametrize("operation", ["FETCH_AND_ADD", "CMP_AND_SWAP"])
@pytest.mark.parametrize("program", ["ib_atomic_lat", "ib_atomic_bw"])
def test_atomic_perftest(daemon, program, operation):
    assert perftest(daemon, program, 200, "-A", operation) == [8]


@pytest.mark.parametrize("size", [1024, 1025, 2000, 4097])
def test_write_lat_around_packet_boundaries(daemon, each_user, size):
    """Each side spins on the last byte of its buffer, and makes no verbs call meanwhile."""
    assert perftest(daemon, "ib_write_lat", 20, "-s", size) == [size]
