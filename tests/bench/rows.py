"""What is measured, and what it must reach."""

from dataclasses import dataclass

from support.hosts import WAYS_IN

from .measures import BareUdp, Datagrams, Floor, Load, Measure, Perftest, Ucx, Unit, Wire

KIB = 1 << 10
MIB = 1 << 20

CONTENDERS = ("usnic", "ucx", "floor")


@dataclass(frozen=True)
class Row:
    name: str
    load: Load
    usnic: Measure | None = None
    ucx: Measure | None = None
    floor: Measure | None = None
    # The bound on usnic / rival: an upper one for a latency, else a lower one.
    target: float | None = None
    rival: str = "ucx"
    needs_root: bool = False


LAT_8 = Load(Unit.LATENCY, 8, 100_000)
RATE_8 = Load(Unit.RATE, 8, 2_000_000)
BW_64K = Load(Unit.BANDWIDTH, 64 * KIB, 50_000)
BW_1M = Load(Unit.BANDWIDTH, MIB, 4_000)
WIRE_LAT_8 = Load(Unit.LATENCY, 8, 20_000)
WIRE_BW_1M = Load(Unit.BANDWIDTH, MIB, 1_000)

LINE = Floor("cache_line")
RING = Floor("two_copy_ring")


def wire_rows(name: str, load: Load, program: str, ucx_test: str) -> list[Row]:
    """Both ways in are set beside the same runs of UCX and of bare UDP."""
    return [
        Row(
            f"wire_{name}_{mtu}_{way_in}",
            load,
            Perftest(program, wire=Wire(mtu, way_in)),
            Ucx(ucx_test, Wire(mtu)),
            BareUdp(Wire(mtu)),
            needs_root=True,
        )
        for mtu in (9000, 1500)
        for way_in in WAYS_IN
    ]


def udp_rows(name: str, wire: Wire | None) -> list[Row]:
    """A `udp` group at both ends, against a plain loop at both."""
    return [
        Row(
            f"{name}_{size}",
            Load(Unit.RATE, size, 300_000),
            Datagrams("group", wire),
            floor=Datagrams("plain", wire),
            target=1,
            rival="floor",
            needs_root=bool(wire),
        )
        for size in (64, 1400)
    ]


ROWS = [
    Row("send_lat_8", LAT_8, Perftest("ib_send_lat"), Ucx("tag_lat"), LINE, target=3),
    Row("write_lat_8", LAT_8, Perftest("ib_write_lat"), Ucx("ucp_put_lat"), LINE),
    Row("read_lat_8", LAT_8, Perftest("ib_read_lat")),
    Row("send_rate_8", RATE_8, Perftest("ib_send_bw"), Ucx("tag_bw")),
    Row("send_bw_64k", BW_64K, Perftest("ib_send_bw"), Ucx("tag_bw"), RING),
    Row("write_bw_64k", BW_64K, Perftest("ib_write_bw"), Ucx("ucp_put_bw"), RING),
    Row("send_bw_1m", BW_1M, Perftest("ib_send_bw"), Ucx("tag_bw"), RING, target=1),
    Row("write_bw_1m", BW_1M, Perftest("ib_write_bw"), Ucx("ucp_put_bw"), RING),
    Row("read_bw_1m", BW_1M, Perftest("ib_read_bw"), Ucx("ucp_get"), RING),
    Row("memcpy_1m", BW_1M, floor=Floor("memcpy_1m")),
    Row("vm_writev_8", LAT_8, floor=Floor("vm_writev_8")),
    Row("vm_writev_1m", BW_1M, floor=Floor("vm_writev_1m")),
    *wire_rows("send_lat_8", WIRE_LAT_8, "ib_send_lat", "tag_lat"),
    # Over TCP, UCX only emulates a put, so its tagged messages are the fairer match.
    *wire_rows("write_bw_1m", WIRE_BW_1M, "ib_write_bw", "tag_bw"),
    *udp_rows("udp_rate", None),
    # Without offloads, so that each datagram crosses as a frame of its own.
    *udp_rows("wire_udp_rate", Wire(1500, "relay", offloads=False)),
]
