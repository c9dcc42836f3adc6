import numpy as np
import pytest

from orchestrator.training import buckets

RANDOM = np.random.default_rng(0)
VALUES = {
    "continuous": RANDOM.normal(size=500),
    "tied": RANDOM.integers(4, size=500),
    "constant": np.full(500, 0.1),
    "zeros of both signs": RANDOM.choice([-0.0, 0.0, 1.0], 500),
    "few": np.arange(3),
    "none": [],
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_reference_counts_its_own_rows_as_drift_would(kind):
    values = np.array(VALUES[kind], np.float32)
    described = buckets.of_number(0, values, 507)
    assert described.counts == buckets.count_feature(described, values, 507).tolist()
    assert described.counts[-1] == 507 - len(values)
