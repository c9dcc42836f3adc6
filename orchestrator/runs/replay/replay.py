"""Replay: train again from a manifest, and compare each round with the record."""

from dataclasses import replace

from orchestrator.errors import EngineFault, InputError
from orchestrator.events import Notice
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest, Result
from orchestrator.results.verdicts import Change, Replay
from orchestrator.runs.bundle import Bundle, Opened, check_out
from orchestrator.runs.finishing import finish_model, with_holdouts
from orchestrator.runs.lineage.invocation import Invocation
from orchestrator.runs.lineage.parent_state import ParentState
from orchestrator.runs.lineage.parents import ancestors, home_of
from orchestrator.runs.lineage.provenance import provenance_of
from orchestrator.runs.replay import changes
from orchestrator.runs.replay.setup import ReplayRequest, parent_state_in_model, set_up
from orchestrator.training.job import TrainingResult
from orchestrator.training.retries import train_job


def replay(opened: Opened, request: ReplayRequest, out: Location | None, parents: bool) -> Replay:
    """Replay a run. With `parents`, first replay those that it continues, from the earliest."""
    store_at, user_code = request.store, request.user_code
    check_out(out)
    store = opened.store(store_at)
    line = list(ancestors(store, opened.manifest))[::-1] if parents else []
    latest_first = [opened.manifest, *(each.manifest for each in reversed(line))]
    codes = [manifest.result.inputs.recipe.custom for manifest in latest_first]
    user_code.refuse_unused(*codes)
    if line and store_at is None and opened.lacks_rows(store):
        raise InputError(
            f"{opened.folder} was exported without its rows, and those of the runs that it "
            "continues. Give the data, and say --no-parents."
        )
    found, parent_state = [], None if line else parent_state_in_model(opened, store_at)
    for ancestor in line:
        run = ancestor.manifest.result.run[:12]
        request.listener(Notice(f"Replaying run {run}, which this one continues."))
        home = Opened(ancestor.manifest, held_in=home_of(ancestor.manifest, store))
        theirs = user_code.meant_for(ancestor.manifest.result.inputs.recipe.custom, codes)
        from_store = replace(request, sources={}, store=None, user_code=theirs)
        verdict, _ = _replay_one(home, from_store, parent_state)
        if not verdict.identical:
            at = verdict.first_difference
            where = "; ".join(map(str, verdict.changes)) if at is None else f"from its round {at}"
            found.append(Change("parent", f"run {run} does not replay identically ({where})"))
        parent_state = ParentState.of(ancestor)
    verdict, bundle = _replay_one(opened, request, parent_state)
    if bundle and out is not None:
        bundle.save(out)
    first, found = verdict.first_difference, found + verdict.changes
    whole = Replay.of(opened.manifest, verdict.model, first, found, verdict.rounds, verdict.ranks)
    return replace(whole, parents=len(line))


def _replay_one(
    opened: Opened, request: ReplayRequest, parent_state: ParentState | None
) -> tuple[Replay, Bundle | None]:
    invocation, manifest = Invocation(), opened.manifest
    with set_up(opened, request, parent_state) as (data, job):
        trained = train_job(data.cluster, job)
        found = [*data.changes, *changes.environment(manifest, job.inputs, trained.machines)]
        first, bundle = _first_difference(manifest.result, trained), None
        if first is None:
            result, model = finish_model(data.cluster, job, trained)
            result = with_holdouts(data.cluster, result, model, job, data.holdouts(job))
            found += changes.claims(manifest.result, result)
            store = job.sets["train"].store if request.store else data.store
            workflow = manifest.provenance.workflow
            provenance = provenance_of(invocation, store, workflow, data.files, trained)
            bundle = Bundle(Manifest.seal(result, provenance), model)
    history = trained.history.rounds
    last = history[-1].digest if history else None
    digest = bundle.manifest.result.model.digest if bundle else last
    return Replay.of(manifest, digest, first, found, len(history), len(trained.workers)), bundle


def _first_difference(recorded: Result, trained: TrainingResult) -> int | None:
    history = trained.history
    if history.failure and history.failure.engine_fault:
        raise EngineFault(history.failure.message)
    for round, (was, now) in enumerate(zip(recorded.history, history.rounds, strict=False)):
        if was.digest != now.digest:
            return round
    same = len(recorded.history) == len(history.rounds) and not history.failure
    return None if same else min(len(recorded.history), len(history.rounds))
