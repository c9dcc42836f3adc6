"""The preflight checks: that each worker has the driver's packages, its store and its sources."""

import pickle
import platform
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import fsspec
import psutil
import xgboost
from dask.system import CPU_COUNT
from distributed.versions import get_versions

from orchestrator.cluster import on_worker
from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.collective.network import check_network
from orchestrator.cluster.gpus import gpu_facts
from orchestrator.cluster.in_process import InProcess
from orchestrator.errors import ClusterError, StoreError, first_line
from orchestrator.records.base import digest_of
from orchestrator.records.locations import is_url, parent, without_secrets
from orchestrator.records.manifest import Machine
from orchestrator.records.packages import (
    MUST_AGREE,
    MUST_AGREE_ON_SCHEDULER,
    RECORDED,
    XGBOOST_BUILDS,
    installed,
)
from orchestrator.store.store import MARKER, Store
from orchestrator.tables.readers.parts import Part

T = TypeVar("T")

_TASKS = "orchestrator.bootstrap.tasks"
_ANSWER_SECONDS = 20.0
"""The longest wait for storage. A client library would retry a silent server for many minutes."""
_SAMPLED_FOLDERS = 8


def check_workers(cluster: Cluster, store: Store) -> None:
    """Check all of the cluster's workers, before an operation gives them any work."""
    if not isinstance(cluster, InProcess):
        cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), store))


def inspect_workers(
    cluster: Cluster, workers: list[Worker], store: Store | None = None
) -> list[Machine]:
    """Return each worker's machine. Raise if one lacks the driver's code, the store or the tracker.

    Give the store before any work. Workers that join later are checked when they are first used.
    """
    addresses = [worker.address for worker in workers]
    new = [address for address in addresses if address not in cluster.inspected]
    strangers = [w.address for w in workers if not cluster.has_answered(w, this_machine)]
    if strangers and not cluster.is_ours:
        _check_versions(cluster, strangers)
        _import_tasks(cluster, strangers)
    machines = cluster.ask_once(workers, this_machine)
    for earlier in cluster.stores if new else ():
        _check_store(cluster, new, earlier)
    if store is not None and store not in cluster.stores:
        _check_store(cluster, addresses, store)
        if not cluster.stores:
            check_network(cluster, workers[: cluster.placement.workers])
        cluster.stores.append(store)
    cluster.inspected.update(new)
    return machines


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
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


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


def _check_versions(cluster: Cluster, addresses: list[str]) -> None:
    """Raise unless the scheduler and these workers have the driver's packages.

    Only Dask is asked, since our own code may be what is missing. `Client.get_versions` would wait
    for all workers, silent ones too.
    """
    names = [name for name in (*MUST_AGREE, *XGBOOST_BUILDS) if name != "python"]
    workers = cluster.run(addresses, get_versions, names)
    scheduler = cluster.attend(lambda: cluster.client.run_on_scheduler(get_versions, names))
    ours = get_versions(names)["packages"]
    problem = disagreement(ours, scheduler["packages"], scheduler=True)
    if problem:
        raise ClusterError(f"The scheduler {problem}")
    for address, versions in zip(addresses, workers, strict=True):
        problem = disagreement(ours, versions["packages"])
        if problem:
            raise ClusterError(f"Worker {address} {problem}")


def disagreement(
    ours: Mapping[str, str | None], theirs: Mapping[str, str | None], *, scheduler: bool = False
) -> str | None:
    """Return a message, without its subject, if the versions in `theirs` do not match `ours`."""
    has, needed = [], []
    for name in MUST_AGREE:
        here, there = _version(ours, name), _version(theirs, name)
        # The scheduler unpickles each task, so it imports what a worker does, but runs little.
        parts = MUST_AGREE[name] if name in MUST_AGREE_ON_SCHEDULER or not scheduler else 0
        if here and (not there or here.split(".")[:parts] != there.split(".")[:parts]):
            has.append(f"{name} {there}" if there else f"no {name}")
            needed.append(f"{name} {here}")
    if not has:
        return None
    return (
        f"has {', '.join(has)}, but the driver has {', '.join(needed)}. "
        "Install the same on both, and start it again."
    )


