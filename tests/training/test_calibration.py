"""A calibration against scikit-learn's, on any cluster, and in every way that a model is used."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import logit
from sklearn.calibration import _SigmoidCalibration
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss, confusion_matrix, log_loss

import orchestrator
from orchestrator import DamagedError, InputError
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.display.text import diff_headline
from orchestrator.records.calibration import Isotonic
from orchestrator.runs.bundle import Bundle
from orchestrator.training import calibration
from tests.forgery import resealed
from tests.keys import key_pair
from tests.marks import thorough

OVERFITTING = {"params": {"eta": 1.0, "max_depth": 4}, "rounds": 6}


def loans(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 3)).astype(np.float32), columns=[*"abc"])
    risk = table.a + table.b * table.c + random.logistic(size=rows)
    return table.assign(
        bad=risk > 1,
        late=(table.b + random.logistic(size=rows) > 0).astype(int),
        grade=np.array([*"xyz"])[np.digitize(risk, [-1, 1])],
        w=random.choice([0, 0.3, 1, 7.5], rows),
    )


def by_sklearn(method, chances, truth, weight, new):
    """Fit and apply scikit-learn's curve for one output, in float64."""
    chances, new = np.float64(chances), np.float64(new)
    if method == "isotonic":
        return IsotonicRegression(out_of_bounds="clip").fit(chances, truth, weight).predict(new)
    chances, new = (logit(each.clip(2**-23, 1 - 2**-23)) for each in (chances, new))
    return _SigmoidCalibration().fit(chances, truth, weight).predict(new)


def uncalibrated(run, table):
    margins = run.predict(table, output="margin").to_numpy(np.float64)
    if run.manifest.result.inputs.recipe.params.get("num_class"):
        return np.float32(np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True))
    return np.float32(1 / (1 + np.exp(-margins)))


KINDS = {
    "binary": {"label": "bad"},
    "weighted": {"label": "bad", "weight": "w"},
    "classes": {"label": "grade", "weight": "w"},
    "labels": {"label": ["bad", "late"], "objective": "binary:logistic"},
    "raw": {"label": "bad", "objective": "binary:logitraw"},
    "pinned": {"label": "bad", "guarantee": "pinned"},
}


@pytest.mark.parametrize("method", ["isotonic", "sigmoid"])
@pytest.mark.parametrize("kind", thorough(KINDS, but=["classes"]))
def test_agrees_with_scikit_learn(train, kind, method):
    held, new = loans(seed=1), loans(seed=2)
    options = KINDS[kind] | OVERFITTING | {"features": [*"abc"]}
    run = train(loans(), validation=held, calibration=method, **options)
    truth = pd.get_dummies(held.grade) if kind == "classes" else held[np.ravel(options["label"])]
    weight = held.w.to_numpy() if "weight" in options else None
    columns = zip(
        uncalibrated(run, held).T, np.float64(truth).T, uncalibrated(run, new).T, strict=True
    )
    expected = np.array([by_sklearn(method, x, y, weight, later) for x, y, later in columns]).T
    if kind == "classes":
        expected /= expected.sum(axis=1, keepdims=True)
    predicted = run.predict(new).filter(like="probability").to_numpy()[:, -expected.shape[1] :]
    np.testing.assert_allclose(predicted, expected, atol=2e-5)
    assert abs(predicted - uncalibrated(run, new)).max() > 0.05


@pytest.mark.parametrize("method", thorough(["isotonic", "sigmoid"]))
def test_the_same_bytes_on_any_cluster(train, replay, tmp_path, method):
    table = loans(40_000)
    options = {"validation": 0.5, "weight": "w", "calibration": method, "features": [*"abc"]}
    one = train(table, "bad", **options, **OVERFITTING)
    three = train(table[::-1], "bad", workers=3, store=tmp_path / "other", **options, **OVERFITTING)
    assert len(three.manifest.provenance.ranks) == 3
    assert three.manifest.result == one.manifest.result
    assert replay(one, workers=4).identical


