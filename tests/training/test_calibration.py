"""A calibration against scikit-learn's, on any cluster, and in every way that a model is used."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.calibration import _SigmoidCalibration
from sklearn.isotonic import IsotonicRegression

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
