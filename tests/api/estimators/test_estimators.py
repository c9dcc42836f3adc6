import pickle
from functools import partial

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from xgboost.callback import EarlyStopping

from orchestrator import Classifier, Ranker, Regressor
from orchestrator.records.objectives import OBJECTIVES
from tests import own_code
from tests.generated import FEATURES, table

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "bins are chosen without the weights",
    "check_sample_weight_equivalence_on_sparse_data": "it mixes sparse and dense input",
}


@pytest.fixture(scope="module")
def frame():
    return table(600)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_own_checks(kind, make):
    results = check_estimator(make(kind, n_estimators=10), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert set(failed) == set(EXCEPTIONS), failed
    assert sum(result["status"] == "passed" for result in results) > 50


def test_it_trains_the_run_that_train_does_and_pickles(make, frame, train, replay):
    X, y = frame[FEATURES], frame["kind"]
    fitted = make(Classifier, max_depth=2, learning_rate=0.5, random_state=3, subsample=0.5).fit(
        X, y, frame["weight"]
    )
    params = {"max_depth": 2, "eta": 0.5, "seed": 3, "subsample": 0.5}
    assert fitted.run_.digest == train(X, y, weight=frame["weight"], params=params, rounds=5).digest
    copy = pickle.loads(pickle.dumps(fitted))
    assert list(copy.classes_) == ["high", "low", "middle"]
    assert np.array_equal(copy.predict(X), copy.classes_[fitted.predict_proba(X).argmax(axis=1)])
    assert replay(copy.run_, workers=2).identical
    gains = fitted.get_booster().get_score(importance_type="total_gain")
    shares = np.array([gains.get(name, 0) for name in FEATURES]) / sum(gains.values())
    assert fitted.feature_importances_ == pytest.approx(shares)


@pytest.mark.thorough
def test_in_a_pipeline_under_a_grid_search(make, frame):
    X, y = frame[["x", "skewed"]], frame["yes"]
    pipeline = make_pipeline(StandardScaler(), make(Classifier))
    grid = GridSearchCV(
        pipeline, {"classifier__learning_rate": [0.0, 0.3]}, cv=2, scoring="roc_auc"
    ).fit(X, y)
    assert grid.best_params_ == {"classifier__learning_rate": 0.3}
    assert grid.best_estimator_[-1].run_.manifest.result.inputs.recipe.params["eta"] == 0.3


@pytest.mark.parametrize("collection", ["frame", "array"])
@pytest.mark.thorough
def test_a_script_for_xgboost_dask_needs_only_the_other_class(
    collection, frame, client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    X, y = frame[["x", "skewed"]], frame["yes"]
    if collection == "frame":
        lazy = dask.dataframe.from_pandas(frame, 3)
        dX, dy = lazy[list(X)], lazy["yes"]
    else:
        X = X.to_numpy()
        dX, dy = dask.array.from_array(X, (200, 2)), dask.array.from_array(y.to_numpy(), 200)
    model = Classifier(
        n_estimators=30, tree_method="hist", eval_metric="auc", early_stopping_rounds=2
    )
    model.client = client
    model.fit(dX, dy, eval_set=[(dX, dy), (dX, 1 - dy)], verbose=False)
    assert len(model.evals_result()["validation_1"]["auc"]) == model.best_iteration + 3
    predicted, probabilities = model.predict(dX), model.predict_proba(dX)
    assert isinstance(predicted, dask.array.Array)
    assert np.array_equal(predicted.compute(scheduler=client), model.predict(X))
    model.save_model("model.json")
    stock = xgboost.Booster(model_file="model.json").inplace_predict(X)
    assert np.array_equal(probabilities.compute(scheduler=client)[:, 1], stock)


def test_a_function_as_the_objective_and_a_marker_for_missing(make, frame):
    X, y = frame[["x", "skewed"]], frame["value"]
    plain = make(Regressor).fit(X, y)
    own = make(Regressor, objective=own_code.squared, missing=-999).fit(X.fillna(-999), y)
    assert own.run_.manifest.result.inputs.recipe.custom
    assert np.array_equal(own.predict(X.fillna(-999)), plain.predict(X))
    with pytest.raises(ValueError, match="max_depth"):
        make(Regressor, max_depth=-1).fit(X, y)


def test_features_may_be_called_weight_and_label(make, frame):
    X = frame[["x", "weight"]].assign(label=frame["steps"])
    model = make(Regressor).fit(X, frame["value"], sample_weight=frame["weight"])
    assert model.get_booster().feature_names == ["x", "weight", "label"]
    assert model.predict(X).shape == (len(X),)


def test_a_regressor_with_a_binary_objective_gives_one_probability(make, frame):
    X, y = frame[["x"]], frame["yes"].astype(int)
    model = make(Regressor, objective="binary:logistic").fit(X, y)
    assert np.array_equal(model.predict(X), make(Classifier).fit(X, y).predict_proba(X)[:, 1])
    assert model.best_score == model.evals_result()["train"]["logloss"][-1]


def test_a_classifier_gives_right_classes_or_refuses_the_objective(make, frame):
    X, y = frame[["x", "skewed"]], frame["yes"]
    usual, logistic = (make(Classifier, objective=n).fit(X, y) for n in (None, "reg:logistic"))
    assert np.array_equal(logistic.predict(X), usual.predict(X))
    assert np.array_equal(logistic.predict_proba(X), usual.predict_proba(X))
    for name, facts in OBJECTIVES.items():
        if not facts.classifies and name != "reg:logistic":
            with pytest.raises(ValueError, match=f"{name} gives no classes"):
                make(Classifier, objective=name).fit(X, y)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", [n for n, o in OBJECTIVES.items() if o.classifies or "logistic" in n]
)
def test_each_objective_for_classes_names_them(name, make, frame):
    X, y = frame[["x"]].fillna(0), np.where(frame["x"] > 0, "up", "down")
    assert (make(Classifier, objective=name).fit(X, y).predict(X) == y).mean() > 0.98


@pytest.mark.thorough
def test_labels_and_features_in_the_forms_that_xgboost_takes(make, frame):
    X, y = frame[["x", "skewed"]], frame["grade"]
    plain = make(Classifier, objective="binary:logistic").fit(X.to_numpy(), y.astype(object))
    assert (plain.n_classes_, plain.classes_.dtype.kind) == (5, "i")
    expected = plain.predict_proba(X.to_numpy())
    assert np.array_equal(plain.get_booster().predict(xgboost.DMatrix(X.to_numpy())), expected)
    assert np.array_equal(plain.predict_proba(X, validate_features=False), expected)
    with pytest.warns(DataConversionWarning):
        named = make(Classifier).fit(X, y.to_frame())
    other = X.set_axis(["a", "b"], axis=1)
    assert np.array_equal(named.predict_proba(other, validate_features=False), expected)
    with pytest.raises(ValueError, match="feature names should match"):
        named.predict(X[["skewed", "x"]])
    booster, matrix = named.get_booster(), xgboost.DMatrix(X)
    early = booster.predict(matrix, iteration_range=(1, 3))
    assert np.array_equal(named.predict_proba(X, iteration_range=(1, 3)), early)
    for measure in ("weight", "gain", "cover", "total_cover"):
        stock = xgboost.XGBClassifier(importance_type=measure)
        stock.load_model(booster.save_raw())
        ours = named.set_params(importance_type=measure).feature_importances_
        assert ours == pytest.approx(stock.feature_importances_)


def test_any_parameter_is_a_keyword_that_clones_and_is_checked(make, frame):
    model = clone(
        make(Regressor, eta=0.1, objective="reg:pseudohubererror").set_params(huber_slope=2)
    )
    params = model.fit(frame[["x"]], frame["value"]).run_.manifest.result.inputs.recipe.params
    assert (params["eta"], params["huber_slope"]) == (0.1, 2)
    with pytest.raises(ValueError, match='Did you mean "huber_slope"'):
        make(Regressor, huber_slop=2).fit(frame[["x"]], frame["value"])


@pytest.mark.thorough
def test_the_callback_chooses_the_pair_that_stops_and_every_pair_has_its_curve(make, frame):
    X, y = frame[["steps", "month", "count"]], frame["value"]
    pairs = [(X[300:], y[300:]), (X[:300], y[:300]), (X[:100], y[:100])]

    def fitted(kind):
        stop = EarlyStopping(rounds=3, data_name="validation_0", min_delta=1e-3)
        model = kind(n_estimators=50, max_depth=2, callbacks=[stop])
        return model.fit(*pairs[1], eval_set=pairs, verbose=False)

    ours, stock = fitted(partial(make, Regressor)), fitted(xgboost.XGBRegressor)
    assert ours.get_booster().best_iteration == ours.best_iteration == stock.best_iteration
    assert ours.get_booster().best_score == pytest.approx(stock.best_score, rel=1e-5)
    assert list(ours.evals_result()) == ["train", *stock.evals_result()]
    for name, curves in stock.evals_result().items():
        assert ours.evals_result()[name]["rmse"] == pytest.approx(curves["rmse"], rel=1e-5)


@pytest.mark.thorough
def test_the_workers_score_dask_data_as_scikit_learn_does(make, frame, client):
    rows = frame.assign(key=range(len(frame)))
    left, right = (
        dask.dataframe.from_pandas(rows[c], 3)
        for c in (["key", "x"], ["key", "kind", "value", "weight"])
    )
    merged = left.merge(right, on="key")
    for kind, label in ((Classifier, "kind"), (Regressor, "value")):
        model = make(kind).fit(frame[["x"]], frame[label])
        expected = model.score(frame[["x"]], frame[label], frame["weight"])
        lazily = model.score(merged[["x"]], merged[label], merged["weight"])
        assert lazily == pytest.approx(expected, abs=1e-6)


@pytest.mark.thorough
def test_a_loaded_model_reads_raw_rows_as_the_fitted_one_did(make, frame, tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["count"], "D")
    X = frame[FEATURES].assign(
        day=days, x=frame["x"].fillna(-9), size=frame["grade"].astype("category")
    )
    fitted = make(Classifier, missing=-9).fit(X, frame["kind"])
    fitted.save_model(tmp_path / "ours.ubj")
    loaded = Classifier()
    loaded.load_model(tmp_path / "ours.ubj")
    loaded = pickle.loads(pickle.dumps(loaded))
    assert np.array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    assert np.array_equal(loaded.predict(X), fitted.predict(X))
    more = make(Classifier, missing=-9, n_estimators=1)
    more.fit(X[frame["kind"] != "low"], frame["kind"][frame["kind"] != "low"], xgb_model=fitted)
    assert (list(more.classes_), more.best_iteration) == (list(fitted.classes_), 5)
    assert np.array_equal(more.predict(X, iteration_range=(0, 5)), fitted.predict(X))


def test_a_stock_model_loads_and_predicts_up_to_its_best_round(frame, tmp_path):
    X, y = frame[["x"]].assign(size=pd.Categorical(frame["steps"] * 5)), frame["value"]
    stock = xgboost.XGBRegressor(early_stopping_rounds=2, enable_categorical=True, n_jobs=1)
    stock.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False)
    stock.save_model(tmp_path / "stock.json")
    loaded = Regressor()
    loaded.load_model(tmp_path / "stock.json")
    assert np.array_equal(loaded.predict(X), stock.predict(X))
    with pytest.raises(ValueError, match="gives no classes"):
        Classifier().load_model(tmp_path / "stock.json")
    with pytest.raises(ValueError, match="there is no XGBoost model"):
        loaded.load_model(tmp_path / "absent.json")


