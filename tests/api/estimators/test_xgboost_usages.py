"""Each use of an estimator in XGBoost 3.4's Dask tests and demos, with our class in its place.

The data and the checks are our own. docs/python.md lists the one use that does not work.
"""

import asyncio
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
import xgboost.dask
from distributed import Client
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import hinge_loss
from xgboost.callback import TrainingCheckPoint

from orchestrator import Classifier, Ranker, Regressor, RFClassifier, RFRegressor
from tests.clusters import local_cluster

pytestmark = pytest.mark.thorough

ROWS, random = 600, np.random.default_rng(0)
X = random.integers(0, 10, (ROWS, 4)).astype(float)  # so few values that all bins are alike
VALUE = X @ [1, -0.5, 0.3, 0] + random.normal(size=ROWS)
YES, KIND = (VALUE > 3).astype(int), np.digitize(VALUE, [2, 5])
WEIGHT, QUERY = random.uniform(0.5, 2, ROWS), np.arange(ROWS) // 30


def arrays(*values):
    return [da.from_array(each, (200, -1)[: each.ndim]) for each in values]


def frames(*values):
    return [dd.from_array(each, 200) for each in values]


@pytest.fixture(autouse=True)
def _on_the_cluster(client):
    with client.as_current():
        yield


def same(one, other):
    return np.array_equal(np.asarray(one), np.asarray(other))


def curve(model, metric, name="validation_0"):
    return model.evals_result()[name][metric]


def config(model):
    return json.loads(model.get_booster().save_config())["learner"]


def test_the_regression_demo(make):
    model, (dX, dy) = make(Regressor, verbosity=1), arrays(X, VALUE)
    model.set_params(tree_method="hist").fit(dX, dy, eval_set=[(dX, dy)])
    predicted = model.predict(dX)
    assert (type(predicted), predicted.shape) == (da.Array, (ROWS,))
    assert same(predicted, model.get_booster().inplace_predict(X))


def test_the_ranking_demo(make):
    table = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")).assign(y=KIND, qid=QUERY), 3)
    features = table[list("abcd")]
    model = make(Ranker, allow_group_split=False)
    model.fit(
        features, table.y, qid=table.qid, eval_set=[(features, table.y)], eval_qid=[table.qid]
    )
    assert np.corrcoef(model.predict(features).compute(), KIND)[0, 1] > 0.8


def test_ranking_with_whole_queries(make):
    (dX, dy, qid), model = (
        frames(X, KIND, QUERY),
        make(Ranker, objective="rank:pairwise", workers=2),
    )
    model.fit(dX, dy, qid=qid, eval_set=[(dX, dy)] * 2, eval_qid=[qid] * 2, verbose=True)
    assert model.n_features_in_ == 4
    assert curve(model, "ndcg@32") == curve(model, "ndcg@32", "validation_1")
    assert curve(model, "ndcg@32")[-1] > 0.95


def test_ranking_with_early_stopping(make):
    dX, dy, qid = frames(X, KIND, QUERY.astype(np.uint32))
    options = {"eval_metric": ["ndcg"], "early_stopping_rounds": 2, "allow_group_split": True}
    model = make(Ranker, n_estimators=2500, learning_rate=0.5, **options)
    model.fit(dX, dy, qid=qid, eval_set=[(dX, dy)], eval_qid=[qid])
    assert model.best_score > 0.98
    assert model.best_iteration < 200


def test_a_classifiers_intercept(make):
    stock = xgboost.XGBClassifier(n_estimators=1).fit(X, YES)
    assert make(Classifier).fit(*arrays(X, YES)).intercept_ == pytest.approx(stock.intercept_)


def test_a_regressors_intercept(make):
    stock = xgboost.XGBRegressor(n_estimators=1).fit(X, VALUE)
    assert make(Regressor).fit(*arrays(X, VALUE)).intercept_ == pytest.approx(stock.intercept_)


def test_missing_values_in_only_one_partition(make):
    table, y = pd.DataFrame(X).mask(np.arange(ROWS)[:, None] < np.full(4, 9)), pd.Series(YES)
    lazy = make(Classifier, workers=2).fit(dd.from_pandas(table, 2), dd.from_pandas(y, 2))
    assert lazy.run_.digest == make(Classifier).fit(table, y).run_.digest


