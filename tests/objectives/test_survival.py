"""The survival formulas, against SciPy, stock XGBoost and plain loops. Ranks are threads here."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
import xgboost

from orchestrator.exact import order
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.objectives.registry import fit_base_score, objective_of
from tests.exact.ranks import identity_allreduce, on_ranks

NOISE = {
    "normal": scipy.stats.norm,
    "logistic": scipy.stats.logistic,
    "extreme": scipy.stats.gumbel_l,
}
COX = {"objective": "survival:cox"}


def aft(noise="normal", scale=0.75):
    return {
        "objective": "survival:aft",
        "aft_loss_distribution": noise,
        "aft_loss_distribution_scale": scale,
    }


def rows_of(label, upper=None, weight=None):
    arrays = [None if each is None else np.float32(each) for each in (label, upper, weight)]
    return Rows(np.empty((len(label), 0)), np.empty((len(label), 0)), *arrays)


def sample(params, size=600, ties=True, weights=True):
    """Rows with every kind of censoring, and margins. No function in it differs between CPUs."""
    random = np.random.default_rng(0)
    time = random.integers(1, 40, size) / 8 if ties else (1 + random.permutation(size)) / 128
    margin = random.integers(-8, 9, size) / 8 if ties else random.uniform(-1, 1, size)
    weight = random.integers(0, 30, size) / 7 if weights else None
    kind = random.integers(0, 5, size)
    if params == COX:
        label = np.where(kind < 2, -time, time)
        label[:3] = 0, -0.0, -1 / 512  # these end before the first event
        rows = rows_of(label, None, weight)
    else:
        upper = np.select([kind == 1, kind == 2], [np.inf, time + 0.5], time)
        lower = np.where(kind == 0, 0, time)
        lower[0], upper[0] = 0, np.inf
        rows = rows_of(lower, upper, weight)
    return rows, np.float32(margin)[:, None]


def computed(params, rows, margin, names=(), shares=None, traffic=None):
    """The gradients, hessians and metrics, with these shares of the rows on the ranks."""
    shares = [np.arange(len(rows))] if shares is None else shares
    pairs = np.zeros((2, len(rows)))

    def work(rank, allreduce):
        def counted(array):
            if traffic is not None and rank == 0:
                traffic.append(array.size)
            return allreduce(array)

        def keep(block, objective):
            pairs[:, inside[block]] = objective.pair()

        inside = shares[rank]
        comm = SimpleNamespace(rank=rank, size=len(shares), threads=1, allreduce=counted)
        evaluator = Evaluator(rows[inside], params, list(names), comm, ThreadPoolExecutor())
        evaluator.evaluate(margin[inside])
        if traffic is not None and rank == 0:
            traffic.clear()  # what is left is that of one round
        return evaluator.metrics(evaluator.evaluate(margin[inside], keep, 0))

    first, *others = on_ranks(len(shares), work)
    assert all(other == first for other in others)
    return *pairs, first


def uneven_shares(rows):
    """A rank with no event, a rank with no row, and two with the rest in another order."""
    order = np.random.default_rng(1).permutation(len(rows))
    censored = (rows.label <= 0 if rows.upper is None else np.isinf(rows.upper))[order]
    return [order[censored], order[:0], *np.split(order[~censored], [50])]


def stock(params, rows, margin, metrics=()):
    """XGBoost's gradients, hessians and metrics. Each row gets a tree whose root shows its pair."""
    matrix = xgboost.DMatrix(np.eye(len(rows)), base_margin=margin, weight=rows.weight, nthread=1)
    if rows.upper is None:
        matrix.set_info(label=rows.label)
    else:
        matrix.set_info(label_lower_bound=rows.label, label_upper_bound=rows.upper)
    common = params | {"nthread": 1, "base_score": 1, "eval_metric": list(metrics)}
    log = {}  # the metric of the booster that comes back has forgotten AFT's scale
    watched = {"evals": [(matrix, "rows")], "evals_result": log, "verbose_eval": False}
    xgboost.train(common | {"eta": 0}, matrix, 1, **watched)
    deep = {"eta": 1, "lambda": 0, "min_child_weight": 0, "max_depth": len(rows)}
    booster = xgboost.train(common | deep, matrix, 1)
    leaves = booster.predict(matrix, pred_leaf=True).ravel().astype(int)
    nodes = booster.trees_to_dataframe().set_index("Node").loc[leaves]
    is_alone = np.bincount(leaves)[leaves] == 1
    hessian = nodes["Cover"].to_numpy()
    return (
        -nodes["Gain"].to_numpy() * hessian,
        hessian,
        is_alone,
        [log["rows"][name][0] for name in metrics],
    )


