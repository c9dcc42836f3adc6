"""Each figure of an assessment, against scikit-learn, SciPy, pandas or XGBoost."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from scipy import stats
from scipy.special import logit
from sklearn import metrics
from sklearn.calibration import calibration_curve

import orchestrator
from orchestrator import InputError
from tests.generated import FEATURES
from tests.reviewing.assessment.conftest import TASKS

roughly = pytest.approx


def approx(expected):
    """The oracles start from float32 predictions, and we from the margins."""
    return roughly(expected, rel=2e-5, abs=1e-7)


def values(figures):
    return {name: found.value for name, found in figures.metrics.items()}


def reach(estimate):
    return (estimate.high - estimate.low) / 2


def held(assessed, task):
    found, rows = assessed(task)
    return found.sets["validation"], rows[rows["set"] == "validation"]


@pytest.mark.exactness
@pytest.mark.parametrize(
    "task",
    [t if t == "binary" else pytest.param(t, marks=pytest.mark.thorough) for t in TASKS],
)
def test_the_figures_have_the_same_bits_on_any_cluster(client, trained, task):
    run, by = trained(task), None if task == "values" else ["tree"]
    one, several = (
        orchestrator.validate(run, by=by, client=client, workers=workers)
        for workers in (1, 5 if task == "plain" else 3)
    )
    assert one.confirmed == ["train", "validation", "later"]
    assert json.dumps(one.summary(), allow_nan=False) == json.dumps(several.summary())


def test_binary_metrics_and_curves_are_scikit_learns(assessed):
    found, rows = assessed("binary")
    for name, own in rows.groupby("set"):
        figures, given = found.sets[name], (own.yes, own.probability_1)
        weight = {"sample_weight": own.weight}
        rate, recall, thresholds = metrics.roc_curve(*given, **weight, drop_intermediate=False)
        auc, aucpr = (
            metrics.roc_auc_score(*given, **weight),
            metrics.average_precision_score(*given, **weight),
        )
        assert values(figures) == approx(
            {
                "auc": auc,
                "gini": 2 * auc - 1,
                "ks": (recall - rate).max(),
                "aucpr": aucpr,
                "brier": metrics.brier_score_loss(*given, **weight),
                "logloss": metrics.log_loss(*given, **weight),
                "error": 1 - metrics.accuracy_score(own.yes, own.prediction, **weight),
            }
        )
        assert figures.baseline["auc"] == 0.5
        assert figures.balance == approx({"0": 1 - own.yes.mean(), "1": own.yes.mean()})
        confusion = metrics.confusion_matrix(own.yes, own.prediction, **weight)
        assert np.array(figures.confusion) == approx(confusion)
        curve = figures.outcomes[0].curve
        assert (curve.auc, curve.aucpr, curve.ks) == approx((auc, aucpr, (recall - rate).max()))
        at = np.abs(thresholds[:, None] - curve.threshold).argmin(axis=0)
        assert len(at) > 100
        assert (curve.recall, curve.false_positive_rate) == (approx(recall[at]), approx(rate[at]))
        precision = metrics.precision_recall_curve(*given, **weight)[0][::-1]
        assert curve.precision == approx(precision[at])
        assert curve.share == approx(
            [np.average(given[1] >= t, weights=own.weight) for t in thresholds[at]]
        )


@pytest.mark.thorough
def test_ks_and_the_intervals_are_scipys(assessed):
    figures, rows = held(assessed, "plain")
    yes, no = (rows.probability_1[rows.yes == label].to_numpy() for label in (1, 0))
    assert figures.metrics["ks"].value == approx(stats.ks_2samp(yes, no).statistic)
    squares = np.square(rows.probability_1 - rows.yes)
    assert reach(figures.metrics["brier"]) == approx(stats.norm.ppf(0.975) * stats.sem(squares))
    beaten = (yes[:, None] > no) + (yes[:, None] == no) / 2
    delong = np.hypot(stats.sem(beaten.mean(axis=1)), stats.sem(beaten.mean(axis=0)))
    assert reach(figures.metrics["auc"]) == roughly(stats.norm.ppf(0.975) * delong, rel=1e-3)
    assert reach(figures.metrics["gini"]) == approx(2 * reach(figures.metrics["auc"]))

    auc = figures.metrics["auc"]
    assert logit(auc.high) - logit(auc.value) == approx(logit(auc.value) - logit(auc.low))
    assert figures.metrics["ks"].low is None


def test_calibration_gains_and_lift_go_by_deciles(assessed):
    figures, rows = held(assessed, "plain")
    bands = figures.outcomes[0].bands
    actual, expected = calibration_curve(
        rows.yes, rows.probability_1, n_bins=10, strategy="quantile"
    )
    # scikit-learn puts all ties with a decile below it, and we on the side that most would be on.
    assert [band.actual for band in bands] == roughly(actual[::-1], abs=0.02)
    assert [band.expected for band in bands] == roughly(expected[::-1], abs=0.02)
    assert [band.share for band in bands] == roughly(np.arange(1, 11) / 10, abs=0.02)
    for band in bands:
        from_here = rows[rows.probability_1 >= band.low - 2e-7]
        own = from_here[from_here.probability_1 <= band.high + 2e-7]
        assert (band.rows, band.actual, band.expected) == approx(
            (len(own), own.yes.mean(), own.probability_1.mean())
        )
        assert band.gain == approx(from_here.yes.sum() / rows.yes.sum())
        assert band.lift == approx(own.yes.mean() / rows.yes.mean())


@pytest.mark.thorough
def test_several_classes(assessed):
    figures, rows = held(assessed, "classes")
    classes, weight = assessed("classes")[0].classes, {"sample_weight": rows.weight}
    chances = rows[[f"probability_{name}" for name in classes]].to_numpy()
    chances = chances / chances.sum(axis=1, keepdims=True)
    truth = np.array([rows.kind == name for name in classes]).T
    assert values(figures) == approx(
        {
            "mlogloss": metrics.log_loss(truth, chances, **weight),
            "merror": 1 - metrics.accuracy_score(rows.kind, rows.prediction, **weight),
            "auc": metrics.roc_auc_score(truth, chances, average="weighted", **weight),
            "brier": 3 * metrics.mean_squared_error(truth, chances, **weight),
        }
    )
    expected = metrics.confusion_matrix(rows.kind, rows.prediction, labels=classes, **weight)
    assert np.array(figures.confusion) == approx(expected)
    each = metrics.multilabel_confusion_matrix(rows.kind, rows.prediction, labels=classes, **weight)
    assert np.array([outcome.confusion for outcome in figures.outcomes]) == approx(each)
    areas = metrics.roc_auc_score(truth, chances, average=None, **weight)
    assert [outcome.curve.auc for outcome in figures.outcomes] == approx(areas)


@pytest.mark.thorough
def test_residuals_and_the_interval_of_a_weighted_root(assessed):
    figures, rows = held(assessed, "values")
    residual, weight = (rows.value - rows.prediction).to_numpy(), rows.weight.to_numpy()

    def rmse(residual, weight, axis=-1):
        return np.sqrt(np.average(np.square(residual), axis, weight))

    assert figures.metrics["rmse"].value == approx(rmse(residual, weight))
    drawn = stats.bootstrap(
        (residual, weight), rmse, paired=True, n_resamples=500, method="basic", random_state=0
    )
    assert reach(figures.metrics["rmse"]) == roughly(1.96 * drawn.standard_error, rel=0.1)
    found, mean = figures.outcomes[0].residuals, np.average(residual, weights=weight)
    assert (found.mean, found.deviation) == approx((mean, rmse(residual - mean, weight)))
    tails = np.quantile(residual, [0.005, 0.995], weights=weight, method="inverted_cdf")
    assert [found.edges[0], found.edges[-1]] == approx(tails)
    edges = [found.edges[0] - 1e-6, *found.edges[1:-1], found.edges[-1] + 1e-6]
    assert found.shares == approx(np.histogram(residual, edges, weights=weight)[0] / weight.sum())


@pytest.mark.thorough
def test_actual_against_expected_is_for_a_unit_of_exposure(trained, assessed):
    figures, rows = held(assessed, "exposure")
    deviance = metrics.mean_poisson_deviance(rows["count"], rows.prediction)
    assert figures.metrics["poisson-deviance"].value == approx(deviance)
    flat = rows.years * trained("exposure").manifest.result.model.base_score[0]
    assert figures.baseline["poisson-deviance"] == approx(
        metrics.mean_poisson_deviance(rows["count"], flat)
    )
    (outcome,), rate = figures.outcomes, rows.prediction / rows.years
    assert outcome.actual == approx(rows["count"].sum() / rows.years.sum())
    assert outcome.residuals.mean**2 + outcome.residuals.deviation**2 == approx(deviance)
    assert [band.share for band in outcome.bands] == roughly(np.arange(1, 11) / 10, abs=0.03)
    for band in outcome.bands:
        own = rows[rate.between(band.low * (1 - 1e-6), band.high * (1 + 1e-6))]
        sums = own[["years", "count", "prediction"]].sum()
        assert (band.weight, band.actual, band.expected) == approx(
            (sums.years, *(sums[1:] / sums.years))
        )


@pytest.mark.thorough
def test_quantile_coverage(assessed):
    figures, rows = held(assessed, "quantiles")
    below = [rows.value <= rows[f"prediction_{level}"] for level in (0.1, 0.5, 0.9)]
    covered = [*below, below[2] & ~below[0]]
    assert [each.nominal for each in figures.coverage] == [0.1, 0.5, 0.9, 0.8]
    assert [each.covered.value for each in figures.coverage] == approx(list(map(np.mean, covered)))
    assert reach(figures.coverage[3].covered) == roughly(
        stats.norm.ppf(0.975) * stats.sem(covered[3] * 1.0), rel=1e-3
    )


@pytest.mark.thorough
def test_a_ranking_is_measured_query_by_query(assessed):
    figures, rows = held(assessed, "ranking")
    queries = [own for _, own in rows.groupby("query")]
    assert figures.groups == len(queries)
    cutoff = next(each for each in figures.cutoffs if each.k == 3)
    ndcg = [metrics.ndcg_score([2**q.grade - 1], [q.prediction], k=3) for q in queries]
    assert cutoff.ndcg.value == approx(np.mean(ndcg))
    assert reach(cutoff.ndcg) == approx(stats.norm.ppf(0.975) * stats.sem(ndcg))
    random = [metrics.ndcg_score([2**q.grade - 1], [0 * q.grade], k=3) for q in queries]
    assert cutoff.random == approx(np.mean(random))


@pytest.mark.parametrize(
    "how",
    [
        {"group": "name", "validation": 0.5},
        {"group": "name", "validation": 0.5, "partition_by": "copy"},
        {"validation": {"fraction": 0.5, "by": "name"}},
    ],
)
@pytest.mark.thorough
def test_related_rows_count_as_one_observation(train, client, frame, how):
    copies = pd.concat(frame[:200].assign(name=range(200), copy=copy) for copy in range(5))
    run = train(copies, label="value", features=["x"], rounds=1, **how)
    one, three = (orchestrator.validate(run, by=[], client=client, workers=n) for n in (1, 3))
    assert one == three
    rows = run.rows(sets=["validation"], predictions=True).drop_duplicates("name")
    error = stats.sem((rows.value - rows.prediction).abs())
    assert reach(one.sets["validation"].metrics["mae"]) == roughly(1.96 * error, rel=0.02)
    assert one.sets["validation"].groups in (None, len(rows))


def test_a_feature_with_no_values_is_listed_as_missing(train, client, frame):
    run = train(frame[:400].assign(x=np.nan), label="value", features=["x", "steps"], rounds=1)
    found = orchestrator.validate(run, client=client, workers=1)
    assert [each.missing["train"] for each in found.features] == [1, 0]


def test_any_row_without_an_exact_time_is_censored(train, client, frame):
    rows = frame[:400].assign(upper=frame.lower * np.resize([1, 2, np.inf, 1], len(frame)))
    run = train(rows, label=["lower", "upper"], features=["x"], rounds=1, objective="survival:aft")
    found = orchestrator.validate(run, client=client, workers=1)
    assert found.sets["train"].balance == {"event": 0.5, "censored": 0.5}


def test_metrics_by_a_category_a_number_and_a_month(assessed):
    found, rows = assessed("binary")
    figures, rows = held(assessed, "binary")
    cuts = [float(name.split()[-1]) for name in found.segments["x"][:9]]
    assert cuts == roughly(np.nanquantile(rows.x, np.arange(1, 10) / 10), abs=0.1)
    by = {"tree": rows.tree.fillna("(missing)"), "month": rows.month, "day": rows.day.str[:7]}
    for column, keys in by.items():
        assert {segment.name for segment in figures.segments[column]} == set(keys)
        for segment in figures.segments[column]:
            own = rows[keys == segment.name]
            assert segment.rows == len(own)
            assert segment.actual == approx(np.average(own.yes, weights=own.weight))
            auc = metrics.roc_auc_score(own.yes, own.probability_1, sample_weight=own.weight)
            assert segment.metrics["auc"].value == approx(auc)
    assert [segment.name for segment in figures.segments["month"]] == list(map(str, range(1, 13)))
    assert figures.segments["x"][-1].rows == rows.x.isna().sum()
    assert figures.dates == {"day": (rows.day.min(), rows.day.max())}
    assert list(found.sets["later"].segments) == ["tree", "x"]
    assert any('"month" is not stored for "later"' in note for note in found.notes)


def psi(before, after):
    before, after = np.maximum(before, 1e-4), np.maximum(after, 1e-4)
    return (scipy.special.rel_entr(after, before) + scipy.special.rel_entr(before, after)).sum()


def shares(column, cuts):
    counts = np.histogram(column.dropna(), [-np.inf, *cuts, np.inf])[0]
    return np.append(counts, column.isna().sum()) / len(column)


def test_psi_and_missing_shares(assessed):
    found, rows = assessed("plain")
    sets, drifts = dict(list(rows.groupby("set"))), {each.name: each for each in found.features}
    assert list(drifts) == FEATURES
    for name, drift in drifts.items():
        assert drift.missing == approx({s: own[name].isna().mean() for s, own in sets.items()})
        if name not in ("tree", "shop"):
            each = {s: shares(own[name], drift.cuts) for s, own in sets.items()}
            assert drift.psi == approx(
                {s: psi(each["train"], each[s]) for s in ("validation", "later")}
            )
    assert drifts["x"].shares["train"][:10] == roughly([0.09] * 10, abs=0.003)
    assert drifts["x"].psi["validation"] < 0.01 < 0.2 < drifts["x"].psi["later"]
    assert drifts["flag"].buckets == ["false", "true", "(missing)"]
    trees = pd.crosstab(rows.tree.fillna("none"), rows["set"], normalize="columns")
    assert drifts["tree"].psi["later"] == approx(psi(trees.train, trees.later))
    assert drifts["shop"].buckets[20:] == ["(other)", "(not in training)", "(missing)"]
    (score,) = found.scores
    each = {s: shares(own.probability_1 + 2e-7, score.cuts) for s, own in sets.items()}
    assert score.psi["later"] == approx(psi(each["train"], each["later"]))
    assert each["train"][:10] == roughly([0.1] * 10, abs=0.03)


@pytest.mark.thorough
def test_shap_and_partial_dependence_are_xgboosts(train, client, frame):
    rows = frame[:1500]  # so few that all are in the sample
    run = train(
        rows,
        label="yes",
        features=FEATURES,
        weight="weight",
        params={"objective": "binary:logistic"},
        rounds=5,
    )
    found = orchestrator.validate(run, client=client, workers=3).explanation
    assert (found.set, found.rows) == ("train", 1500)
    features = rows[FEATURES].astype({"tree": "category", "shop": "category"})

    def predicted(table, **how):
        codes = table.assign(
            **{n: table[n].cat.codes.replace(-1, np.nan) for n in ("tree", "shop")}
        )
        matrix = xgboost.DMatrix(
            codes.to_numpy(np.float32),
            feature_types=run.booster.feature_types,
            enable_categorical=True,
        )
        return run.booster.predict(matrix, validate_features=False, **how)

    shap = pd.DataFrame(predicted(features, pred_contribs=True)[:, :-1], columns=FEATURES)
    sizes = pd.Series(np.average(shap.abs(), 0, rows.weight), FEATURES).sort_values(ascending=False)
    assert {each.feature: each.mean_absolute[0] for each in found.contributions} == approx(
        sizes.to_dict()
    )
    assert [each.feature for each in found.dependences] == list(sizes.index[:6])
    low = rows.x <= rows.x.quantile(0.25, interpolation="lower")
    assert found.contributions[0].when_low == approx(
        np.average(shap.x[low], weights=rows.weight[low])
    )
    for each in found.dependences:
        kind = features[each.feature].dtype if each.kind == "category" else float
        tables = (
            features.assign(**{each.feature: pd.Series(v, rows.index, kind)}) for v in each.values
        )
        assert each.predictions[0] == approx(
            [np.average(predicted(t), weights=rows.weight) for t in tables]
        )


@pytest.mark.thorough
def test_sparse_features(train, client):
    features = scipy.sparse.random(1500, 40, 0.3, "csr", np.float32, 0)
    label = features[:, 3].toarray()[:, 0] + np.random.default_rng(0).normal(0, 0.1, 1500)
    run = train(features, label=label, validation=0.4, rounds=4)
    found = orchestrator.validate(run, by="f3", client=client, workers=3)
    rows = run.rows(sets=["validation"])
    f3 = pd.Series(
        [
            dict(zip(*row, strict=True)).get(3)
            for row in rows[["feature_indices", "feature_values"]].to_numpy()
        ],
        dtype=float,
    )
    assert found.features[3].shares["validation"] == approx(shares(f3, found.features[3].cuts))
    assert found.sets["validation"].segments["f3"][-1].rows == f3.isna().sum()
    leading = found.explanation.dependences[0]
    assert leading.feature == "f3"
    assert leading.predictions[0][-1] - leading.predictions[0][0] > 0.5


@pytest.mark.thorough
def test_fewer_rows_than_ranks_and_one_class_leave_figures_undefined(train, client, frame):
    few = frame[frame.yes == 1][:2]
    params = {"objective": "binary:logistic"}
    run = train(
        frame[:500], label="yes", features=FEATURES, holdouts={"few": few}, params=params, rounds=2
    )
    found = orchestrator.validate(run, by="tree", client=client, workers=5)
    figures = found.sets["few"]
    assert (figures.metrics["auc"].value, figures.outcomes[0].curve) == (None, None)
    assert figures.metrics["brier"].value > 0
    assert figures.metrics["brier"].low is None
    json.dumps(found.summary(), allow_nan=False)


def test_a_column_that_is_not_stored_is_refused_with_the_remedy(trained):
    with pytest.raises(InputError, match=r'no column "region".*train.s keep='):
        orchestrator.validate(trained("plain"), by="region")
    with pytest.raises(InputError, match=r'no column "mnth".*"month"'):
        orchestrator.validate(trained("plain"), by="mnth")


@pytest.mark.thorough
def test_a_pinned_run_cannot_train_with_our_own_metrics_but_is_measured_by_them(
    train, client, frame
):
    given = {"data": frame[:2000], "label": "yes", "features": FEATURES, "rounds": 2}
    params = {"objective": "binary:logistic", "rate_drop": 0.5}
    with pytest.raises(InputError, match="XGBoost has no ks, so it needs a portable run"):
        train(**given, params=params | {"eval_metric": "ks"})
    run = train(**given, params=params)
    found = orchestrator.validate(run, client=client, workers=2)
    chance = run.predict(given["data"]).probability_1
    expected = stats.ks_2samp(*(chance[frame.yes[:2000] == label] for label in (0, 1))).statistic
    assert found.sets["train"].metrics["ks"].value == approx(expected)
    assert found.confirmed == ["train"]
