"""Quantiles, the absolute error, expectiles, the squared log errors and the hinge loss."""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from sklearn import metrics

import orchestrator
from orchestrator import InputError
from orchestrator.compat.xgboost_versions import INSTALLED, LACKED_OBJECTIVES
from orchestrator.ingest.shards import Rows
from orchestrator.model.forest import Forest
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.objectives.registry import fit_base_score, objective_of
from orchestrator.records.base import sha256
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import output_count, output_levels
from tests.conformance.cases import LEVELS
from tests.generated import table
from tests.marks import thorough
from tests.objectives.at_margins import objective_at
from tests.objectives.test_losses import ALONE, PROBED, our_pairs, stock_pairs

CASES = {
    name: (case.label, {key: value for key, value in case.params.items() if value is not None})
    for name, case in LEVELS.items()
}
FRAME = table(600)
every_case = pytest.mark.parametrize("case", CASES)


def setting(case):
    """Weighted rows, the parameters, and margins about where training has them."""
    column, params = CASES[case]
    label, weight = (FRAME[name].to_numpy(np.float32) for name in (column, "weight"))
    features = np.arange(len(label), dtype=np.float32)[:, None]
    rows = Rows(features, np.arange(len(label), dtype=np.uint64), label, weight=weight)
    margin = np.random.default_rng(0).normal(0, 1.5, (len(label), output_count(params)))
    if column == "value":
        margin[:, : 1 if "expectile" in case else None] += 5
    margin = np.abs(margin) - 0.5 if case == "log" else margin
    return rows, params | {"subsample": 1}, margin.astype(np.float32)


def needs_stock(params, since):
    if since > INSTALLED or params["objective"] in LACKED_OBJECTIVES:
        pytest.skip("the installed XGBoost has another formula, or none")


def stock_train(params, matrix, rounds):
    with xgboost.config_context(verbosity=0):
        return xgboost.train(params | {"nthread": 1}, matrix, rounds)


def measured(rows, params, names, margin):
    with ThreadPoolExecutor(1) as pool:
        evaluator = Evaluator(rows, params, names, ALONE, pool)
        return evaluator.metrics(evaluator.evaluate(margin))


def expectile_loss(label, predicted, *, alpha, sample_weight=None):
    sides = np.where(predicted < label, alpha, 1 - alpha)
    return np.average(sides * (predicted - label) ** 2, weights=sample_weight)


def score_of(params, label, predicted, weight=None):
    """The objective's default metric, by scikit-learn wherever it has one."""
    name = params["objective"].partition(":")[2]
    predicted = np.asarray(predicted, np.float64).reshape(len(label), -1)
    if levels := output_levels(params):
        loss = metrics.mean_pinball_loss if name == "quantileerror" else expectile_loss
        pairs = zip(np.sort(predicted).T, levels, strict=True)
        return np.mean([loss(label, one, alpha=a, sample_weight=weight) for one, a in pairs])
    loss = {"absoluteerror": metrics.mean_absolute_error, "hinge": metrics.zero_one_loss}
    chosen = loss.get(name, metrics.root_mean_squared_log_error)
    return chosen(np.asarray(label, np.float64), predicted[:, 0], sample_weight=weight)


def values_of(run, frame):
    return run.predict(frame).filter(like="prediction").to_numpy()


@every_case
def test_each_rows_gradient_and_hessian_are_those_of_stock(case):
    rows, params, margin = setting(case)
    is_smoothed = "quantile" in case or case == "absolute"
    needs_stock(params, (3, 4) if is_smoothed else (3, 2))
    if is_smoothed:  # the scale comes from all rows, so one tree gives each of them a leaf
        rows, margin = rows[:PROBED], margin[:PROBED].copy()
        margin[:4] = rows.label[:4, None] + np.float32([[0], [0.01], [-0.05], [2000]])
        margin[4:] += np.float32([[3], [-3]] * 6)  # no two neighbours then want the same leaf
        gradient, hessian = pairs_of_a_leaf_each(rows, params, margin)
    else:
        gradient, hessian = stock_pairs(rows, params | {"nthread": 1}, margin)
    pairs = our_pairs(rows, params, margin)
    np.testing.assert_allclose(pairs.gradient[:PROBED], gradient, rtol=3e-5, atol=2e-6)
    np.testing.assert_allclose(pairs.hessian[:PROBED], hessian, rtol=3e-5, atol=2e-6)


def pairs_of_a_leaf_each(rows, params, margin):
    matrix = xgboost.DMatrix(rows.features, rows.label, weight=rows.weight, base_margin=margin)
    deep = {"eta": 1, "lambda": 0, "min_child_weight": 0, "max_depth": PROBED}
    gradient, hessian = np.empty((2, *margin.shape))
    for tree in Forest.of(stock_train(params | deep, matrix, 1)).rounds[0]:
        leaves = tree.route(rows.features)
        assert len(set(leaves)) == PROBED
        hessian[:, tree.output] = tree.cover[leaves]
        gradient[:, tree.output] = -tree.values[leaves, 0] * tree.cover[leaves]
    return gradient, hessian


