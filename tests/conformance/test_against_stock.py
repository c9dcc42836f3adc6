"""Whole runs against stock XGBoost, on generated rows. test_accuracy.py has the public data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics as sk

from tests.engines import stock as oracle
from tests.generated import FEATURES, LABELS, table

pytestmark = [pytest.mark.exactness, pytest.mark.cpu_only]

COARSE = ["x", "skewed", "steps", "shop"]
WEIGHTED = {"weight": "weight"}
SAME_BINS = [
    *((objective, WEIGHTED, {}) for objective in LABELS),
    ("binary:logistic", {}, {"scale_pos_weight": 5}),
    ("binary:logistic", {"base_margin": "share"}, {}),
    ("count:poisson", {"exposure": "years"} | WEIGHTED, {}),
    ("reg:gamma", {"exposure": "years"}, {}),
    ("reg:tweedie", {"exposure": "years"}, {"tweedie_variance_power": 1.3}),
]


@pytest.fixture(scope="module")
def coarse():
    """Each value gets a bin of its own, so that we and stock XGBoost have the same bins."""
    frame = table(2_000)
    return frame.assign(
        x=frame["x"].round(1),
        skewed=np.log(frame["skewed"]).round(),
        shop=frame["shop"].astype("category"),
        kind=frame["kind"].factorize()[0],
    )


def best_rate(label, exposure, weight, power):
    """The constant rate at which the gradients of a Tweedie loss cancel."""
    return np.sum(weight * label * exposure ** (1 - power)) / np.sum(
        weight * exposure ** (2 - power)
    )


@pytest.mark.filterwarnings("ignore:.*`binary.logitraw` is deprecated")
@pytest.mark.parametrize(("objective", "roles", "given"), SAME_BINS, ids=str)
def test_the_same_bins_give_the_predictions_of_stock(objective, roles, given, coarse, train):
    params, label = {"objective": objective, "max_depth": 3} | given, coarse[LABELS[objective]]
    run = train(coarse, label.name, features=COARSE, params=params, rounds=6, **roles)
    columns = {role: coarse[name] for role, name in roles.items()}
    if (exposure := columns.pop("exposure", None)) is not None:
        power = {"count:poisson": 1, "reg:gamma": 2}.get(objective, 1.3)
        rate = best_rate(label, exposure, columns.get("weight", 1), power)
        columns["base_margin"] = np.log(rate * exposure)
    if objective == "reg:pseudohubererror":
        params["base_score"] = np.quantile(
            label, 0.5, weights=columns["weight"], method="inverted_cdf"
        )
    params |= {"num_class": 3} if objective.startswith("multi") else {}
    matrix = xgboost.DMatrix(coarse[COARSE], label, **columns, enable_categorical=True, nthread=1)
    stock = oracle.train(params, matrix, 6)

    ours, theirs = (b.predict(matrix, output_margin=True) for b in (run.booster, stock))
    np.testing.assert_allclose(ours, theirs, atol=2e-5)
    shown = {"binary:logistic": "probability_1", "binary:logitraw": "probability_1"}
    shown |= {"multi:softprob": [f"probability_{code}" for code in range(3)]}
    wanted = 1 / (1 + np.exp(-theirs)) if "logitraw" in objective else stock.predict(matrix)
    found = run.predict(coarse)[shown.get(objective, "prediction")]
    np.testing.assert_allclose(found, wanted, rtol=5e-5)


STOCK_SCRIPT = """
import pathlib, sys, numpy, pandas, xgboost

folder = pathlib.Path(sys.argv[1])
frame = pandas.read_parquet(folder / "rows.parquet")
for name in ("tree", "shop"):
    frame[name] = pandas.Categorical(frame[name], sorted(frame[name].dropna().unique())[::-1])
for model in folder.glob("*/model.ubj"):
    matrix = xgboost.DMatrix(frame, enable_categorical=True, nthread=1)
    numpy.save(model.with_suffix(".npy"), xgboost.Booster(model_file=model).predict(matrix))
assert "orchestrator" not in sys.modules
"""


def test_stock_xgboost_alone_loads_the_file_and_predicts_what_we_do(train, tmp_path):
    frame = table(2_000).replace({"tree": {"cèdre": "cedar", "杉": "sugi"}})
    other = frame.loc[frame["shop"] != "shop 0", FEATURES]  # so that every code shifts
    other.to_parquet(tmp_path / "rows.parquet")
    columns = {
        "multi:softprob": ["probability_high", "probability_low", "probability_middle"],
        "binary:logistic": "probability_1",
        "reg:tweedie": "prediction",
    }
    wanted = {}
    for objective, names in columns.items():
        label, params = LABELS[objective], {"objective": objective}
        run = train(frame, label, features=FEATURES, params=params, rounds=4, out=tmp_path / label)
        assert {"tree", "shop"} <= set(run.booster.get_score())
        wanted[label] = run.predict(other)[names]
    line = [sys.executable, "-I", "-c", STOCK_SCRIPT, tmp_path]
    done = subprocess.run(line, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    for label, ours in wanted.items():
        np.testing.assert_array_equal(np.load(tmp_path / label / "model.npy"), ours)


def test_a_split_of_low_cardinality_rows_is_as_good_as_a_random_one(train):
    """These 20,000 rows have 60 distinct contents, and each must be divided between the sides."""
    random, rows = np.random.default_rng(0), 20_000
    frame = pd.DataFrame(random.integers(0, [2, 3, 5], (rows, 3)), columns=["a", "b", "c"])
    signal = frame["a"] - 0.7 * frame["b"] + 0.4 * frame["c"] - 1.5
    label = (signal + random.logistic(size=rows) > 0).astype(int)
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"], "max_depth": 3}
    run = train(frame.assign(y=label), "y", params=params, rounds=10, validation=0.2)
    assert abs(run.manifest.result.rows["validation"] - 0.2 * rows) < 3 * np.sqrt(0.16 * rows)

    scores = {"auc": [], "logloss": []}
    for _ in range(10):
        held = random.random(rows) < 0.2
        matrix = xgboost.DMatrix(frame[~held], label[~held], nthread=1)
        predicted = xgboost.train(params | {"nthread": 1}, matrix, 10).inplace_predict(frame[held])
        scores["auc"].append(sk.roc_auc_score(label[held], predicted))
        scores["logloss"].append(sk.log_loss(label[held], predicted))
    for name, found in scores.items():
        assert abs(run.metrics["validation"][name] - np.mean(found)) < 3 * np.std(found, ddof=1)
