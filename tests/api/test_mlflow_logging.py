import os
import sys

import numpy as np
import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import orchestrator
from tests.generated import table

pytestmark = pytest.mark.filterwarnings("ignore")  # MLflow's own deprecations


@pytest.fixture
def run(train):
    params = {"objective": "reg:tweedie", "eta": 0.2}
    return train(table(300), "claim", features=["x"], params=params, rounds=3, validation=0.3)


@pytest.mark.slow
@pytest.mark.extras
def test_a_real_store_gets_all_of_a_run(run, tmp_path, monkeypatch):
    import mlflow.xgboost

    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    id = run.log_to_mlflow("claims", tracking_uri=uri)
    store = mlflow.MlflowClient(uri)
    logged = store.get_run(id)
    assert (logged.info.status, logged.data.params["eta"]) == ("FINISHED", "0.2")
    assert logged.inputs.dataset_inputs[0].dataset.name == run.manifest.result.inputs.dataset.id
    curve = store.get_metric_history(id, "validation_tweedie-nloglik_at_1.5")
    assert [point.value for point in curve] == list(run.history["validation_tweedie-nloglik@1.5"])
    assert orchestrator.verify(store.download_artifacts(id, "orchestrator")).ok
    model = mlflow.xgboost.load_model(store.download_artifacts(id, "model"))
    rows = table(9)[["x"]]
    assert np.array_equal(model.inplace_predict(rows), run.predict(rows)["prediction"])
    monkeypatch.setattr(sys, "path", [*sys.path])
    pyfunc = mlflow.pyfunc.load_model(store.download_artifacts(id, "model"))
    assert pyfunc.predict(rows).equals(run.predict(rows))
    with pytest.raises(orchestrator.StoreError, match="Cannot log to MLflow") as error:
        run.log_to_mlflow(tracking_uri="nothing://user:secret@127.0.0.1/x")
    assert "secret" not in str(error.value)


def test_without_the_extra_it_says_so(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(orchestrator.InputError, match="mlflow extra"):
        run.log_to_mlflow()
