"""Training on a cluster: take the result from the store, resume it, or compute it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xgboost

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.machines import inspect_workers
from orchestrator.cluster.placement import Placement
from orchestrator.errors import DamagedError, DivergedError, EngineFault, InputError, StoreError
from orchestrator.events import Listener
from orchestrator.ingest.datasets import check_chunks
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.manifest import ARITHMETIC, Inputs, Manifest, Result
from orchestrator.records.workflow import Pin, Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.cleanup import needs_of
from orchestrator.runs.invocation import Invocation
from orchestrator.runs.preparation import Prepared, prepare
from orchestrator.runs.provenance import provenance_of
from orchestrator.runs.recall import ALREADY_DONE
from orchestrator.runs.results import conclude, with_holdouts
from orchestrator.store.leases import Lease, job_lease
from orchestrator.store.store import Store
from orchestrator.training.attempts import Trained, choose_layout, train_job
from orchestrator.training.job import Job

LAST_SOUND = "last-sound"


def compute(
    workflow: Workflow,
    given: Mapping[str, Any],
    frames: Mapping[str, Any],
    store: Store,
    out: Location | None,
    placement: Placement,
    invocation: Invocation,
    listener: Listener,
) -> Bundle:
    """`given` is the normalised parameters. `frames` holds in-memory tables, by set."""
    if given.get("objective") == "reg:expectileerror" and xgboost.__version__.startswith("3.2."):
        raise InputError("reg:expectileerror needs a later XGBoost than 3.2, and so Python 3.12.")
    with connect(placement, listener) as cluster, job_lease(store, cluster.notify) as lease:
        cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), store))

        def attempt(reuse: bool) -> Bundle:
            prepared = prepare(cluster, store, workflow, given, frames, reuse=reuse)
            return Training(cluster, store, lease, prepared, invocation).run(out)

        try:
            return attempt(reuse=True)
        except DamagedError as error:
            if workflow.data.dataset:
                raise
            cluster.notify(f"{error} It is made again from the source.")
            lease.widen()
            return attempt(reuse=False)


class Training:
    def __init__(
        self,
        cluster: Cluster,
        store: Store,
        lease: Lease,
        prepared: Prepared,
        invocation: Invocation,
    ) -> None:
        self._cluster, self._store, self._lease = cluster, store, lease
        self._prepared, self._invocation = prepared, invocation

    def run(self, out: Location | None) -> Bundle:
        cluster, store, prepared = self._cluster, self._store, self._prepared
        pinned, pin = prepared.guarantee == "pinned", prepared.workflow.pinned or Pin()
        inputs = Inputs(
            dataset=prepared.sets["train"].dataset,
            validation=prepared.validation,
            recipe=prepared.recipe,
            guarantee=prepared.guarantee,
            pinned=choose_layout(cluster, pin, prepared.recipe, prepared.sets) if pinned else None,
            arithmetic=ARITHMETIC,
            xgboost=xgboost.__version__,
            device="cuda" if cluster.placement.device == "cuda" else "cpu",
            parent=prepared.inheritance.parent if prepared.inheritance else None,
        )
        job = Job(inputs, prepared.bins, prepared.classes, prepared.sets, checkpoints=store)
        job = prepared.inheritance.onto(job) if prepared.inheritance else job
        holdouts = [rows.dataset for rows in prepared.holdouts.values()]
        self._lease.renew(sorted(needs_of(inputs, holdouts) | {f"bins/{job.bins.id}.json"}))
        words = (word for vocabulary in job.bins.categories for word in vocabulary)
        if inputs.xgboost.startswith("3.2.") and not all(map(str.isascii, words)):
            cluster.notify(
                "Some categories are not ASCII, and stock XGBoost 3.2 misreads those from pandas. "
                "Predict with orchestrator, from an Arrow table, or with a later XGBoost."
            )
        if finished := store.finished(inputs.run_id):
            check_chunks(
                cluster, store, [*filter(None, (inputs.dataset, inputs.validation)), *holdouts]
            )
            cluster.listener(ALREADY_DONE)
            return self._record(job, finished[0].result, finished[1], finished[0])
        store.begin_run(inputs)
        trained = train_job(cluster, job)
        if trained.outcome.trail.failure:
            raise self._stopped(job, trained, out)
        return self._record(job, *conclude(cluster, job, trained.outcome), trained)

    def _record(self, job: Job, result: Result, model: bytes, work: Trained | Manifest) -> Bundle:
        store, prepared = self._store, self._prepared
        result = with_holdouts(self._cluster, result, model, job.coding, prepared.holdouts)
        datasets = [f"datasets/{dataset.id}.json" for dataset in result.datasets]
        if self._lease.has_lapsed and not all(map(store.exists, datasets)):
            raise StoreError(
                f"gc removed this run's data from {store}. Run the same command again."
            )
        provenance = provenance_of(self._invocation, store, prepared.workflow, prepared.files, work)
        manifest = Manifest.seal(result, provenance)
        store.put_run(manifest, model)
        return Bundle(manifest, model)

    def _stopped(self, job: Job, trained: Trained, out: Location | None) -> DivergedError:
        trail = trained.outcome.trail
        assert trail.failure is not None
        if trail.failure.engine_fault:
            return EngineFault(trail.failure.message)
        if not trail.history:
            return DivergedError(
                f"{trail.failure.message} No round was sound, so no model is kept."
            )
        # The sound rounds are a run of their own, which replays like any other.
        rounds = len(trail.history)
        recipe = job.inputs.recipe.model_copy(update={"rounds": rounds})
        job = replace(job, inputs=job.inputs.model_copy(update={"recipe": recipe}))
        bundle = self._record(job, *conclude(self._cluster, job, trained.outcome), trained)
        place = f"the store, as run {job.inputs.run_id[:12]}"
        if out is not None:
            bundle.save(folder := join(absolute(out), LAST_SOUND))
            place = public(folder)
        error = DivergedError(
            f"{trail.failure.message} The model of the {rounds} sound round(s) is in {place}."
        )
        error.last_sound = bundle
        return error
