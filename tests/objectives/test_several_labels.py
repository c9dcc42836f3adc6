"""Several labels' gradients and intercepts, in one process."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost

from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.engines.portable.gradients import Gradients
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.objectives.registry import fit_base_score
from tests.exact.ranks import identity_allreduce
from tests.several_labels import LABELS

PARAMS = {"huber_slope": 1.0, "max_delta_step": 0.7, "tweedie_variance_power": 1.5}
PARAMS |= {"subsample": 1.0, "seed": 0}
ONE_RANK = SimpleNamespace(allreduce=identity_allreduce, threads=1, rank=0, size=1)
ROWS = 500


def drawn(objective, scales=(1, 1, 1)):
    """Margins, labels and weights, from whole numbers so that every NumPy draws the same."""
    steps = np.arange(3 * ROWS).reshape(-1, 3)
    margin, label = (steps * 37 % 101 - 50) / 32, (steps * 53 % 97 + 1) / 16
    label = label > 4 if objective.startswith("binary") or "logistic" in objective else label
    given = margin * scales, label * scales, (steps[:, 0] % 7 + 1) / 4
    return [np.asarray(each, np.float32) for each in given]


def fitted(objective, margin, label, weight, **params):
    """The gradients and hessians on their grid, and the intercepts."""
    params |= PARAMS | {"objective": objective} | ({"num_target": 3} if label.ndim > 1 else {})
    rows = Rows(np.empty((ROWS, 0)), np.arange(ROWS, dtype=np.uint64), label, weight=weight)
    with ThreadPoolExecutor(1) as pool:
        gradients = Gradients(Evaluator(rows, params, [], ONE_RANK, pool), guarded=True)
        pairs = gradients.quantise(gradients.compute(0, margin), identity_allreduce)
    return pairs.gradient, pairs.hessian, fit_base_score(rows, params, identity_allreduce)


def assert_each_is_as_alone(objective, margin, label, weight, **params):
    gradient, hessian, intercepts = fitted(objective, margin, label, weight, **params)
    for at in range(3):
        own = fitted(objective, margin[:, [at]], label[:, at], weight, **params)
        assert np.array_equal(gradient[:, [at]], own[0])
        assert np.array_equal(hessian[:, [at]], own[1])
        assert [intercepts[at]] == own[2]


@pytest.mark.parametrize("objective", LABELS)
def test_each_label_has_the_gradients_and_the_intercept_that_it_has_alone(objective):
    assert_each_is_as_alone(objective, *drawn(objective))


def test_a_large_label_does_not_coarsen_the_gradients_of_a_small_one():
    assert_each_is_as_alone("reg:squarederror", *drawn("reg:squarederror", (1e12, 1, 1e-9)))


def test_scale_pos_weight_goes_by_each_label():
    assert_each_is_as_alone("binary:logistic", *drawn("binary:logistic"), scale_pos_weight=4.0)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "reg:gamma"])
def test_a_stump_of_stock_xgboost_takes_the_step_that_the_gradients_give(objective):
    margin, label, weight = drawn(objective)
    scale = {"scale_pos_weight": 3.0} if objective == "binary:logistic" else {}
    gradient, hessian, _ = fitted(objective, margin, label, weight, **scale)
    if objective == "reg:gamma" and INSTALLED >= (3, 5):  # its hessian changed, and ours may not
        hessian = (2 * hessian + weight[:, None]) / 3
    rows = xgboost.DMatrix(np.zeros((ROWS, 1)), label, weight=weight, base_margin=margin)
    stock = xgboost.train({"objective": objective, "eta": 1, "lambda": 0, **scale}, rows, 1)
    step = (stock.predict(rows, output_margin=True) - margin)[0]
    assert step == pytest.approx(-gradient.sum(axis=0) / hessian.sum(axis=0), abs=1e-5)


def test_the_gradients_keep_their_bits():
    digest = hashlib.sha256()
    for objective in ("reg:squarederror", "binary:logistic", "count:poisson"):
        for values in fitted(objective, *drawn(objective)):
            digest.update(np.ascontiguousarray(values, "<f4").tobytes())
    assert digest.hexdigest()[:16] == "22b2c22df83fa6e1"