def test_a_curve_of_many_steps_is_cut_down():
    chances = np.linspace(0.01, 0.99, 5000, dtype=np.float32)
    masses = np.array([np.arange(5000.0), 4999 - np.arange(5000.0)])
    curve = calibration.isotonic(chances, masses, Communicator(0, 1, 1, ""), most_steps=100)
    assert len(curve.x) == 200
    assert abs(np.interp(chances, curve.x, curve.y) - masses[0] / 4999).max() < 0.005


@pytest.mark.parametrize("x", [[0.5, 0.2], [0.5, 0.5], [0, 5e-324], [0.5]])
def test_a_curve_that_could_give_no_number_is_refused(x):
    with pytest.raises(InputError, match="one length, and ascend"):
        Isotonic.parse({"x": x, "y": [0, 1]}, "The curve")


@pytest.mark.parametrize("chances", [[0.3] * 4, [0, 1e-9, 1, 1]], ids=["equal", "parted"])
def test_a_sigmoid_of_scores_that_tell_nothing_or_all(chances):
    chances, truth = np.float32(chances * 10), np.array([0.0, 0, 1, 1] * 10)
    curve = calibration.platt(chances, np.array([truth, 1 - truth]), Communicator(0, 1, 1, ""))
    margins = curve.slope * logit(np.float64(chances).clip(2**-23, 1 - 2**-23)) + curve.intercept
    expected = by_sklearn("sigmoid", chances, truth, None, chances)
    np.testing.assert_allclose(1 / (1 + np.exp(-margins)), expected, atol=1e-5)


def test_predictions_metrics_and_the_report_follow_it(train, tmp_path):
    later = loans(seed=2)
    later["bad"] ^= later.index % 3 == 0
    options = {"validation": 0.3, "features": [*"abc"], "holdouts": {"later": later}}
    options |= {"eval_metric": ["error", "brier", "logloss"], **OVERFITTING}
    plain = train(loans(), "bad", **options)
    # The threshold is one of the curve's own steps, on which many rows lie.
    fitted = train(loans(), "bad", calibration="isotonic", **options)
    chances = fitted.predict(later).probability_True
    steps = fitted.manifest.result.model.calibration.curves[0].y
    threshold = min(steps, key=lambda y: abs(y - 0.2))
    assert (chances == np.float32(threshold)).sum() > 20
    run = train(loans(), "bad", calibration="isotonic", threshold=threshold, **options)
    assert run.booster.save_raw() == plain.booster.save_raw()
    predicted = run.predict(later)
    assert predicted.prediction.equals(chances > np.float32(threshold))
    pd.testing.assert_frame_equal(orchestrator.Predictor(run).predict(later), predicted)
    expected = {
        "error": (predicted.prediction != later.bad).mean(),
        "brier": brier_score_loss(later.bad, chances),
        "logloss": log_loss(later.bad, chances),
    }
    assert (chances == ~later.bad).any()  # it was certain, and wrong
    assert run.metrics["later"] == run.evaluate(later).metrics == pytest.approx(expected, 1e-6)
    verdict = orchestrator.report(run, tmp_path / "page.html", replay=False, progress=False)
    figures = verdict.validation.sets["later"]
    assert verdict.ok
    assert "later" in verdict.validation.confirmed
    assert figures.confusion == confusion_matrix(later.bad, predicted.prediction).tolist()
    assert figures.uncalibrated.metrics["brier"].value == plain.metrics["later"]["brier"]
    page = (tmp_path / "page.html").read_text()
    assert ">Before<" in page
    assert "fitted on the validation rows, which flatters their figures" in page
    differences = orchestrator.diff(fitted, run)
    assert not differences.same_model
    assert "another calibration or threshold" in diff_headline(differences)
    with pytest.raises(InputError, match="holds only for all"):
        run.predict(later, iteration_range=(0, 2))


