"""What is measured, and what it must reach."""

from dataclasses import dataclass

from .measures import Floor, Load, Measure, Perftest, Ucx, Unit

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
    # The bound on usnic / ucx: an upper one for a latency, else a lower one.
    target: float | None = None


LAT_8 = Load(Unit.LATENCY, 8, 100_000)
RATE_8 = Load(Unit.RATE, 8, 2_000_000)
BW_64K = Load(Unit.BANDWIDTH, 64 * KIB, 50_000)
BW_1M = Load(Unit.BANDWIDTH, MIB, 4_000)

LINE = Floor("cache_line")
RING = Floor("two_copy_ring")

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
]
