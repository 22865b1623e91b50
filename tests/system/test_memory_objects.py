"""Windows, changed regions and resized CQs, as the daemon tracks and shows them."""

import os
from contextlib import closing

import pytest

from support.bus import Bus
from support.netlink import Context, Refused
from support.wait import wait_until

ON_DEMAND = 64


@pytest.fixture
def context(daemon):
    with closing(Context(daemon.socket)) as opened:
        yield opened


def memory_of(daemon):
    return daemon.json("-d", "ctx")[0]["memsize"]


def test_windows_are_listed_filtered_and_on_the_bus(paths):
    with closing(Bus(paths, "session")) as bus:
        bus.start()
        daemon = bus.start_daemon()
        with closing(Context(daemon.socket)) as context:
            _, made = (context.call("mw_new", pdn=context.pdn, mw_type=kind) for kind in (1, 2))
            assert [window["type"] for window in daemon.json("mw")] == [1, 2]
            (shown,) = daemon.json("-d", "mw", "show", "type", 2)
            assert (shown["mwn"], int(shown["rkey"], 16)) == (made["mwn"], made["rkey"])
            assert (shown["pdn"], shown["bound"]) == (context.pdn, False)
            assert "mrn" not in shown
            assert daemon.json("pd")[0]["users"] == 2
            assert len(bus.objects("mw", "type", 2)) == 1


def test_windows_share_pages_and_give_them_back(daemon, context):
    before = memory_of(daemon)
    windows = [context.call("mw_new", pdn=context.pdn, mw_type=1) for _ in range(65)]
    assert len({window["memory_offset"] for window in windows}) == 65
    assert memory_of(daemon) == before + 2 * 4096
    with pytest.raises(Refused, match="EBUSY"):
        context.call("pd_del", pdn=context.pdn)
    for window in windows:
        context.call("mw_del", mwn=window["mwn"])
    assert memory_of(daemon) == before


def test_a_destroyed_queue_gives_up_its_pages_unasked(context):
    before = os.fstat(context.memory).st_blocks
    made = context.call("cq_new", cqe=16)
    os.pwrite(context.memory, b"used", made["memory_offset"])
    assert os.fstat(context.memory).st_blocks > before
    context.call("cq_del", cqn=made["cqn"])
    wait_until(lambda: os.fstat(context.memory).st_blocks == before, "the pages to go")


def test_a_changed_region_moves_its_bytes_and_its_pd(daemon, context):
    made = context.call("mr_new", pdn=context.pdn, iova=0, mr_length=100, access=0)
    change = dict(mrn=made["mrn"], pdn=context.call("pd_new")["pdn"], iova=0)
    with pytest.raises(Refused, match="EINVAL: remote write"):
        context.call("mr_set", **change, mr_length=7, access=2)
    assert [pd["users"] for pd in daemon.json("pd")] == [1, 0]
    for length, access, counted in (7, 3 << 8, 7), (2**64 - 1, ON_DEMAND, 0):
        context.call("mr_set", **change, mr_length=length, access=access)
        (shown,) = daemon.json("mr")
        assert (int(shown["lkey"], 16), shown["mrlen"]) == (made["lkey"], length)
        assert daemon.json("stat", "process")[0]["mr_bytes"] == counted
    assert [pd["users"] for pd in daemon.json("pd")] == [0, 1]


def test_a_cq_has_at_most_two_rings_and_keeps_the_one_named(daemon, context):
    before = memory_of(daemon)
    made = context.call("cq_new", cqe=16)
    cqn, old = made["cqn"], made["memory_offset"]

    def state():
        return daemon.json("cq", "show", "cqn", cqn)[0]["cqe"], memory_of(daemon) - before

    for _ in range(2):
        offer = context.call("cq_set", cqn=cqn, memory_offset=old, cqe=100)
        assert (offer["cqe"], state()) == (128, (16, 4096 + 16384))
    with pytest.raises(Refused, match="EINVAL: .* no ring"):
        context.call("cq_set", cqn=cqn, memory_offset=1)
    context.call("cq_set", cqn=cqn, memory_offset=offer["memory_offset"])
    assert state() == (128, 16384)
    context.call("cq_set", cqn=cqn, memory_offset=offer["memory_offset"], cqe=1)
    context.call("cq_del", cqn=cqn)
    assert memory_of(daemon) == before
