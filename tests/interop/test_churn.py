"""A long life of short connections."""

import pytest

from support.churn import Churn

WARM_UP = 2_000
ROUNDS = 10_000
# Less than the smallest allocation, of 32 bytes, would add if each round leaked one.
SLACK_KIB = 256


@pytest.mark.timeout(700)
def test_ten_thousand_connections_leave_nothing(daemon):
    churn = Churn(daemon)
    churn.run(WARM_UP)
    counts, memory = churn.counts(), churn.resident_kib()
    churn.run(ROUNDS)
    assert churn.counts() == counts
    growth = {name: size - memory[name] for name, size in churn.resident_kib().items()}
    assert max(growth.values()) < SLACK_KIB, growth
