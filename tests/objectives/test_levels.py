"""Quantiles, the absolute error, expectiles, the squared log errors and the hinge loss."""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import xgboost
from sklearn import metrics

import orchestrator
from benchmarks.faults.drivers import kill
from benchmarks.faults.traps import Journal, Trap
from orchestrator import InputError
from orchestrator.compat.xgboost_versions import INSTALLED, LACKED_OBJECTIVES, SORTS_QUANTILES
from orchestrator.ingest.shards import Rows
from orchestrator.model.forest import Forest
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.objectives.registry import fit_base_score, objective_at, objective_of
from orchestrator.records.base import sha256
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import output_count, output_levels
from tests.clusters import model_bytes
from tests.engines import public_data
from tests.engines.portable.test_portable import assert_trained_on, train_without_vectors
from tests.generated import FEATURES, SAMPLED, shuffled, table, write
from tests.marks import thorough
from tests.objectives.test_losses import ALONE, PROBED, our_pairs, stock_pairs
from tests.recovery.harm import bare_cluster, when_held

CASES = {
    "quantile": ("value", {"objective": "reg:quantileerror", "quantile_alpha": [0.9]}),
    "quantiles": ("value", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.55]}),
    "absolute": ("value", {"objective": "reg:absoluteerror"}),
    "expectile": ("value", {"objective": "reg:expectileerror", "expectile_alpha": [0.7]}),
    "expectiles": (
        "value",
        {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.8]},
    ),
    "log": ("cost", {"objective": "reg:squaredlogerror"}),
    "log1p": ("cost", {"objective": "reg:squaredlog1perror"}),
    "hinge": ("yes", {"objective": "binary:hinge"}),
}
FRAME = table(600)
every_case = pytest.mark.parametrize("case", CASES)


def repeats(*but, without=None):
    """Run all cases as thorough tests. CI runs only `but`: exhaustive.txt lists the others' ids."""
    ids = {case: case if case in but else f"more-{case}" for case in CASES if case != without}
    cases = [pytest.param(case, id=ids[case], marks=pytest.mark.thorough) for case in ids]
    return pytest.mark.parametrize("case", cases)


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


def options(case, **params):
    label, own = CASES[case]
    given = {"label": label, "features": FEATURES, "weight": "weight", "validation": 0.15}
    return given | {"rounds": 4, "params": own | SAMPLED | params}


@pytest.fixture(scope="module")
def frame():
    return table(24_000)


@pytest.mark.parametrize("case", thorough(CASES, but=["quantiles", "log1p"]))
def test_a_run_is_portable_and_stock_xgboost_has_its_model(case, train, client, tmp_path):
    plain = ["x", "skewed", "steps", "shop"]
    run = train(FRAME, **options(case, subsample=1) | {"validation": None, "features": plain})
    result, params = run.manifest.result, CASES[case][1]
    assert result.inputs.guarantee == "portable"
    assert result.repairs == []
    (name, curve), ours = *run.history.filter(like="train").items(), values_of(run, FRAME)
    wanted = score_of(params, FRAME[CASES[case][0]], ours, FRAME["weight"])
    assert curve.iloc[-1] == pytest.approx(wanted, rel=1e-5)
    assert curve.iloc[-1] < curve.iloc[0]
    assert run.evaluate(FRAME, client=client).metrics == {
        name.removeprefix("train_"): curve.iloc[-1]
    }
    content = bytearray(model_bytes(run, tmp_path))
    if params["objective"] in LACKED_OBJECTIVES:
        with pytest.raises(xgboost.core.XGBoostError, match=params["objective"]):
            xgboost.Booster(model_file=content)
        return
    with xgboost.config_context(verbosity=0):
        stock = xgboost.Booster(model_file=content)
    assert Forest.of(stock).objective == params["objective"]
    matrix = xgboost.DMatrix(FRAME[plain].astype({"shop": "category"}), enable_categorical=True)
    np.testing.assert_array_equal(stock.predict(matrix, strict_shape=True), ours)
    if case == "quantiles":
        assert (np.diff(ours) >= 0).all() == SORTS_QUANTILES


