"""Reliable QPs between hosts whose Ethernet loses packets, is cut, or is congested."""

import time

import pytest

from support.hosts import GID, ROCE_PORT, run_between, start_between
from support.wait import wait_until

pytestmark = pytest.mark.timeout(150)

MTU = 4096
PSNS = 1 << 24
USUAL_TIMEOUT = 14
PARTITION_SECONDS = 2
SENDERS = 8


def mover(paths, mib, timeout=USUAL_TIMEOUT):
    return [paths.built("tests/interop/mover"), timeout, mib]


def total(hosts, counter):
    return sum(host.counters()[counter] for host in hosts)


def report(hosts, result):
    names = ("completer_retry_err", "loss_probes", "local_ack_timeout_err")
    moved = [line for line in result.stdout.splitlines() if line.startswith("moved")]
    print(*moved, {name: total(hosts, name) for name in names})


def assert_crossed(hosts, way_in, mib):
    assert total(hosts, "wire_rcvd_pkts") >= (mib << 20) // MTU
    assert {host.daemon.json("dev", "show")[0]["way_in"] for host in hosts} == {way_in}


# With offloads nftables sees, and drops, a bundle of up to 15 frames as one packet.
@pytest.mark.parametrize(
    "percent, offloads, mib", [(1, True, 2048), (10, True, 1024), (10, False, 128)]
)
def test_data_arrives_intact_despite_loss(paths, network, way_in, percent, offloads, mib):
    hosts = network.add_hosts(2, steering=way_in, offloads=offloads)
    for host in hosts:
        host.lose(percent)
    _, client = run_between(*hosts, mover(paths, mib), timeout=100)
    report(hosts, client)
    assert_crossed(hosts, way_in, mib)
    losses = sum(host.dropped() for host in hosts)
    assert losses > 100
    assert total(hosts, "local_ack_timeout_err") < losses / 20


def test_data_arrives_intact_across_a_partition(paths, network, way_in):
    mib = 1024
    hosts = network.add_hosts(2, steering=way_in)
    sides = start_between(*hosts, mover(paths, mib, timeout=18))
    wait_until(lambda: hosts[0].counters()["wire_rcvd_pkts"], "traffic")
    for host in hosts:
        host.lose(100)
    time.sleep(PARTITION_SECONDS)
    # The probes thin out.
    assert 0 < sum(host.dropped() for host in hosts) < 400
    for host in hosts:
        host.heal()
    _, client = [side.wait(100) for side in sides]
    report(hosts, client)
    assert_crossed(hosts, way_in, mib)
    assert total(hosts, "local_ack_timeout_err") >= 1


def start_stream(receiver, sender):
    """Both sides sleep between completions, so that many can share a few CPUs."""
    command = ["ib_send_bw", "-x", GID, "-F", "-e", "-s", 16384, "-Q", 16, "-n", 10_000_000]
    return start_between(receiver, sender, command)


def expected_psns(receiver):
    return {qp["lqpn"]: qp["rq-psn"] for qp in receiver.daemon.json("qp", "show") if "rqpn" in qp}


def test_eight_senders_share_a_bottleneck(network, way_in):
    receiver, sender = network.add_hosts(2, steering=way_in, offloads=False)
    shape = f"qdisc add dev {receiver.bridge_port} root tbf rate 400mbit burst 64k limit 500k"
    network.switch.run("tc", *shape.split())
    for _ in range(SENDERS):
        start_stream(receiver, sender)

    def all_send():
        qps = sender.daemon.json("qp", "show", "-d")
        return sum("rtt_us" in qp and qp["send_window"] >= MTU for qp in qps) == SENDERS

    wait_until(all_send, "every sender")
    before, start = expected_psns(receiver), time.monotonic()

    def shares_once_enough():
        shares = [(psn - before[qpn]) % PSNS for qpn, psn in expected_psns(receiver).items()]
        return sum(shares) > 30_000 and shares

    shares = wait_until(shares_once_enough, "enough packets", timeout=30)
    rate = sum(shares) * MTU * 8 / (time.monotonic() - start) / 1e6
    fairness = sum(shares) ** 2 / (SENDERS * sum(share**2 for share in shares))
    counters = sender.counters()
    print(sorted(shares), f"{fairness:.3f} {rate:.0f} Mbit/s", counters["local_ack_timeout_err"])
    assert len(shares) == SENDERS
    assert counters["rcvd_seq_err"] > 0
    assert fairness > 0.9, shares


def test_congestion_marks_draw_cnps_that_shrink_the_window(network, way_in):
    receiver, sender = network.add_hosts(2, steering=way_in)
    start_stream(receiver, sender)

    def window():
        qps = sender.daemon.json("qp", "show", "-d")
        return max((qp.get("send_window", 0) for qp in qps), default=0)

    wait_until(lambda: window() > 16 * MTU, "the window to grow")
    assert receiver.counters()["np_cnp_sent"] == 0
    network.switch.nft(
        "add table bridge marks\n"
        "add chain bridge marks mark_all { type filter hook postrouting priority 0; }\n"
        f"add rule bridge marks mark_all oifname {receiver.bridge_port} udp dport {ROCE_PORT}"
        " ip ecn ect0 ip ecn set ce\n"
    )
    wait_until(lambda: sender.counters()["rp_cnp_handled"] > 100, "CNPs")
    wait_until(lambda: window() <= 5 * MTU, "the window to shrink")
    network.switch.nft("delete table bridge marks\n")
    wait_until(lambda: window() > 16 * MTU, "the window to grow again")
    counters = receiver.counters()
    assert 100 < counters["np_cnp_sent"] < counters["np_ecn_marked_roce_packets"]
    assert counters["rx_icrc_errors"] == 0
