"""Address handles and multicast groups, as the daemon tracks them."""

import mmap
import os
from contextlib import closing
from ipaddress import IPv6Address

import pytest

from support import netlink
from support.wait import wait_until

UD = 4
MULTICAST_QPN = 0xFFFFFF
GROUP = IPv6Address("ff0e::7")


@pytest.fixture
def context(daemon):
    with closing(netlink.Context(daemon.socket)) as opened:
        yield opened


def ask_members(context):
    context.notices.post("route_ask", rqpn=MULTICAST_QPN, dgid=GROUP.packed)
    while "group_generation" not in (notice := context.next_notice()):
        pass
    return notice


def test_an_address_handle_is_shown_and_holds_its_pd(daemon, context):
    ahn = context.call("ah_new", pdn=context.pdn, dgid=GROUP.packed, sgid_index=1, hop_limit=9)
    (ah,) = daemon.json("-d", "ah", "show", "pdn", context.pdn)
    expected = {**ahn, "pid": os.getpid(), "dgid": str(GROUP), "sgid_index": 1, "hop_limit": 9}
    assert {key: ah[key] for key in expected} == expected
    assert daemon.json("res")[0]["ah"] == 1
    with pytest.raises(netlink.Refused, match="still in use"):
        context.call("pd_del", pdn=context.pdn)
    context.call("ah_del", **ahn)
    assert daemon.json("ah") == []
    context.call("pd_del", pdn=context.pdn)


def test_an_address_handle_needs_a_source_gid(daemon, context):
    with pytest.raises(netlink.Refused, match="no GID at index 99"):
        context.call("ah_new", pdn=context.pdn, dgid=GROUP.packed, sgid_index=99)
    assert daemon.json("ah") == []


def test_a_member_is_shown_and_leaves_with_its_context(daemon, context):
    with closing(netlink.Context(daemon.socket)) as member:
        member.call("qp_attach", lqpn=member.create_qp(qp_type=UD)["lqpn"], mgid=GROUP.packed)
        assert daemon.json("-d", "qp")[0]["groups"] == [{"mgid": str(GROUP)}]
        before = ask_members(context)
        assert "group_link" in before
    wait_until(lambda: daemon.json("qp") == [], "the member to go")
    after = ask_members(context)
    assert "group_link" not in after
    assert after["group_generation"] != before["group_generation"]


def test_a_sender_cannot_write_the_generation(context):
    notice = ask_members(context)
    page = context.notices.fds[-1]
    assert int.from_bytes(os.pread(page, 4, 0), "little") == notice["group_generation"]
    with pytest.raises(PermissionError):
        mmap.mmap(page, 4)
    with pytest.raises(PermissionError):
        os.pwrite(page, b"x", 0)


def test_a_list_that_lacks_a_member_is_out_of_date_at_once(configured):
    daemon = configured.start(f"[device usnic0]\n[quota {os.getuid()}]\nlinks = 0\n")
    with closing(netlink.Context(daemon.socket)) as member, closing(
        netlink.Context(daemon.socket)
    ) as sender:
        member.call("qp_attach", lqpn=member.create_qp(qp_type=UD)["lqpn"], mgid=GROUP.packed)
        notice = ask_members(sender)
        present = int.from_bytes(os.pread(sender.notices.fds[-1], 4, 0), "little")
        assert "group_link" not in notice and notice["group_generation"] != present
