"""Describing the machine of a process, and running all of the preflight checks on the workers."""

import pickle
import platform
import re
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import xgboost
from dask.system import CPU_COUNT

from orchestrator.cluster import on_worker
from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.preflight.gpus import gpu_facts
from orchestrator.cluster.preflight.network import check_network
from orchestrator.cluster.preflight.storage import check_store
from orchestrator.cluster.preflight.versions import check_versions
from orchestrator.errors import ClusterError, first_line
from orchestrator.records.base import digest_of
from orchestrator.records.manifest import Machine
from orchestrator.records.packages import RECORDED, installed
from orchestrator.store.store import Store

_TASKS = "orchestrator.bootstrap.tasks"


@cache
def this_machine() -> Machine:
    packages = {"python": platform.python_version(), "xgboost": xgboost.__version__}
    packages |= installed("orchestrator", *RECORDED)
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


def inspect_workers(
    cluster: Cluster, workers: list[Worker], store: Store | None = None
) -> list[Machine]:
    """Return each worker's machine. Raise if one lacks the driver's code, the store or the tracker.

    Give the store before any work. Workers that join later are checked when they are first used.
    """
    addresses = [worker.address for worker in workers]
    new = [address for address in addresses if address not in cluster.inspected]
    if new and not cluster.is_ours:
        check_versions(cluster, new)
        _import_tasks(cluster, new)
    machines = cluster.ask(addresses, this_machine)
    for earlier in cluster.stores if new else ():
        check_store(cluster, new, earlier)
    if store is not None and store not in cluster.stores:
        check_store(cluster, addresses, store)
        if not cluster.stores:
            check_network(cluster, workers[: cluster.placement.workers])
        cluster.stores.append(store)
    cluster.inspected.update(new)
    return machines


def _import_tasks(cluster: Cluster, addresses: list[str]) -> None:
    """Import our tasks in a thread. Dask would use its event loop, and send no heartbeats."""
    call = pickle.dumps((on_worker.load_module, (_TASKS,)))
    scheduler = on_worker.in_thread(
        lambda: cluster.client.run_on_scheduler(on_worker.call_pickled, call)
    )
    cluster.ask(addresses, on_worker.load_module, _TASKS)
    try:
        cluster.attend(scheduler.result)
    except ImportError as error:
        raise ClusterError(f"The scheduler cannot run orchestrator: {first_line(error)}.") from None


def check_workers(cluster: Cluster, store: Store) -> None:
    """Check all of the cluster's workers, before an operation gives them any work."""
    cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), store))