@repeats("quantiles", "expectiles")
def test_a_run_stops_early_resumes_continues_and_passes_both_audits(case, train, client, tmp_path):
    frame, check = table(3000), partial(orchestrator.audit, client=client, progress=False)
    given = options(case, eta=0.6, max_depth=7) | {"early_stopping": 2, "rounds": 80}
    whole = train(frame, **given, store=tmp_path / "whole").manifest.result
    assert whole.model.rounds + 2 == len(whole.history) < 80
    train(frame, **given | {"rounds": 2})
    run = train(frame, **given, workers=2)
    assert (run.manifest.provenance.resumed_from, run.manifest.result) == (2, whole)
    child = train(frame, **options(case), parent=run)
    before = child.predict(frame, iteration_range=(0, whole.model.rounds))
    assert before.equals(run.predict(frame))
    for each in (run, child):
        for independent in (False, True):
            verdict = check(each, frame, rounds="all", independent=independent, workers=2)
            assert verdict.identical, verdict


@repeats("quantiles")
def test_rows_start_from_their_base_margin(case, train):
    given = options(case) | {"validation": None, "features": ["x", "steps"]}
    plain = train(FRAME, **given)
    starts = {f"start {at}": v for at, v in enumerate(plain.manifest.result.model.start_margin)}
    given["params"] |= {"base_score": 0.25, "subsample": 1}
    offset = train(FRAME.assign(**starts), **given, base_margin=list(starts))
    del given["params"]["base_score"]
    wanted = values_of(train(FRAME, **given), FRAME)
    np.testing.assert_array_equal(values_of(offset, FRAME.assign(**starts)), wanted)


@repeats("quantile", "hinge")
def test_the_guard_leaves_a_healthy_run_alone_and_repairs_an_overshoot(case, train):
    frame = table(3000).assign(yes=lambda frame: frame["yes"] * frame["flag"])
    healthy = train(frame, **options(case) | {"rounds": 120}, guard="stop")
    assert len(healthy.history) == 120
    wild = options(case, eta=40) | {"rounds": 6}
    repaired, left = train(frame, **wild), train(frame, **wild, guard="off")
    assert repaired.manifest.result.repairs[0].round == 0
    sizes = [
        np.abs(run.predict(frame, output="margin").to_numpy()).max() for run in (repaired, left)
    ]
    assert sizes[0] < sizes[1] / 3


@repeats("expectiles")
def test_tuning_and_the_estimators_take_the_objective(case, client, store, tmp_path):
    (label, params), where = CASES[case], {"store": store, "workers": 1}
    given = {"features": ["x", "steps"], "params": params, "rounds": 3, "progress": False} | where
    given["client"] = client
    folds = orchestrator.cv(FRAME, label, folds=2, **given)
    space = {"max_depth": [1, 3]}
    found = orchestrator.search(FRAME, label, space=space, sampler="grid", validation=0.3, **given)
    for run in (*folds.folds, found.best):
        assert run.manifest.result.inputs.guarantee == "portable"
    kind = orchestrator.Classifier if case == "hinge" else orchestrator.Regressor
    X, y = FRAME[["x", "steps"]], FRAME[label]
    model = kind(n_estimators=3, **params, **where)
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
    with pytest.raises(InputError, match="base_score should be above -1 for reg:squaredlog1perror"):
        train(FRAME, **options("log1p", base_score=-1))


@pytest.mark.exactness
@repeats("quantiles")
def test_every_layout_gives_one_model_and_one_history(case, frame, train, tmp_path):
    files, results = set(), []
    for ranks, threads in ((1, 2), (2, 1), (3, 2), (5, 1)):
        where = {"workers": ranks, "threads": threads, "store": tmp_path / f"store-{ranks}"}
        run = train(shuffled(frame, ranks), **options(case), **where)
        assert_trained_on(run, ranks, threads)
        files.add(model_bytes(run, tmp_path))
        results.append(run.manifest.result)
    assert len(files) == 1
    assert all(result == results[0] for result in results)


