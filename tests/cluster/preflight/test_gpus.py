"""All of the CUDA path that can be shown without a GPU."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import xgboost
from uv import find_uv_bin

import orchestrator
from benchmarks import gpu as gpu_check
from orchestrator import ClusterError
from orchestrator.cluster.local import persistent
from orchestrator.cluster.preflight import gpus
from orchestrator.records.manifest import Manifest
from tests.clusters import notices
from tests.generated import table

ROOT = Path(__file__).parents[3]
H100 = {"model": "NVIDIA H100", "driver": "580.1", "uuid": "GPU-1"}
SMALL = {"label": "value", "features": ["x"], "rounds": 1}

pytestmark = pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="there is a GPU")


def _replace(name, value):
    original = vars(gpus).setdefault(f"real{name}", getattr(gpus, name))
    setattr(gpus, name, original if value is None else lambda: value)


@pytest.fixture
def pretend(client):
    """Has a function of the workers' `gpus` module return a value."""
    yield lambda name, value: client.run(_replace, name, value)
    for name in ("_first_gpu", "_try_gpu"):
        client.run(_replace, name, None)


def test_a_worker_without_the_extra_is_named_before_any_work(train, events):
    with pytest.raises(ClusterError, match=r"on worker tcp://.*gpu extra is not installed"):
        train(table(50), **SMALL, device="cuda")
    assert events == []


def test_a_gpu_that_xgboost_cannot_use_is_refused(train, pretend):
    pretend("_first_gpu", H100)
    with pytest.raises(ClusterError, match=r"built for CUDA 1\d.* cannot use the NVIDIA H100"):
        train(table(50), **SMALL, device="cuda")


def test_workers_that_share_a_gpu_are_refused(train, pretend):
    pretend("_try_gpu", (None, "host GPU-1"))
    with pytest.raises(ClusterError, match=r"workers tcp://.* and tcp://.* share a GPU"):
        train(table(50), **SMALL, device="cuda")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("guarantee", ["portable", "pinned"])
def test_the_booster_itself_gives_away_a_fall_back_to_the_cpu(guarantee, train, client):
    try:
        client.run(lambda dask_worker: _replace("_try_gpu", (None, dask_worker.address)))
        with pytest.raises(ClusterError, match="XGBoost finds no usable GPU"):
            train(table(50), **SMALL, device="cuda", guarantee=guarantee)
    finally:
        client.run(_replace, "_try_gpu", None)


def test_the_facts_of_a_gpu_fit_a_manifest(monkeypatch):
    monkeypatch.setattr(gpus, "_first_gpu", lambda: H100)
    facts, build = gpus.gpu_facts(), xgboost.build_info()
    assert set(facts) < set(orchestrator.records.manifest.Machine.model_fields)
    assert (facts["gpu"], facts["gpu_driver"]) == ("NVIDIA H100", "580.1")
    assert facts["cuda"].startswith(f"{build['CUDA_VERSION'][0]}.")
    assert facts["nccl"].startswith("2.")


def test_a_replay_on_another_kind_of_device_says_so_first(train, replay, events):
    recorded = train(table(50), **SMALL).manifest
    inputs = recorded.result.inputs.model_copy(update={"device": "cuda"})
    result = recorded.result.model_copy(update={"inputs": inputs, "run": inputs.run_id})
    on_a_gpu = Manifest.seal(result, recorded.provenance)
    with pytest.raises(ClusterError, match="Device cuda"):
        replay(on_a_gpu)
    events.clear()
    verdict = replay(on_a_gpu, device="cpu", workers=1)
    assert notices(events[:1])[0].startswith("The run had device cuda, and this is cpu")
    assert any("the device was cuda" in change.detail for change in verdict.changes)


@pytest.mark.slow
def test_the_gpu_check_itself_runs_on_the_cpu(capsys):
    line = "--device cpu --workers 3 --rows 20000 --rounds 2 --repeats 1"
    assert gpu_check.main(line.split()) == 0
    assert capsys.readouterr().out.count("\nok ") == 12


@pytest.mark.slow
def test_with_dask_cuda_installed_the_missing_gpu_is_named(tmp_path):
    environment = os.environ | {"UV_PROJECT_ENVIRONMENT": str(ROOT / ".venv-gpu")}
    sync = [find_uv_bin(), "sync", "--frozen", "--extra", "gpu", "--no-compile-bytecode"]
    subprocess.run(sync, cwd=ROOT, env=environment, check=True, capture_output=True)
    table(50).to_csv(tmp_path / "rows.csv")
    line = "train rows.csv --label value --device cuda --out out --json"
    program = ROOT / ".venv-gpu/bin/orchestrator"
    done = subprocess.run([program, *line.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3
    assert json.loads(done.stdout)["error"].startswith("Device cuda: there is no usable GPU")
    assert "Traceback" not in done.stderr


def test_a_cluster_started_for_gpus_does_not_train_on_the_cpu(client, store, monkeypatch):
    monkeypatch.setattr(
        persistent, "_current", persistent._Running(client, None, "cuda", ExitStack())
    )
    with pytest.raises(ClusterError, match="Device cuda"):
        orchestrator.train(table(50), **SMALL, store=store, progress=False)
