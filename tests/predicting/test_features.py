"""Every short way from rows to XGBoost gives what the encoder and a fresh model give."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from scipy.sparse import csr_matrix
from sklearn.base import clone

from orchestrator import InputError, Predictor, Regressor
from orchestrator.predicting import plain
from orchestrator.tables.readers import frames
from tests.clusters import notices

_random = np.random.default_rng(0)
X = _random.normal(size=(400, 3)) * 4
Y = X[:, 0] + (X[:, 1] > 0)
FRAME = pd.DataFrame({"a": X[:, 0], "flag": X[:, 1] > 0, "count": X[:, 2].astype(int)})
SURVEYED = {"format": "csv"}
"""Any reading option takes a table in memory the long way."""


def stock_model(path, rows, labels):
    """An estimator with a model of stock XGBoost's, and that."""
    stock = xgboost.XGBRegressor(n_estimators=5)
    stock.fit(rows, labels).save_model(path / "stock.ubj")
    model = Regressor()
    model.load_model(path / "stock.ubj")
    return model, stock


@pytest.fixture(scope="module")
def fit(client, tmp_path_factory):
    def fitted(rows, labels=Y):
        model = Regressor(n_estimators=5, store=tmp_path_factory.mktemp("store"), workers=1)
        model.client = client
        return model.fit(rows, labels)

    return fitted


@pytest.fixture(scope="module")
def of_array(fit):
    return fit(X)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(plain, "_BLOCK_CELLS", 300)


@pytest.mark.parametrize("type", ["f8", "f4", "f2", "i1", "u8", "?"])
def test_plain_numbers_predict_as_encoded_ones(type, of_array):
    rows = abs(X).astype(type) if type == "u8" else X.astype(type)
    if type[0] == "f":
        rows[::5, 0], rows[1::5, 1] = np.nan, -0.0
    run = of_array.run_
    expected = run.predict(rows, **SURVEYED)
    for form in (rows, np.asfortranarray(rows), pd.DataFrame(rows).add_prefix("f")):
        assert run._loaded.reader._plain.takes(form)
        assert run.predict(form).equals(expected)
    stock = run.booster.predict(xgboost.DMatrix(rows.astype("f4")), validate_features=False)
    assert of_array.predict(rows).tobytes() == stock.tobytes()


def test_long_integers_are_rounded_twice_as_in_training(fit):
    rows = np.repeat([[2**60], [2**60 + 2**37]], 200, axis=0)
    model = fit(rows, np.repeat([0.0, 1.0], 200))
    between = np.array([[2**60 + 2**36 + 1]])
    assert between.astype("f4") > between.astype("f8").astype("f4")
    assert model.predict(between) == model.predict(rows[:1]) < model.predict(rows[-1:])


def test_plain_frames_keep_their_refusals(fit):
    run = fit(FRAME).run_
    assert run._loaded.reader._plain.takes(FRAME)
    assert run.predict(FRAME).equals(run.predict(FRAME, **SURVEYED))
    with pytest.raises(InputError, match='"flag": 2 is not 0 or 1'):
        run.predict(FRAME.assign(flag=2))
    least_too_large = 2.0**128 - 2.0**103
    largest = FRAME.assign(a=FRAME["a"].mask(FRAME.index == 300, np.nextafter(least_too_large, 0)))
    assert run.predict(largest).equals(run.predict(largest, **SURVEYED))
    for cell, problem in ((np.inf, "is not finite"), (-least_too_large, "is too large")):
        with pytest.raises(InputError, match=f'row 301, column "a": .* {problem}'):
            run.predict(FRAME.assign(a=FRAME["a"].mask(FRAME.index == 300, cell)))


def test_sparse_rows_predict_as_encoded_ones(fit):
    rows = csr_matrix(np.where(abs(X) > 2, X, 0))
    rows.data[::7], rows.data[1::7] = np.nan, 0
    model = fit(rows)
    assert model.run_._loaded.reader._plain.takes(rows)
    assert model.run_.predict(rows).equals(model.run_.predict(rows, **SURVEYED))
    twice = csr_matrix(([4.0, 4.0], [0, 0], [0, 2]), (1, 3))
    assert model.predict(twice) == model.predict(csr_matrix([[8.0, 0, 0]]))
    assert model.predict(twice) != model.predict(csr_matrix([[4.0, 0, 0]]))


def test_batches_on_threads_keep_their_order_and_their_notice(fit, events, monkeypatch):
    rows = FRAME.assign(side=np.where(X[:, 1] > 0, "up", "down"))[["side", "a"]]
    run = fit(rows).run_
    rows.loc[::100, "side"] = "new"
    whole = run.predict(rows)
    monkeypatch.setattr(frames, "BATCH_CELLS", 100)
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    assert run.predict(rows, progress=events.append).equals(whole)
    assert [text[:23] for text in notices(events)] == ['Column "side": 4 row(s)']
    records = rows.assign(side=rows["side"].mask(rows["side"] == "new")).to_dict("records")
    assert Predictor(run).predict(records).equals(whole)


def test_a_plan_is_not_reused_for_a_vector_whose_positions_have_moved(train):
    spark = Path(__file__).parents[1] / "fixtures" / "spark"
    usual, moved = (pq.read_table(spark / name) for name in ("assembled", "reordered"))
    run = train(usual, "label", features=["features"], rounds=5)
    run.predict(usual)
    assert run.predict(moved).equals(run.predict(spark / "reordered"))
    assert not run.predict(moved).equals(run.predict(moved.replace_schema_metadata()))


def test_a_loaded_model_is_never_stale_or_pickled(of_array, tmp_path):
    model = pickle.loads(pickle.dumps(of_array))
    size, before = len(pickle.dumps(model)), model.predict(X)
    model.run_.predict(X)
    assert len(pickle.dumps(model)) == size
    other, stock = stock_model(tmp_path, X, -Y)
    model.get_booster().load_model(tmp_path / "stock.ubj")
    assert np.array_equal(model.set_params(n_estimators=2).predict(X), before)
    assert not clone(model).__sklearn_is_fitted__()
    model.load_model(tmp_path / "stock.ubj")
    size = len(pickle.dumps(model))
    assert np.array_equal(model.predict(X), stock.predict(X))
    assert len(pickle.dumps(model)) == size
    other.predict(X)
    other.get_booster().load_model(of_array.get_booster().save_raw())
    assert np.array_equal(other.predict(X), stock.predict(X))


def test_a_refit_predicts_with_its_new_model(fit):
    model = fit(X)
    assert np.corrcoef(model.predict(X), Y)[0, 1] > 0.9
    assert np.corrcoef(model.fit(X, -Y).predict(X), Y)[0, 1] < -0.9


def test_threads_share_an_estimator(of_array):
    def predicted(model, stop):
        return model.predict(X[:stop], iteration_range=(0, stop % 5)).tobytes()

    fresh, stops = pickle.loads(pickle.dumps(of_array)), range(1, 60)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda stop: predicted(fresh, stop), stops))
    assert together == [predicted(of_array, stop) for stop in stops]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_predicts_with_the_model_that_its_parent_loaded(of_array):
    expected = of_array.predict(X)
    child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # a hang must not outlive the test
            os._exit(0 if np.array_equal(of_array.predict(X), expected) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