def _version(packages: Mapping[str, str | None], name: str) -> str | None:
    builds = XGBOOST_BUILDS if name == "xgboost" else [name]
    version = next(filter(None, map(packages.get, builds)), None)
    return version and version.removesuffix(".final.0")


def _storage_timeout(cluster: Cluster) -> float:
    return min(cluster.placement.worker_timeout, _ANSWER_SECONDS)


def _result_or_problem(look: Callable[[], T], location: str, seconds: float) -> T | str:
    """Return what `look` returns within `seconds`, or else a text that says what went wrong."""
    with suppress(Exception):  # importing a file system is no part of the wait
        fsspec.get_filesystem_class(fsspec.utils.get_protocol(location))
    looking = on_worker.in_thread(look)
    try:
        return looking.result(seconds)
    except FileNotFoundError:
        return "it is not there"
    except Exception as error:  # every file system has its own errors
        if not looking.done():
            return f"no answer in {seconds:g} s"
        cause = error.__context__ if error.__suppress_context__ and error.__context__ else error
        return without_secrets(getattr(cause, "strerror", None) or first_line(cause))


def _leases(store: Store) -> set[str]:
    with suppress(StoreError):  # a replay may be allowed to read, but not to list
        return set(store.children("leases"))
    return set()


def _look_at_store(store: Store, with_leases: bool, seconds: float) -> list[str] | str:
    def look() -> list[str]:
        if store.read(MARKER) is None:
            raise FileNotFoundError
        return store.children("leases") if with_leases else []

    return _result_or_problem(look, store.location, seconds)


def _check_store(cluster: Cluster, addresses: list[str], store: Store) -> None:
    """Raise unless each worker sees the store. Leases tell it from an older one at that path."""
    if cluster.is_here and not is_url(store.location):
        return
    before = _leases(store)
    views = cluster.ask(addresses, _look_at_store, store, bool(before), _storage_timeout(cluster))
    lasting = before and before & _leases(store)
    for address, seen in zip(addresses, views, strict=True):
        if isinstance(seen, list) and lasting and lasting.isdisjoint(seen):
            seen = "it has another store under that path"
        if isinstance(seen, str):
            raise ClusterError(
                f"Worker {address} cannot see the store {store}: {seen}. Set the store to a "
                "place that the driver and all workers share, and give each of them access."
            )


def _sizes(parts: list[Part], seconds: float) -> list[int | str]:
    """Return each file's size, up to the first that cannot be read, for which return the reason."""

    def size(location: str) -> int:
        system, path = fsspec.url_to_fs(location, use_listings_cache=False)
        length = system.size(path)
        if length:
            with system.open(path, "rb", cache_type="none") as file:
                file.read(1)  # who may list need not be allowed to read
        return length or 0

    sizes: list[int | str] = []
    for part in parts:
        sizes.append(_result_or_problem(partial(size, part.location), part.location, seconds))
        if isinstance(sizes[-1], str):
            break
    return sizes


def check_sources(cluster: Cluster, parts: Sequence[Part]) -> None:
    """Raise unless each worker sees a sample of the files, one per folder, as the driver does."""
    if cluster.is_ours:
        return
    files = list({parent(part.name): part for part in parts}.values())
    files = files[:: -(-len(files) // _SAMPLED_FOLDERS)]
    ours = _sizes(files, _storage_timeout(cluster))
    if isinstance(ours[-1], str):  # no worker is at fault, and reading the file will say what is
        return
    addresses = [worker.address for worker in cluster.workers()]
    views = cluster.ask(addresses, _sizes, files, _storage_timeout(cluster))
    for address, sizes in zip(addresses, views, strict=True):
        for part, size, seen in zip(files, ours, sizes, strict=False):
            if seen != size:
                problem = seen if isinstance(seen, str) else f"it has {seen:,} bytes, not {size:,}"
                raise ClusterError(
                    f"Worker {address} cannot read {part.name} as the driver does: {problem}. "
                    "Put the data in a place that all workers share, and give each of them access."
                )