def log_likelihood(params, rows, margin):
    noise, scale = NOISE[params["aft_loss_distribution"]], params["aft_loss_distribution_scale"]
    with np.errstate(all="ignore"):
        lower, upper = np.log(np.float64(rows.label)), np.log(np.float64(rows.upper))
        low, high = (lower - margin) / scale, (upper - margin) / scale
        outer = np.where(low > 0, noise.logsf(low), noise.logcdf(high))
        inner = np.where(low > 0, noise.logsf(high), noise.logcdf(low))
        interval = outer + np.log(-np.expm1(inner - outer))
        return np.where(lower == upper, noise.logpdf(low) - lower - np.log(scale), interval)


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("reach", [1, 30, 300])
@pytest.mark.thorough
def test_the_aft_loss_and_gradient_are_scipys_far_into_the_tails(noise, reach):
    params, (rows, margin) = aft(noise), sample(aft(), ties=False)
    margin, step = margin * reach, 1e-5
    objective = objective_of(params)(margin, rows, params)
    below, at, above = (
        -log_likelihood(params, rows, objective.margin + s) for s in (-step, 0, step)
    )
    np.testing.assert_allclose(objective.own_terms("aft-nloglik"), at, rtol=1e-11, atol=1e-12)
    gradient, hessian = objective.pair()
    np.testing.assert_allclose(gradient, (above - below) / (2 * step), rtol=1e-6, atol=1e-7)
    assert np.all((hessian > 0) & (hessian < np.inf))
    distance = np.abs(objective.margin) + np.log(129)
    assert np.all(np.abs(gradient) <= hessian * (distance + 2 * 0.75))


