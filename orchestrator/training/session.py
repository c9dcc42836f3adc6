"""A cluster and a store, held for one run or for many on the same tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.preflight.machines import check_workers
from orchestrator.errors import DamagedError, InputError
from orchestrator.store.leases import Lease, job_lease
from orchestrator.training.keeping import Line, Made, advising, require_rows
from orchestrator.training.request import Request
from orchestrator.training.tables import Tables

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    request: Request
    cluster: Cluster
    lease: Lease
    """The lease keeps gc from removing what the session writes."""
    tables: Tables
    made: Made


def in_session(request: Request, work: Callable[[Session], T]) -> T:
    """Call `work`. If the store turns out to lack rows, call it again to read the sources anew.

    When this returns, the store holds all that a replay of the recorded runs needs.
    """
    store = request.store
    with (
        connect(request.placement, request.listener) as cluster,
        job_lease(store, cluster.notify) as lease,
    ):
        check_workers(cluster, store)
        line, tables = Line.of(request), Tables(cluster, store, request.frames, reuse=True)
        session = Session(request, cluster, lease, tables, Made())
        if request.workflow.data.dataset:
            with advising("Prepare the data again, and then run the same command."):
                return _attempt(session, line, work)
        try:
            return _attempt(session, line, work)
        except DamagedError as error:
            cluster.notify(f"{error} It is made again from the source.")
        lease.widen()
        cluster.snapshots.clear()  # a query's rows were in the store too
        session.made.wanted.clear()
        session = replace(session, tables=Tables(cluster, store, request.frames))
        with advising("Run the same command again, after prepare if it names a dataset."):
            return _attempt(session, line, work)


def _attempt(session: Session, line: Line, work: Callable[[Session], T]) -> T:
    store, made = session.request.store, session.made
    try:
        done = work(session)
    except InputError:
        made.put_back(store)
        line.require()
        raise
    made.put_back(store)
    line.require()
    require_rows(store, list(made.wanted.values()))
    return done
