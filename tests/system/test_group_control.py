"""The daemon's side of usNIC groups: specs, numbers, flows and the state table."""

import errno
import itertools
import os
import resource
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support import metrics
from support.groups import (
    ERR,
    INIT,
    NOTICE_QP_FATAL,
    RESET,
    ROCE,
    RTR,
    RTS,
    SMALLEST,
    STATES,
    UDP,
    WAYS,
    Owner,
    bound,
    numbers,
    open_files,
)
from support.netlink import encode, request
from support.paths import SOURCE_DIR
from support.wait import wait_until

IP_BIND_ADDRESS_NO_PORT = 24
IP_FREEBIND = 15
MASK_STATE, MASK_PORT, MASK_QKEY, MASK_RATE_LIMIT = 1, 1 << 5, 1 << 6, 1 << 25
# Where proto/queue.h has a QP's error word.
ERROR_WORD = 32
WQ, RQ, CQ, INTR = range(4)

# Add a flow if there is a spec (a) or only with one (A), Enable, Disable, release Flows, eVent.
CELLS = {
    RESET: {RESET: "", INIT: "a", ERR: "V"},
    INIT: {RESET: "F", INIT: "A", RTR: "E", ERR: "FV"},
    RTR: {RESET: "DF", INIT: "D", RTS: "", ERR: "DFV"},
    RTS: {RESET: "DF", INIT: "D", ERR: "DFV"},
    ERR: {RESET: "DF"},
}


@pytest.fixture
def owner(daemon):
    with closing(Owner(daemon)) as made:
        yield made


def test_every_cell_from_a_state_that_can_be_reached(owner):
    """tests/unit/test_core_groups.c has the rows of SQD and SQE, which no request can reach."""
    for start, goal, has_spec in itertools.product(WAYS, STATES, (False, True)):
        qpn = owner.create_in(start)
        before = owner.look(qpn)
        assert before["queues_enabled"] == (start in (RTR, RTS))
        spec = {"flow_transport": ROCE, "flow_number": 9000} if has_spec else {}
        effects = CELLS[start].get(goal)
        if effects is None or (effects == "A" and not has_spec):
            with owner.refused("EINVAL", "usNIC QPs"):
                owner.move(qpn, goal, **spec)
        else:
            reply = owner.move(qpn, goal, **spec)
            flows = numbers(before) + [9000] * (has_spec and effects.upper() == "A")
            enabled = "E" in effects or (before["queues_enabled"] and "D" not in effects)
            for seen in reply, owner.look(qpn):
                assert (seen["qp_state"], seen["queues_enabled"]) == (goal, enabled)
                assert numbers(seen) == ([] if "F" in effects else flows)
            assert owner.counts().get("flow", 0) == len(numbers(reply))
            assert reply["raised_fatal"] == ("V" in effects)
        owner.call("qp_del", lqpn=qpn)
    assert owner.counts() == {"ctx": 1, "pd": 1, "cq": 1}


def test_the_verbs_entry(owner):
    qpn = owner.create()["lqpn"]
    for error, words, fields in (
        ("EOPNOTSUPP", "mask bits", {"qp_mask": MASK_RATE_LIMIT | MASK_PORT, "port": 2}),
        ("EOPNOTSUPP", "mask bits", {"qp_mask": 1 << 30 | MASK_STATE}),
        ("EINVAL", "port must be 1", {"qp_mask": MASK_PORT, "port": 2}),
        ("EINVAL", "need a state", {"qp_mask": MASK_QKEY, "qkey": 1}),
    ):
        with owner.refused(error, words):
            owner.call("qp_set", lqpn=qpn, qp_state=INIT, **fields)
    owner.call("qp_set", lqpn=qpn, qp_state=INIT, qp_mask=MASK_STATE | MASK_QKEY, qkey=1)
    assert "qkey" not in owner.look(qpn)
    with owner.refused("EINVAL", "need a flow"):
        owner.call("qp_set", lqpn=qpn, qp_state=INIT, qp_mask=MASK_STATE)
    with owner.refused("EINVAL", "only a UD QP"):
        owner.call("qp_attach", lqpn=qpn, mgid=b"\xff" + bytes(15))
    owner.call("qp_set", lqpn=qpn, qp_state=ERR, qp_mask=MASK_STATE)
    assert owner.next_notice()["notice"] == NOTICE_QP_FATAL

    verbs_qpn = owner.create_qp()["lqpn"]
    with owner.refused("EINVAL", "not a usNIC group"):
        owner.move(verbs_qpn, INIT)
    with closing(Owner(owner.daemon)) as stranger, stranger.refused("EINVAL", "has no qp"):
        stranger.move(qpn, RESET)