def test_classes_from_an_array_a_series_and_a_frame(make):
    for dX, dy in (
        arrays(X, YES),
        frames(X, YES),
        frames(X, YES[:, None]),
        arrays(X, YES[:, None]),
    ):
        classes = make(Classifier).fit(dX, dy).classes_
        assert (type(classes), classes.tolist()) == (np.ndarray, [0, 1])


def test_sparse_blocks(make):
    dense, dy = arrays(X + 1, KIND)
    sparse = dense.map_blocks(scipy.sparse.csr_matrix)
    one, other = (make(Classifier).fit(dX, dy, eval_set=[(dX, dy)]) for dX in (dense, sparse))
    assert curve(other, "mlogloss") == pytest.approx(curve(one, "mlogloss"))
    assert same(other.predict(sparse), one.predict(dense))


def test_categories(make, client):
    table = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")).astype(int).astype(str), 3)
    table, (dy,) = table.categorize(), frames(VALUE)
    for method in ("hist", "approx"):
        model = make(Regressor, tree_method=method, max_cat_to_onehot=9999)
        booster = model.fit(table, dy, eval_set=[(table, dy)]).get_booster()
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"][
            "trees"
        ]
        assert set(trees[-1]["categories_sizes"]) == {1}
        assert same(booster.inplace_predict(table.compute()), model.predict(table))
    with pytest.raises(ValueError, match="exact does not run on a cluster"):
        make(Regressor, tree_method="exact").fit(table, dy)


def test_feature_types(make):
    types = ["c", "q", "c", "q"]
    model = make(Regressor, feature_types=types).fit(*arrays(X, VALUE))
    assert model.get_booster().feature_types == ["c", "float", "c", "float"]
    assert model.score(X, VALUE) > 0.7


def test_boosting_from_margins_of_several_classes(make, client):
    dX, dy = frames(X, KIND)
    booster = make(Classifier, n_estimators=2).fit(dX, dy).get_booster()
    margin = xgboost.dask.inplace_predict(client, booster, dX, predict_type="margin")
    rest = make(Classifier, n_estimators=2)
    rest.fit(dX, dy, base_margin=margin, eval_set=[(dX, dy)], base_margin_eval_set=[margin])
    whole = make(Classifier, n_estimators=4).fit(dX, dy).predict(X, output_margin=True)
    found = rest.predict(dX, base_margin=margin, output_margin=True).compute()
    assert found == pytest.approx(whole, abs=1e-4)


def test_boosting_from_margins(make, client):
    dX, dy = client.persist(frames(X, YES))
    first, scored = make(Classifier, n_estimators=2), {"eval_set": [(dX, dy)]}
    margin = first.fit(dX, dy, **scored).predict(dX, output_margin=True)
    rest = make(Classifier, n_estimators=2)
    rest.fit(dX, dy, base_margin=margin, base_margin_eval_set=[margin], **scored)
    whole = curve(make(Classifier, n_estimators=4).fit(dX, dy, **scored), "logloss")
    assert curve(first, "logloss") + curve(rest, "logloss") == pytest.approx(whole, rel=1e-4)
    with pytest.raises(ValueError, match="base_margin_eval_set"):
        rest.fit(dX, dy, base_margin=margin, **scored)
    without = rest.fit(dX, dy, base_margin=margin, base_margin_eval_set=[margin * 0], **scored)
    assert all(np.less(whole[2:], curve(without, "logloss")))


def test_margins_only_when_predicting(make, client):
    dX, dy = frames(X, VALUE)
    model = make(Regressor).fit(dX, dy)
    stock = xgboost.dask.inplace_predict(client, model.get_booster(), dX, base_margin=dy)
    assert same(model.predict(dX, base_margin=dy).compute(), stock.compute())


def test_zero_as_missing_in_regression(make):
    model = make(Regressor, missing=0.0).fit(*arrays(X, KIND), eval_set=[arrays(X, KIND)])
    stock = model.get_booster().predict(xgboost.DMatrix(X, missing=0.0))
    assert same(model.predict(arrays(X)[0]), stock)


def test_zero_as_missing_in_classification(make):
    model = make(Classifier, missing=0.0).fit(*arrays(X, KIND), eval_set=[arrays(X, KIND)])
    stock = model.get_booster().predict(xgboost.DMatrix(X, missing=0.0))
    assert same(model.predict_proba(arrays(X)[0]), stock)
    assert model.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("kind", "rounds"), [(Regressor, 2), (RFRegressor, 1)])
