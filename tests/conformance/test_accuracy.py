"""On public data, portable runs are as good as stock XGBoost's, within its spread over seeds.

With `-s`, the tests print their figures.
"""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics as sk

from benchmarks import ranking, survival
from tests.engines import public_data
from tests.engines import stock as oracle
from tests.objectives import test_quantiles as levels

SAMPLED = {"subsample": 0.8, "colsample_bynode": 0.8}
ROUNDS = 40
PUBLIC = {
    "california-housing": ("reg:squarederror", sk.root_mean_squared_error),
    "covertype": ("multi:softprob", sk.log_loss),
    "bike-sharing": ("count:poisson", sk.mean_poisson_deviance),
    "wine-quality": ("reg:squarederror", sk.root_mean_squared_error),
}


def deviations(ours, stock, ddof=1):
    """How far our mean is above stock's, in standard deviations of stock's figures."""
    spread = np.std(stock, ddof=ddof)
    print(f"ours {np.mean(ours):.5g}, stock {np.mean(stock):.5g} +- {spread:.2g}")
    return (np.mean(ours) - np.mean(stock)) / spread


def seeded(params, seeds):
    return [params | {"seed": seed} for seed in range(seeds)]


@pytest.mark.parametrize("data", PUBLIC)
def test_one_label(data, real_data, train):
    objective, loss = PUBLIC[data]
    frame, held = public_data.split(public_data.read(real_data, data))
    params, label = SAMPLED | {"objective": objective}, frame["y"]
    if objective == "multi:softprob":
        params, label = params | {"num_class": 7}, label - 1
    matrix = xgboost.DMatrix(frame.drop(columns="y"), label, enable_categorical=True, nthread=1)

    def held_out(booster):
        return loss(held["y"], booster.inplace_predict(held.drop(columns="y")))

    stock = [held_out(oracle.train(one, matrix, ROUNDS)) for one in seeded(params, 6)]
    runs = [train(frame, "y", params=one, rounds=ROUNDS) for one in seeded(params, 3)]
    assert abs(deviations([held_out(run.booster) for run in runs], stock)) < 2


def with_two_labels(folder, data):
    """Return the features, the labels and the objective."""
    if data == "bike-sharing":
        frame = pd.read_csv(folder / data / "hour.csv.gz").drop(columns=["instant", "dteday"])
        labels = ["casual", "registered"]
        return frame.drop(columns=["cnt", *labels]), frame[labels], "reg:squarederror"
    frame = public_data.read(folder, data).select_dtypes("number")
    labels = frame[["y", "median_income"]]
    return frame.drop(columns=list(labels)), labels > labels.median(), "binary:logistic"


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("data", ["bike-sharing", "california-housing"])
def test_several_labels(data, strategy, real_data, train):
    features, labels, objective = with_two_labels(real_data, data)
    (X, held), (y, truth) = public_data.split(features), public_data.split(labels)
    params = SAMPLED | {"objective": objective, "multi_strategy": strategy, "nthread": 1}
    matrix = xgboost.DMatrix(X, y, nthread=1)

    def held_out(booster):
        predicted = booster.inplace_predict(held)
        if objective == "binary:logistic":
            return sk.log_loss(np.ravel(truth), predicted.ravel())
        return sk.mean_squared_error(truth, predicted) ** 0.5

    stock = [held_out(xgboost.train(one, matrix, ROUNDS)) for one in seeded(params, 6)]
    ours = [held_out(train(X, y, params=one, rounds=ROUNDS).booster) for one in seeded(params, 3)]
    assert abs(deviations(ours, stock)) < 2


@pytest.mark.parametrize("data", ["california-housing", "bike-sharing"])
@pytest.mark.parametrize("name", [name for name in levels.CASES if name != "hinge"])
def test_quantiles_and_their_kin(name, data, real_data, train):
    params = levels.CASES[name][1] | {"subsample": 0.8, "max_depth": 5, "max_cat_to_onehot": 4}
    levels.needs_stock(params, (3, 5) if name == "log" else (3, 4))
    frame = public_data.read(real_data, data)
    if name == "log":  # its hessian vanishes on large labels, where stock grows no tree at all
        frame = frame.assign(y=frame["y"] / frame["y"].median())
    rows, held = public_data.split(frame)
    matrix, unseen = (
        xgboost.DMatrix(part.drop(columns="y"), part["y"], enable_categorical=True)
        for part in (rows, held)
    )

    def loss_and_coverage(predicted):
        covered = held["y"] <= predicted.reshape(len(held), -1)[:, -1]
        return levels.score_of(params, held["y"], predicted), covered.mean()

    boosters = [levels.stock_train(one, matrix, 60) for one in seeded(params, 8)]
    stock = np.array([loss_and_coverage(booster.predict(unseen)) for booster in boosters])
    runs = [train(rows, "y", params=one, rounds=60) for one in seeded(params, 8)]
    loss, coverage = np.mean([loss_and_coverage(levels.values_of(run, held)) for run in runs], 0)
    low, high = stock.min(axis=0), stock.max(axis=0)
    print(f"loss {loss:.5g}, stock {low[0]:.5g} to {high[0]:.5g}", end="; ")
    print(f"covers {coverage:.4f}, stock {low[1]:.4f} to {high[1]:.4f}")
    assert loss <= high[0]
    if name == "quantile":
        assert low[1] <= coverage <= high[1]


@pytest.mark.parametrize("pairs", ["topk", "mean"])
@pytest.mark.parametrize("name", ["rank:ndcg", "rank:pairwise", "rank:map"])
def test_ranking(name, pairs, real_data, train):
    params = {"objective": name, "lambdarank_pair_method": pairs}
    assert deviations(*ranking.held_out(real_data, params, train)) > -2


@pytest.mark.parametrize("kind", survival.KINDS)
def test_survival(kind, real_data, train):
    ours, stock, from_our_intercept = survival.held_out_losses(real_data, kind, train, seeds=5)
    assert deviations(ours, stock, ddof=0) < 2
    assert abs(deviations(ours, from_our_intercept, ddof=0)) < 2