@every_case
def test_the_intercept_is_that_of_stock(case):
    rows, params, _ = setting(case)
    found = fit_base_score(rows, params, ALONE.allreduce)
    if case == "hinge":  # as in stock until 3.4
        assert found == [pytest.approx(2 * np.average(rows.label, weights=rows.weight) - 1, 1e-5)]
        return
    needs_stock(params, (3, 3) if "expectile" in case else (3, 5))
    booster = stock_train(params, xgboost.DMatrix(rows.features, rows.label, weight=rows.weight), 1)
    assert found == pytest.approx(Forest.of(booster).base_score, rel=1e-5)


@every_case
def test_the_gradient_is_the_slope_of_the_loss_that_the_guard_compares(case):
    rows, params, margin = setting(case)
    margin, step, kind = np.round(margin * 64) / 64, 2.0**-14, objective_of(params)

    def at(margin):
        return kind(margin, rows, params, kind.set_totals(rows, params, ALONE).at(margin, 0))

    def loss(margin):
        return at(margin).loss_as_of(start) if kind.loss_moves else at(margin).loss

    start = at(margin)
    np.testing.assert_array_equal(loss(margin), start.loss)
    assert (start.loss >= 0).all()
    gradient = start.pair()[0].reshape(margin.shape)
    for output, nudge in enumerate(np.eye(margin.shape[1], dtype=np.float32) * step):
        slope = (loss(margin + nudge) - loss(margin - nudge)) / (2 * step)
        np.testing.assert_allclose(slope, gradient[:, output], 1e-5, 1e-6)


@every_case
def test_the_pairs_stay_finite_at_absurd_margins_and_at_a_perfect_fit(case):
    rows, params, margin = setting(case)
    for each in (margin * np.float32(1e30), np.zeros_like(margin) + rows.label[:, None]):
        pairs = our_pairs(rows, params, each)
        assert np.isfinite(pairs.gradient.sum(dtype=np.float32))
        assert np.isfinite(pairs.hessian.sum(dtype=np.float32))
        assert (pairs.hessian > 0).all()


@pytest.mark.exactness
@pytest.mark.parametrize("case", ["expectiles", "log1p"])
def test_the_c_library_has_no_say_in_the_margin_of_a_fitted_intercept(case):
    """glibc 2.36 misrounds about one in 15 of other intercepts."""
    rows, params, _ = setting(case)
    name = "log1p" if case == "log1p" else "expm1"
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    in_floats = signature((f"{name}f", ctypes.CDLL(find_library("m"))))
    for scale in np.geomspace(1e-3, 1e3, 150):
        scaled = replace(rows, label=np.float32(rows.label * scale))
        scores = fit_base_score(scaled, params, ALONE.allreduce)
        gaps = np.maximum(np.diff(np.float32(scores)) - np.float32(1e-6), np.float32(1e-6))
        for x in scores if case == "log1p" else (-gaps).tolist():
            assert in_floats(x) == np.float32(getattr(math, name)(x))


DIGESTS = {
    "quantile": "3e7ddc8bd04b27eb",
    "quantiles": "d02608b303a78076",
    "absolute": "d00df7c9a25c8026",
    "expectile": "833728f586a9626b",
    "expectiles": "144056ba9039ac67",
    "log": "75fdb61e534530b9",
    "log1p": "802639f1bbacccf2",
    "hinge": "ab576e1cb2d0be4d",
}


@pytest.mark.exactness
@every_case
def test_the_intercept_and_the_pairs_keep_their_bytes(case):
    """Released runs replay only while these digests hold."""
    count, params = np.arange(500), CASES[case][1] | {"subsample": 1}
    label = (count % 3 == 0) if case == "hinge" else (count * 37 % 101) / 16
    weight, margin = (count * 13 % 7) / 4, (np.arange(500 * output_count(params)) * 29 % 257) / 32
    rows = Rows(count, count.astype(np.uint64), np.float32(label), weight=np.float32(weight))
    pairs = our_pairs(rows, params, np.float32(margin - 1.5).reshape(500, -1))
    arrays = (
        np.float32(fit_base_score(rows, params, ALONE.allreduce)),
        pairs.gradient,
        pairs.hessian,
    )
    assert sha256(b"".join(array.tobytes() for array in arrays))[:16] == DIGESTS[case]


