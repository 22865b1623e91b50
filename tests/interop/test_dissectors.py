"""What we put on the wire, in the eyes of tshark and scapy."""

import json
from ipaddress import ip_address

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import RawPcapReader

from support.hosts import ROCE_PORT
from support.roce import Capture, icrc
from support.stock import run_stock

FIELDS = {
    "number": ["frame.number"],
    "source": ["ip.src", "ipv6.src"],
    "destination": ["ip.dst", "ipv6.dst"],
    "traffic_class": ["ip.dsfield", "ipv6.tclass"],
    "hop_limit": ["ip.ttl", "ipv6.hlim"],
    "flow_label": ["ipv6.flow"],
    "id": ["ip.id"],
    "dont_fragment": ["ip.flags.df"],
    "udp_length": ["udp.length"],
    "udp_checksum": ["udp.checksum.status"],
    "opcode": ["infiniband.bth.opcode"],
    "qpn": ["infiniband.bth.destqp"],
    "length": ["infiniband.reth.dmalen"],
    "swap_add": ["infiniband.atomiceth.swapdt"],
    "compare": ["infiniband.atomiceth.cmpdt"],
    "immediate": ["infiniband.immdt"],
    "attribute": ["infiniband.mad.attributeid"],
    "reason": ["infiniband.cm.rej.reason"],
    "malformed": ["_ws.malformed"],
    "severity": ["_ws.expert.severity"],
}
CHECKSUM_GOOD = 1
WARNING = 0x600000
ECN = CONGESTED = 3
ETHERNET_SIZE = 14
# UDP, BTH and ICRC
OVERHEAD = 8 + 12 + 4

RC, UC, UD, XRC, CNP = 0x00, 0x20, 0x60, 0xA0, 0x81
SEND_MIDDLE, WRITE_FIRST, WRITE_MIDDLE, READ_REQUEST, READ_MIDDLE = 0x01, 0x06, 0x07, 0x0C, 0x0E
COMPARE_SWAP, FETCH_ADD, FLUSH, ATOMIC_WRITE = 0x13, 0x14, 0x1C, 0x1D
RELIABLE_OPERATIONS = [*range(FETCH_ADD + 1), FLUSH, ATOMIC_WRITE]
WITH_INVALIDATE = [0x16, 0x17]
OPCODES = {
    *(RC | operation for operation in RELIABLE_OPERATIONS + WITH_INVALIDATE),
    *(XRC | operation for operation in RELIABLE_OPERATIONS),
    *(UC | operation for operation in range(READ_REQUEST)),
    UD | 0x04,
    UD | 0x05,
}
REQ, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP = 0x10, *range(0x12, 0x19)
INVALID_SERVICE_ID = 8


def parse(text):
    try:
        return int(text, 0)
    except ValueError:
        return text


def dissect(processes, path):
    """Each RoCEv2 packet, as its FIELDS, once the checks that hold for any packet have passed."""
    command = ["tshark", "-n", "-r", path, "-o", "udp.check_checksum:TRUE", "-T", "json"]
    command += ["-Y", f"udp.dstport == {ROCE_PORT} && !icmp && !icmpv6"]
    command += [word for names in FIELDS.values() for name in names for word in ("-e", name)]
    captured = [data[ETHERNET_SIZE:] for data, _ in RawPcapReader(str(path))]
    packets = []
    for entry in json.loads(processes.run(*command).stdout):
        found = entry["_source"]["layers"]
        packet = {
            key: parse(found[name][0])
            for key, names in FIELDS.items()
            for name in names
            if name in found
        }
        assert "opcode" in packet and "malformed" not in packet, packet
        assert all(int(level) < WARNING for level in found.get("_ws.expert.severity", [])), packet
        assert packet["udp_checksum"] == CHECKSUM_GOOD, packet
        data = captured[packet["number"] - 1]
        assert data[-4:] == icrc(data[:-4]), packet
        # Scapy has no ICRC for IPv6.
        if "id" in packet:
            assert data[-4:] == IP(data)[BTH].compute_icrc(b""), packet
            assert packet["dont_fragment"], packet
        packets.append(packet)
    return packets


@pytest.fixture
def hosts(network):
    """Without offloads, a capture has the frames of a real wire, and not bundles of them."""
    return network.add_hosts(2, mtu=1500, offloads=False)


@pytest.fixture
def capture(network, hosts, processes, tmp_path):
    """Runs from the start of the test. Call it to end it and get the packets."""
    running = Capture(network.switch, hosts[0].bridge_port)

    def end():
        running.save(tmp_path / "wire.pcap")
        return dissect(processes, tmp_path / "wire.pcap")

    return end