def test_resource_specs(configured):
    daemon = configured.start("[device usnic0]\nvfs = 2\nwq_per_vf = 4\nintr_per_vf = 1\n")
    with closing(Owner(daemon)) as owner:
        # Plenty of one type makes up for none of another.
        for name in SMALLEST:
            with owner.refused("EINVAL", f"{name[:2].upper()} slots, not 0"):
                owner.create(**{**dict.fromkeys(SMALLEST, 2), "intr_count": 1, name: 0})
        for error, words, fields in (
            ("EINVAL", "1 to 8 RQ slots, not 9", {"rq_count": 9}),
            ("EINVAL", "1 to 16 CQ slots", {"cq_count": 0xFFFFFFFF}),
            ("EINVAL", "at most 32768 entries", {"max_recv_wr": 32769}),
            ("EINVAL", "transport 3", {"flow_transport": 3}),
            ("EINVAL", "has no pd", {"pdn": 999}),
            ("ENOMEM", "needs 2 INT", {"intr_count": 2}),
        ):
            with owner.refused(error, words):
                owner.create(**fields)

        first = owner.create(max_send_wr=5, max_recv_wr=100)
        assert (first["max_send_wr"], first["max_recv_wr"]) == (8, 128)
        owner.create()
        owner.call("qp_del", lqpn=first["lqpn"])
        wide = owner.create(wq_count=3, cq_count=2, intr_count=1)
        slots = [(slot["slot_pool"], slot["index"]) for slot in wide["slot"]]
        assert slots == [(WQ, 0), (WQ, 2), (WQ, 3), (RQ, 0), (CQ, 0), (CQ, 2), (INTR, 0)]
        assert (wide["vf"], owner.create(wq_count=4)["vf"]) == (0, 1)
        with owner.refused("ENOMEM", "all 2 VFs"):
            owner.create()
        with owner.refused("EBUSY"):
            owner.call("pd_del", pdn=owner.pdn)


def test_roce_numbers(owner):
    assert owner.create(flow_number=3)["lqpn"] == 3
    assert owner.create(flow_number=65535)["lqpn"] == 65535
    for number in 1, 3, 65536:
        with owner.refused("EINVAL", f"{number}"):
            owner.create(flow_number=number)
    # Neither those requests nor a release moves the cursor.
    assert owner.create()["lqpn"] == 2
    owner.call("qp_del", lqpn=2)
    assert owner.create()["lqpn"] == 4
    assert numbers(owner.move(4, INIT, flow_transport=ROCE)) == [4, 5]
    with owner.refused("EINVAL", "number 5 is taken"):
        owner.create(flow_number=5)
    for _ in range(62):
        owner.move(4, INIT, flow_transport=ROCE)
    with owner.refused("EFAULT", "limit of 64 flows"):
        owner.move(4, INIT, flow_transport=ROCE)
    assert owner.create()["lqpn"] == 68


def test_a_qpn_outlasts_its_flow_which_comes_back(owner):
    qpn = owner.create_in(RTS, flow_number=77)
    other = owner.create_in(INIT)
    assert numbers(owner.move(qpn, RESET)) == []
    slot = owner.call("vf_get", dev_name="usnic0", vf=0, details=1)["slot"][0]
    assert slot["lqpn"] == qpn and "filter_id" not in slot
    with owner.refused("EINVAL", "number 77 is taken"):
        owner.create(flow_number=qpn)
    with owner.refused("EINVAL", "number 77 is taken"):
        owner.move(other, INIT, flow_transport=ROCE, flow_number=qpn)
    with owner.refused("EINVAL", f"number {other} is taken"):
        owner.move(qpn, INIT, flow_transport=ROCE, flow_number=other)
    for number, flows in (None, [77]), (77, [77]), (78, [77, 78]):
        spec = {"flow_transport": ROCE, "flow_number": number} if number else {}
        assert numbers(owner.move(qpn, INIT, **spec)) == flows
        owner.move(qpn, RESET)
    owner.call("qp_del", lqpn=qpn)
    assert owner.create(flow_number=qpn)["lqpn"] == qpn


def test_a_notice_cannot_be_taken_for_one_about_the_next_group_of_that_number(owner):
    generations = []
    for _ in range(2):
        generations.append(owner.create(flow_number=9)["qp_generation"])
        generations.append(owner.move(9, RESET)["qp_generation"])
        owner.call("qp_del", lqpn=9)
    assert len(set(generations)) == 4


