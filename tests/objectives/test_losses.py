"""Our gradients and intercepts against stock XGBoost's objectives, with no cluster."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xgboost

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.portable.gradients import Gradients
from orchestrator.ingest.shards import Rows
from orchestrator.model.forest import Forest
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.objectives.registry import fit_base_score
from orchestrator.records.objectives import OBJECTIVES
from tests.engines.stock import NEW_HESSIANS, formulas, intercept
from tests.generated import LABELS, table
from tests.objectives.at_margins import objective_at

pytestmark = pytest.mark.exactness

ROWS, PROBED = 300, 16
FRAME = table(ROWS).assign(kind=lambda frame: frame["kind"].factorize()[0])
ALONE = Communicator(rank=0, size=1, threads=1, topic="")
CASES = [
    *((objective, {}) for objective in LABELS),
    *(
        (name, {"scale_pos_weight": 4})
        for name, facts in OBJECTIVES.items()
        if "scale_pos_weight" in facts.own
    ),
    ("count:poisson", {"max_delta_step": 0.2}),
    ("reg:tweedie", {"tweedie_variance_power": 1}),
    ("reg:tweedie", {"tweedie_variance_power": 1.9}),
    ("reg:pseudohubererror", {"huber_slope": 3}),
]
SCALED_GAMMA = ("reg:gamma", {"scale_pos_weight": 4})
WITH_STOCKS_INTERCEPT = [case for case in CASES if "huber" not in case[0] and case != SCALED_GAMMA]
every_case = pytest.mark.parametrize(("objective", "given"), CASES, ids=str)
with_and_without_weights = pytest.mark.parametrize("weighted", [False, True])


def setting(objective, given, weighted=False):
    """Rows, the parameters for stock XGBoost, and ours, which spell out its defaults."""
    label = FRAME[LABELS[objective]].to_numpy(np.float32, copy=True)
    label[:4] = 1  # what scale_pos_weight applies to
    weight = FRAME["weight"].to_numpy(np.float32) if weighted else None
    features = np.arange(ROWS, dtype=np.float32)[:, None]
    stock = {"objective": objective, "nthread": 1} | given
    stock |= {"num_class": 3} if objective.startswith("multi") else {}
    defaults = {"huber_slope": 1, "tweedie_variance_power": 1.5, "max_delta_step": 0.7}
    ours = defaults | {"subsample": 1} | stock
    return Rows(features, np.arange(ROWS, dtype=np.uint64), label, weight=weight), stock, ours


def some_margins(params):
    shape = (ROWS, params.get("num_class", 1))
    return np.random.default_rng(0).normal(0, 1.5, shape).astype(np.float32)


def our_pairs(rows, params, margin):
    with ThreadPoolExecutor(1) as pool:
        gradients = Gradients(Evaluator(rows, params, [], ALONE, pool), guarded=False)
        return gradients.quantise(gradients.compute(0, margin), ALONE.allreduce)


def stock_pairs(rows, params, margin):
    """XGBoost does not show its gradients, but a tree on one row does: h is its cover."""
    lone = {"eta": 1, "lambda": 2**20, "min_child_weight": 0, "base_score": 0.5}
    gradient, hessian = np.empty((2, PROBED, margin.shape[1]))
    for row in range(PROBED):
        one = rows[row : row + 1]
        matrix = xgboost.DMatrix(
            one.features, one.label, weight=one.weight, base_margin=margin[row : row + 1], nthread=1
        )
        with xgboost.config_context(verbosity=0):
            booster = xgboost.train(params | lone, matrix, 1)
        for tree in Forest.of(booster).rounds[0]:
            hessian[row, tree.output] = cover = float(tree.cover[0])
            gradient[row, tree.output] = -float(tree.values[0, 0]) * (cover + lone["lambda"])
    return gradient, hessian


def test_the_cases_cover_every_objective_that_has_no_tests_of_its_own():
    elsewhere = ("squaredlog", "squaredlog1p", "hinge", "absolute", "quantile", "expectile")
    assert set(LABELS) == {
        name
        for name, facts in OBJECTIVES.items()
        if facts.loss not in elsewhere and facts.task not in ("ranking", "survival")
    }


@every_case
def test_each_rows_gradient_and_hessian_are_those_of_stock(objective, given):
    rows, stock, ours = setting(objective, given, weighted=True)
    margin = some_margins(ours)
    gradient, hessian = stock_pairs(rows, stock, margin)
    weight = rows.weight[:PROBED, None]
    scale = np.where(rows.label[:PROBED, None] == 1, given.get("scale_pos_weight", 1), 1)
    if found := formulas(stock, margin[:PROBED], rows.label[:PROBED]):
        _, earlier, newer = found
        stocks = weight * (newer if NEW_HESSIANS else scale * earlier)
        np.testing.assert_allclose(hessian, stocks, rtol=2e-5, atol=2e-6)
        hessian = weight * earlier if NEW_HESSIANS else hessian
    if NEW_HESSIANS and "logi" not in objective:  # 3.5 scales only the logistic objectives
        gradient, hessian = scale * gradient, scale * hessian
    pairs = our_pairs(rows, ours, margin)
    np.testing.assert_allclose(pairs.gradient[:PROBED], gradient, rtol=2e-5, atol=2e-6)
    np.testing.assert_allclose(pairs.hessian[:PROBED], hessian, rtol=2e-5, atol=2e-6)


@with_and_without_weights
@pytest.mark.parametrize(("objective", "given"), WITH_STOCKS_INTERCEPT, ids=str)
def test_the_intercept_is_that_of_stock(objective, given, weighted):
    rows, stock, ours = setting(objective, given, weighted)
    matrix = xgboost.DMatrix(rows.features, rows.label, weight=rows.weight, nthread=1)
    wanted = intercept(stock, matrix)
    np.testing.assert_allclose(fit_base_score(rows, ours, ALONE.allreduce), wanted, 1e-5, 1e-6)


@with_and_without_weights
def test_a_scaled_gamma_starts_from_the_mean(weighted):
    """Stock starts from exp(mean - 1) here, which overflows for a mean above 89."""
    rows, _, ours = setting(*SCALED_GAMMA, weighted)
    weight = np.where(rows.label == 1, 4.0, 1.0) * (rows.weight if weighted else 1)
    mean = np.average(rows.label, weights=weight)
    assert fit_base_score(rows, ours, ALONE.allreduce) == [pytest.approx(mean)]


@with_and_without_weights
def test_pseudo_huber_starts_from_the_median(weighted):
    rows, _, ours = setting("reg:pseudohubererror", {}, weighted)
    median = np.quantile(rows.label, 0.5, weights=rows.weight, method="inverted_cdf")
    assert fit_base_score(rows, ours, ALONE.allreduce) == [median]


@every_case
def test_the_gradient_is_the_slope_of_the_loss(objective, given):
    rows, _, params = setting(objective, given)
    margin, step = np.round(some_margins(params) * 64) / 64, 2.0**-12
    gradient = objective_at(margin, rows.label, params).pair()[0].reshape(margin.shape)
    for output, nudge in enumerate(np.eye(margin.shape[1], dtype=np.float32) * step):
        up, down = (
            objective_at(margin + sign * nudge, rows.label, params).loss for sign in (1, -1)
        )
        np.testing.assert_allclose((up - down) / (2 * step), gradient[:, output], 1e-6, 1e-6)


@every_case
def test_the_deviance_is_zero_at_a_perfect_fit_and_positive_elsewhere(objective, given):
    rows, _, params = setting(objective, given)
    label, facts = rows.label.astype(np.float64), OBJECTIVES[objective]
    with np.errstate(divide="ignore"):
        if facts.loss == "softmax":
            perfect = np.log(np.eye(3)[label.astype(int)])
        elif facts.loss == "logistic":
            perfect = np.log(label) - np.log(1 - label)
        else:
            perfect = np.log(label) if facts.is_tweedie else label
    fit = objective_at(np.float32(perfect.clip(-300, 300)).reshape(ROWS, -1), rows.label, params)
    np.testing.assert_allclose(fit.loss, fit.least_loss(), atol=1e-9)
    fit = objective_at(some_margins(params), rows.label, params)
    assert (fit.loss > fit.least_loss()).all()


@every_case
def test_the_pairs_stay_finite_at_absurd_margins(objective, given):
    rows, _, params = setting(objective, given, weighted=True)
    pairs = our_pairs(rows, params, some_margins(params) * np.float32(1e30))
    assert np.isfinite(pairs.gradient.sum(dtype=np.float32))
    assert np.isfinite(pairs.hessian.sum(dtype=np.float32))
    assert (pairs.hessian > 0).all()
