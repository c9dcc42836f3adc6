"""A cluster and a store, held for one run or for many on the same tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.preflight.machines import check_workers
from orchestrator.errors import DamagedError
from orchestrator.runs.tables import Tables
from orchestrator.runs.train.request import Request
from orchestrator.store.leases import Lease, job_lease

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    request: Request
    cluster: Cluster
    lease: Lease
    """The lease keeps gc from removing what the session writes."""
    tables: Tables


def in_session(request: Request, work: Callable[[Session], T]) -> T:
    """Call `work`. If the store turns out to be damaged, call it again to read the sources anew."""
    store = request.store
    with (
        connect(request.placement, request.listener) as cluster,
        job_lease(store, cluster.notify) as lease,
    ):
        check_workers(cluster, store)
        tables = Tables(cluster, store, request.frames, reuse=True)
        try:
            return work(Session(request, cluster, lease, tables))
        except DamagedError as error:
            if request.workflow.data.dataset:
                raise
            cluster.notify(f"{error} It is made again from the source.")
            lease.widen()
            return work(Session(request, cluster, lease, Tables(cluster, store, request.frames)))