def test_a_udp_flow_keeps_its_port_until_it_is_released(owner):
    idle = open_files(owner.daemon)
    # No other test binds this address.
    address = "127.6.6.6"

    def is_free(port):
        try:
            bound(address, port).close()
        except OSError as error:
            assert error.errno == errno.EADDRINUSE
            return False
        return True

    with bound(address) as first, bound(address) as second:
        ports = [made.getsockname()[1] for made in (first, second)]
        qpn = owner.create(first)["lqpn"]
        reply = owner.move(qpn, INIT, second)
        with owner.refused("EFAULT", "is taken"):
            owner.create(first)
    assert numbers(reply) == ports and qpn == ports[0]
    assert {flow["flow_address"] for flow in reply["flow"]} == {address}
    assert not any(map(is_free, ports))

    owner.move(qpn, RESET)
    assert all(map(is_free, ports))
    with owner.refused("EINVAL", "is taken"):
        owner.create(flow_number=qpn)
    with owner.refused("EINVAL", "socket has been released"):
        owner.move(qpn, INIT)
    with bound(address, qpn) as again:
        with owner.refused("EFAULT", "is taken"):
            owner.create(again)
        assert numbers(owner.move(qpn, INIT, again)) == [qpn]
    assert not is_free(qpn)
    owner.call("qp_del", lqpn=qpn)
    assert is_free(qpn) and open_files(owner.daemon) <= idle


def test_what_is_refused_as_a_socket(owner):
    def udp(option, address):
        made = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        made.setsockopt(socket.IPPROTO_IP, option, 1)
        made.bind((address, 0))
        return made

    taken = bound()
    owner.create(flow_number=taken.getsockname()[1])
    group = owner.create_in(INIT)
    # Each also has the faults that are looked for after its own.
    for error, words, descriptor in (
        ("ENOENT", "is not one", open(os.devnull)),
        ("EINVAL", "not AF_INET", socket.socket(socket.AF_UNIX)),
        ("EPERM", "not a UDP socket", socket.socket()),
        ("EBUSY", "no port", socket.socket(socket.AF_INET, socket.SOCK_DGRAM)),
        ("EBUSY", "no port", udp(IP_BIND_ADDRESS_NO_PORT, "127.0.0.1")),
        ("EFAULT", "203.0.113.9, which is not", udp(IP_FREEBIND, "203.0.113.9")),
        ("EFAULT", "is taken", taken),
    ):
        with descriptor:
            with owner.refused(error, words):
                owner.create(descriptor)
            with owner.refused(error, words):
                owner.move(group, INIT, descriptor)
    with owner.refused("ENOENT", "no descriptor"):
        owner.create(flow_transport=UDP)
    with bound() as good:
        with owner.refused("EINVAL", "takes no socket"):
            owner.create(good, flow_transport=ROCE)
        with owner.refused("EINVAL", "from its socket"):
            owner.create(good, flow_number=9)
        with owner.refused("EINVAL", "one descriptor, not 2"):
            body = encode(pdn=owner.pdn, flow_transport=UDP, **SMALLEST)
            owner.send(request("group_new", body), [good.fileno()] * 2)
            owner.answer()


def test_a_daemon_that_is_out_of_descriptors(owner):
    pid = owner.daemon.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    owner.holdings()
    taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    lowest_free = min(set(range(len(taken) + 1)) - taken)
    with bound() as good:
        for room, words in (0, "no room for the request's"), (1, "address cannot be read"):
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (lowest_free + room, limits[1]))
            with owner.refused("EMFILE", words):
                owner.create(good)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        owner.create(good)


def test_the_quota_on_ports(configured):
    daemon = configured.start(f"[quota {os.getuid()}]\nports = 2\n")
    with closing(Owner(daemon)) as owner, bound() as good:
        qpn = owner.create()["lqpn"]
        owner.move(qpn, INIT, flow_transport=ROCE)
        with owner.refused("EDQUOT", '"ports" of 2'):
            owner.create(good)
        with owner.refused("EDQUOT", '"ports" of 2'):
            owner.move(qpn, INIT, flow_transport=ROCE)
        owner.create_qp()
        owner.move(qpn, RESET)
        assert owner.create()["lqpn"] == 4


def test_a_group_that_is_failed_or_stops_loses_its_flows(owner):
    failed = owner.create_in(RTS)
    owner.daemon.ctl("qp", "fail", "lqpn", failed)
    notice = owner.next_notice()
    assert (notice["notice"], notice["lqpn"]) == (NOTICE_QP_FATAL, failed)

    made = owner.create()
    stopped = made["lqpn"]
    owner.move(stopped, INIT)
    word = struct.pack("=IHH", made["qp_generation"], ERR, 4)
    os.pwrite(owner.memory, word, made["memory_offset"] + ERROR_WORD)
    owner.notices.call("qp_sync", lqpn=stopped)
    for qpn in failed, stopped:
        seen = owner.look(qpn)
        assert (seen["qp_state"], seen["queues_enabled"], numbers(seen)) == (ERR, False, [])
        for state in RESET, INIT, RTR, RTS:
            owner.move(qpn, state)
        assert owner.look(qpn)["qp_state"] == RTS