def test_a_regressor_with_weights(kind, rounds, make):
    model, (dX, dy, weight) = make(kind, n_estimators=2), arrays(X, VALUE, WEIGHT)
    model.fit(dX, dy, sample_weight=weight, eval_set=[(dX, dy)])
    assert is_regressor(model)
    assert (len(curve(model, "rmse")), len(model.get_booster().get_dump())) == (rounds, 2)
    errors = model.predict(dX).compute() - VALUE
    assert curve(model, "rmse")[-1] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)


@pytest.mark.parametrize(("kind", "rounds"), [(Classifier, 2), (RFClassifier, 1)])
def test_a_classifier_with_weights(kind, rounds, make):
    model, (dX, dy, weight) = (
        make(kind, n_estimators=2, eval_metric="merror"),
        arrays(X, KIND, WEIGHT),
    )
    model.fit(dX, dy, sample_weight=weight, eval_set=[(dX, dy)])
    assert (is_classifier(model), model.n_classes_, len(curve(model, "merror"))) == (
        True,
        3,
        rounds,
    )
    assert (
        int(config(model)["gradient_booster"]["gbtree_model_param"]["num_parallel_tree"])
        == 2 // rounds
    )
    assert model.predict_proba(dX).shape == (ROWS, 3)
    assert same(model.predict_proba(dX), model.get_booster().inplace_predict(X))
    assert same(model.predict(dX.to_dask_dataframe()).compute(), model.predict(dX))


def test_auc_on_fewer_rows_than_workers(make):
    model = make(Classifier, eval_metric=["auc", "aucpr"], workers=3)
    pair = [YES.argmin(), YES.argmax()]
    model.fit(*frames(X, YES), eval_set=[frames(X[pair], YES[pair])])
    assert curve(model, "auc")[-1] == 1


def test_auc(make):
    held, options = (X[:200], YES[:200]), {"n_estimators": 2, "eval_metric": "auc"}
    stock = xgboost.XGBClassifier(**options).fit(X, YES, eval_set=[held], verbose=False)
    model = make(Classifier, **options).fit(*frames(X, YES), eval_set=[frames(*held)])
    assert curve(model, "auc") == pytest.approx(curve(stock, "auc"))


@pytest.mark.parametrize(("kind", "y"), [(Regressor, VALUE), (Classifier, KIND)])
def test_an_asynchronous_client(kind, y, client, store, make):
    async def predicted():
        address = client.scheduler.address
        async with Client(address, asynchronous=True, set_as_default=False) as own:
            model, (dX, dy) = await kind(n_estimators=5, store=store), arrays(X, y)
            model.client = own
            await model.fit(dX, dy, eval_set=[(dX, dy)])
            return await own.compute(await model.predict(dX))

    assert same(asyncio.run(predicted()), make(kind).fit(X, y).predict(X))


def test_leaves(make):
    dX, dy = frames(X, KIND)
    for booster in ("gbtree", "dart"):
        model = make(Classifier, n_estimators=2, num_parallel_tree=2, booster=booster).fit(dX, dy)
        stock = model.get_booster().predict(xgboost.DMatrix(dX.compute()), pred_leaf=True)
        assert same(model.apply(dX).compute(), stock)
        assert stock.shape == (ROWS, 2 * 3 * 2)


@pytest.fixture(scope="module")
def two_workers():
    """A cluster of its own: a task that trains leaves a client behind in its worker."""
    with local_cluster(2) as own:
        yield own


def rounds_of_a_submitted_fit(client, store, rounds):
    model = Classifier(n_estimators=rounds, store=store)
    future = client.submit(model.fit, *frames(X, KIND), pure=False)
    return future.result(timeout=120).get_booster().num_boosted_rounds()


def test_a_fit_submitted_to_each_worker(two_workers, store):
    with ThreadPoolExecutor() as pool:
        found = pool.map(rounds_of_a_submitted_fit, [two_workers] * 2, [store] * 2, [1, 2])
    assert list(found) == [1, 2]


def test_fits_submitted_by_several_clients(two_workers, store):
    with Client(two_workers.cluster, set_as_default=False) as other:
        with ThreadPoolExecutor() as pool:
            found = pool.map(rounds_of_a_submitted_fit, [two_workers, other], [store] * 2, [1, 2])
        assert list(found) == [1, 2]


def test_feature_weights(make):
    weights = da.from_array(np.array([0.0, 1, 1, 0]))
    model = make(Regressor, colsample_bynode=0.5, tree_method="approx", feature_weights=weights)
    assert set(model.fit(*arrays(X, VALUE)).get_booster().get_score()) == {"f1", "f2"}


