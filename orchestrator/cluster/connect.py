"""Starting a cluster on this machine, or joining one that exists."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distributed import Client, get_worker, worker_client

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.dashboard import announce_dashboard
from orchestrator.cluster.demand import Demand
from orchestrator.cluster.local import persistent
from orchestrator.cluster.local.start import local_client
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.preflight.gpus import require_gpus
from orchestrator.compat.dask_client import (
    connect_client,
    is_inherited,
    same_scheduler,
    warn_if_dask_is_untested,
)
from orchestrator.compat.xgboost_fork import one_thread_after_fork
from orchestrator.compat.xgboost_versions import warn_if_untested
from orchestrator.errors import ClusterError, InputError
from orchestrator.events import Listener
from orchestrator.tables import scratch


@contextmanager
def connect(placement: Placement, listener: Listener) -> Iterator[Cluster]:
    """Yield the cluster that `placement` asks for. What is started here is stopped here."""
    warn_if_untested(listener)
    warn_if_dask_is_untested(listener)
    scratch.sweep()
    one_thread_after_fork()
    with ExitStack() as stack:
        client, own = placement.client, persistent.own_client()
        if _is_task():  # the work needs the thread that this task holds
            own = stack.enter_context(worker_client())
            client = client or (None if placement.scheduler else own)
        if client is None and placement.scheduler:
            client = stack.enter_context(_joined(placement.scheduler, own))
        elif client is None and persistent.in_notebook():
            client = persistent.fitting(placement, listener)
        elif client is None:
            client = stack.enter_context(local_client(placement))
        elif not isinstance(client, Client) or client.asynchronous:
            raise InputError("client should be a synchronous distributed.Client.")
        elif client.status != "running":
            raise ClusterError("The Dask client is closed.")
        if is_inherited(client):
            client = stack.enter_context(_reconnected(client))
        if persistent.in_notebook():
            announce_dashboard(client, listener)
        cluster = Cluster(client, placement, listener)
        if not cluster.is_ours or _is_task():
            cluster.demand = Demand(client, placement.workers, placement.worker_timeout)
            stack.callback(cluster.demand.withdraw)
        stack.callback(cluster.deadlocks.report)
        stack.enter_context(cluster.at_exit)
        if placement.device == "cuda":
            cluster.retrying(lambda: require_gpus(cluster, cluster.workers()))
        yield cluster


def _joined(address: str, own: Client | None) -> Client:
    """Connect to a scheduler, with the key of this process's `own` client if that is the same."""
    if own and own.scheduler and own.scheduler.address == address:
        return connect_client(address, own.security)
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
