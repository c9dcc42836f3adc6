"""Starting a cluster on this machine, or joining one that exists."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from urllib.parse import urlsplit

import dask.config
from distributed import Client, get_worker, worker_client

from orchestrator.cluster import spares
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.demand import Demand
from orchestrator.cluster.gpus import require_gpus
from orchestrator.cluster.in_process import InProcess
from orchestrator.cluster.local import idle, persistent
from orchestrator.cluster.placement import Placement
from orchestrator.compat.dask_client import (
    connect_client,
    is_inherited,
    same_scheduler,
    warn_if_dask_is_untested,
    worker_info,
)
from orchestrator.compat.ipython import in_notebook
from orchestrator.compat.openmp import one_thread_after_fork
from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import ClusterError, InputError
from orchestrator.events import Dashboard, Listener, Notice
from orchestrator.tables import scratch

_DASHBOARD_LINK = "distributed.dashboard.link"
_ON_ACTIVE = "This runs on Dask's active client. For a local cluster, call start_cluster first."
_NOT_ON_ACTIVE = "This runs here. To use the workers of Dask's active client, pass it as client=."
_CONNECTING = threading.Lock()
"""A worker's tasks share one client, which the first of them makes."""


@contextmanager
def connect(
    placement: Placement, listener: Listener, *, in_process: bool = False
) -> Iterator[Cluster]:
    """Yield the cluster that `placement` asks for. One that is started here does not stay long.

    With `in_process`, the operation needs no Dask of its own, and gets none unless it is asked for.
    """
    warn_if_untested(listener)
    warn_if_dask_is_untested(listener)
    scratch.sweep()
    one_thread_after_fork()
    if placement.is_implied and not _is_task() and not _works_here(placement):
        if in_process:  # its store is often a temporary folder, which they would not see
            placement = replace(placement, client=None, is_implied=False)
        listener(Notice(_NOT_ON_ACTIVE if in_process else _ON_ACTIVE))
    if in_process and placement.asks_for_no_workers and not _is_task():
        here = InProcess(placement, listener)
        with here.at_exit:
            yield here
        return
    with ExitStack() as stack:
        client = placement.client
        own_client = persistent.own_client()
        if _is_task():  # the work needs the thread that this task holds
            with _CONNECTING:
                own_client = stack.enter_context(worker_client())
            _await_start(own_client, placement.worker_timeout)
            client = client or (None if placement.scheduler else own_client)
        if client is None and placement.scheduler:
            client = stack.enter_context(_joined(placement.scheduler, own_client))
        elif client is None and in_notebook():
            client = persistent.fitting(placement, listener)
        elif client is None:
            client = stack.enter_context(idle.borrowed(placement))
        elif not isinstance(client, Client) or client.asynchronous:
            raise InputError("client should be a synchronous distributed.Client.")
        elif client.status != "running":
            raise ClusterError("The Dask client is closed.")
        if is_inherited(client):
            client = stack.enter_context(_reconnected(client))
        if in_notebook():
            announce_dashboard(client, listener)
        stack.enter_context(spares.kept_beside(client))
        cluster = Cluster(client, placement, listener)
        if not cluster.is_ours or _is_task():
            cluster.demand = Demand(client, placement.workers, placement.worker_timeout)
            stack.callback(cluster.demand.withdraw)
        stack.callback(cluster.deadlocks.report)
        stack.enter_context(cluster.at_exit)
        if placement.device == "cuda":
            cluster.retrying(lambda: require_gpus(cluster, cluster.workers()))
        yield cluster


def _works_here(placement: Placement) -> bool:
    """Tell whether the client has enough workers, which surely see this machine's files."""
    client = placement.client
    if client is None or is_inherited(client):
        return False
    hosts = [w["host"] for w in (worker_info(client, placement.worker_timeout) or {}).values()]
    return set(hosts) == {"127.0.0.1"} and len(hosts) >= (placement.workers or 1)


def _await_start(client: Client, seconds: float) -> None:
    """Dask hands out a worker's client while a task of the user's own is still connecting it."""
    deadline = time.monotonic() + seconds
    while client.status in ("newly-created", "connecting") and time.monotonic() < deadline:
        time.sleep(0.01)


def _joined(address: str, own_client: Client | None) -> Client:
    """Connect to a scheduler, with the key of this process's `own_client` if that is the same."""
    if own_client and own_client.scheduler and own_client.scheduler.address == address:
        return connect_client(address, own_client.security)
    return connect_client(address)


def _reconnected(client: Client) -> Client:
    try:
        return same_scheduler(client)
    except OSError:
        raise ClusterError(
            "The Dask client was made before this process was forked, and its scheduler cannot be "
            "reached from here. Make the client in this process, or pass scheduler=."
        ) from None


def _is_task() -> bool:
    try:
        return bool(get_worker().get_current_task())
    except (ValueError, KeyError):
        return False


def announce_dashboard(client: Client, listener: Listener) -> None:
    """Give the link to Dask's dashboard, as the browser that shows a notebook can reach it."""
    try:
        link = str(client.dashboard_link)
    except KeyError:
        return
    if find_spec("bokeh") and link.startswith(("http://", "https://", "/")):
        listener(Dashboard(_through_hub(link)))


def _through_hub(link: str) -> str:
    """Route a link to this machine through jupyter-server-proxy, if JupyterHub serves the user."""
    prefix = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    parts = urlsplit(link)
    default = dask.config.get(_DASHBOARD_LINK, config=dask.config.merge(*dask.config.defaults))
    is_local = parts.hostname in ("127.0.0.1", "localhost") and parts.port
    if prefix and is_local and dask.config.get(_DASHBOARD_LINK) == default:
        return f"{prefix.rstrip('/')}/proxy/{parts.port}{parts.path}"
    return link
