"""What MLflow's scoring server makes of each form of request, and where a run is logged."""

import os
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

from orchestrator.api import mlflow_logging
from tests.serving import post

pytestmark = [pytest.mark.thorough, pytest.mark.extras, pytest.mark.filterwarnings("ignore")]
BIG = 2**60
COLUMNS = {
    "id": [BIG + 1, BIG + 3, None],
    "x": [0.5, None, 2],
    "account": [BIG + 1, None, BIG + 2],
    "zip": ["02134", "2134", None],
    "country": ["NA", None, "None"],
    "when": ["2024-01-01T09:00:00+09:00", None, "2024-01-01T02:00:00Z"],
    "wait": ["PT1H", "PT2H", None],
}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
SPLIT = {"columns": list(COLUMNS), "data": [list(row.values()) for row in RECORDS]}


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.chdir(tmp_path)  # some releases of MLflow leave a database there
    monkeypatch.setattr(sys, "path", [*sys.path])

    def load(run):
        mlflow_logging.save_model(run._bundle, tmp_path / "model")
        return mlflow.pyfunc.load_model(str(tmp_path / "model"), suppress_warnings=True)

    return load


def test_every_form_of_request_arrives_intact(train, loaded):
    from mlflow import MlflowException

    typed = pa.table(COLUMNS).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    typed["when"] = pd.to_datetime(typed["when"], utc=True)
    typed["wait"] = pd.to_timedelta(typed["wait"])
    picks = np.random.default_rng(0).integers(3, size=(len(COLUMNS), 600))
    rows = pd.DataFrame({n: typed[n].array.take(at) for n, at in zip(COLUMNS, picks, strict=True)})
    rows = rows.assign(y=(picks[1:] ** 2).sum(axis=0) / 3)
    run = train(rows, "y", id="id", categorical=["account", "zip"], rounds=12)
    assert (run.importance > 0).all()
    values = run.predict(typed)["prediction"].tolist()
    expected = [{"id": id, "prediction": v} for id, v in zip(COLUMNS["id"], values, strict=True)]
    model = loaded(run)

    sparing = [{name: cell for name, cell in row.items() if cell is not None} for row in RECORDS]
    bodies = [{"dataframe_split": SPLIT}, {"inputs": COLUMNS}]
    for form in ("dataframe_records", "inputs", "instances"):
        bodies += {form: RECORDS}, {form: sparing}
    for body in bodies:
        assert post(model, body) == expected, body
    text = pd.DataFrame(COLUMNS, dtype=object).to_csv(index=False)
    assert post(model, text, "text/csv") == expected
    for given in (typed, RECORDS, COLUMNS):
        assert model.predict(given)["prediction"].tolist() == values
        assert model.predict(given)["id"].tolist()[:2] == COLUMNS["id"][:2]

    with pytest.raises(MlflowException, match="row 4 has 2 cell"):
        post(model, f"{text}1,2\n", "text/csv")
    with pytest.raises(MlflowException, match="has no time zone"):
        post(model, {"dataframe_records": [RECORDS[0] | {"when": "2024-01-01T09:00:00"}]})
    pq.write_table(pa.table(COLUMNS), file := pa.BufferOutputStream())
    with pytest.raises(MlflowException, match="have come as floats"):
        post(model, file.getvalue().to_pybytes(), "application/vnd.apache.parquet")


def test_a_model_of_an_array_with_codes_takes_arrays(train, loaded):
    matrix = np.random.default_rng(0).integers(0, 12, (200, 2))
    run = train(matrix, matrix.sum(axis=1) / 3, categorical=["f1"], rounds=2)
    model, expected = loaded(run), run.predict(matrix)
    assert model.predict(matrix).equals(expected)
    for body in ({"inputs": matrix.tolist()}, {"dataframe_split": {"data": matrix.tolist()}}):
        assert post(model, body) == expected.to_dict("records")


def test_other_models_are_served_as_mlflow_serves_them():
    from mlflow.pyfunc import scoring_server
    from mlflow.types import ColSpec, Schema

    from orchestrator.compat.mlflow_insides import Request, hand_over

    ours, theirs = (Schema([ColSpec("double", name)]) for name in ("ours", "theirs"))
    hand_over(ours)
    body = {"dataframe_records": [{"theirs": 1}]}
    assert isinstance(scoring_server.infer_and_parse_data(body, ours), Request)
    assert scoring_server.infer_and_parse_data(body, theirs).equals(pd.DataFrame({"theirs": [1.0]}))


def test_a_run_goes_where_mlflow_would_put_it(train, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {**os.environ, "MLFLOW_ALLOW_FILE_STORE": "true"})
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    monkeypatch.setattr(mlflow_logging, "save_model", lambda *arguments: None)  # it takes seconds
    here, there = ((tmp_path / name).as_uri() for name in ("here", "there"))
    os.environ["MLFLOW_TRACKING_URI"] = here
    run = train(np.eye(9), np.arange(9) / 2, rounds=1)

    def home(*name, tracking_uri=None):
        client = mlflow.MlflowClient(tracking_uri)
        logged = client.get_run(run.log_to_mlflow(*name, tracking_uri=tracking_uri))
        return client.get_experiment(logged.info.experiment_id).name

    assert home() == "Default"
    os.environ["MLFLOW_EXPERIMENT_ID"] = mlflow.create_experiment("by id")
    assert home() == "by id"
    del os.environ["MLFLOW_EXPERIMENT_ID"]
    os.environ["MLFLOW_EXPERIMENT_NAME"] = "by name"
    assert home() == "by name"
    mlflow.set_experiment("set")
    assert (home(), home(tracking_uri=there), home("given")) == ("set", "set", "given")
    with mlflow.start_run() as active:
        assert run.log_to_mlflow() == active.info.run_id