@pytest.mark.parametrize("noise", NOISE)
def test_an_interval_of_one_float_acts_as_an_exact_time(noise):
    time, margin = np.float32(np.linspace(1, 9, 50)), np.float32(np.linspace(-3, 4, 50))[:, None]
    narrow = computed(aft(noise), rows_of(time, np.nextafter(time, np.float32(99))), margin)
    exact = computed(aft(noise), rows_of(time, time), margin)
    np.testing.assert_allclose(narrow[:2], exact[:2], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("noise", NOISE)
def test_aft_pairs_and_metrics_are_xgboosts_where_neither_limits_them(noise):
    params, (rows, margin) = aft(noise, 1.25), sample(aft(), 80, ties=False)
    rows = rows_of(rows.label * 5, rows.upper * 5, rows.weight + 0.5)
    names = ["aft-nloglik", "interval-regression-accuracy"]
    gradient, hessian, metrics = computed(params, rows, margin, names)
    *wanted, is_alone, values = stock(params, rows, margin, names)
    assert list(metrics.values()) == pytest.approx(values, rel=1e-6)
    np.testing.assert_allclose((gradient * rows.weight)[is_alone], wanted[0][is_alone], 1e-5, 1e-7)
    short = is_alone & ((np.abs(wanted[0]) < 2 * 1.25 * wanted[1]) | (noise == "normal"))
    np.testing.assert_allclose((hessian * rows.weight)[short], wanted[1][short], 1e-5)
    assert short.sum() > 50


@pytest.mark.parametrize("noise", NOISE)
def test_the_least_aft_loss_is_the_least_at_any_margin(noise):
    params, margins = aft(noise), np.float32(np.linspace(-30, 30, 6001))[:, None]
    for bounds in [(2, 2), (2, 2.1), (0.5, 9), (0, 3), (3, np.inf), (0, np.inf), (1e-9, 1e9)]:
        rows = rows_of(*(np.full(len(margins), bound) for bound in bounds))
        objective = objective_of(params)(margins, rows, params)
        assert -1e-12 < objective.loss.min() - objective.least_loss()[0] < 1e-4, bounds


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("scale", [0.02, 0.75, 9])
def test_the_aft_intercept_is_the_likeliest_constant_on_any_ranks(noise, scale):
    params, (rows, _) = aft(noise, scale), sample(aft())
    shares = uneven_shares(rows)
    found = on_ranks(4, lambda rank, add: fit_base_score(rows[shares[rank]], params, add))
    assert found == [fit_base_score(rows, params, identity_allreduce)] * 4
    best = scipy.optimize.minimize_scalar(
        lambda margin: -log_likelihood(params, rows, margin) @ rows.weight, bounds=(-4, 6)
    )
    assert np.log(found[0][0]) == pytest.approx(best.x, abs=1e-4)


def test_rows_that_are_all_open_on_one_side_have_a_finite_intercept():
    for lower, upper, wanted in [
        ([2, 8], [np.inf] * 2, 4),
        ([0, 0], [2, 8], 4),
        ([0], [np.inf], 1),
    ]:
        assert fit_base_score(rows_of(lower, upper), aft(), identity_allreduce) == [wanted]


def breslow(rows, margin):
    """The weighted gradient and hessian, and the loss per event, one event at a time."""
    weight, margin = np.float64(rows.weight), np.float64(margin[:, 0])
    events = weight * (rows.label > 0)
    gradient, hessian, loss = -events, np.zeros(len(rows)), 0
    for event in np.flatnonzero(events):
        risks = weight * np.exp(margin) * (np.abs(rows.label) >= rows.label[event])
        share = risks / risks.sum()
        gradient = gradient + events[event] * share
        hessian += events[event] * share * (1 - share)
        loss += events[event] * (np.log(risks.sum()) - margin[event])
    return gradient, hessian, loss / events.sum()


@pytest.mark.parametrize("ties", [True, False])
@pytest.mark.parametrize("fall", [0, 30])
def test_cox_is_breslows_even_if_late_rows_have_tiny_risks(ties, fall):
    rows, margin = sample(COX, ties=ties)
    margin = margin - fall * np.abs(rows.label)[:, None]
    gradient, hessian, metrics = computed(COX, rows, margin, ["cox-nloglik"])
    *wanted, loss = breslow(rows, margin)
    np.testing.assert_allclose([gradient, hessian] * rows.weight, wanted, 1e-8, 1e-8)
    assert metrics["cox-nloglik"] == pytest.approx(loss, rel=1e-10)


def test_cox_is_xgboosts_without_weights():
    """XGBoost's gradients of tied rows depend on their order, so there only the metric agrees."""
    for ties in (True, False):
        rows, margin = sample(COX, 80, ties, weights=False)
        rows, margin = rows[3:], margin[3:]
        *pair, metrics = computed(COX, rows, margin, ["cox-nloglik"])
        *wanted, is_alone, values = stock(COX, rows, margin, ["cox-nloglik"])
        assert [metrics["cox-nloglik"]] == pytest.approx(values, rel=1e-6)
    assert is_alone.sum() > 60
    np.testing.assert_allclose(
        np.array(pair)[:, is_alone], np.array(wanted)[:, is_alone], 1e-4, 1e-6
    )


def test_a_whole_weight_counts_as_so_many_rows():
    rows, margin = sample(COX, weights=False)
    copies, names = np.arange(len(rows)) % 4, ["cox-nloglik", "concordance"]
    which = np.repeat(np.arange(len(rows)), copies)
    gradient, _, metrics = computed(COX, rows_of(rows.label, None, copies), margin, names)
    repeated, _, wanted = computed(COX, rows[which], margin[which], names)
    np.testing.assert_allclose(gradient[which], repeated, atol=1e-12)
    assert metrics == pytest.approx(wanted, rel=1e-12)


def harrell(rows, margin):
    """Look at every pair. The first axis is the row that ends first."""
    if rows.upper is None:
        start, end = np.abs(rows.label), np.where(rows.label > 0, rows.label, np.inf)
        margin = -margin
    else:
        start, end = rows.label, rows.upper
    comparable = (end[:, None] < start) | ((end[:, None] == start) & (start < end))
    weight = np.ones(len(rows)) if rows.weight is None else np.float64(rows.weight)
    pairs = comparable * np.outer(weight, weight)
    return np.sum(pairs * ((margin < margin.T) + 0.5 * (margin == margin.T))) / pairs.sum()


@pytest.mark.parametrize("params", [COX, aft()], ids=["cox", "aft"])
@pytest.mark.parametrize("ties", [True, False])
@pytest.mark.parametrize("weights", [True, False])
def test_concordance_is_that_of_all_pairs(params, ties, weights):
    rows, margin = sample(params, ties=ties, weights=weights)
    found = computed(params, rows, margin, ["concordance"])[2]["concordance"]
    assert found == pytest.approx(harrell(rows, margin), rel=1e-13)


def test_concordance_has_its_direction_and_its_limits():
    def index(params, rows, margin):
        return computed(params, rows, np.float32(margin)[:, None], ["concordance"])[2][
            "concordance"
        ]

    assert index(COX, rows_of([1, 2, -2]), [3, 2, 1]) == 1
    assert index(aft(), rows_of([1, 2, 2], [1, 2, np.inf]), [1, 2, 3]) == 1
    assert index(COX, rows_of([1, 2, -2]), [0, -0.0, 0]) == 0.5
    assert index(COX, rows_of([1, 2, -2]), [1, np.nan, 0]) is None
    assert index(COX, rows_of([2, 2, -1]), [1, 2, 3]) is None


def test_a_set_with_no_event_has_no_cox_metrics():
    names = ["cox-nloglik", "concordance"]
    gradient, _, metrics = computed(COX, rows_of([-1, -2, 0]), np.ones((3, 1), np.float32), names)
    assert (gradient.tolist(), metrics) == ([0, 0, 0], dict.fromkeys(names))


DIGESTS = {
    "cox": "836c880cedec9946",
    "normal": "a5ba94761b157ede",
    "logistic": "8e5216dacdfea9f3",
    "extreme": "cf8aee6f6ff6d86a",
}


@pytest.mark.exactness
@pytest.mark.parametrize("name", DIGESTS)
def test_the_released_bits_come_on_any_ranks_and_in_any_windows(name, monkeypatch):
    params, digest = COX if name == "cox" else aft(name), hashlib.sha256()
    names = ["cox-nloglik" if name == "cox" else "aft-nloglik", "concordance"]
    for ties, fall in [(True, 0), (False, 0), (False, 30)]:
        rows, margin = sample(params, ties=ties)
        margin = margin - fall * np.abs(rows.label)[:, None]
        *pair, metrics = computed(params, rows, margin, names)
        with monkeypatch.context() as patch:
            patch.setattr(order, "WINDOW", 37)
            *again, metrics_again = computed(params, rows, margin, names, uneven_shares(rows))
        assert (np.array(again).tobytes(), metrics_again) == (np.array(pair).tobytes(), metrics)
        digest.update(
            np.r_[*pair, *metrics.values(), fit_base_score(rows, params, identity_allreduce)]
        )
    assert digest.hexdigest()[:16] == DIGESTS[name]


@pytest.mark.parametrize("ties", [True, False])
def test_a_cox_round_sends_one_number_for_each_event_time_in_windows(ties, monkeypatch):
    monkeypatch.setattr(order, "WINDOW", 1000)
    (rows, margin), traffic = sample(COX, 5000, ties, weights=False), []
    computed(COX, rows, margin, shares=uneven_shares(rows), traffic=traffic)
    times = len(set(rows.label[rows.label > 0]))
    assert max(traffic) <= 1000
    assert times <= sum(traffic) < times + 200
