import numpy as np
import pytest

from orchestrator.objectives.registry import objective_at
from orchestrator.predicting.probabilities import sigmoid, softmax


@pytest.mark.parametrize(("objective", "outputs"), [("binary:logitraw", 1), ("multi:softmax", 11)])
def test_they_have_the_bits_of_the_objective(objective, outputs):
    margin = np.random.default_rng(0).standard_cauchy((20_000, outputs)).astype(np.float32)
    mean = objective_at(margin, np.zeros(len(margin), np.float32), {"objective": objective}).mean
    assert (sigmoid if outputs == 1 else softmax)(margin).tobytes() == mean.astype(
        np.float32
    ).tobytes()
