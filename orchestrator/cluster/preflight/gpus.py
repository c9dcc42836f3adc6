"""Finding the GPU of a process, and checking that each worker has one of its own."""

import os
import socket
import warnings
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import xgboost
from xgboost.core import XGBoostError

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.compat.xgboost_booster import device_of
from orchestrator.errors import ClusterError, first_line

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
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(first))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(first)
        return {
            "model": pynvml.nvmlDeviceGetName(handle),
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "uuid": pynvml.nvmlDeviceGetUUID(handle),
        }
    except pynvml.NVMLError as error:
        return f"there is no usable GPU: {first_line(error)}"


def gpu_facts() -> dict[str, Any]:
    """Return the fields of a `Machine` that describe its GPU."""
    if isinstance(gpu := _first_gpu(), str):
        return {}
    build = xgboost.build_info()
    cuda, nccl = (".".join(map(str, build.get(f"{name}_VERSION", []))) for name in ("CUDA", "NCCL"))
    return {
        "gpu": gpu["model"],
        "gpu_driver": gpu["driver"],
        "cuda": cuda or None,
        "nccl": nccl or None,
    }


def _try_gpu() -> tuple[str | None, str]:
    """Train one round on the GPU. Return the problem, if any, and the GPU's host and UUID."""
    if isinstance(gpu := _first_gpu(), str):
        return gpu, ""
    row, cause = xgboost.DMatrix(np.zeros((1, 1), np.float32), np.zeros(1)), ""
    try:
        with warnings.catch_warnings(action="ignore"):
            if device_of(xgboost.train({"device": "cuda"}, row, 1)) == "cuda":
                return None, f"{socket.gethostname()} {gpu['uuid']}"
    except XGBoostError as error:
        cause = f": {first_line(error)}"
    cuda = gpu_facts()["cuda"]
    build = f"is built for CUDA {cuda}" if cuda else "is built without CUDA"
    card = f"the {gpu['model']} with driver {gpu['driver']}"
    return f"XGBoost {build}, and cannot use {card}{cause}", ""


def require_gpus(cluster: Cluster, workers: list[Worker]) -> None:
    addresses = [worker.address for worker in workers]
    holders: dict[str, str] = {}
    for address, (problem, gpu) in zip(addresses, cluster.ask(addresses, _try_gpu), strict=True):
        if problem:
            raise ClusterError(f"Device cuda: on worker {address}, {problem}.")
        if holders.setdefault(gpu, address) != address:
            raise ClusterError(
                f"Device cuda: workers {holders[gpu]} and {address} share a GPU, and a rank needs "
                "its own. Start them with `dask cuda worker`."
            )
