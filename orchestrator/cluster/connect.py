"""Starting a cluster on this machine, or joining one that exists."""

import asyncio
import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny, Status

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.local import persistent
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.preflight.gpus import NO_EXTRA, require_gpus
from orchestrator.compat.dask_client import joined
from orchestrator.compat.dask_tls import why_not_joined
from orchestrator.compat.multiprocess import spawning, wait_until_warm
from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import ClusterError, InputError, first_line
from orchestrator.events import Dashboard, Listener
from orchestrator.records.locations import public

_START_SECONDS = 30.0
"""The least time that a local worker is given to start."""
_LOCAL: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL,
    # Dask pauses a worker near its limit, which would stall the other ranks for good.
    "memory_limit": 0,
    "preload": ["orchestrator.cluster.local.preload"],
}


@contextmanager
def connect(placement: Placement, listener: Listener) -> Iterator[Cluster]:
    """The cluster that `placement` asks for. What is started here is stopped here."""
    warn_if_untested(listener)
    with ExitStack() as stack:
        client = placement.client
        if client is None and placement.scheduler:
            client = stack.enter_context(_joined(placement.scheduler))
        elif client is None and persistent.in_notebook():
            client = persistent.fitting(placement)
        elif client is None:
            client = stack.enter_context(local_client(placement))
        elif not isinstance(client, Client) or client.asynchronous:
            raise InputError("client should be a synchronous distributed.Client.")
        elif client.status != "running":
            raise ClusterError("The Dask client is closed.")
        if persistent.in_notebook() and (link := _dashboard(client)):
            listener(Dashboard(link))
        cluster = Cluster(client, placement, listener)
        if placement.device == "cuda":
            cluster.retrying(lambda: require_gpus(cluster, cluster.workers()))
        yield cluster


def _dashboard(client: Client) -> str | None:
    with suppress(KeyError):
        link = str(client.dashboard_link)
        return (
            link if find_spec("bokeh") and link.startswith(("http://", "https://", "/")) else None
        )
    return None


@contextmanager
def local_client(placement: Placement, *, dashboard: bool = False) -> Iterator[Client]:
    with _local(placement, dashboard) as cluster, _joined(cluster) as client:
        yield client


def _joined(target: Any) -> Client:
    try:
        return joined(Client, target)
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise ClusterError(
            f"Cannot reach the scheduler at {public(str(target))}: {why_not_joined(target, error)}."
        ) from None


@contextmanager
def _local(placement: Placement, dashboard: bool) -> Iterator[LocalCluster]:
    fork = placement.device != "cuda"
    options = _LOCAL | {"scheduler_kwargs": {"dashboard": dashboard and bool(find_spec("bokeh"))}}
    # It reports a killed worker with a traceback, at times after the cluster's silence has ended.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)

    def start() -> LocalCluster:
        cluster = (_cpu if fork else _cuda)(placement, options)
        stack.enter_context(cluster)
        stack.callback(cluster.sync, _kill_workers, cluster)
        return cluster

    with spawning(fork=fork), ExitStack() as stack:
        if fork:
            wait_until_warm()
        # An interrupt only reaches the main thread. There it would orphan a half-started cluster.
        with ThreadPoolExecutor(1) as pool:
            cluster = pool.submit(start).result()
        yield cluster


async def _kill_workers(cluster: LocalCluster) -> None:
    """They hold nothing of value, and Dask would wait for each that is busy or frozen."""
    nannies = [nanny for nanny in cluster.workers.values() if nanny.status == Status.running]
    for nanny in nannies:
        nanny.close_gracefully()  # or it would start another
        _kill(nanny)
    await asyncio.gather(*(nanny.close() for nanny in nannies), return_exceptions=True)


class _Nanny(Nanny):
    """Kills a worker that freezes as it starts. Dask would wait for it for ever."""

    def __init__(self, *arguments: Any, patience: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._patience = patience

    async def instantiate(self) -> Status:
        alarm = asyncio.get_running_loop().call_later(self._patience, _kill, self)
        try:
            return await super().instantiate()
        finally:
            alarm.cancel()


def _kill(nanny: Nanny) -> None:
    if nanny.pid:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(nanny.pid).kill()


def _cpu(placement: Placement, options: dict[str, Any]) -> LocalCluster:
    workers = placement.workers or 1
    start = partial(
        LocalCluster,
        n_workers=workers,
        threads_per_worker=placement.threads or max(CPU_COUNT // workers, 1),
        processes=True,
        worker_class=_Nanny,
        patience=max(placement.worker_timeout, _START_SECONDS),
        env=dict(os.environ),  # the fork server's may be older
        **options,
    )
    with suppress(OSError, RuntimeError):  # one worker's death fails the whole start
        return start()
    try:
        return start()
    except (OSError, RuntimeError) as error:
        cause = first_line(error.__cause__ or error)
        raise ClusterError(f"The local workers did not start: {cause}.") from None


def _cuda(placement: Placement, options: dict[str, Any]) -> LocalCluster:
    try:
        from dask_cuda import LocalCUDACluster
        from dask_cuda.utils import get_n_gpus
    except ImportError as error:
        raise ClusterError(f"Device cuda: {NO_EXTRA}: {first_line(error)}.") from None
    try:
        gpus = get_n_gpus()
    except Exception as error:  # NVML has an error class for each way of having no driver
        raise ClusterError(f"Device cuda: there is no usable GPU: {first_line(error)}.") from None
    workers = placement.workers or gpus
    if not gpus:
        raise ClusterError("Device cuda: there is no usable GPU.")
    if workers > gpus:
        raise ClusterError(f"Device cuda needs a GPU for each worker, and there are {gpus}.")
    threads = placement.threads or max(CPU_COUNT // workers, 1)
    cluster: LocalCluster = LocalCUDACluster(
        n_workers=workers, threads_per_worker=threads, **options
    )
    return cluster
