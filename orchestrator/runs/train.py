"""Training: take the result from the store, resume it, or compute it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xgboost

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.machines import inspect_workers
from orchestrator.cluster.placement import Placement
from orchestrator.errors import DivergedError, EngineFault, InputError, StoreError
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.manifest import ARITHMETIC, Inputs, Manifest, Result
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import will_be_pinned
from orchestrator.records.workflow import Pin, Workflow
from orchestrator.runs.bundle import Bundle, check_out
from orchestrator.runs.cleanup import needs_of
from orchestrator.runs.preparation import Prepared, prepare
from orchestrator.runs.provenance import Invocation
from orchestrator.runs.results import conclude, with_holdouts
from orchestrator.store.leases import Lease, job_lease
from orchestrator.store.store import Store
from orchestrator.training.attempts import Trained, choose_layout, train_job
from orchestrator.training.job import Job

LAST_SOUND = "last-sound"


def train(
    workflow: Workflow,
    frames: Mapping[str, Any],
    store_at: Location,
    out: Location | None,
    placement: Placement,
    invocation: Invocation,
    listener: Listener,
) -> Bundle:
    def notify(text: str) -> None:
        listener(Notice(text))

    given = normalise(workflow.params, notify)
    if not (workflow.data.path or workflow.data.dataset or "train" in frames):
        raise InputError("data.path is missing.")
    check_out(out)
    placement, pin = placement.filled_from(given), workflow.pinned or Pin()
    if will_be_pinned(workflow, given):
        placement = pinned_to(placement, pin.ranks, pin.threads, listener)
    store = Store.prepare(store_at)
    with connect(placement, listener) as cluster, job_lease(store, notify) as lease:
        cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), store))
        prepared = prepare(cluster, store, workflow, given, frames)
        training = _Training(cluster, store, lease, prepared, invocation)
        bundle = training.run(pin, out)
    if flagged := bundle.manifest.result.flagged_rounds:
        shown = ", ".join(map(str, flagged[:8])) + ", ..." * (len(flagged) > 8)
        notify(
            f"Round(s) {shown} have a leaf that is not finite or far outside the run's usual "
            "size. max_delta_step caps the leaves."
        )
    if out is not None:
        bundle.save(out)
    return bundle


def pinned_to(
    placement: Placement, ranks: int | None, threads: int | None, listener: Listener
) -> Placement:
    for name, pinned, asked in (
        ("rank(s)", ranks, placement.workers),
        ("thread(s)", threads, placement.threads),
    ):
        if pinned and asked and pinned != asked:
            listener(Notice(f"The run is pinned to {pinned} {name}, so it does not use {asked}."))
    return replace(
        placement, workers=ranks or placement.workers, threads=threads or placement.threads
    )


class _Training:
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

    def run(self, pin: Pin, out: Location | None) -> Bundle:
        cluster, store, prepared = self._cluster, self._store, self._prepared
        pinned = prepared.guarantee == "pinned"
        inputs = Inputs(
            dataset=prepared.sets["train"].dataset,
            validation=prepared.validation,
            recipe=prepared.recipe,
            guarantee=prepared.guarantee,
            pinned=choose_layout(cluster, pin, prepared.recipe, prepared.sets) if pinned else None,
            arithmetic=ARITHMETIC,
            xgboost=xgboost.__version__,
            device="cuda" if cluster.placement.device == "cuda" else "cpu",
        )
        job = Job(inputs, prepared.bins, prepared.classes, prepared.sets, checkpoints=store)
        holdouts = [rows.dataset for rows in prepared.holdouts.values()]
        self._lease.renew(sorted(needs_of(inputs, holdouts) | {f"bins/{job.bins.id}.json"}))
        store.put_bins(job.bins)
        words = (word for vocabulary in job.bins.categories for word in vocabulary)
        if inputs.xgboost.startswith("3.2.") and not all(map(str.isascii, words)):
            cluster.notify(
                "Some categories are not ASCII, and stock XGBoost 3.2 misreads those from pandas. "
                "Predict with orchestrator, from an Arrow table, or with a later XGBoost."
            )
        if finished := store.finished(inputs.run_id):
            cluster.notify("The store already holds this run, so nothing is trained.")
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
        provenance = self._invocation.provenance(store, prepared.workflow, prepared.files, work)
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
