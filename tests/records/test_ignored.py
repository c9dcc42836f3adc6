"""Settings that a run would ignore are refused, and those that cannot change it are not."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import ndcg_score

import orchestrator
from orchestrator import InputError
from orchestrator.compat.xgboost_versions import UNSCALED_OBJECTIVES
from tests.generated import table
from tests.records.test_recipe import resolved


@pytest.mark.parametrize(
    ("params", "remedy"),
    [
        ({"huber_slope": 2}, {"objective": "reg:pseudohubererror"}),
        ({"quantile_alpha": 0.9}, {"objective": "reg:quantileerror"}),
        ({"tweedie_variance_power": 1.2}, {"objective": "reg:tweedie"}),
        ({"lambdarank_pair_method": "mean"}, {"objective": "rank:ndcg"}),
        ({"skip_drop": 0.5}, {"booster": "dart"}),
    ],
)
def test_a_parameter_of_another_objective_or_booster_is_refused(params, remedy):
    (name,), ((key, value),) = params, remedy.items()
    with pytest.raises(InputError, match=f"params.{name} would be ignored.*{key} to {value}"):
        resolved(params, roles=["group"])
    assert name in resolved(params | remedy, roles=["group"])[0].params


def test_weights_of_classes_and_of_columns_are_refused_where_they_do_nothing():
    with pytest.raises(InputError, match=r"multi:softprob does not read it.*data\.weight"):
        resolved({"objective": "multi:softprob", "scale_pos_weight": 3}, classes=[0, 1, 2])
    for weights in ([0, 1, 1], {"a": 2}):
        with pytest.raises(InputError, match="feature_weights would be ignored"):
            resolved(feature_weights=weights)
        assert resolved({"colsample_bynode": 0.5}, feature_weights=weights)[0].feature_weights
    assert resolved(feature_weights=[2, 2, 2])[0].feature_weights


@pytest.mark.parametrize("kind", ["XGBRegressor", "XGBClassifier", "XGBRanker"])
def test_the_parameters_of_xgboosts_estimators_are_accepted(kind):
    params = getattr(xgboost, kind)(scale_pos_weight=1, verbosity=0, n_jobs=2).get_params()
    classes = [0, 1] if kind == "XGBClassifier" else None
    recipe, _ = resolved(params, roles=["group"], classes=classes)
    assert recipe.params["objective"] == params["objective"]


def test_a_search_may_have_settings_that_only_some_trials_use():
    for space in ({"booster": ["gbtree", "dart"]}, {"rate_drop": {"low": 0, "high": 0.2}}):
        assert "skip_drop" not in resolved({"skip_drop": 0.5}, search={"space": space})[0].params
    assert resolved(feature_weights=[1, 2, 3], search={"space": {"colsample_bytree": [1, 0.5]}})
    with pytest.raises(InputError, match=r"search\.space\.huber_slope would be ignored"):
        resolved(search={"space": {"huber_slope": [1, 2]}})
    with pytest.raises(InputError, match=r"search\.space\.eta would be ignored"):
        resolved(eta_schedule=[0.3, 0.1], search={"space": {"learning_rate": [0.1, 0.2]}})


@pytest.mark.thorough
@pytest.mark.parametrize("guarantee", ["portable", "pinned"])
def test_a_metric_reads_its_parameter_under_any_objective(guarantee, train, replay):
    frame = table(600).assign(y=lambda f: f.steps * 1.0, query=lambda f: f.index // 200)
    given = {"features": ["x"], "group": "query", "rounds": 2, "guarantee": guarantee}
    params = {"huber_slope": 3, "tweedie_variance_power": 1.2, "ndcg_exp_gain": False}
    params["eval_metric"] = ["mphe", "tweedie-nloglik", "ndcg@200"]
    run = train(frame := frame.assign(x=np.sin(frame.index)), "y", **given, params=params)
    found, predicted = run.metrics["train"], run.predict(frame)["prediction"].to_numpy()
    huber = 9 * (np.sqrt(1 + ((predicted - frame.y) / 3) ** 2) - 1)
    assert found["mphe"] == pytest.approx(huber.mean(), rel=1e-5)
    assert "tweedie-nloglik@1.2" in found
    by_query = (values.reshape(3, 200) for values in (frame.y.to_numpy(), predicted))
    ties = 1e-6 if guarantee == "portable" else 0.02  # XGBoost takes tied rows in their order
    assert found["ndcg@200"] == pytest.approx(ndcg_score(*by_query), abs=ties)
    assert replay(run).identical


def test_a_pinned_run_applies_scale_pos_weight_or_refuses_it(train):
    frame = table(300).assign(y=lambda f: f.yes * 1.0)
    given = {"features": ["x"], "rounds": 1, "guarantee": "pinned"}
    objective = "reg:squarederror"
    if objective in UNSCALED_OBJECTIVES:
        with pytest.raises(InputError, match="scale_pos_weight would be ignored"):
            train(frame, "y", **given, scale_pos_weight=9)
        objective = "binary:logistic"
    runs = [train(frame, "y", **given, objective=objective, scale_pos_weight=w) for w in (1, 9)]
    plain, scaled = (run.predict(frame, output="margin").mean().item() for run in runs)
    assert scaled > plain


def test_cv_refuses_a_validation_table(client, store):
    with pytest.raises(InputError, match=r"cv would ignore.*holdouts"):
        orchestrator.cv(table(99), "value", validation=table(50, 1), client=client, store=store)


def test_cv_refuses_to_train_on_the_rows_past_until(client, store):
    given = {"features": ["x"], "rounds": 1, "folds": 2, "client": client, "store": store}
    given["validation"] = {"column": "day", "from": 5, "until": 8}
    frame = table(100).assign(day=lambda f: f.index // 10)
    with pytest.raises(InputError, match=r'until": None.* \["day", "<", 8\] to filter='):
        orchestrator.cv(frame, "value", **given)
    remedy = {"settings": {"validation.until": None}, "filter": [["day", "<", 8]]}
    assert orchestrator.cv(frame, "value", **given, **remedy).predictions.index.max() == 79


def test_two_labels_need_an_objective(train):
    x = np.linspace(1, 2, 60)
    frame = pd.DataFrame({"x": x, "low": x, "high": 2 * x})
    for data in ((frame, ["low", "high"]), (frame[["x"]], frame[["low", "high"]].to_numpy())):
        with pytest.raises(InputError, match=r"objective.\]: reg:squared.* or survival:aft"):
            train(*data)
    both = train(frame, ["low", "high"], rounds=1, objective="reg:squarederror")
    more = train(frame, ["low", "high"], rounds=1, parent=both)
    assert list(more.predict(frame)) == ["prediction_low", "prediction_high"]
    bounds = ["label_lower_bound", "label_upper_bound"]
    for run in (
        train(frame.set_axis(["x", *bounds], axis=1), bounds, rounds=1),
        train(frame, ["low", "high"], rounds=1, aft_loss_distribution="extreme"),
    ):
        assert list(run.metrics["train"]) == ["aft-nloglik"]
