"""Turning what the ranks hand back into a model file and a manifest, and storing them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.worker_checks import this_machine
from orchestrator.engines.history import flagged_rounds
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.engines.retries import train_job
from orchestrator.errors import DamagedError, DivergedError, EngineFault, InputError, StoreError
from orchestrator.events import Progress
from orchestrator.ingest.datasets import check_chunks
from orchestrator.ingest.shards import RowSet
from orchestrator.model import boosters, model_file
from orchestrator.model.forest import Forest
from orchestrator.records.base import Metrics, sha256
from orchestrator.records.lineage import SourceFile
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.manifest import Machine, Manifest, Model, Provenance, Rank, Result
from orchestrator.records.workflow import Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.invocation import Invocation, this_environment
from orchestrator.runs.saving import LAST_SOUND
from orchestrator.store.folder import Folder
from orchestrator.store.run_claims import drop_begun, note_name
from orchestrator.training.calibration import fit_calibration
from orchestrator.training.planning import Plan
from orchestrator.training.reference import Sampling
from orchestrator.training.request import ALREADY_DONE
from orchestrator.training.scoring import Scoring, score, scoring_of
from orchestrator.training.session import Session


def record(session: Session, plan: Plan, trained: TrainingResult, out: Location | None) -> Bundle:
    """Store the run. If it diverged, raise DivergedError and save its sound rounds under `out`."""
    if trained.history.failure:
        raise _diverged(session, plan, trained, out)
    store, begun = session.store, plan.job.inputs.run_id
    job = plan.job.pruned_by(trained.history.rounds)
    pruned = job is not plan.job
    if pruned:  # it is recorded as a shorter run, in place of the one that was begun
        store.begin_run(job.inputs)
    try:
        bundle = _store_trained(session, plan, job, trained)
    except DamagedError:
        session.unrecorded[begun] = trained
        raise
    if pruned:
        drop_begun(store, begun)
        with suppress(StoreError):  # it is then listed as unfinished
            store.drop_unclaimed(begun)
    return bundle


def record_reuse(session: Session, plan: Plan, finished: Bundle) -> Bundle:
    """Store a new manifest for a run that the store has finished, with the plan's holdouts."""
    cluster, store, job = session.cluster, session.store, plan.job
    if job.matrix_cache_key is None:  # a search does not pass over the rows for each trial
        datasets = [job.inputs.dataset, job.inputs.validation]
        datasets += [rows.dataset for rows in plan.holdouts.values()]
        check_chunks(cluster, store, list(filter(None, datasets)))
        cluster.listener(ALREADY_DONE)
    result = with_holdouts(cluster, finished.manifest.result, finished.model, job, plan.holdouts)
    workflow = _workflow_of(plan, result).with_paths(public)
    for bundle, _ in list(session.runs.values()):
        if (bundle.manifest.result, bundle.manifest.provenance.workflow) == (result, workflow):
            kept = session.keep(bundle, job.bins)  # a second attempt makes no second claim
            return with_reference(session, plan, kept) if plan.takes_reference else kept
    earlier = finished.manifest.provenance
    provenance = Provenance(
        **session.request.invocation.stamp(store),
        **_machines_and_ranks(earlier.machines, earlier.ranks),
        workflow=workflow,
        sources=plan.files,
        computed_by=finished.manifest.digest,
        environment=earlier.environment,
        reference=earlier.reference,
    )
    if plan.takes_reference and not earlier.reference:
        rows = Sampling(cluster, job.sets, job.coding)
        provenance = _described(provenance, rows, result, finished.model)
    return _store(session, plan, result, provenance, finished.model)


def _store_trained(session: Session, plan: Plan, job: Job, trained: TrainingResult) -> Bundle:
    cluster, request = session.cluster, session.request
    folds = [fold.ending_at(job.inputs.recipe.rounds) for fold in plan.calibrating]
    sampling = Sampling(cluster, job.sets, job.coding) if plan.takes_reference else None
    result, model = finish_model(cluster, job, trained, folds)
    result = with_holdouts(cluster, result, model, job, plan.holdouts)
    workflow = _workflow_of(plan, result)
    provenance = provenance_of(request.invocation, request.store, workflow, plan.files, trained)
    if sampling:
        provenance = _described(provenance, sampling, result, model)
    return _store(session, plan, result, provenance, model)


