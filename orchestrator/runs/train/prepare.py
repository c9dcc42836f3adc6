"""A table that is stored once, to be trained on many times."""

from dataclasses import dataclass
from typing import Any

from orchestrator.cluster.placement import Placement
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Workflow
from orchestrator.results.view import HasNotebookView
from orchestrator.store.leases import job_lease
from orchestrator.store.store import Store


@dataclass(frozen=True, repr=False)
class PreparedData(HasNotebookView):
    """What `prepare` returns, and `train` takes as its data."""

    dataset: Dataset
    store: str
    workflow: Workflow
    """It names the dataset by its id, with the roles and the split that it was prepared with."""

    @property
    def id(self) -> str:
        return self.dataset.id

    @property
    def rows(self) -> int:
        return self.dataset.rows

    def __repr__(self) -> str:
        return f"<dataset {self.id}: {self.rows:,} rows>"


def prepare_data(
    workflow: Workflow, frame: Any, store_at: Location, placement: Placement, listener: Listener
) -> PreparedData:
    from orchestrator.cluster.connect import connect
    from orchestrator.cluster.preflight.machines import inspect_workers
    from orchestrator.runs.train.preparation import training_table

    store, data = Store.prepare(store_at), workflow.data
    given: dict[str, Any] = {
        key: workflow.params[key]
        for key in ("objective", "ndcg_exp_gain")
        if key in workflow.params
    }
    with connect(placement, listener) as cluster, job_lease(store, cluster.notify):
        cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), store))
        found = training_table(cluster, store, workflow, given, frame, reuse=True)
        if not store.lists_chunks_of(found.dataset):
            found = training_table(cluster, store, workflow, given, frame, reuse=False)
        found.remember(store)
    stored = data.model_copy(update={"path": None, "dataset": found.dataset.id, "filter": None})
    return PreparedData(found.dataset, store.location, workflow.model_copy(update={"data": stored}))
