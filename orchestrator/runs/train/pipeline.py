"""Training on a cluster: take the result from the store, resume it, or compute it."""

import xgboost

from orchestrator.cluster.cluster import Cluster
from orchestrator.compat.xgboost_versions import MISREADS_NON_ASCII
from orchestrator.errors import DivergedError, EngineFault, StoreError
from orchestrator.ingest.datasets import check_chunks
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.manifest import ARITHMETIC, Inputs, Manifest, Result
from orchestrator.records.workflow import Pin
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.lineage.provenance import provenance_of
from orchestrator.runs.train.cache import ALREADY_DONE
from orchestrator.runs.train.preparation import Prepared
from orchestrator.runs.train.recording import conclude, with_holdouts
from orchestrator.runs.train.request import Request
from orchestrator.store.leases import Lease
from orchestrator.training.job import Job
from orchestrator.training.retries import Trained, choose_layout, train_job

LAST_SOUND = "last-sound"


class Training:
    def __init__(
        self, cluster: Cluster, lease: Lease, request: Request, prepared: Prepared
    ) -> None:
        self._cluster, self._store, self._lease = cluster, request.store, lease
        self._request, self._prepared = request, prepared

    def job(self) -> Job:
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
            parent=prepared.parent_state.parent if prepared.parent_state else None,
        )
        code = self._request.code.pickled if self._request.code else None
        job = Job(inputs, prepared.bins, prepared.classes, prepared.sets, store, code=code)
        return prepared.parent_state.onto(job) if prepared.parent_state else job

    def run(self, job: Job, out: Location | None = None) -> Bundle:
        """`out` gets the last sound model, if training diverges."""
        cluster, store, inputs = self._cluster, self._store, job.inputs
        words = (word for vocabulary in job.bins.categories for word in vocabulary)
        if MISREADS_NON_ASCII and not all(map(str.isascii, words)):
            cluster.notify(
                "Some categories are not ASCII, and stock XGBoost 3.2 misreads those from pandas. "
                "Predict with orchestrator, from an Arrow table, or with a later XGBoost."
            )
        if finished := self._finished(job):
            if job.matrix_cache_key is None:  # a search does not pass over the rows for each trial
                holdouts = [rows.dataset for rows in self._prepared.holdouts.values()]
                check_chunks(
                    cluster, store, [*filter(None, (inputs.dataset, inputs.validation)), *holdouts]
                )
                cluster.listener(ALREADY_DONE)
            return self._record(job, finished[0].result, finished[1], finished[0])
        store.begin_run(inputs)
        trained = train_job(cluster, job)
        if trained.outcome.trail.failure:
            raise self._stopped(job, trained, out)
        end = job.threshold and job.threshold.stops(trained.outcome.trail.history)
        if end:
            store.begin_run((job := job.ending_at(end)).inputs)
        bundle = self._record(job, *conclude(cluster, job, trained.outcome), trained)
        if end and not store.manifest_names(inputs.run_id):
            store.remove(f"runs/{inputs.run_id}")
        return bundle

    def _finished(self, job: Job) -> tuple[Manifest, bytes] | None:
        """For a trial, the run that ends where its bar would end it."""
        for end in (*(job.threshold.limits if job.threshold else ()), None):
            found = self._store.finished((job.ending_at(end) if end else job).inputs.run_id)
            if found and (job.threshold and job.threshold.stops(found[0].result.history)) == end:
                return found
        return None

    def _record(self, job: Job, result: Result, model: bytes, work: Trained | Manifest) -> Bundle:
        store, prepared = self._store, self._prepared
        result = with_holdouts(self._cluster, result, model, job, prepared.holdouts)
        datasets = [f"datasets/{dataset.id}.json" for dataset in result.datasets]
        if self._lease.has_lapsed and not all(map(store.exists, datasets)):
            raise StoreError(
                f"gc removed this run's data from {store}. Run the same command again."
            )
        workflow, rounds = prepared.workflow, result.inputs.recipe.rounds
        if job.threshold and rounds != prepared.recipe.rounds:
            params = {name: value for name, value in workflow.params.items() if name != "rounds"}
            workflow = workflow.model_copy(update={"rounds": rounds, "params": params})
        provenance = provenance_of(self._request.invocation, store, workflow, prepared.files, work)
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
        job = job.ending_at(rounds := len(trail.history))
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