def _described(provenance: Provenance, rows: Sampling, result: Result, model: bytes) -> Provenance:
    """Add the reference. If rows have gone, the trees are still stored, and the session goes on."""
    with suppress(DamagedError):
        return provenance.model_copy(update={"reference": rows.reference(result, model)})
    return provenance


def _store(
    session: Session, plan: Plan, result: Result, provenance: Provenance, model: bytes
) -> Bundle:
    manifest = Manifest.seal(result, provenance.model_copy(update=plan.findings))
    return session.keep(Bundle.stored(manifest, model, session.store), plan.job.bins)


def with_reference(session: Session, plan: Plan, recorded: Bundle, **facts: object) -> Bundle:
    """Replace a manifest of this session by one with a reference, and with these other `facts`."""
    old, job = recorded.manifest, plan.job
    provenance = old.provenance.model_copy(update=facts)
    if not provenance.reference:
        rows = Sampling(session.cluster, job.sets, job.coding)
        provenance = _described(provenance, rows, old.result, recorded.model)
    if provenance == old.provenance:
        return recorded
    bundle = _store(session, replace(plan, findings={}), old.result, provenance, recorded.model)
    del session.runs[old.digest]
    session.store.remove(f"runs/{old.result.run}/{old.digest}.json")
    session.store.remove(note_name(old.result.run, old.digest, "claim"))
    return bundle


def _workflow_of(plan: Plan, result: Result) -> Workflow:
    """Return the plan's workflow. That of a trial that ended early has the rounds that it got."""
    rounds = result.inputs.recipe.rounds
    if not plan.job.threshold or rounds == plan.job.inputs.recipe.rounds:
        return plan.workflow
    params = {name: value for name, value in plan.workflow.params.items() if name != "rounds"}
    return plan.workflow.model_copy(update={"rounds": rounds, "params": params})


def _diverged(
    session: Session, plan: Plan, trained: TrainingResult, out: Location | None
) -> DivergedError:
    failure = trained.history.failure
    rounds = len(trained.history.rounds)
    assert failure is not None
    if failure.engine_fault:
        return EngineFault(failure.message)
    if not rounds:
        return DivergedError(f"{failure.message} No round was sound, so no model is kept.")
    bundle = _store_trained(session, plan, plan.job.ending_at(rounds), trained)
    place = f"the store, as run {bundle.manifest.result.run[:12]}"
    if out is not None:
        try:
            folder = join(absolute(out), LAST_SOUND)
            bundle.save(folder)
            place = public(folder)
        except (InputError, StoreError) as refusal:  # which must not hide the divergence
            session.request.notify(str(refusal))
    error = DivergedError(
        f"{failure.message} The model of the {rounds} sound round(s) is in {place}."
    )
    error.last_sound = bundle
    return error


def finish_model(
    cluster: Cluster, job: Job, trained: TrainingResult, folds: Sequence[Job]
) -> tuple[Result, bytes]:
    """Return the manifest's result, as yet without holdouts, and the content of model.ubj.

    `folds` are the run's `calibration_jobs`.
    """
    result, content = _of_trees(job, trained)
    recipe = job.inputs.recipe
    if folds:
        cluster.notify(f"Training {len(folds)} more model(s), to calibrate on rows they hold out.")
    if recipe.calibration:
        held_out = [_held_out(cluster, fold) for fold in folds] or [
            (scoring_of(result, content, job.coding), job.sets[recipe.stopping_set])
        ]
        fitted = {"calibration": fit_calibration(cluster, recipe.calibration, held_out)}
        result = result.model_copy(update={"model": result.model.model_copy(update=fitted)})
    # In a pinned run, XGBoost's AUC on a cluster is a mean over the ranks.
    if job.inputs.guarantee == "pinned" or recipe.calibration or recipe.threshold:
        metrics = _scores(cluster, scoring_of(result, content, job.coding, job.code), job.sets)
        result = result.model_copy(update={"metrics": metrics})
    return result, content


