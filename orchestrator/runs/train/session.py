"""A cluster and a store, held for one run or for many on the same tables."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.preflight.machines import inspect_workers
from orchestrator.compat.xgboost_versions import HAS_EXPECTILES
from orchestrator.errors import DamagedError, InputError
from orchestrator.ingest.datasets import Ingested
from orchestrator.records.workflow import Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.lineage.cleanup import needs_of
from orchestrator.runs.train.pipeline import Training
from orchestrator.runs.train.preparation import Prepared, prepare
from orchestrator.runs.train.request import Request
from orchestrator.store.leases import Lease, job_lease

T = TypeVar("T")


class Session:
    def __init__(self, request: Request, cluster: Cluster, lease: Lease, *, reuse: bool) -> None:
        self.request, self.cluster, self.lease, self.reuse = request, cluster, lease, reuse
        self.tables: dict[str, Ingested] = {}
        """By set. Each is read once, so all of the session's runs have the same rows."""

    def prepared(self, workflow: Workflow, given: Mapping[str, Any]) -> Prepared:
        request = self.request
        custom = request.code.record if request.code else None
        where = self.cluster, request.store
        return prepare(
            *where, workflow, given, request.frames, custom, self.tables, reuse=self.reuse
        )

    def training(self, prepared: Prepared, cluster: Cluster | None = None) -> Training:
        return Training(cluster or self.cluster, self.lease, self.request, prepared)


def in_session(request: Request, work: Callable[[Session], T]) -> T:
    """If the store turns out to be damaged, `work` is called again, and reads the sources anew."""
    expectiles = request.given.get("objective") == "reg:expectileerror"
    if expectiles and not HAS_EXPECTILES:
        raise InputError("reg:expectileerror needs a later XGBoost than 3.2, and so Python 3.12.")
    with (
        connect(request.placement, request.listener) as cluster,
        job_lease(request.store, cluster.notify) as lease,
    ):
        cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), request.store))
        try:
            return work(Session(request, cluster, lease, reuse=True))
        except DamagedError as error:
            if request.workflow.data.dataset:
                raise
            cluster.notify(f"{error} It is made again from the source.")
            lease.widen()
            return work(Session(request, cluster, lease, reuse=False))


def train_one(request: Request) -> Bundle:
    def work(session: Session) -> Bundle:
        prepared = session.prepared(request.workflow, request.given)
        training = session.training(prepared)
        job, holdouts = training.job(), [rows.dataset for rows in prepared.holdouts.values()]
        session.lease.renew(sorted(needs_of(job.inputs, holdouts) | {f"bins/{job.bins.id}.json"}))
        return training.run(job, request.out)

    return in_session(request, work)
