"""Settings that both engines honour, each held to what stock XGBoost does with the same one."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from xgboost.callback import EarlyStopping, EvaluationMonitor, LearningRateScheduler

import orchestrator
from orchestrator import InputError
from orchestrator.engines.divergence import Fault
from orchestrator.engines.matrix_inputs import check_columns
from orchestrator.exact.hashing import keyed_columns
from orchestrator.model.forest import Forest
from tests.clusters import model_bytes, notices
from tests.generated import FEATURES, shuffled, table

BOTH = pytest.mark.parametrize("guarantee", ["portable", "pinned"])
NAMES = list("abcdef")


def coarse(rows, seed=0):
    """Each value has its own bin, so our bins and XGBoost's allow the same splits."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(0, 12, (rows, 6)), columns=NAMES).astype(float)
    return X, X @ [1, -1, 0.7, 0.5, -0.4, 0.3] + random.normal(0, 3, rows)


def used(run):
    rounds = Forest.of(run.booster).rounds
    return [{int(f) for tree in trees for f in tree.feature[tree.left >= 0]} for trees in rounds]


@BOTH
@pytest.mark.thorough
def test_xgboosts_callbacks_give_xgboosts_curves(guarantee, train, events, replay):
    (X, y), held, other = coarse(2_000), coarse(500, 1), coarse(300, 2)
    params = {"max_depth": 3, "eta": 0.5, "eval_metric": ["mae", "rmse"]}

    def callbacks():
        stop = EarlyStopping(rounds=2, min_delta=0.05, metric_name="mae", data_name="validation")
        return [LearningRateScheduler(lambda round: 0.8**round), stop]

    curves, sets = {}, {"validation": held, "next-year: A": other}
    stock = xgboost.train(
        params,
        xgboost.DMatrix(X, y),
        40,
        evals=[(xgboost.DMatrix(*held), "validation"), (xgboost.DMatrix(*other), "other")],
        evals_result=curves,
        callbacks=callbacks(),
        verbose_eval=False,
    )
    run = train(
        X,
        y,
        params=params,
        num_boost_round=40,
        validation=held,
        holdouts={"next-year: A": other},
        watch=["next-year: A"],
        callbacks=[*callbacks(), EvaluationMonitor(period=4)],
        guarantee=guarantee,
    )
    assert run.manifest.result.model.rounds == stock.best_iteration + 1 < 20
    for ours, theirs in zip(sets, curves.values(), strict=True):
        assert list(run.history[f"{ours}_mae"]) == pytest.approx(theirs["mae"], rel=1e-5)
    best = curves["other"]["rmse"][stock.best_iteration]
    assert run.metrics["next-year: A"]["rmse"] == pytest.approx(best, rel=1e-5)
    logged = [int(text.split()[1][:-1]) for text in notices(events) if text.startswith("Round ")]
    assert logged == sorted({*range(0, len(run.history), 4), len(run.history) - 1})
    assert replay(run).identical


@pytest.mark.exactness
@pytest.mark.thorough
def test_the_settings_give_one_model_on_any_ranks_and_after_a_resume(train, replay, tmp_path):
    rows, later = table(), table(2_000, 3)
    options = {
        "features": FEATURES,
        "params": {"colsample_bytree": 0.5, "colsample_bynode": 0.8, "max_depth": 4},
        "column_sampling": "keyed",
        "feature_weights": {"x": 3, "flag": 0.5},
        "eta_schedule": [0.5, 0.1, 0.4, 0.2],
        "holdouts": {"later": later},
    }
    one = train(rows, "kind", rounds=6, watch=["later"], **options)
    three = options | {"workers": 3, "store": tmp_path / "other"}
    train(shuffled(rows), "kind", rounds=2, watch=["later"], **three)
    resumed = train(shuffled(rows), "kind", rounds=6, watch=["later"], **three)
    assert resumed.manifest.provenance.resumed_from == 2
    assert model_bytes(resumed, tmp_path) == model_bytes(one, tmp_path)
    assert resumed.manifest.result == one.manifest.result
    unwatched = train(rows, "kind", rounds=6, **options)
    assert (unwatched.digest, unwatched.metrics) == (one.digest, one.metrics)
    assert replay(one, workers=2).identical


