"""The harness's readers of other programs' output: a fault in one would hide failures."""

from support.cmocka import parse_cases
from support.perftest import parse_table


def test_each_cmocka_verdict_is_read_and_a_missing_one_is_a_failure():
    cases = parse_cases(
        "[==========] Running 5 test(s).\n"
        "[ RUN      ] good\n[       OK ] good\n"
        "[ RUN      ] bad\n[  ERROR   ] --- 0x1 != 0x2\n[  FAILED  ] bad\n"
        "[ RUN      ] bad set-up\n[  ERROR   ] bad set-up\n"
        "[ RUN      ] absent\nno such device\n[  SKIPPED ] absent\n"
        "[ RUN      ] killed\n"
    )
    assert [(case.name, case.outcome) for case in cases] == [
        ("good", "passed"),
        ("bad", "failed"),
        ("bad set-up", "failed"),
        ("absent", "skipped"),
        ("killed", "failed"),
    ]
    assert "0x1 != 0x2" in cases[1].output


def test_perftest_columns_keep_the_spaces_in_their_names():
    bandwidth = (
        " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n"
        " 65536      1000             0.00               9000.50\t\t   0.144008\n"
    )
    latency = (
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]"
        "    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n"
        " 8       1000          0.20           9.00         0.25     \t       0.30        "
        "\t0.10   \t\t0.50    \t\t8.00   \n"
    )
    (first, second) = parse_table(bandwidth + latency)
    assert (first["#bytes"], first["BW average[MB/sec]"]) == (65536, 9000.5)
    assert (second["#iterations"], second["t_typical[usec]"]) == (1000, 0.25)
