import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from pandas.testing import assert_frame_equal

import orchestrator
from orchestrator import InputError, Predictor
from tests.serving import OPTIONS, as_json, typed

MODELS = Path(__file__).parents[1] / "fixtures" / "models" / "xgboost-3.2.0"
ROWS = typed(300, seed=1)
RECORDS = json.loads(as_json(ROWS))


def assert_same(found, expected):
    assert_frame_equal(found, expected.reset_index(drop=True), check_exact=True)


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    options = OPTIONS | {"exposure": "years", "params": {"objective": "count:poisson"}}
    place = {"client": client, "workers": 1, "store": tmp_path_factory.mktemp("store")}
    return orchestrator.train(typed(500), "claims", rounds=5, progress=False, **options, **place)


@pytest.fixture(scope="module")
def predictor(run):
    return Predictor(run)


def test_every_form_of_rows_gives_what_predict_does(predictor, run):
    expected = run.predict(ROWS)
    assert_frame_equal(predictor.predict(ROWS), expected, check_exact=True)
    columns = {name: [row[name] for row in RECORDS] for name in RECORDS[0]}
    table = pa.Table.from_pandas(ROWS)
    texts = [json.dumps(RECORDS), json.dumps(columns).encode()]
    for given in (RECORDS, columns, *texts, dict(ROWS.items()), table, pl.from_arrow(table)):
        assert_same(predictor.predict(given), expected)
    assert_same(predictor.predict(ROWS.iloc[0]), expected[:1])
    assert list(predictor.predict([])) == list(predictor.predict(ROWS[:0])) == list(expected)


def test_a_row_alone_is_as_among_others_in_any_thread(predictor, run):
    with ThreadPoolExecutor(4) as threads:
        singly = list(threads.map(predictor.predict, RECORDS[:40]))
    assert_same(pd.concat(singly, ignore_index=True), run.predict(ROWS)[:40])


def test_a_key_that_some_rows_lack_is_missing(predictor):
    without_nulls = [{k: v for k, v in row.items() if v is not None} for row in RECORDS[:50]]
    without_nulls[0] = RECORDS[0]
    assert_same(predictor.predict(without_nulls), predictor.predict(RECORDS[:50]))


@pytest.mark.parametrize("output", ["margin", "contributions", "leaves"])
def test_other_outputs_and_rounds_survive_a_pickle(output, run):
    wanted = {"output": output, "iteration_range": (1, 3)}
    again = pickle.loads(pickle.dumps(Predictor(run, **wanted)))
    assert_same(again.predict(RECORDS[:9]), run.predict(ROWS[:9], **wanted))


def test_an_unseen_category_is_logged(predictor, caplog):
    predictor.predict(RECORDS[0] | {"word": "100%s new"})
    assert 'Column "word": 1 row(s) have a category that training did not see' in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"narrow": float("inf")}, 'row 2, column "narrow": inf is not finite'),
        ({"narrow": "many"}, 'row 2, column "narrow": "many" is not a number'),
        ({"whole": 10**30}, 'column "whole" holds values of no single type'),
        ({"day": "soon"}, 'row 2, column "day": "soon" is not a date'),
        ({"years": None}, 'row 2, column "years": the exposure is missing'),
        ({"years": 0}, "the exposure 0 is not above 0"),
        ({"emb": [1.0]}, 'row 2, column "emb": the list has length 1'),
    ],
)
def test_a_bad_cell_is_named(change, message, predictor):
    sound = RECORDS[0] | {"narrow": 0.5}
    predictor.predict([sound, sound])  # so that a plan for this shape is kept
    with pytest.raises(InputError, match=message):
        predictor.predict([sound, sound | change])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({k.replace("real", "reel"): v for k, v in RECORDS[0].items()}, 'Did you mean "reel"'),
        (RECORDS[0] | {"real": [1, 2]}, 'column "real" is of type list'),
        (RECORDS[0] | {"real": {"a": 1}}, 'column "real" is of type struct'),
        ({"real": [1, 2], "whole": [1]}, "the columns differ in length"),
        ({}, "has no column"),
        ("new.csv", "is not JSON"),
        (b"\xff", "is not JSON"),
        ("3", "should be a JSON object"),
        ([[1, 2]], "row 1: a row should map column names to values"),
        (None, "not a NoneType"),
        (dd.from_pandas(ROWS[["real"]]), "For Dask data, use run.predict"),
    ],
)
def test_a_bad_request_is_refused(rows, message, predictor):
    with pytest.raises(InputError, match=message):
        predictor.predict(rows)


def test_a_list_that_is_the_only_feature_can_be_a_row_or_a_column(train):
    run = train(typed(200), "value", features=["emb"], rounds=2)
    expected, predictor = run.predict(ROWS[:2]), Predictor(run)
    assert_same(predictor.predict({"emb": list(ROWS["emb"][:2])}), expected)
    assert_same(predictor.predict({"emb": ROWS["emb"].iloc[0]}), expected[:1])


def test_sparse_rows_name_the_features_that_they_have(train):
    matrix = scipy.sparse.random(200, 6, 0.5, "csr", random_state=0)
    run = train(matrix, np.asarray(matrix.sum(axis=1)).ravel(), rounds=3)
    rows = [{f"f{at}": v for at, v in zip(r.indices, r.data, strict=True)} for r in matrix]
    predictor = Predictor(run)
    assert_same(predictor.predict(matrix), run.predict(matrix))
    assert_same(predictor.predict(rows), run.predict(matrix))
    for row, message in (({"f6": 1}, "f0 to f5"), ({"x": 1}, "f0 to f5"), ({"f1": "a"}, "number")):
        with pytest.raises(InputError, match=message):
            predictor.predict(row)


@pytest.mark.thorough
def test_it_imports_neither_dask_nor_numba():
    script = f"""
import sys, pandas, orchestrator
rows = pandas.read_csv({str(MODELS.parents[1] / "format-1" / "rows.csv")!r})
for kind in ("poisson", "softmax", "logitraw"):
    predictor = orchestrator.Predictor({str(MODELS)!r} + "/" + kind)
    assert len(predictor.predict(rows)) == len(predictor.predict(rows.to_json(orient="records")))
heavy = {{"dask", "distributed", "numba", "zarr", "duckdb", "pyarrow.csv"}}
print(sorted(heavy & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
