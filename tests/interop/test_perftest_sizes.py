"""perftest at every size, which is slow because it calibrates its clock for each."""

import pytest

from support.perftest import perftest

ALL_SIZES = [2**power for power in range(1, 24)]


@pytest.mark.parametrize("measure", ["lat", "bw"])
@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_perftest_at_all_sizes(daemon, each_user, operation, measure):
    assert perftest(daemon, f"ib_{operation}_{measure}", 5, "-a") == ALL_SIZES
