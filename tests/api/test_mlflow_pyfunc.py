import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

from orchestrator import Predictor
from orchestrator.api import mlflow_logging
from tests.serving import OPTIONS, as_json, typed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ONLY_THE_REQUIREMENTS = """
import sys
from importlib.machinery import PathFinder

sys.modules |= dict.fromkeys(
    "dask distributed duckdb lazy_loader numba optuna rich sklearn typer zarr".split()
)

class Carried:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "orchestrator":
            found = PathFinder.find_spec(name, [p for p in sys.path if p.endswith(".zip")])
            assert found, "the model does not carry its code"
            return found

sys.meta_path.insert(0, Carried)
"""


@contextmanager
def served(model, folder):
    """Run `mlflow models serve` as if only the model's requirements were installed."""
    import requests

    (folder / "sitecustomize.py").write_text(ONLY_THE_REQUIREMENTS)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    line = [sys.executable, "-m", "mlflow", "models", "serve", "--model-uri", model]
    line += ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(folder)}
    server = subprocess.Popen(line, cwd=folder, env=environment, start_new_session=True)
    try:
        with requests.Session() as session:
            session.trust_env, deadline = False, time.monotonic() + 120
            while True:
                assert server.poll() is None
                assert time.monotonic() < deadline
                with suppress(requests.ConnectionError):
                    if session.get(f"http://127.0.0.1:{port}/ping").ok:
                        break
                time.sleep(0.2)
            yield lambda **request: session.post(f"http://127.0.0.1:{port}/invocations", **request)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.extras
def test_a_real_server_gives_what_predict_does(train, tmp_path):
    features = [name for name in OPTIONS["features"] if name != "emb"]
    options = OPTIONS | {"features": features, "params": {"objective": "multi:softmax"}}
    run, rows = train(typed(500), "grade", rounds=4, **options), typed(50, seed=1)
    mlflow_logging.save_model(run._bundle, model := tmp_path / "model")
    assert not [file for file in model.rglob("*") if "pkl" in file.name or "pickle" in file.name]
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        assert "orchestrator" not in (model / name).read_text()
    pinned = {line.partition("==")[0] for line in (model / "requirements.txt").read_text().split()}
    assert pinned == {"mlflow-skinny", "xgboost", *mlflow_logging.NEEDED}

    def assert_same(response, **wanted):
        assert response.ok, response.text
        expected = run.predict(rows, **wanted).to_dict("records")
        assert response.json()["predictions"] == expected

    records = json.loads(as_json(rows[[*features, "ticket"]]))
    with served(str(model), tmp_path) as post:
        assert_same(post(json={"dataframe_records": records}))
        assert_same(post(json={"inputs": records}))
        split = {"columns": list(records[0]), "data": [list(row.values()) for row in records]}
        wanted = {"output": "margin", "iteration_range": [0, 2]}
        assert_same(post(json={"dataframe_split": split, "params": wanted}), **wanted)
        as_csv = pd.DataFrame(records).to_csv(index=False).encode()
        assert_same(post(data=as_csv, headers={"Content-Type": "text/csv"}))
        new = [
            records[0] | {"word": "never seen", "code": 2},
            records[1] | {"word": None, "code": 2},
        ]
        answers = post(json={"dataframe_records": new, "params": {"unseen": True, "reasons": 1}})
        first, second = answers.json()["predictions"]
        assert (first["unseen"], second["unseen"]) == (["word"], [])
        assert second["reason_1"] == Predictor(run, reasons=1).predict(new)["reason_1"][1]
        refused = post(json={"dataframe_records": [records[0] | {"day": "soon"}]})
        assert refused.status_code == 400
        assert 'column "day": "soon" is not a date' in refused.json()["message"]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_model_of_arrays_takes_arrays(form, train, tmp_path, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.chdir(tmp_path)  # some releases of MLflow leave a database there
    monkeypatch.setattr(sys, "path", [*sys.path])
    matrix = np.random.default_rng(0).integers(0, 3, (100, 4))
    run = train(form(matrix), matrix.sum(axis=1), rounds=2)
    mlflow_logging.save_model(run._bundle, tmp_path / "model")
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert pyfunc.predict(form(matrix)).equals(run.predict(form(matrix)))