@pytest.mark.thorough
def test_a_ranker_takes_queries_and_their_weights_in_each_of_xgboosts_ways(make, frame):
    X, y, qid = frame[["x", "skewed"]], frame["grade"], np.arange(len(frame)) // 20
    weights = np.arange(30) % 3 + 1.0
    by_row = make(Ranker).fit(X, y, qid=qid, sample_weight=weights[qid])
    by_size = make(Ranker).fit(X, y, group=[20] * 30, sample_weight=weights)
    by_column = make(Ranker).fit(X.assign(qid=qid), y, sample_weight=weights)
    assert by_row.run_.digest == by_size.run_.digest == by_column.run_.digest
    stock = xgboost.XGBRanker(eval_metric="ndcg@32")
    stock.load_model(by_row.get_booster().save_raw())
    assert np.array_equal(by_column.predict(X.assign(qid=qid)), stock.predict(X))
    assert by_row.score(X, y, qid=qid) == pytest.approx(stock.score(X.assign(qid=qid), y), abs=0.02)


@pytest.mark.exactness
@pytest.mark.thorough
def test_a_metric_of_scikit_learn_is_its_own_value_on_any_ranks(make, tmp_path):
    rows = table()
    X, y, weight = rows[FEATURES], rows["kind"], rows["weight"].astype(np.float32)
    options = {"eval_metric": ["merror", log_loss], "n_estimators": 2}
    one = make(Classifier, **options).fit(X, y, weight, eval_set=[(X, y)])
    three = make(Classifier, **options, workers=3, store=tmp_path / "other")
    assert three.fit(X, y, weight, eval_set=[(X, y)]).evals_result() == one.evals_result()
    for name, weights in (("train", weight), ("validation_0", None)):
        expected = log_loss(y, one.predict_proba(X), sample_weight=weights)
        assert one.evals_result()[name]["log_loss"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, {"eval_set": (np.ones((3, 1)), np.ones(3))}, r"list of \(X, y\) pairs"),
        ({}, {"sample_weight_eval_set": [[1]]}, "one for each of eval_set"),
        ({"feature_types": "c"}, {}, "feature_types"),
        ({"params": [1]}, {}, "not a mapping"),
        ({"callbacks": 3}, {}, "cannot be recorded"),
        ({"eval_metric": [len, max]}, {}, "only one function"),
        ({}, {"xgb_model": 3}, "not by a int"),
    ],
)
def test_an_argument_of_the_wrong_shape_is_named(params, arguments, message, make, frame):
    with pytest.raises(ValueError, match=message):
        make(Regressor, **params).fit(frame[["x"]], frame["value"], **arguments)