@pytest.mark.thorough
def test_an_estimator_and_its_file(client, store, tmp_path):
    rows, held = loans(), loans(seed=1)
    X, new = rows[[*"abc"]], held[[*"abc"]]
    options = {"calibration": "sigmoid", "threshold": 0.2, "workers": 1, "store": store}
    model = orchestrator.Classifier(n_estimators=5, learning_rate=1, **options)
    model.client = client
    model.fit(X, rows.bad, eval_set=[(new, held.bad)], verbose=False)
    raw = uncalibrated(model.run_, new)[:, 0]
    model.save_model(tmp_path / "model.json")
    loaded = orchestrator.Classifier()
    loaded.load_model(tmp_path / "model.json")
    expected = by_sklearn("sigmoid", raw, np.float64(held.bad), None, raw)
    for each in (model, loaded):
        np.testing.assert_allclose(each.predict_proba(new)[:, 1], expected, atol=1e-5)
        assert (each.predict(new) == (expected > 0.2)).all()
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    encoding = json.loads(booster.attr("orchestrator"))
    encoding["calibration"]["curves"] *= 2
    booster.set_attr(orchestrator=json.dumps(encoding))
    with pytest.raises(InputError, match="attribute orchestrator that cannot be read"):
        loaded.load_model(booster.save_raw())


@pytest.mark.thorough
@pytest.mark.extras
@pytest.mark.parametrize("method", ["isotonic", "sigmoid"])
@pytest.mark.parametrize("kind", ["binary", "classes", "labels"])
def test_onnx(train, tmp_path, kind, method):
    from tests.predicting.onnx.test_onnx_export import outputs

    options = KINDS[kind] | OVERFITTING | {"threshold": None if kind == "classes" else 0.27}
    run = train(loans(), validation=0.5, calibration=method, features=[*"abc"], **options)
    orchestrator.export(run, tmp_path / "model.onnx")
    new = loans(seed=2)
    pd.testing.assert_frame_equal(
        outputs(tmp_path / "model.onnx", new), run.predict(new), check_dtype=False, atol=1e-4
    )


@pytest.mark.thorough
@pytest.mark.extras
@pytest.mark.filterwarnings("ignore")
def test_mlflow(train, tmp_path, monkeypatch):
    import mlflow.pyfunc

    from orchestrator.api.mlflow_logging import save_model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    options = {"validation": 0.5, "calibration": "isotonic", "threshold": 0.2, **OVERFITTING}
    run, new = train(loans(), "bad", features=[*"abc"], **options), loans(seed=2)[[*"abc"]]
    save_model(run._bundle, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(new)
    pd.testing.assert_frame_equal(served, run.predict(new))


@pytest.mark.thorough
def test_a_forged_one_is_found(train, replay, tmp_path):
    keys, folder = key_pair(tmp_path, "owner"), tmp_path / "run"
    split = {"folds": 3, "fold": 0, "stop_fraction": 0.3}
    run = train(loans(), "bad", validation=split, calibration="isotonic", out=folder, **OVERFITTING)
    model = run.manifest.result.model
    assert model.calibration.rows == run.manifest.result.rows["stopping"]
    orchestrator.sign(folder, key=keys.private)
    assert orchestrator.verify(folder, key=keys.public, progress=False).ok

    def forge(fitted):
        forged = resealed(run.manifest, model=model.model_copy(update={"calibration": fitted}))
        Bundle(forged, run._bundle.model).save(folder)

    forge(model.calibration.model_copy(update={"curves": [Isotonic(x=[0, 1], y=[0, 0.5])]}))
    assert "calibration is not the one" in orchestrator.verify(folder, progress=False).problems[0]
    assert not orchestrator.verify(folder, key=keys.public, data=False, progress=False).ok
    assert "model.calibration" in str(replay(folder).changes)
    forge(None)
    with pytest.raises(DamagedError, match="calibration or its threshold does not fit"):
        orchestrator.load(folder)


WITHOUT_Y = loans(300).query("grade != 'y'")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "w", "calibration": "sigmoid"}, "reg:squarederror gives none"),
        ({"label": "grade", "threshold": 0.2}, "which multi:softprob does not"),
        ({"threshold": 1}, "threshold is .* less than 1"),
        ({"calibration": "sigmoid", "validation": None}, "calibration needs validation data"),
        ({"label": "grade", "calibration": "isotonic", "validation": WITHOUT_Y}, 'without "y"'),
    ],
)
def test_what_is_refused_before_any_round(train, events, options, message):
    with pytest.raises(InputError, match=message):
        train(loans(300), **{"label": "bad", "validation": 0.3, "features": [*"abc"]} | options)
    assert not any(isinstance(event, orchestrator.RoundDone) for event in events)