@pytest.mark.exactness
@BOTH
def test_keyed_columns_are_the_same_under_every_xgboost(guarantee, train, events):
    X, y = coarse(2_000)
    params = {"colsample_bytree": 0.5, "seed": 7, "eta": 0.05}
    run = train(X, y, params=params, rounds=4, column_sampling="keyed", guarantee=guarantee)
    assert used(run) == [set(keyed_columns(7, round, 6, 0.5)) for round in range(4)]
    assert used(run) == [{0, 1, 3}, {0, 1, 2}, {0, 2, 5}, {2, 3, 5}]
    assert not any("XGBoost draws" in text for text in notices(events))
    recipe, (first, *_) = run.manifest.result.inputs.recipe, Forest.of(run.booster).rounds
    with pytest.raises(Fault) as caught:
        check_columns(first, recipe, 1, 6)
    assert "which was not drawn" in caught.value.failure.message


def test_a_keyed_draw_follows_the_weights():
    drawn = np.concatenate(
        [keyed_columns(0, round, 4, 0.25, [0, 1, 2, 5]) for round in range(4000)]
    )
    assert np.bincount(drawn) / 4000 == pytest.approx([0, 1 / 8, 2 / 8, 5 / 8], abs=0.02)


def test_xgboosts_own_draw_takes_weights_and_is_named_in_a_notice(train, events):
    X, y = coarse(1_000)
    run = train(X, y, colsample_bytree=0.34, rounds=5, feature_weights=[0, 1, 0, 0, 1, 0])
    assert set.union(*used(run)) == {1, 4}
    assert any("XGBoost draws the columns of colsample_bytree" in text for text in notices(events))
    with pytest.raises(InputError, match="one for each of the 6 features"):
        train(X, y, feature_weights=[1, 2])


@pytest.mark.thorough
@BOTH
def test_a_margin_for_each_class_goes_on_where_another_model_ends(guarantee, train, replay):
    X, y = coarse(3_000)
    y, options = np.digitize(y, [2, 9]), {"objective": "multi:softprob", "guarantee": guarantee}
    first, whole = train(X, y, rounds=2, **options), train(X, y, rounds=4, **options)
    margins = first.predict(X, output="margin")
    rest = train(X, y, base_margin=margins, rounds=2, **options)
    theirs = whole.history["train_mlogloss"][2:]
    assert list(rest.history["train_mlogloss"]) == pytest.approx(list(theirs), rel=1e-5)
    named = train(X.join(margins).assign(y=y), "y", base_margin=list(margins), rounds=2, **options)
    assert named.metrics["train"] == pytest.approx(rest.metrics["train"])
    assert replay(rest).identical
    shorter = train(X, y, base_margin=margins, rounds=1, **options)
    assert orchestrator.diff(rest, shorter).predictions.largest_change > 0
    with pytest.raises(InputError, match=r"has 2 column\(s\), but multi:softprob has 3"):
        train(X, y, base_margin=margins.to_numpy()[:, :2], **options)


@pytest.mark.thorough
def test_queries_have_weights(train, replay):
    (X, y), query = coarse(3_000), np.arange(3_000) // 10
    weight = np.where(query % 2, 20.0, 1.0)
    grade = np.digitize(np.where(query % 2, y, 10 - y), [2, 6, 10])
    options = {"group": query, "objective": "rank:pairwise", "eval_metric": "ndcg", "rounds": 4}
    run = train(X, grade, weight=weight, workers=3, **options)
    matrix = xgboost.DMatrix(X, grade, qid=query, weight=weight[::10])
    stock = xgboost.train({"objective": "rank:pairwise", "eval_metric": "ndcg"}, matrix, 4)

    def ndcg(booster):
        booster.set_param("eval_metric", "ndcg")
        return float(booster.eval(matrix).rpartition(":")[2])

    assert run.metrics["train"]["ndcg"] == pytest.approx(ndcg(run.booster), abs=1e-3)
    assert ndcg(run.booster) == pytest.approx(ndcg(stock), abs=0.01)
    assert ndcg(run.booster) > ndcg(train(X, grade, **options).booster) + 0.03
    assert replay(run).identical
    weight[45] = 3
    with pytest.raises(InputError, match=r'query "4" has rows of weight (1 and 3|3 and 1)'):
        train(X, grade, weight=weight, **options)
    with pytest.raises(InputError, match="but rows for rmse"):
        train(X, grade, weight=weight, **options | {"eval_metric": "rmse"})