@repeats()
def test_the_survivors_of_a_killed_worker_give_the_same_model(case, frame, train, tmp_path):
    given = options(case) | {"rounds": 10}
    with (
        bare_cluster(3) as (client, _),
        when_held(client, Journal(tmp_path), Trap("boost", 7, "1"), kill),
    ):
        where = {"workers": 3, "store": tmp_path / "harmed", "worker_timeout": 10}
        harmed = train(frame, **given, client=client, **where)
    assert len(harmed.manifest.provenance.ranks) == 2
    assert [restart.from_round for restart in harmed.manifest.provenance.restarts] == [6]
    assert model_bytes(harmed, tmp_path) == model_bytes(train(frame, **given), tmp_path)


@pytest.mark.thorough
def test_the_bytes_do_not_depend_on_the_vector_features_of_the_cpu(frame, train, tmp_path):
    source, jobs = str(write(frame, tmp_path / "rows")), {case: options(case) for case in CASES}
    for case, there in train_without_vectors(source, jobs, tmp_path).items():
        here = train(source, **jobs[case])
        assert model_bytes(here, tmp_path) == model_bytes(there, tmp_path)
        assert here.manifest.result == there.manifest.result


@pytest.mark.parametrize("name", ["california-housing", "bike-sharing"])
@repeats("quantile", without="hinge")
def test_the_held_out_loss_and_coverage_are_within_stocks_spread(case, name, real_data, train):
    """Each side is trained with several seeds. Run with -s to see the figures."""
    params = CASES[case][1] | {"subsample": 0.8, "max_depth": 5, "max_cat_to_onehot": 4}
    needs_stock(params, (3, 5) if case == "log" else (3, 4))
    data = public_data.read(real_data, name)
    if case == "log":  # its hessian vanishes on large labels, where stock grows no tree at all
        data = data.assign(y=data["y"] / data["y"].median())
    rows, held = public_data.split(data)
    matrix, unseen = (
        xgboost.DMatrix(part.drop(columns="y"), part["y"], enable_categorical=True)
        for part in (rows, held)
    )

    def figures(predicted):
        covered = held["y"] <= predicted.reshape(len(held), -1)[:, -1]
        return score_of(params, held["y"], predicted), covered.mean()

    seeded = [params | {"seed": seed} for seed in range(8)]
    theirs = np.array([figures(stock_train(one, matrix, 60).predict(unseen)) for one in seeded])
    runs = [train(rows, "y", params=one, rounds=60) for one in seeded]
    loss, coverage = np.mean([figures(values_of(run, held)) for run in runs], axis=0)
    low, high = theirs.min(axis=0), theirs.max(axis=0)
    print(f"\n{name} {case}: loss {loss:.5g}, stock {low[0]:.5g} to {high[0]:.5g}", end="; ")
    print(f"covers {coverage:.4f}, stock {low[1]:.4f} to {high[1]:.4f}", end="; ")
    print("repairs", [len(run.manifest.result.repairs) for run in runs])
    assert loss <= high[0]
    assert case != "quantile" or low[1] <= coverage <= high[1]


def test_a_metric_of_the_whole_set_gets_a_column_for_each_quantile(train):
    def inside(label, predicted):
        return np.mean((predicted[:, 0] <= label) & (label <= predicted[:, 2]))

    params = CASES["quantiles"][1]
    given = {"features": ["x"], "params": params, "rounds": 2, "metric": inside, "maximize": True}
    run = train(FRAME, "value", **given)
    predicted = np.sort(run.predict(FRAME).to_numpy())
    wanted = inside(FRAME["value"].to_numpy(np.float32), predicted)
    assert run.metrics["train"]["custom_inside"] == pytest.approx(wanted)
