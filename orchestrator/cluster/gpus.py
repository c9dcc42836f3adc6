"""Finding the GPU of a process, and checking that the workers' GPUs can do a run."""

import os
import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import xgboost
from xgboost.core import XGBoostError

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.compat.xgboost_booster import device_of
from orchestrator.compat.xgboost_versions import is_mended
from orchestrator.errors import ClusterError, InputError, first_line
from orchestrator.records.manifest import Inputs

NO_EXTRA = "orchestrator's gpu extra is not installed"


@cache
def _first_gpu() -> dict[str, str] | str:
    """Return the model, driver and UUID of the first visible GPU, or why there is none."""
    if find_spec("pynvml") is None:
        return NO_EXTRA
    import pynvml

    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    try:
        pynvml.nvmlInit()
        if first in ("", "-1"):
            return "there is no usable GPU: CUDA_VISIBLE_DEVICES hides them all"
        if first.isdigit():
            handle = _slice_or_card(pynvml.nvmlDeviceGetHandleByIndex(int(first)))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(first)
        return {
            "model": pynvml.nvmlDeviceGetName(handle),
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "uuid": pynvml.nvmlDeviceGetUUID(handle),
        }
    except pynvml.NVMLError as error:
        return f"there is no usable GPU: {first_line(error)}"


def _slice_or_card(card: Any) -> Any:
    """Return the first MIG slice of a card that this process can see, or else the card."""
    import pynvml

    with suppress(pynvml.NVMLError):  # a card that has no MIG
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
            with suppress(pynvml.NVMLError):  # an empty place, or another container's slice
                return pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
    return card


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


def try_gpu() -> tuple[str | None, str]:
    """Train one round on the GPU. Return the problem, if any, and the GPU's UUID."""
    gpu = _first_gpu()
    if isinstance(gpu, str):
        return gpu, ""
    row = xgboost.DMatrix(np.zeros((1, 1), np.float32), np.zeros(1))
    cause = ""
    try:
        with warnings.catch_warnings(action="ignore"):
            if device_of(xgboost.train({"device": "cuda"}, row, 1)) == "cuda":
                return None, gpu["uuid"]  # pods that share a GPU have different host names
    except XGBoostError as error:
        cause = f": {first_line(error)}"
    cuda = gpu_facts()["cuda"]
    build = f"is built for CUDA {cuda}" if cuda else "is built without CUDA"
    card = f"the {gpu['model']} with driver {gpu['driver']}"
    return f"XGBoost {build}, and cannot use {card}{cause}", ""


def require_gpus(cluster: Cluster, workers: list[Worker]) -> None:
    addresses = [worker.address for worker in workers]
    holders: dict[str, str] = {}
    for address, (problem, gpu) in zip(addresses, cluster.ask(addresses, try_gpu), strict=True):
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