def mark_congestion(network, host):
    """As a router would, on the way to the host, and only if the sender allows it."""
    # nftables 1.0 mishandles IPv6's ECN bits, so that rule has the header's first bytes.
    marks = "ip ecn ect0 ip ecn set ce", "ether type ip6 @nh,0,16 0x6020 @nh,0,16 set 0x6030"
    rules = [f"oifname {host.bridge_port} udp dport {ROCE_PORT} {mark}" for mark in marks]
    network.switch.nft(
        "add table bridge router\n"
        "add chain bridge router marks { type filter hook postrouting priority 0; }\n"
        + "".join(f"add rule bridge router marks {rule}\n" for rule in rules)
    )


def run_every_operation(hosts, family, program, channel):
    """Returns what each host asked for the frames that it sent, by source and destination QP."""
    responder = hosts[0].daemon.popen(program, "respond", channel, hosts[0].gid_index(family))
    responder.wait_for_output("listening")
    requester = hosts[1].daemon.popen(program, "request", channel, hosts[1].gid_index(family))
    results = responder.wait(check=False), requester.wait(check=False)
    assert not any(result.returncode for result in results), "\n".join(map(str, results))
    return {
        (host.address(family), path["qpn"]): path
        for host, result in zip(hosts, results)
        for path in (json.loads(line) for line in result.stdout.splitlines() if line[:1] == "{")
    }


@pytest.mark.parametrize("family", [4, 6])
def test_every_operation(hosts, capture, family, paths, runtime_dir):
    program = paths.built("tests/interop/every_operation")
    asked = run_every_operation(hosts, family, program, runtime_dir / "channel")
    packets = capture()
    assert {packet["opcode"] for packet in packets} == OPCODES

    for packet in packets:
        path = asked[packet["source"], packet["qpn"]]
        assert packet["traffic_class"] & ~ECN == path["traffic_class"], packet
        assert packet["hop_limit"] == path["hop_limit"], packet
        assert family == 4 or packet["flow_label"] == path["flow_label"], packet
        service, operation = packet["opcode"] & 0xE0, packet["opcode"] & 0x1F
        if operation in (SEND_MIDDLE, WRITE_MIDDLE, READ_MIDDLE):
            xrceth = 4 if service == XRC and operation != READ_MIDDLE else 0
            assert packet["udp_length"] == OVERHEAD + xrceth + path["mtu"], packet

    def values(opcode, field):
        return {packet[field] for packet in packets if packet["opcode"] == opcode}

    assert values(RC | WRITE_FIRST, "length") == values(UC | WRITE_FIRST, "length") == {5001}
    assert values(RC | COMPARE_SWAP, "compare") == {0x1112131415161718}
    assert values(RC | COMPARE_SWAP, "swap_add") == {0x2122232425262728}
    assert values(RC | FETCH_ADD, "swap_add") == {0x1112131415161718}
    assert {packet["immediate"] for packet in packets if "immediate" in packet} == {"01020304"}
    # The kernel numbers the frames of a bundle, and the ICRCs were right for those too.
    assert family == 6 or max(packet["id"] for packet in packets) > 1


@pytest.mark.parametrize("family", [4, 6])
def test_connection_manager_and_multicast(hosts, capture, family):
    server, client = hosts
    for command in "rping", "udaddy", "mckey":
        run_stock(server, client, command, family)
    refused = client.daemon.run("rping", "-c", "-a", server.address(family), "-C", 1, check=False)
    assert "REJECTED" in refused.stderr
    packets = capture()

    attributes = {packet["attribute"] for packet in packets if packet["qpn"] == 1}
    assert attributes >= {REQ, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP}
    assert {packet["reason"] for packet in packets if "reason" in packet} == {INVALID_SERVICE_ID}
    multicast = [packet for packet in packets if ip_address(packet["destination"]).is_multicast]
    assert {packet["qpn"] for packet in multicast} == {0xFFFFFF}


@pytest.mark.parametrize("family", [4, 6])
def test_a_marked_frame_keeps_its_icrc_and_draws_a_cnp(network, hosts, capture, family):
    server, client = hosts
    mark_congestion(network, server)
    run_stock(server, client, "ibv_rc_pingpong", family)
    packets = capture()

    arrived = [packet for packet in packets if packet["source"] == client.address(family)]
    assert {packet["traffic_class"] for packet in arrived} == {CONGESTED}
    cnps = [packet for packet in packets if packet["opcode"] == CNP]
    assert {(cnp["source"], cnp["udp_length"]) for cnp in cnps} == {
        (server.address(family), OVERHEAD + 16)
    }