def test_only_roce_flows_are_routes(owner):
    def is_routed(number):
        sender.notices.call("route_ask", rqpn=number, dgid="::ffff:127.0.0.1")
        while "rqpn" not in (notice := sender.next_notice()):
            pass
        return "link_id" in notice

    with closing(Owner(owner.daemon)) as sender, bound() as udp:
        qpn = owner.create()["lqpn"]
        owner.move(qpn, INIT, flow_transport=ROCE, flow_number=500)
        assert is_routed(qpn) and is_routed(500)
        assert not is_routed(owner.create(udp)["lqpn"])
        owner.move(qpn, ERR)
        assert not is_routed(qpn) and not is_routed(500)


def test_groups_show_like_other_qps(owner):
    daemon = owner.daemon
    monitor = daemon.clients.popen(daemon.paths.usnicctl, "monitor", "flow", env=daemon.env)
    monitor.wait_for_output("\n")
    with bound() as udp:
        qpn = owner.create(udp, wq_count=2, intr_count=1, max_send_wr=4, max_recv_wr=8)["lqpn"]
    owner.move(qpn, INIT, flow_transport=ROCE, flow_number=600)
    owner.create_qp()

    (shown,) = daemon.json("-d", "qp", "show", "transport", "udp")
    wanted = {"lqpn": qpn, "type": "UD", "state": "INIT", "pid": os.getpid(), "enabled": False}
    assert (wanted | {"wqs": 2, "rqs": 1, "cqs": 1, "intrs": 1}).items() <= shown.items()
    flows = [(flow["transport"], flow["number"], flow.get("address")) for flow in shown["flows"]]
    assert flows == [("udp", qpn, "127.0.0.1"), ("roce", 600, None)]
    assert (shown["sq"]["size"], shown["rq"]["size"]) == (4, 8)
    queues = [(queue["res"], queue["index"], queue.get("size")) for queue in shown["queues"]]
    assert queues == [("WQ", 0, 4), ("WQ", 1, 4), ("RQ", 0, 8), ("CQ", 0, 16), ("INT", 0, None)]
    assert [flow["number"] for flow in daemon.json("flow", "show", "lqpn", qpn)] == [qpn, 600]
    (vf,) = daemon.json("-d", "vf", "show")
    assert sum(slot.get("lqpn") == qpn for slot in vf["slots"]) == 5
    assert len(vf["slots"]) == 256 + 256 + 512 + 16
    assert "transport udp" in daemon.ctl("-d", "qp", "show", "lqpn", qpn).stdout
    samples = metrics.parse(daemon.ctl("metrics").stdout)
    gauges = [
        samples[metrics.series(f"usnic_{kind}", device="usnic0")] for kind in ("qps", "flows")
    ]
    assert gauges == [2, 3]

    owner.move(qpn, RESET)
    wait_until(lambda: monitor.stdout.count("number 600") == 2, "the flow to come and go")


def test_the_owner_is_a_process_and_not_its_thread(daemon):
    with ThreadPoolExecutor() as pool, closing(pool.submit(Owner, daemon).result()) as owner:
        qpn = pool.submit(owner.create).result()["lqpn"]
        assert owner.look(qpn)["pid"] == os.getpid()


KILLED = """
import sys
from pathlib import Path
from types import SimpleNamespace
from support.groups import *

owner = Owner(SimpleNamespace(socket=Path(sys.argv[1])))
with bound() as udp:
    qpn = owner.create(udp, intr_count=1)["lqpn"]
owner.move(qpn, INIT, flow_transport=ROCE, flow_number=700)
owner.move(qpn, RTR)
owner.create_in(ERR, flow_number=701)
print("ready", flush=True)
sys.stdin.read()
"""


def test_a_killed_client_leaves_nothing(owner, processes):
    before = owner.holdings()
    command = sys.executable, "-B", "-c", KILLED, owner.daemon.socket
    client = processes.popen(*command, env={"PYTHONPATH": SOURCE_DIR / "tests"}, interactive=True)
    client.wait_for_output("ready")
    assert owner.counts()["qp"] == 2
    client.kill()
    wait_until(lambda: owner.holdings() == before, "the daemon to let go")
    assert [owner.create(flow_number=number)["lqpn"] for number in (700, 701)] == [700, 701]
