import pickle

import dask.array
import dask.dataframe
import numpy as np
import pytest
import xgboost
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from orchestrator import Classifier, Regressor
from tests import own_code
from tests.generated import FEATURES, table

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "bins are chosen without the weights",
    "check_sample_weight_equivalence_on_sparse_data": "it mixes sparse and dense input",
}


@pytest.fixture
def make(client, store):
    def made(kind, **params):
        estimator = kind(**{"n_estimators": 5, "store": store, "workers": 1} | params)
        estimator.client = client
        return estimator

    return made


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


def test_in_a_pipeline_under_a_grid_search(make, frame):
    X, y = frame[["x", "skewed"]], frame["yes"]
    pipeline = make_pipeline(StandardScaler(), make(Classifier))
    grid = GridSearchCV(
        pipeline, {"classifier__learning_rate": [0.0, 0.3]}, cv=2, scoring="roc_auc"
    ).fit(X, y)
    assert grid.best_params_ == {"classifier__learning_rate": 0.3}
    assert grid.best_estimator_[-1].run_.manifest.result.inputs.recipe.params["eta"] == 0.3


@pytest.mark.parametrize("collection", ["frame", "array"])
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
    with pytest.raises(ValueError, match="missing=0 applies to the label too"):
        make(Classifier, missing=0).fit(X, y)
