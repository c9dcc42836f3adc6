"""Whole operations on tables that PySpark wrote, against XGBoost on Spark's own arrays."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xgboost

import orchestrator
from orchestrator.errors import InputError
from tests.tables.values.test_lists import EXPECTED, SPARK

ASSEMBLED, HASHED = SPARK / "assembled", SPARK / "hashed"
ROLES = {"id": "id", "weight": "weight"}
PARAMS = {"objective": "reg:squarederror", "n_estimators": 3, "max_depth": 3}


@pytest.fixture(scope="module")
def plain():
    """The assembled table in plain columns, from Spark's toArray, in the order of the ids."""
    frame = pd.read_parquet(ASSEMBLED).sort_values("id", ignore_index=True)
    for name, length in (("features", 7), ("embedding", 3)):
        matrix = np.array([row or [np.nan] * length for row in EXPECTED[name]])
        frame = frame.drop(columns=name).join(pd.DataFrame(matrix).add_prefix(f"{name}_"))
    return frame


def dataset(run):
    return run.manifest.result.inputs.dataset.id


def by_id(predicted):
    return predicted.sort_values("id")["prediction"].to_numpy()


def stock(run, plain):
    return run.booster.predict(xgboost.DMatrix(plain.drop(columns=["id", "label", "weight"])))


def test_a_model_of_vectors_predicts_as_xgboost_on_sparks_arrays(train, plain):
    run = train(ASSEMBLED, "label", params=PARAMS, **ROLES)
    assert run.importance.idxmax() == "features_0"
    np.testing.assert_array_equal(by_id(run.predict(ASSEMBLED)), stock(run, plain))
    assert dataset(train(plain, "label", params=PARAMS, **ROLES)) == dataset(run)


@pytest.mark.thorough
def test_every_form_has_one_id_and_one_prediction(train, replay, plain, tmp_path):
    run, table = train(plain, "label", params=PARAMS, **ROLES), pq.read_table(ASSEMBLED)
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow", chunksize=7)
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(table.to_pandas(), npartitions=3)
    files = (SPARK / "dense", tmp_path / "a.arrow")
    frames = (table, table.to_pandas(), pl.from_arrow(table), dd.read_parquet(ASSEMBLED), lazy)
    for source in (*files, *frames):
        assert dataset(train(source, "label", params=PARAMS, **ROLES)) == dataset(run)
        predicted = run.predict(source, lazy=False)
        np.testing.assert_array_equal(by_id(predicted), stock(run, plain))
    predicted = run.predict(ASSEMBLED, lazy=True).compute()
    np.testing.assert_array_equal(by_id(predicted), stock(run, plain))
    assert replay(run, ASSEMBLED).identical


@pytest.mark.thorough
def test_scoring_and_folds_are_those_of_plain_columns(train, client, store, plain):
    options = {"params": PARAMS, "features": ["features", "visits"], "drop": "features_6", **ROLES}
    same = options | {"features": [*(f"features_{at}" for at in range(6)), "visits"], "drop": []}
    ours = train(ASSEMBLED, "label", holdouts={"all": SPARK / "dense"}, watch=["all"], **options)
    theirs = train(plain, "label", holdouts={"all": plain}, watch=["all"], **same)
    assert ours.metrics == theirs.metrics
    assert ours.summary()["overlap"] == theirs.summary()["overlap"]
    scores = ours.evaluate(ASSEMBLED, client=client)
    assert scores.metrics == theirs.evaluate(plain, client=client).metrics
    where = {"client": client, "store": store, "workers": 1, "folds": 2, "progress": False}
    folds = orchestrator.cv(ASSEMBLED, "label", **options, **where)
    expected = orchestrator.cv(plain, "label", **same, **where)
    np.testing.assert_array_equal(by_id(folds.predictions), by_id(expected.predictions))


@pytest.mark.thorough
def test_stored_datasets_and_parents_take_whole_columns(train):
    options = {"params": PARAMS, "features": "embedding", "drop": "embedding_1"}
    run = train(ASSEMBLED, "label", **options)
    stored = {"data": {"dataset": dataset(run), "label": "label"}}
    assert train(workflow=stored, **options).digest == run.digest
    with pytest.raises(InputError, match=r"data\.drop differs"):
        train(workflow=stored, params=PARAMS, drop="embedding")
    assert dataset(train(SPARK / "dense", "label", parent=run, **options)) == dataset(run)
    longer = pd.DataFrame({"embedding": [[1, 2, 3, 4]] * 2, "label": [0, 1]})
    with pytest.raises(InputError, match="has length 4, unlike the parent's"):
        train(longer, "label", params=PARAMS, parent=run)


@pytest.mark.thorough
def test_a_wide_vector_is_xgboosts_with_zero_for_missing(train, replay, client):
    options = {"features": ["buckets", "visits"], "id": "id", "params": PARAMS}
    run = train(HASHED, "label", holdouts={"all": HASHED}, watch=["all"], **options)
    frame = pd.read_parquet(HASHED).sort_values("id")
    matrix = np.full((120, 5001), np.nan, np.float32)
    for row, entries in zip(matrix, EXPECTED["buckets"], strict=True):
        row[list(map(int, entries))] = list(entries.values())
    matrix[:, -1] = frame["visits"]
    expected = run.booster.predict(xgboost.DMatrix(matrix), validate_features=False)
    assert {name[0] for name in run.importance.nlargest(2).index} == {"f", "v"}  # both matter
    for source in (HASHED, dd.read_parquet(HASHED)):
        np.testing.assert_array_equal(by_id(run.predict(source, lazy=False)), expected)
    error = np.sqrt(np.mean((expected - frame["label"]) ** 2))
    assert run.evaluate(frame, client=client).metrics["rmse"] == pytest.approx(error)
    assert run.summary()["overlap"]["all"]
    assert replay(run, frame[::-1]).identical


@pytest.mark.thorough
def test_estimators_take_lists_and_vectors(client, store, plain):
    frame = pd.read_parquet(ASSEMBLED).sort_values("id")
    X, columns = frame[["features", "embedding"]], plain.filter(regex="features|embedding")
    model = orchestrator.Regressor(n_estimators=3, store=store, workers=1)
    model.client = client
    model.fit(X, frame["label"], eval_set=[(X, frame["label"])])
    expected = model.get_booster().predict(xgboost.DMatrix(columns))
    np.testing.assert_array_equal(model.predict(X), expected)
    assert len(model.feature_importances_) == 10
    lazy = dd.read_parquet(ASSEMBLED)
    model.fit(lazy[["features", "embedding"]], lazy["label"])
    found = model.predict(lazy[["features", "embedding"]]).compute()
    np.testing.assert_array_equal(found[np.argsort(lazy["id"].compute())], expected)


@pytest.mark.thorough
def test_lists_that_dask_turned_into_text_are_named(train):
    frame = pd.DataFrame({"e": [np.array([at, 0.5]) for at in range(8)], "y": range(8)})
    lazy = dd.from_pandas(frame, npartitions=2)
    with pytest.raises(InputError, match=r"convert-string.* categorical="):
        train(lazy, "y", params=PARAMS)
    assert train(lazy, "y", categorical=["e"], params=PARAMS).booster.feature_names == ["e"]
    with pytest.raises(InputError, match="convert-string"):
        train(frame, "y", params=PARAMS).predict(lazy, lazy=False)
