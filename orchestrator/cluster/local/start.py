"""Starting a LocalCluster or a LocalCUDACluster, and stopping it at once.

It listens on loopback, which all users of the machine reach. So it speaks TLS under a key of its
own, which only its client and its workers are given.
"""

import logging
import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Scheduler, SchedulerPlugin, Status

from orchestrator.cluster import spares
from orchestrator.cluster.gpus import NO_EXTRA
from orchestrator.cluster.local.preload import ClusterKey
from orchestrator.cluster.placement import Placement
from orchestrator.compat.dask_client import LOOP_THREAD, connect_client
from orchestrator.compat.dask_streams import PromptScheduler
from orchestrator.compat.dask_workers import ImpatientNanny, admit_only_this_user, kill_workers
from orchestrator.compat.multiprocess import spawning, wait_until_warm
from orchestrator.errors import ClusterError, first_line
from orchestrator.interrupts import holding_interrupts
from orchestrator.tables.scratch import scratch_folder

_START_SECONDS = 30.0
"""The least time that a local worker is given to start."""
_LOCAL: dict[str, Any] = {
    "host": "127.0.0.1",
    # Dask pauses a worker near its limit, which would stall the other ranks for good.
    "memory_limit": 0,
    "preload": ["orchestrator.cluster.local.preload"],
}


class _PrivateDashboard(SchedulerPlugin):
    async def start(self, scheduler: Scheduler) -> None:
        admit_only_this_user(scheduler)


class _Nanny(ImpatientNanny):
    async def instantiate(self) -> Status:
        self.silence_logs = logging.CRITICAL  # for the worker; `_silence` is for this process
        with spawning(fork=True):  # a worker may have to be replaced while its cluster is idle
            return await super().instantiate()


def _silence(stack: ExitStack) -> None:
    """Drop Dask's log until `stack` closes.

    Dask would set levels and put them back, which goes wrong unless clusters end in reverse order.
    """
    names = "distributed", "bokeh", "tornado"

    def is_shown(record: logging.LogRecord) -> bool:  # a handler may serve other loggers too
        library = record.name.partition(".")[0]
        # Tornado logs each try of a tab whose cluster is gone. Off Dask's thread, it serves others.
        if library == "tornado" and record.threadName != LOOP_THREAD:
            return True
        return record.levelno >= logging.CRITICAL or library not in names

    for name in names:
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.addFilter(is_shown)
                stack.callback(handler.removeFilter, is_shown)


@contextmanager
def local_client(placement: Placement, *, dashboard: int | None = None) -> Iterator[Client]:
    """Yield a new cluster's client. `dashboard` is the port to prefer, or 0 for any."""
    with spawning(fork=placement.device != "cuda"), bare_client(placement, dashboard) as client:
        yield client


@contextmanager
def bare_client(placement: Placement, dashboard: int | None = None) -> Iterator[Client]:
    """Do as `local_client`, for a caller that holds the settings of `spawning` itself."""
    fork = placement.device != "cuda"
    options = _LOCAL | {
        "scheduler_kwargs": {
            "dashboard": dashboard is not None and bool(find_spec("bokeh")),
            "plugins": [_PrivateDashboard(), PromptScheduler()],
        },
        "dashboard_address": f"127.0.0.1:{dashboard if dashboard and _is_free(dashboard) else 0}",
    }
    # It reports a killed worker with a traceback, at times after the cluster's silence has ended.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)

    def start() -> LocalCluster:
        cluster = (_cpu if fork else _cuda)(placement, options)
        stack.enter_context(cluster)
        stack.callback(_kill_workers, cluster)
        return cluster

    with ExitStack() as stack:
        _silence(stack)
        # Killed workers do not clear their folders, which hold rows when they train from disk.
        options["local_directory"] = stack.enter_context(
            scratch_folder(dask.config.get("temporary-directory", None))
        )
        # The key is made while the fork server imports.
        options["security"] = ClusterKey.temporary()  # type: ignore[no-untyped-call]
        if fork:
            wait_until_warm()
        # A signal would orphan a half-started cluster. Even one that is not held spares a thread.
        with holding_interrupts(), ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()  # the pool would not wait for a thread whose start is cut
            client = stack.enter_context(connect_client(pool.submit(start).result()))
        with spares.kept_beside(client):
            yield client


def _kill_workers(cluster: LocalCluster) -> None:
    if cluster.status != Status.closed:  # the user may have closed it, and its event loop with it
        cluster.sync(kill_workers, cluster)


def _is_free(port: int) -> bool:
    """Tell whether a server could listen there. Dask would take another port too, but warns."""
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def threads_of(placement: Placement, workers: int) -> int:
    """Return each worker's threads: those asked for, or else its share of the cores."""
    return placement.threads or max(int(CPU_COUNT) // workers, 1)


def _cpu(placement: Placement, options: dict[str, Any]) -> LocalCluster:
    workers = placement.workers or 1
    start = partial(
        LocalCluster,
        n_workers=workers,
        threads_per_worker=threads_of(placement, workers),
        processes=True,
        worker_class=_Nanny,
        silence_logs=False,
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
    import pynvml  # dask-cuda has brought it

    threads = threads_of(placement, workers)
    try:
        cluster: LocalCluster = LocalCUDACluster(
            n_workers=workers, threads_per_worker=threads, silence_logs=logging.CRITICAL, **options
        )
    except pynvml.NVMLError_NoPermission:  # it asks for the memory of the whole card
        raise ClusterError(
            "Device cuda: dask-cuda may not read the GPU's memory, as happens on a MIG slice. "
            "Start `dask worker` on each slice with DASK_DISTRIBUTED__DIAGNOSTICS__NVML=False, "
            "and give their scheduler's address."
        ) from None
    return cluster
