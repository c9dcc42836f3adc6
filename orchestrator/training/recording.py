"""Putting a trained run into the store, or the sound rounds of one that diverged."""

from contextlib import suppress

from orchestrator.engines.job import Job, TrainingResult
from orchestrator.errors import DamagedError, DivergedError, EngineFault, InputError, StoreError
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.manifest import Manifest
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.saving import LAST_SOUND
from orchestrator.store.run_claims import drop_begun
from orchestrator.training.finishing import finish_model, with_holdouts
from orchestrator.training.planning import Plan
from orchestrator.training.provenance import provenance_of
from orchestrator.training.session import Session


def record(
    session: Session, plan: Plan, trained: TrainingResult | Bundle, out: Location | None = None
) -> Bundle:
    """Store the run. If it diverged, raise DivergedError and save its sound rounds under `out`."""
    store, job = session.request.store, plan.job
    if isinstance(trained, Bundle):
        return _store(session, plan, job, trained)
    if trained.history.failure:
        raise _diverged(session, plan, trained, out)
    end = job.threshold and job.threshold.stops(trained.history.rounds)
    if end:  # a pruned trial is recorded as a shorter run, in place of the one that was begun
        store.begin_run((job := job.ending_at(end)).inputs)
    try:
        bundle = _store(session, plan, job, trained)
    except DamagedError:
        session.made.unrecorded[plan.job.inputs.run_id] = trained
        raise
    if end:
        drop_begun(store, plan.job.inputs.run_id)
        with suppress(StoreError):  # it is then listed as unfinished
            store.drop_unclaimed(plan.job.inputs.run_id)
    return bundle


def _store(session: Session, plan: Plan, job: Job, work: TrainingResult | Bundle) -> Bundle:
    cluster, store = session.cluster, session.request.store
    if isinstance(work, Bundle):
        result, model = work.manifest.result, work.model
    else:
        result, model = finish_model(cluster, job, work)
    result = with_holdouts(cluster, result, model, job, plan.holdouts)
    workflow, rounds = plan.workflow, result.inputs.recipe.rounds
    if job.threshold and rounds != plan.job.inputs.recipe.rounds:
        params = {name: value for name, value in workflow.params.items() if name != "rounds"}
        workflow = workflow.model_copy(update={"rounds": rounds, "params": params})
    recorded = workflow.with_paths(public)
    for earlier, _ in list(session.made.runs.values()) if isinstance(work, Bundle) else ():
        if (earlier.manifest.result, earlier.manifest.provenance.workflow) == (result, recorded):
            return session.made.add(earlier, job.bins)  # a second attempt makes no second claim
    origin = work.manifest if isinstance(work, Bundle) else work
    provenance = provenance_of(session.request.invocation, store, workflow, plan.files, origin)
    provenance = provenance.model_copy(update=plan.findings)
    bundle = Bundle.stored(Manifest.seal(result, provenance), model, store)
    return session.made.add(bundle, job.bins)


def _diverged(
    session: Session, plan: Plan, trained: TrainingResult, out: Location | None
) -> DivergedError:
    failure, rounds = trained.history.failure, len(trained.history.rounds)
    assert failure is not None
    if failure.engine_fault:
        return EngineFault(failure.message)
    if not rounds:
        return DivergedError(f"{failure.message} No round was sound, so no model is kept.")
    bundle = _store(session, plan, plan.job.ending_at(rounds), trained)
    place = f"the store, as run {bundle.manifest.result.run[:12]}"
    if out is not None:
        try:
            bundle.save(folder := join(absolute(out), LAST_SOUND))
            place = public(folder)
        except (InputError, StoreError) as refusal:  # which must not hide the divergence
            session.request.notify(str(refusal))
    error = DivergedError(
        f"{failure.message} The model of the {rounds} sound round(s) is in {place}."
    )
    error.last_sound = bundle
    return error