@every_case
def test_the_metrics_are_scikit_learns(case):
    rows, params, margin = setting(case)
    label, weight, values = (
        rows.label.astype(float),
        rows.weight.astype(float),
        margin.astype(float),
    )
    if case == "expectiles":
        values = np.cumsum(np.c_[values[:, 0], 1e-6 + np.logaddexp(0, values[:, 1:])], axis=1)
    values = {"log1p": np.expm1, "hinge": lambda m: 1.0 * (m > 0)}.get(case, np.sort)(values)
    own = OBJECTIVES[params["objective"]].metric
    each = np.tile(label[:, None], values.shape[1])
    wanted = {
        "mae": metrics.mean_absolute_error(each, values, sample_weight=weight),
        "rmse": np.sqrt(metrics.mean_squared_error(each, values, sample_weight=weight)),
        own: score_of(params, label, values, weight),
    }
    if case == "hinge":
        wanted["auc"] = metrics.roc_auc_score(label, margin[:, 0], sample_weight=weight)
        wanted["logloss"] = -np.log(1e-16) * wanted["error"]
    assert measured(rows, params, list(wanted), margin) == pytest.approx(wanted, rel=1e-9)


def test_a_prediction_below_minus_one_has_no_rmsle():
    rows, params, margin = setting("log")
    margin[7] = -1.5
    assert measured(rows, params, ["rmsle"], margin) == {"rmsle": None}
    assert np.isfinite(objective_at(margin, rows.label, params).loss).all()


@pytest.mark.parametrize("case", thorough(CASES, but=["quantiles", "log1p"]))
def test_a_runs_curve_is_scikit_learns_score_of_its_predictions(case, train):
    run = train(FRAME, **LEVELS[case].options(subsample=1) | {"validation": None})
    label, params = CASES[case]
    curve, predicted = run.history.filter(like="train").squeeze(), values_of(run, FRAME)
    score = score_of(params, FRAME[label], predicted, FRAME["weight"])
    assert curve.iloc[-1] == pytest.approx(score, rel=1e-5)
    assert curve.iloc[-1] < curve.iloc[0]
    assert run.manifest.result.repairs == []
    if case == "quantiles":
        assert (np.diff(predicted) >= 0).all()


@pytest.mark.thorough
@every_case
def test_rows_start_from_their_base_margin(case, train):
    given = LEVELS[case].options() | {"validation": None, "features": ["x", "steps"]}
    plain = train(FRAME, **given)
    starts = {f"start {at}": v for at, v in enumerate(plain.manifest.result.model.start_margin)}
    given["params"] |= {"base_score": 0.25, "subsample": 1}
    offset = train(FRAME.assign(**starts), **given, base_margin=list(starts))
    del given["params"]["base_score"]
    wanted = values_of(train(FRAME, **given), FRAME)
    np.testing.assert_array_equal(values_of(offset, FRAME.assign(**starts)), wanted)


@pytest.mark.thorough
@every_case
def test_the_guard_shrinks_an_overshoot_in_the_first_round(case, train):
    frame = table(3000).assign(yes=lambda frame: frame["yes"] * frame["flag"])
    wild = LEVELS[case].options(eta=40) | {"rounds": 6}
    repaired, left = train(frame, **wild), train(frame, **wild, guard="off")
    assert repaired.manifest.result.repairs[0].round == 0
    sizes = [
        np.abs(run.predict(frame, output="margin").to_numpy()).max() for run in (repaired, left)
    ]
    assert sizes[0] < sizes[1] / 3


@pytest.mark.thorough
@every_case
def test_the_estimators_take_the_objective(case, client, store, tmp_path):
    label, params = CASES[case]
    kind = orchestrator.Classifier if case == "hinge" else orchestrator.Regressor
    X, y = FRAME[["x", "steps"]], FRAME[label]
    model = kind(n_estimators=3, **params, store=store, workers=1)
    model.client = client
    predicted = model.fit(X, y).predict(X)
    (trained,) = model.run_.metrics["train"].values()
    assert score_of(params, y, predicted) == pytest.approx(trained, rel=1e-5)
    for name in ("model.json", "model.ubj"):
        model.save_model(tmp_path / name)
        loaded = kind()
        loaded.load_model(tmp_path / name)
        np.testing.assert_array_equal(loaded.predict(X), predicted)
        np.testing.assert_array_equal(loaded.intercept_, model.intercept_)


def test_a_base_score_outside_the_link_is_refused(train):
    with pytest.raises(
        InputError, match=r"base_score.\] should be above -1 for reg:squaredlog1perror"
    ):
        train(FRAME, **LEVELS["log1p"].options(base_score=-1))


def test_a_metric_of_the_whole_set_gets_a_column_for_each_quantile(train):
    def inside(label, predicted):
        return np.mean((predicted[:, 0] <= label) & (label <= predicted[:, 2]))

    params = CASES["quantiles"][1]
    given = {"features": ["x"], "params": params, "rounds": 2, "metric": inside, "maximize": True}
    run = train(FRAME, "value", **given)
    predicted = np.sort(run.predict(FRAME).to_numpy())
    wanted = inside(FRAME["value"].to_numpy(np.float32), predicted)
    assert run.metrics["train"]["custom_inside"] == pytest.approx(wanted)
