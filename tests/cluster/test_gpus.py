"""All of the CUDA path that can be shown without a GPU."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import pytest
import xgboost
from uv import find_uv_bin

import orchestrator
from benchmarks import gpu as gpu_check
from orchestrator import ClusterError, InputError
from orchestrator.cluster import gpus
from orchestrator.cluster.local import persistent, start
from orchestrator.cluster.placement import Placement
from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.records.manifest import Manifest
from tests.clusters import notices
from tests.generated import table
from tests.pretended_gpus import as_gpus

ROOT = Path(__file__).parents[2]
H100 = {"model": "NVIDIA H100", "driver": "580.1"}
SMALL = {"label": "value", "features": ["x"], "rounds": 1}

pytestmark = pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="there is a GPU")


def _replace(name, value):
    original = vars(gpus).setdefault(f"real{name}", getattr(gpus, name))
    setattr(gpus, name, original if value is None else lambda: value)


@pytest.fixture
def pretend(client):
    """Has a function of the workers' `gpus` module return a value."""
    yield lambda name, value: client.run(_replace, name, value)
    for name in ("_first_gpu", "try_gpu"):
        client.run(_replace, name, None)


def test_a_worker_without_the_extra_is_named_before_any_work(train, events):
    with pytest.raises(ClusterError, match=r"on worker tcp://.*gpu extra is not installed"):
        train(table(50), **SMALL, device="cuda")
    assert events == []


def test_a_gpu_that_xgboost_cannot_use_is_refused(train, pretend):
    pretend("_first_gpu", H100)
    with pytest.raises(ClusterError, match=r"built for CUDA 1\d.* cannot use the NVIDIA H100"):
        train(table(50), **SMALL, device="cuda")


def test_a_gpu_is_known_by_its_uuid_whatever_its_pod_is_called(monkeypatch):
    monkeypatch.setattr(gpus, "_first_gpu", lambda: H100)
    monkeypatch.setattr(gpus, "device_of", lambda booster: "cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert gpus.try_gpu()[0].startswith(gpus.NO_EXTRA)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    install_cuda(monkeypatch, uuid="GPU-1")
    assert gpus.try_gpu() == (None, "GPU-1")


class NVMLError(Exception):
    pass


class NoPermission(NVMLError):
    pass


def install_cuda(monkeypatch, **device):
    core = SimpleNamespace(Device={0: SimpleNamespace(**device)}.get)
    monkeypatch.setitem(sys.modules, "cuda.core", core)


def install_nvml(monkeypatch, slices, cards=("H100",)):
    """Stand in for NVML, with cards whose MIG slices are those given by their index."""

    def slice_at(card, index):
        if index not in slices:
            raise NVMLError
        return slices[index]

    nvml = SimpleNamespace(
        __spec__=ModuleSpec("pynvml", None),
        NVMLError=NVMLError,
        NVMLError_NoPermission=NoPermission,
        nvmlInit=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetCount=lambda: len(cards),
        nvmlDeviceGetHandleByIndex=cards.__getitem__,
        nvmlDeviceGetMaxMigDeviceCount=lambda card: 7,
        nvmlDeviceGetMigDeviceHandleByIndex=slice_at,
        nvmlDeviceGetName=str,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


@pytest.mark.parametrize(
    ("cards", "slices", "model"),
    [
        (["H100", "H100"], {}, "H100"),
        (["H100"], {3: "H100 MIG 1g"}, "H100 MIG 1g"),
        (["T4", "H100"], {}, "CUDA's first"),
        (["H100"], {0: "H100 MIG 1g", 3: "H100 MIG 3g"}, "CUDA's first"),
    ],
)
def test_cuda_is_asked_for_the_model_only_if_there_are_several(cards, slices, model, monkeypatch):
    install_nvml(monkeypatch, slices, cards)
    install_cuda(monkeypatch, name="CUDA's first")
    assert gpus._first_gpu.__wrapped__()["model"] == model


def test_a_local_cluster_on_a_mig_slice_says_what_to_do(monkeypatch):
    def refuse(**options):
        raise NoPermission

    install_nvml(monkeypatch, {0: "MIG-0"})
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=refuse))
    monkeypatch.setitem(sys.modules, "dask_cuda.utils", SimpleNamespace(get_n_gpus=lambda: 1))
    with pytest.raises(ClusterError, match=r"MIG slice\. Start `dask worker`"):
        start._cuda(Placement(device="cuda"), {})


