"""A store for rows that need not be kept."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.preflight.machines import inspect_workers
from orchestrator.records.locations import Location
from orchestrator.store.leases import job_lease
from orchestrator.store.store import Store


@contextmanager
def workspace(cluster: Cluster, given: Location | None) -> Iterator[Store]:
    """A store to ingest into: the one given, or else one that is gone afterwards."""
    with ExitStack() as stack:
        store = Store.prepare(
            given or stack.enter_context(TemporaryDirectory(prefix="orchestrator-"))
        )
        stack.enter_context(job_lease(store, cluster.notify))
        cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), store))
        yield store
