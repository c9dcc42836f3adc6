"""Every type and role of column, with every task, through every way out."""

import json
import os
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xgboost
from pandas.testing import assert_frame_equal
from scipy.special import expit, softmax

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import orchestrator
from tests.serving import COLUMNS, OPTIONS, as_feed, as_json, typed

pytestmark = [pytest.mark.thorough, pytest.mark.filterwarnings("ignore")]

PRIORS = [f"prior{n}" for n in range(6)]
TASKS = {
    "reg:squarederror": {"label": "value", "base_margin": "prior0", "weight": "weight"},
    "count:poisson": {"label": "claims", "exposure": "years", "keep": "query"},
    "binary:logistic": {"label": "answer", "partition_by": "truth"},
    "binary:hinge": {"label": "truth"},
    "multi:softmax": {"label": "grade"},
    "multi:softprob": {"label": "grade", "base_margin": PRIORS},
    "rank:ndcg": {"label": "grade", "group": "query"},
    "survival:aft": {"label": ["lower", "upper"]},
    "reg:quantileerror": {
        "label": "value",
        "base_margin": PRIORS[:2],
        "params": {"quantile_alpha": [0.45, 0.55]},
    },
}
ON_ALL_VERSIONS = ("count:poisson", "reg:quantileerror")
CASES = [pytest.param(n, marks=[pytest.mark.extras] * (n in ON_ALL_VERSIONS)) for n in TASKS]


def by_hand(run, rows, task):
    """Return stock XGBoost's margins and predictions, for rows that pandas alone has encoded."""
    day, columns = pd.Timedelta(days=1), {}
    words = dict(run.booster.get_categories(export_to_arrow=True).to_arrow())
    for name in COLUMNS[:-1]:
        column = rows[name]
        if words[name]:
            text = column.astype("string").str.normalize("NFC")
            column = text.map({word: at for at, word in enumerate(words[name].to_pylist())})
        elif name in ("moment", "zoned", "day"):
            column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")) / day
        columns[name] = (column / day if name == "wait" else column).astype(float)
    features = np.c_[pd.DataFrame(columns).replace(-999, np.nan), np.stack(rows["emb"])]
    offset = rows[task["base_margin"]].to_numpy() if "base_margin" in task else None
    if "exposure" in task:
        start = run.manifest.result.model.start_margin[0]
        offset = start + np.log(rows["years"].to_numpy("float32").astype(float))
    matrix = xgboost.DMatrix(features, base_margin=offset)
    options = {"strict_shape": True, "validate_features": False}
    return [run.booster.predict(matrix, output_margin=raw, **options) for raw in (True, False)]


@pytest.mark.parametrize("objective", CASES)
def test_every_way_out_gives_the_same_predictions(objective, train, tmp_path, monkeypatch):
    import mlflow.pyfunc
    import onnxruntime

    from orchestrator.api import mlflow_logging

    task, rows = TASKS[objective], typed(200, seed=1)
    params = {"objective": objective, "max_depth": 7, "min_child_weight": 0}
    settings = OPTIONS | task | {"params": params | task.get("params", {})}
    run = train(typed(1_500), rounds=8, **settings)
    assert set(run.importance[run.importance > 0].index) >= set(COLUMNS) - {"nothing", "emb"}
    expected = run.predict(rows)
    renumbered = expected.reset_index(drop=True)

    margins, values = by_hand(run, rows, task)
    assert np.array_equal(run.predict(rows, output="margin").drop(columns="ticket"), margins)
    if objective.startswith("multi"):
        assert np.array_equal(expected["prediction"], margins.argmax(axis=1) + 3)
        assert np.allclose(expected.filter(like="probability"), softmax(margins, axis=1))
    elif objective == "binary:logistic":
        assert np.allclose(expected["probability_on time"], expit(margins[:, 0]))
    elif objective == "reg:quantileerror":  # which XGBoost sorts only from 3.4 on
        assert np.array_equal(expected.filter(like="prediction"), np.sort(values))
    else:
        assert np.array_equal(expected.filter(like="prediction"), values)

    rows.to_parquet(tmp_path / "in.parquet", index=False)
    run.predict_to(tmp_path / "in.parquet", out := tmp_path / "out.parquet")
    assert_frame_equal(pd.read_parquet(out), renumbered, check_exact=True)
    assert pq.read_metadata(out).metadata[b"orchestrator.model"].decode() == run.digest
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = run.predict(dd.from_pandas(rows, npartitions=2, sort=False))
        assert_frame_equal(lazy.compute(scheduler="sync"), expected, check_exact=True)

    run.save(tmp_path / "run")
    predictor, text = orchestrator.Predictor(tmp_path / "run"), as_json(rows)
    assert_frame_equal(predictor.predict(rows), expected, check_exact=True)
    assert_frame_equal(predictor.predict(text), renumbered, check_exact=True)
    singly = pd.concat(map(predictor.predict, json.loads(text)[:10]), ignore_index=True)
    assert_frame_equal(singly, renumbered[:10], check_exact=True)

    monkeypatch.chdir(tmp_path)  # some releases of MLflow leave a database there
    monkeypatch.setattr(sys, "path", [*sys.path])
    mlflow_logging.save_model(run._bundle, tmp_path / "model")
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path / "model"), suppress_warnings=True)
    assert_frame_equal(pyfunc.predict(rows.reset_index(drop=True)), renumbered, check_exact=True)
    assert pyfunc.metadata.get_output_schema().input_names() == list(expected)

    done = orchestrator.export(run, tmp_path / "model.onnx")
    assert (done.stored_rows, done.model) == (1_500, run.digest)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    assert names == list(expected)[1:]
    for name, found in zip(names, session.run(None, as_feed(rows, session)), strict=True):
        if found.dtype == np.float32:
            assert np.allclose(found, expected[name], rtol=1e-5, atol=1e-5)
        else:
            assert found.tolist() == expected[name].tolist()
