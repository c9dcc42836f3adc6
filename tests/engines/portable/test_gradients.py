"""The fused pass for the usual objectives gives what the general pass gives."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator.engines.portable.gradients import Gradients
from orchestrator.exact import sums
from orchestrator.exact.arrays import identity_allreduce
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.evaluator import Evaluator

pytestmark = pytest.mark.exactness

ROWS = 140_003
"""Several blocks, of which the last ends inside a tile."""
TWO_THREADS = SimpleNamespace(allreduce=identity_allreduce, threads=2, rank=0, size=1)
USUAL = [("reg:squarederror", ["rmse"]), ("binary:logistic", ["auc", "logloss"])]
EXTREMES = {"none": [], "finite": [0, -0.0, 1e-45, 800, -800, 3e38], "all": [np.inf, np.nan]}


@pytest.fixture
def gradients():
    def made(objective, metrics, guarded=True, label=None, weight=None, **params):
        random = np.random.default_rng(0)
        if label is None:
            label = random.standard_t(2, ROWS).astype(np.float32)
            label = label if objective == "reg:squarederror" else np.float32(label > 0)
        keys = random.integers(2**63, size=ROWS, dtype=np.uint64)
        rows = Rows(np.empty((ROWS, 0)), keys, label, weight=weight)
        params = {"objective": objective, "subsample": 1.0, "seed": 3} | params
        return Gradients(Evaluator(rows, params, metrics, TWO_THREADS, pool), guarded=guarded)

    with ThreadPoolExecutor(2) as pool:
        yield made


@pytest.mark.parametrize("extremes", EXTREMES)
@pytest.mark.parametrize(("subsample", "guarded"), [(1.0, True), (0.6, True), (0.6, False)])
@pytest.mark.parametrize(("objective", "metrics"), USUAL)
def test_both_passes_agree(objective, metrics, subsample, guarded, extremes, gradients):
    fused, general = (gradients(objective, metrics, guarded, subsample=subsample) for _ in "ab")
    assert fused._is_usual
    general._is_usual = False
    margin = np.random.default_rng(1).normal(0, 4, (ROWS, 1)).astype(np.float32)
    margin[70_000 : 70_000 + len(EXTREMES[extremes]), 0] = EXTREMES[extremes]
    ours, theirs = (each.compute(1, margin, each.compute(0, margin)) for each in (fused, general))
    for name in ("values", "sampled", "exponents"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    assert ours.values.tobytes() == theirs.values.tobytes()
    np.testing.assert_equal(*(sums.value(*raw.metric_sums.tallies) for raw in (ours, theirs)))
    np.testing.assert_equal(*(fused.evaluator.metrics(raw.metric_sums) for raw in (ours, theirs)))
    for name in ("deviance", "previous_sample_deviance"):  # rough sums, in no fixed order
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), 1e-12, nan_ok=True)


@pytest.mark.parametrize(
    "given",
    [
        {"weight": np.full(ROWS, 2, np.float32)},
        {"scale_pos_weight": 2},
        {"label": np.full(ROWS, 0.5, np.float32)},
        {"metrics": ["logloss", "error"]},
        {"metrics": ["rmse"]},
    ],
    ids=["weights", "scale_pos_weight", "soft labels", "two metrics", "another metric"],
)
def test_whatever_the_fused_pass_leaves_out_takes_the_general_one(given, gradients):
    assert not gradients("binary:logistic", **{"metrics": ["logloss"]} | given)._is_usual
