"""What a process runs on, and whether the workers can do the job at all."""

import platform
import re
import socket
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil
import xgboost
from dask.system import CPU_COUNT

from orchestrator.cluster.cluster import Cluster, Interrupted, Worker
from orchestrator.cluster.gpus import gpu_facts
from orchestrator.errors import ClusterError, StoreError, first_line
from orchestrator.records.base import digest_of
from orchestrator.records.manifest import Machine
from orchestrator.store.store import MARKER, Store

_PACKAGES = (
    *("orchestrator", "dask", "distributed", "dask-cuda", "duckdb", "numba", "numpy", "pandas"),
    *("pyarrow", "zarr"),
)


@cache
def this_machine() -> Machine:
    packages = {"python": platform.python_version(), "xgboost": xgboost.__version__}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    build = {key: value for key, value in xgboost.build_info().items() if key != "libxgboost"}
    return Machine(
        host=socket.gethostname(),
        platform=f"{platform.system()} {platform.machine()}",
        cpu=_cpu_model(),
        cores=CPU_COUNT,
        memory=psutil.virtual_memory().total,
        packages=packages,
        xgboost_build=digest_of(build),
        **gpu_facts(),
    )


def _cpu_model() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def _inspect(store: Store | None) -> tuple[Machine, str | None]:
    try:
        problem = None if store is None or store.exists(MARKER) else "it is not there"
    except StoreError as error:
        problem = str(error).rstrip(".")
    return this_machine(), problem


def inspect_workers(cluster: Cluster, workers: list[Worker], store: Store | None) -> list[Machine]:
    """Each worker's machine. Names a worker that lacks the store, a GPU or the driver's code."""
    addresses = [worker.address for worker in workers]
    replies = cluster.attend(
        lambda: cluster.client.run(_inspect, store, workers=addresses, on_error="return"), addresses
    )
    machines = []
    for address in addresses:
        if isinstance(reply := replies[address], OSError):
            raise Interrupted(f"worker {address} did not answer")
        if isinstance(reply, Exception):
            raise ClusterError(f"Worker {address} cannot run orchestrator: {first_line(reply)}.")
        machine, problem = reply
        if problem:
            raise ClusterError(
                f"Worker {address} cannot see the store {store}: {problem}. "
                "Set the store to a place that the driver and all workers share."
            )
        for name in ("orchestrator", "xgboost"):
            theirs, ours = machine.packages.get(name), this_machine().packages.get(name)
            if theirs != ours:
                raise ClusterError(
                    f"Worker {address} has {name} {theirs}, but the driver has {ours}. "
                    "Install the same version on both."
                )
        machines.append(machine)
    return machines