@pytest.fixture
def own_gpus(client):
    """Each worker passes for one with a GPU of its own, until XGBoost is to use it."""
    with as_gpus(client, fooling_the_booster=False):
        yield


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("own_gpus")
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"params": {"interaction_constraints": [["x"]]}}, "interaction_constraints"),
        ({"params": {"tree_method": "approx"}}, "tree_method=approx"),
        ({"weight": "weight", "guarantee": "pinned"}, "with weight="),
        ({"weight": "weight", "guarantee": "portable"}, None),
    ],
)
def test_what_a_gpu_gets_wrong_before_3_5_is_refused(settings, named, train, replay):
    recorded = train(table(50), **SMALL, **settings).manifest
    refused = named and INSTALLED < (3, 5)
    kind, text = (InputError, f"{named}.*3.5") if refused else (ClusterError, "no usable GPU")
    with pytest.raises(kind, match=text):
        train(table(50), **SMALL, **settings, device="cuda")
    inputs = recorded.result.inputs.model_copy(update={"device": "cuda", "xgboost": "3.5.0"})
    gpus.refuse_gpu_defects(inputs)
    with pytest.raises(ClusterError, match="no usable GPU"):  # a record is not refused
        replay(recorded, device="cuda", workers=1)


def test_the_image_looks_for_the_driver_where_gke_mounts_it():
    text = (ROOT / "deploy/images/gpu.Dockerfile").read_text()
    assert "\nENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64\n" in text.rpartition("\nFROM ")[2]


def test_workers_that_share_a_gpu_are_refused(train, pretend):
    pretend("try_gpu", (None, "GPU-1"))
    with pytest.raises(ClusterError, match=r"workers tcp://.* and tcp://.* share a GPU"):
        train(table(50), **SMALL, device="cuda")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("guarantee", ["portable", "pinned"])
@pytest.mark.usefixtures("own_gpus")
def test_the_booster_itself_gives_away_a_fall_back_to_the_cpu(guarantee, train):
    with pytest.raises(ClusterError, match="XGBoost finds no usable GPU"):
        train(table(50), **SMALL, device="cuda", guarantee=guarantee)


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
    line = "--device cpu --workers 3 --rows 20000 --rounds 2 --timed-rows 32000 --timed-rounds 20"
    assert gpu_check.main(line.split()) == 0
    printed = capsys.readouterr().out
    assert printed.count("\nok ") == 32
    assert all(f"\n| {row}" in printed for row in ("Cold", "Warm", "A round"))


@pytest.mark.slow
def test_with_dask_cuda_installed_the_gpu_tests_load_and_the_missing_gpu_is_named(tmp_path):
    settings = [f"UV={find_uv_bin()}", f"PYTHON={sys.executable}"]
    environment = os.environ | {"UV_COMPILE_BYTECODE": "0"}
    run = partial(subprocess.run, cwd=ROOT, env=environment, check=True, capture_output=True)
    run(["make", "gpu-environment", *settings])
    tests = ["tests/engines/portable/test_gpu_gradients.py", "tests/conformance"]
    run([".venv-gpu/bin/pytest", "--collect-only", "--cuda", *tests])
    run([".venv-gpu/bin/python", "-c", "import benchmarks.gpu, cuda.core, cupy"])
    table(50).to_csv(tmp_path / "rows.csv")
    line = "train rows.csv --label value --device cuda --out out --json"
    program = ROOT / ".venv-gpu/bin/orchestrator"
    done = subprocess.run([program, *line.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3
    assert json.loads(done.stdout)["error"].startswith("Device cuda: there is no usable GPU")
    assert "Traceback" not in done.stderr


def test_a_cluster_started_for_gpus_does_not_train_on_the_cpu(client, store, monkeypatch):
    monkeypatch.setattr(
        persistent, "_current", persistent._Running(client, None, "cuda", "5 workers", ExitStack())
    )
    with pytest.raises(ClusterError, match="Device cuda"):
        orchestrator.train(table(50), **SMALL, store=store, progress=False)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("label", "objective", "is_routed"),
    [
        ("yes", "binary:logistic", INSTALLED >= (3, 5)),
        ("kind", "multi:softprob", INSTALLED >= (3, 5)),
        ("value", "reg:squarederror", False),
    ],
)
def test_a_forest_resumes_unless_its_records_have_xgboosts_margins(
    label, objective, is_routed, train, client
):
    params = {"objective": objective, "num_parallel_tree": 2}
    settings = SMALL | {"label": label, "params": params, "rounds": 3}
    with as_gpus(client):
        train(table(300), **settings | {"rounds": 2}, device="cuda")
        run = train(table(300), **settings, device="cuda")
    assert run.manifest.provenance.resumed_from == (2 if is_routed else None)
    assert run.digest == train(table(300), **settings).digest
