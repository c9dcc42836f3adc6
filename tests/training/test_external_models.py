"""Continuing a model that XGBoost alone trained."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import orchestrator
from orchestrator import InputError


def rows(count, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": random.normal(size=count),
            "town": pd.Categorical(random.choice(list("cab"), count), list("cab")),
            "size": pd.Categorical(random.choice([2, 10, 33], count)),
        }
    )
    return X, X.x + 2 * (X.town == "c") - 2 * (X["size"] == 10) + random.normal(size=count)


def margins(booster, X):
    return booster.predict(xgboost.DMatrix(X, enable_categorical=True), output_margin=True)


def trained(params, X, y, rounds=3):
    return xgboost.train(params, xgboost.DMatrix(X, y, enable_categorical=True), rounds)


@pytest.mark.parametrize(
    ("params", "edges", "suffix"),
    [
        ({"objective": "multi:softprob", "num_class": 3}, [-1, 1], "json"),
        pytest.param({"objective": "binary:logistic"}, [0], "ubj", marks=pytest.mark.thorough),
        pytest.param({"num_parallel_tree": 2}, None, "ubj", marks=pytest.mark.thorough),
        pytest.param(
            {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.7]},
            None,
            "json",
            marks=pytest.mark.thorough,
        ),
    ],
)
@pytest.mark.thorough
def test_the_run_starts_from_the_models_own_predictions(
    params, edges, suffix, train, replay, store, tmp_path
):
    (old, y_old), (X, y) = rows(1_000, 0), rows(2_000, 1)
    if edges:
        y_old, y = np.digitize(y_old, edges), np.digitize(y, edges)
    stock, file = trained(params, old, y_old), tmp_path / f"old.{suffix}"
    stock.save_model(file)
    plain = X.astype({"town": str, "size": int})[["size", "x", "town"]]
    run = train(plain, y, parent=file, rounds=2, validation=0.2)
    link = run.manifest.result.inputs.parent
    assert (link.external, link.rounds) == (True, 3)
    assert link.model == hashlib.sha256(file.read_bytes()).hexdigest()
    assert run.booster.num_boosted_rounds() == 5
    first = run.predict(plain, output="margin", iteration_range=(0, 3)).to_numpy()
    assert np.array_equal(first.squeeze(), margins(stock, X))
    file.unlink()
    orchestrator.gc(store=store)
    assert train(workflow=run.workflow).cached
    verdict = replay(run)
    assert verdict.identical
    child = train(plain, y, parent=run, rounds=1, store=tmp_path / "other")
    assert replay(child).identical


@pytest.mark.thorough
def test_a_model_of_sparse_rows_and_fewer_classes_in_the_new_ones(train):
    X = scipy.sparse.random(600, 8, 0.5, "csr", random_state=0)
    y = np.digitize(X[:, 0].toarray()[:, 0], [0.2, 0.6])
    stock = xgboost.XGBClassifier(n_estimators=2).fit(X, y)
    run = train(X[y != 1], y[y != 1], xgb_model=stock, rounds=1)
    assert run.manifest.result.model.classes == [0, 1, 2]
    with pytest.raises(InputError, match="The label has 2 classes, but the parent has 3"):
        train(X, np.array(["no", "yes"])[y % 2], xgb_model=stock)


@pytest.mark.thorough
def test_a_model_that_does_not_fit_is_refused(train, tmp_path):
    X, y = rows(300, 0)
    stock, codes = trained({}, X, y), X.assign(town=X.town.cat.codes).to_numpy(float)
    by_code = xgboost.DMatrix(codes, y, feature_types=["q", "c", "q"], enable_categorical=True)
    (cut := tmp_path / "cut.json").write_bytes(stock.save_raw("json")[:300])
    with xgboost.config_context(verbosity=0):
        refusals = [
            (trained({"booster": "dart", "rate_drop": 1}, X, y), X, "DART"),
            (trained({"booster": "gblinear"}, X[["x"]], y).save_raw(), X, "gblinear"),
            (trained({}, X, np.c_[y, y]), X, "but the parent has 2"),
            (xgboost.train({}, by_code, 2), X, "holds only their codes"),
            (trained({}, codes, y), X, '"town" is a category in only one'),
            (stock, X.rename(columns={"town": "city"}), '"town"'),
            (xgboost.XGBRegressor(), X, "has not been fitted"),
            (xgboost.Booster(), X, "no trees"),
            (cut, X, "is no sound model"),
        ]
    for parent, data, message in refusals:
        with pytest.raises(InputError, match=message):
            train(data, y, parent=parent)
    with pytest.raises(InputError, match="but the parent's is reg:squarederror"):
        train(X, y > 0, parent=stock, objective="binary:logistic")
