"""What the ranker adds to XGBoost's: a loaded model's score, and functions that take a query."""

import dask.array
import dask.dataframe
import numpy as np
import pytest
import xgboost
from sklearn.exceptions import NotFittedError

from orchestrator import Ranker
from tests import own_code
from tests.generated import table

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def frame():
    return table(600).assign(qid=np.arange(600) // 40)


def test_a_loaded_model_scores_as_the_fitted_one(make, frame, tmp_path):
    X, y = frame[["x", "shop", "qid"]], frame["grade"]
    with pytest.raises(NotFittedError):
        make(Ranker).score(X, y)
    fitted = make(Ranker, lambdarank_num_pair_per_sample=4, ndcg_exp_gain=False).fit(X, y)
    fitted.save_model(tmp_path / "model.json")
    (loaded := make(Ranker)).load_model(tmp_path / "model.json")
    expected = fitted.evals_result()["train"]["ndcg@4"][-1]
    assert loaded.score(X, y) == fitted.score(X, y) == expected
    lazy = dask.dataframe.from_pandas(frame, npartitions=4)
    assert loaded.score(lazy[list(X)], lazy["grade"]) == expected
    with pytest.raises(ValueError, match=r"map takes labels .*0 or 1"):
        loaded.set_params(eval_metric=["ndcg", "map"]).score(X, y)


def test_a_model_of_stock_xgboost_scores_as_it_does_there(make, frame):
    X, y, qid = frame[["x", "skewed"]].to_numpy(), frame["yes"].to_numpy(), frame["qid"].to_numpy()
    stock = xgboost.XGBRanker(objective="rank:map", n_estimators=30, n_jobs=1).fit(X, y, qid=qid)
    (loaded := make(Ranker)).load_model(stock.get_booster().save_raw())
    expected = stock.get_booster().eval(xgboost.DMatrix(X, y, qid=qid)).rpartition(":")[2]
    assert loaded.score(X, y, qid=qid) == pytest.approx(float(expected), abs=1e-4)
    X, y, qid = (dask.array.from_array(each, chunks=250) for each in (X, y, qid))
    assert loaded.score(X, y, qid=qid) == pytest.approx(float(expected), abs=1e-4)


def test_a_function_takes_one_query_at_a_time(make, frame):
    X, y = frame[["x", "skewed", "qid"]], frame["grade"]
    objective, metric = own_code.softmax_of_query.function, own_code.reciprocal_rank.function
    fitted = make(Ranker, objective=objective, eval_metric=metric).fit(X, y)
    scored = frame.assign(score=fitted.predict(X)).groupby("qid")
    expected = np.mean([metric(rows["grade"], rows["score"]) for _, rows in scored])
    first, *_, last = fitted.evals_result()["train"]["reciprocal_rank"]
    assert first < last == pytest.approx(expected)