def _held_out(cluster: Cluster, fold: Job) -> tuple[Scoring, RowSet]:
    """Train a model that serves only to calibrate. Its rounds and checkpoints are not the run's."""
    listener = cluster.listener
    cluster.listener = lambda event: listener(event) if isinstance(event, Progress) else None
    try:
        trained = train_job(cluster, fold)
    finally:
        cluster.listener = listener
    if trained.history.failure:
        raise DivergedError(f"In a model for the calibration: {trained.history.failure.message}")
    return scoring_of(*_of_trees(fold, trained), fold.coding), fold.sets["validation"]


def _of_trees(job: Job, trained: TrainingResult) -> tuple[Result, bytes]:
    inputs, history = job.inputs, trained.history
    params = inputs.recipe.params
    assert trained.model is not None
    best = history.best
    booster = model_file.load(trained.model)
    if params["booster"] == "dart":
        forest = Forest.of(booster)
    else:
        if best + 1 < booster.num_boosted_rounds():
            booster = model_file.sliced(booster, 0, best + 1)
        forest = Forest.of_round(booster, 0)
    if job.inherited is not None:
        booster = model_file.joined([model_file.load(job.inherited), booster], like=booster)
    content = model_file.finish(booster, inputs.dataset.table_schema, job.bins.categories)
    result = Result(
        run=inputs.run_id,
        inputs=inputs,
        bins=job.bins.id,
        model=Model(
            digest=forest.model_digest(history.rounds[best].digest),
            sha256=sha256(content),
            rounds=best + 1,
            classes=job.classes,
            base_score=forest.base_score,
            start_margin=boosters.start_margin(params, forest.base_score),
        ),
        rows={name: rows.rows for name, rows in job.sets.items()},
        metrics=history.rounds[best].metrics,
        history=history.rounds,
        repairs=history.repairs,
        flagged_rounds=flagged_rounds(history.rounds),
    )
    return result, content


def with_holdouts(
    cluster: Cluster, result: Result, model: bytes, job: Job, holdouts: Mapping[str, RowSet]
) -> Result:
    """Return `result` with exactly these holdouts, scoring those that it has no scores for."""
    scored = result.holdouts | (result.inputs.watched or {})
    new = {name: rows for name, rows in holdouts.items() if scored.get(name) != rows.dataset}
    scores = result.metrics | _scores(cluster, scoring_of(result, model, job.coding, job.code), new)
    rows = result.rows | {name: held.rows for name, held in holdouts.items()}
    names = [*(name for name in result.rows if name not in result.holdouts), *holdouts]
    return result.model_copy(
        update={
            "holdouts": {name: held.dataset for name, held in holdouts.items()},
            "rows": {name: rows[name] for name in names},
            "metrics": {name: scores[name] for name in names},
        }
    )


def _scores(cluster: Cluster, scoring: Scoring, sets: Mapping[str, RowSet]) -> Metrics:
    scores = {}
    for name, rows in sets.items():
        scores[name] = score(cluster, scoring, rows)
        cluster.listener(Progress("Scoring", len(scores), len(sets)))
    return scores


def provenance_of(
    invocation: Invocation,
    store: Folder,
    workflow: Workflow,
    files: list[SourceFile],
    trained: TrainingResult,
) -> Provenance:
    """Return the record of who trained a run, from which files, and where."""
    on_disk = trained.on_disk or None
    ranks = [
        Rank(worker=w.address, machine=at, threads=w.threads, rows=rows, on_disk=on_disk)
        for at, (w, rows) in enumerate(zip(trained.workers, trained.rows, strict=True))
    ]
    return Provenance(
        **invocation.stamp(store),
        **_machines_and_ranks(trained.machines, ranks),
        workflow=workflow.with_paths(public),
        sources=files,
        restarts=list(trained.restarts),
        resumed_from=trained.resumed_from,
        environment=this_environment(),
    )


def _machines_and_ranks(machines: Sequence[Machine], ranks: Sequence[Rank]) -> dict[str, Any]:
    """List this machine and then each other once, and number the ranks' machines by that list."""
    distinct = [this_machine()]
    renumbered = []
    for rank in ranks:
        machine = machines[rank.machine]
        if machine not in distinct:
            distinct.append(machine)
        renumbered.append(rank.model_copy(update={"machine": distinct.index(machine)}))
    return {"machines": distinct, "ranks": renumbered}
