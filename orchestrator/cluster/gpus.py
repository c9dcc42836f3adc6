"""Finding the GPU of a process, and checking that the workers' GPUs can do a run."""

import os
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import xgboost
from xgboost.core import XGBoostError

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.on_worker import in_thread
from orchestrator.compat.xgboost_booster import device_of
from orchestrator.compat.xgboost_versions import is_mended
from orchestrator.errors import ClusterError, InputError, first_line
from orchestrator.records.manifest import Inputs

NO_EXTRA = "orchestrator's gpu extra is not installed"
_ANSWER_SECONDS = 60.0
"""The least time that a GPU is given to train a round on a few rows."""


@cache
def _first_gpu() -> dict[str, str] | str:
    """Return the model and the driver of CUDA's first device, or why there is none.

    NVML numbers the cards by their bus, and CUDA by their speed. So if the models differ, only CUDA
    can say. It is asked only then, since a process that has started CUDA cannot fork and use it.
    """
    if find_spec("pynvml") is None:
        return NO_EXTRA
    import pynvml

    try:
        pynvml.nvmlInit()
        if os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip() in ("", "-1"):
            return "there is no usable GPU: CUDA_VISIBLE_DEVICES hides them all"
        models = {pynvml.nvmlDeviceGetName(device) for device in _slices_or_cards()}
        model = models.pop() if len(models) == 1 else _cuda_device().name
        return {"model": model, "driver": pynvml.nvmlSystemGetDriverVersion()}
    except Exception as error:  # NVML, CUDA and its loader each have their own errors
        return f"there is no usable GPU: {first_line(error)}"


def _slices_or_cards() -> list[Any]:
    """Return the MIG slices that this process can see, and each card that has none."""
    import pynvml

    devices = []
    for number in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError_NoPermission):  # another job's card
            card, slices = pynvml.nvmlDeviceGetHandleByIndex(number), []
            with suppress(pynvml.NVMLError):  # a card that has no MIG
                for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                    with suppress(pynvml.NVMLError):  # an empty place, or another container's
                        slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
            devices += slices or [card]
    return devices


def _cuda_device() -> Any:
    return import_module("cuda.core").Device(0)


def gpu_facts() -> dict[str, Any]:
    """Return the fields of a `Machine` that describe its GPU."""
    gpu = _first_gpu()
    if isinstance(gpu, str):
        return {}
    build = xgboost.build_info()
    cuda, nccl = (".".join(map(str, build.get(f"{name}_VERSION", []))) for name in ("CUDA", "NCCL"))
    return {
        "gpu": gpu["model"],
        "gpu_driver": gpu["driver"],
        "cuda": cuda or None,
        "nccl": nccl or None,
    }


def train_a_round() -> str:
    """Have XGBoost train on a few rows, on the GPU if it can. Return the device that it used."""
    values = np.arange(16, dtype=np.float32)
    with xgboost.config_context(verbosity=0):
        rows = xgboost.DMatrix(values[:, None], values, nthread=1)
        return device_of(xgboost.train({"device": "cuda", "nthread": 1}, rows, 1))


def try_gpu() -> tuple[str | None, str]:
    """Train one round on the GPU. Return the problem, if any, and the GPU's UUID."""
    gpu = _first_gpu()
    if isinstance(gpu, str):
        return gpu, ""
    cause = ""
    try:
        if train_a_round() == "cuda":
            import_module("cupy")
            return None, _cuda_device().uuid  # pods that share a GPU have different host names
    except ImportError as error:
        return f"{NO_EXTRA}: {first_line(error)}", ""
    except XGBoostError as error:
        cause = f": {first_line(error)}"
    cuda = gpu_facts()["cuda"]
    build = f"is built for CUDA {cuda}" if cuda else "is built without CUDA"
    card = f"the {gpu['model']} with driver {gpu['driver']}"
    return f"XGBoost {build}, and cannot use {card}{cause}", ""


def _try_within(seconds: float) -> tuple[str | None, str]:
    try:
        return in_thread(try_gpu).result(seconds)
    except TimeoutError:
        advice = "A rank may be stuck on it, waiting for a GPU that was lost. Restart the worker"
        return f"the GPU did not answer in {seconds:g} s. {advice}", ""


def require_gpus(cluster: Cluster, workers: list[Worker]) -> None:
    addresses = [worker.address for worker in workers]
    seconds = max(cluster.placement.worker_timeout, _ANSWER_SECONDS)
    answers = cluster.ask(addresses, _try_within, seconds)
    holders: dict[str, str] = {}
    for address, (problem, gpu) in zip(addresses, answers, strict=True):
        if problem:
            raise ClusterError(f"Device cuda: on worker {address}, {problem}.")
        if holders.setdefault(gpu, address) != address:
            raise ClusterError(
                f"Device cuda: workers {holders[gpu]} and {address} share a GPU, and a rank needs "
                "its own. Start them with `dask cuda worker`."
            )


def refuse_gpu_defects(inputs: Inputs) -> None:
    """Refuse a new run that its XGBoost would get wrong on a GPU. A recorded one may still try."""
    if inputs.device != "cuda" or is_mended(inputs.xgboost):
        return
    params = inputs.recipe.params
    remedy = "Install XGBoost 3.5, or train on the CPU."
    if params.get("interaction_constraints"):
        raise InputError(
            f"On a GPU, XGBoost {inputs.xgboost} does not enforce interaction_constraints. {remedy}"
        )
    weighted = inputs.dataset.table_schema.position("weight") is not None
    if inputs.pinned and (weighted or params["tree_method"] == "approx"):
        cause = "data.weight" if weighted else "tree_method=approx"
        raise InputError(
            f"On a GPU, XGBoost {inputs.xgboost} can choose other bins each time for a pinned run "
            f"with {cause}, so it might not replay. {remedy}"
        )
