"""Early stopping, and a search, by a metric that cannot tell one model from another."""

import math

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.events import RoundDone
from tests.marks import thorough


def rows(seed):
    x = np.random.default_rng(seed).normal(size=200)
    return pd.DataFrame({"x": x, "y": (x > 0) * 1.0, "w": 1.0, "query": np.arange(200) // 10})


def params(objective, metric):
    return {"params": {"objective": objective, "eval_metric": metric}}


BLIND = {
    "one class": (params("binary:logistic", "auc"), {"y": 1}),
    "no positive": (params("binary:logistic", "aucpr"), {"y": 0}),
    "a weightless class": (params("binary:logistic", "auc") | {"weight": "w"}, {"w": rows(1).y}),
    "one of the classes": (params("multi:softprob", "auc"), {"y": 1}),
    "no event": (params("survival:cox", "cox-nloglik"), {"y": -1}),
    "no relevant row": (params("rank:ndcg", "ndcg") | {"group": "query"}, {"y": 0}),
    "whole queries": (params("rank:ndcg", "pre@10") | {"group": "query"}, {}),
    "a label of 0": (params("reg:squarederror", "mape"), {}),
}


@pytest.mark.parametrize("guarantee", thorough(["portable", "pinned"], but=["portable"]))
@pytest.mark.parametrize("case", thorough(BLIND, but=["one class", "no relevant row"]))
def test_blind_early_stopping_is_refused_before_any_round(case, guarantee, train, events):
    options, changes = BLIND[case]
    frame = rows(0).assign(y=lambda f: f.y + 1) if case == "no event" else rows(0)
    options = options | {"features": ["x"], "guarantee": guarantee, "workers": 2}
    for _ in range(2):  # the second answer is the store's
        with pytest.raises(InputError, match=r"early_stopping: .* not defined on the 200 valid"):
            train(frame, "y", **options, validation=rows(1).assign(**changes), early_stopping=3)
    assert not any(isinstance(event, RoundDone) for event in events)


def test_an_undefined_metric_that_decides_nothing_is_only_recorded(train):
    given = params("binary:logistic", ["auc", "logloss"]) | {"features": ["x"], "rounds": 4}
    run = train(rows(0), "y", **given, validation=rows(1).query("y == 1"), early_stopping=2)
    assert (run.metrics["validation"]["auc"], run.manifest.result.model.rounds) == (None, 4)


def never(label, prediction):
    return math.nan


def late(label, prediction):
    return prediction.min() if prediction.max() > 0.8 else math.nan


@pytest.mark.thorough
def test_a_metric_of_ones_own_must_have_a_value_in_some_round(train, client, store, tmp_path):
    given = {"features": ["x"], "early_stopping": 3, "rounds": 6, "validation": 0.3}
    where = {"client": client, "store": store, "workers": 1, "progress": False}
    for _ in range(2):
        with pytest.raises(InputError, match=r"custom_never is not defined .* first 4 round"):
            train(rows(0), "y", **given, metric=never, out=tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists()
    with pytest.raises(InputError, match="custom_never is not defined on the stopping rows"):
        orchestrator.cv(rows(0), "y", **given, **where, metric=never, folds=2)
    result = train(rows(0), "y", **given, metric=late).manifest.result
    assert result.history[0].metrics["validation"]["custom_late"] is None
    assert result.model.rounds == 6


def test_a_search_by_an_undefined_metric_is_refused_before_any_trial(client, store):
    given = {"features": ["x"], "objective": "binary:logistic", "space": {"max_depth": [1, 2]}}
    where = {"client": client, "store": store, "progress": False}
    with pytest.raises(InputError, match=r"search: auc is not defined.*another metric="):
        orchestrator.search(rows(0), "y", **given, **where, validation=rows(1)[:1], metric="auc")
    assert not list(store.glob("models/*"))