@pytest.mark.thorough
def test_columns_that_are_named_by_numbers_are_matched_by_name(make, frame):
    X = frame[["x", "skewed"]].set_axis([0, 1], axis=1)
    fitted = make(Regressor).fit(X, frame["count"])
    swapped = X[[1, 0]]
    assert np.array_equal(fitted.predict(swapped), fitted.predict(X))
    by_position = fitted.predict(swapped, validate_features=False)
    assert np.array_equal(by_position, fitted.predict(swapped.to_numpy()))
    assert not np.array_equal(by_position, fitted.predict(X))


@pytest.mark.thorough
def test_a_saved_model_keeps_its_classes_as_a_parent(make, frame, tmp_path):
    X = frame[["x", "skewed"]].dropna()
    y, file = np.digitize(X["x"], X["x"].quantile([0.3, 0.6])) + 1, tmp_path / "model.json"
    first = make(Classifier, objective="binary:logistic").fit(X, y)
    first.save_model(file)
    (loaded := make(Classifier)).load_model(file)
    for parent in (file, loaded):
        child = make(Classifier).fit(X[y < 3], y[y < 3], xgb_model=parent)
        assert child.classes_.tolist() == [1, 2, 3]
        assert np.array_equal(child.predict(X, iteration_range=(0, 5)), first.predict(X))
    assert clone(first).fit(X, y, xgb_model=file).best_iteration == 9
    with pytest.raises(ValueError, match="is not one of the parent's classes"):
        make(Classifier).fit(X, y + 1, xgb_model=file)
    for method in (first.save_model, first.load_model):
        with pytest.raises(ValueError, match="named by a path, not by a int"):
            method(5)
    with pytest.raises(ValueError, match="cannot be written"):
        first.save_model(tmp_path / "absent" / "model.json")
