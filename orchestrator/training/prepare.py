"""Storing a table once, to be trained on many times."""

from collections.abc import Mapping
from typing import Any

from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.worker_checks import check_workers
from orchestrator.errors import DamagedError
from orchestrator.events import Listener
from orchestrator.records.cautions import cautions
from orchestrator.records.locations import Location
from orchestrator.records.workflow import Workflow
from orchestrator.results.data import PreparedData
from orchestrator.store.leases import job_lease
from orchestrator.store.store import Store
from orchestrator.training.reading import Tables
from orchestrator.training.request import hash_upstream
from orchestrator.training.session import advising, restore_datasets


def prepare_data(
    workflow: Workflow,
    frames: Mapping[str, Any],
    store_at: Location,
    placement: Placement,
    listener: Listener,
) -> PreparedData:
    store = Store.prepare(store_at)
    data = workflow.data
    upstream = hash_upstream(workflow.upstream)
    relevant = ("objective", "ndcg_exp_gain", "max_bin")
    params = {name: value for name, value in workflow.params.items() if name in relevant}
    with connect(placement, listener) as cluster, job_lease(store, cluster.notify):
        check_workers(cluster, store)
        try:
            tables = Tables(cluster, store, frames, reuse=True)
            table = tables.read_training(workflow, params).ingested
            restore_datasets(store, [table.dataset])
        except DamagedError:
            cluster.snapshots.clear()  # a query's rows were in the store too
            table = Tables(cluster, store, frames).read_training(workflow, params).ingested
        table.remember(store)
        for warning in cautions(table.warnings):
            cluster.notify(warning)
        origin = table.origin(data, upstream) if table.files else store.origin(table.dataset)
        if "train" in frames and not upstream:  # which tells less than an earlier origin may
            table.note_origin(store, data, upstream)
        elif origin:
            store.put_origin(table.dataset, origin)
        with advising("Run the same command again."):
            restore_datasets(Store.prepare(store.location), [table.dataset])
    stored = data.stored_as(table.dataset.id).model_copy(update={"filter": None})
    named = workflow.model_copy(update={"data": stored, "upstream": None})
    return PreparedData(table.dataset, store.location, named, origin)
