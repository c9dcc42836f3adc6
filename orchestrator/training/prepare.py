"""Storing a table once, to be trained on many times."""

from collections.abc import Mapping
from typing import Any

from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.preflight.machines import check_workers
from orchestrator.errors import DamagedError
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.workflow import SELECTORS, Workflow
from orchestrator.results.data import PreparedData
from orchestrator.store.leases import job_lease
from orchestrator.store.store import Store
from orchestrator.training.keeping import advising, require_rows
from orchestrator.training.tables import Tables
from orchestrator.training.upstream import hash_upstream


def prepare_data(
    workflow: Workflow,
    frames: Mapping[str, Any],
    store_at: Location,
    placement: Placement,
    listener: Listener,
) -> PreparedData:
    store, data = Store.prepare(store_at), workflow.data
    upstream = hash_upstream(workflow.upstream)
    params = {k: v for k, v in workflow.params.items() if k in ("objective", "ndcg_exp_gain")}
    with connect(placement, listener) as cluster, job_lease(store, cluster.notify):
        check_workers(cluster, store)
        try:
            found = Tables(cluster, store, frames, reuse=True).training(workflow, params).ingested
            require_rows(store, [found.dataset])
        except DamagedError:
            cluster.snapshots.clear()  # a query's rows were in the store too
            found = Tables(cluster, store, frames).training(workflow, params).ingested
        found.remember(store)
        for warning in found.warnings:
            cluster.notify(warning)
        origin = found.origin(data, upstream) if found.files else store.origin(found.dataset)
        in_memory = "train" in frames and not upstream  # which tells nothing that is not known
        if origin and not (in_memory and store.origin(found.dataset)):
            store.put_origin(found.dataset, origin)
        with advising("Run the same command again."):
            require_rows(Store.prepare(store.location), [found.dataset])
    applied = dict.fromkeys(("path", "filter", *SELECTORS))
    stored = data.model_copy(update=applied | {"dataset": found.dataset.id})
    named = workflow.model_copy(update={"data": stored, "upstream": None})
    return PreparedData(found.dataset, store.location, named, origin)