def squared(y_true, y_pred, sample_weight=None):
    return y_pred - y_true, np.ones(len(y_true))


def test_an_objective_of_your_own(make):
    dX, dy, weight = arrays(X, VALUE, WEIGHT)
    arguments = {
        "sample_weight": weight,
        "eval_set": [(dX, dy)],
        "sample_weight_eval_set": [weight],
    }
    own, usual = (make(Regressor, objective=f).fit(dX, dy, **arguments) for f in (squared, None))
    assert curve(own, "rmse") == curve(usual, "rmse")


def test_a_metric_of_scikit_learn_beside_a_name(make):
    dX, dy = arrays(X, YES)
    model = make(Classifier, eval_metric=["logloss", hinge_loss]).fit(dX, dy, eval_set=[(dX, dy)])
    expected = hinge_loss(YES, model.predict_proba(X)[:, 1])
    assert curve(model, "hinge_loss")[-1] == pytest.approx(expected, rel=1e-5)
    assert len(curve(model, "logloss")) == 5


def test_shap_values_from_the_booster(make, client):
    dX, dy = arrays(X, YES)
    model = make(Classifier).fit(dX, dy)
    shap = xgboost.dask.predict(client, model.get_booster(), dX, pred_contribs=True).compute()
    assert shap.sum(axis=1) == pytest.approx(model.predict(X, output_margin=True), abs=1e-5)


def test_pickling_saving_and_loading(make, tmp_path):
    dX, dy = arrays(X, KIND)
    model = make(Classifier).fit(dX, dy)
    model.save_model(path := tmp_path / "model.json")
    loaded, stock = Classifier(), xgboost.XGBClassifier()
    loaded.load_model(path)
    stock.load_model(path)
    for other, rows in ((pickle.loads(pickle.dumps(model)), dX), (loaded, dX), (stock, X)):
        assert (other.n_classes_, other.classes_.tolist()) == (3, [0, 1, 2])
        assert same(other.predict_proba(rows), model.predict_proba(X))
        assert same(other.predict(rows), model.predict(X))


def wrong_rows(y_true, y_score):
    return np.sum((y_score > 0.5) != y_true)


@pytest.mark.parametrize("metric", ["error", wrong_rows])
def test_early_stopping(metric, make):
    options = {"n_estimators": 1000, "early_stopping_rounds": 3, "eval_metric": metric}
    rows, held = (X[200:], YES[200:]), (X[:200], YES[:200])
    stock = xgboost.XGBClassifier(**options).fit(*rows, eval_set=[held], verbose=False)
    booster = (
        make(Classifier, **options).fit(*arrays(*rows), eval_set=[arrays(*held)]).get_booster()
    )
    assert booster.best_iteration == stock.best_iteration == booster.num_boosted_rounds() - 1
    assert booster.best_score == pytest.approx(stock.best_score)


def test_a_checkpoint_callback_is_refused(make, tmp_path):
    with pytest.raises(ValueError, match="Checkpoints go into the store"):
        make(Classifier, callbacks=[TrainingCheckPoint(tmp_path)]).fit(*arrays(X, YES))


@pytest.mark.parametrize("lazy", [arrays, frames])
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_regression_with_several_labels(make, lazy, strategy):
    y = np.c_[VALUE, X[:, 0] * X[:, 1]]
    features, labels = lazy(X, y)
    model = make(Regressor, multi_strategy=strategy)
    model.fit(features, labels, eval_set=[(features, labels)])
    stock = xgboost.XGBRegressor(n_estimators=5, multi_strategy=strategy).fit(X, y)
    np.testing.assert_allclose(model.predict(features), stock.predict(X), atol=1e-3)
    assert model.score(features, labels) == pytest.approx(stock.score(X, y))
    assert curve(model, "rmse")[-1] == pytest.approx(np.mean((stock.predict(X) - y) ** 2) ** 0.5)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_classification_with_several_labels(make, strategy):
    y = np.c_[YES, X[:, :2] > 4]
    features, labels = arrays(X, y)
    model = make(Classifier, multi_strategy=strategy).fit(features, labels)
    stock = xgboost.XGBClassifier(n_estimators=5, multi_strategy=strategy).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(features), stock.predict_proba(X), atol=1e-4)
    assert same(model.predict(features), stock.predict(X))
    assert same(model.classes_, stock.classes_)
    assert model.score(features, labels) == pytest.approx(stock.score(X, y))
