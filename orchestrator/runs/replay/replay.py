"""Replay: train again from a manifest, and compare each round with the record."""

from orchestrator.cluster.placement import Placement
from orchestrator.errors import EngineFault, InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.custom import Custom
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest, Result
from orchestrator.results.verdicts import Replay
from orchestrator.runs.bundle import Bundle, Opened, check_out
from orchestrator.runs.lineage.invocation import Invocation
from orchestrator.runs.lineage.parents import ancestors, home_of
from orchestrator.runs.lineage.provenance import provenance_of
from orchestrator.runs.replay import changes
from orchestrator.runs.replay.changes import Change
from orchestrator.runs.replay.setup import Sources, parent_state_in_model, staged
from orchestrator.runs.train.parent_state import ParentState
from orchestrator.runs.train.recording import conclude, with_holdouts
from orchestrator.runs.user_code.functions import UserCode
from orchestrator.training.retries import Trained, train_job


def replay(
    opened: Opened,
    sources: Sources,
    store_at: Location | None,
    out: Location | None,
    placement: Placement,
    listener: Listener,
    user_code: UserCode,
    *,
    parents: bool = True,
) -> Replay:
    """With `parents`, the runs that this one continues are replayed first, from the earliest."""
    check_out(out)
    store = opened.store(store_at)
    line = list(ancestors(store, opened.manifest))[::-1] if parents else []
    codes = [_code_of(opened.manifest), *(_code_of(each.manifest) for each in line[::-1])]
    user_code.refuse_unused(*codes)
    if line and store_at is None and opened.lacks_rows(store):
        raise InputError(
            f"{opened.folder} was exported without its rows, and those of the runs that it "
            "continues. Give the data, and say --no-parents."
        )
    found, parent_state = [], None if line else parent_state_in_model(opened, store_at)
    for ancestor in line:
        run = ancestor.manifest.result.run[:12]
        listener(Notice(f"Replaying run {run}, which this one continues."))
        home = Opened(ancestor.manifest, held_in=home_of(ancestor.manifest, store))
        theirs = user_code.meant_for(_code_of(ancestor.manifest), codes)
        verdict, _ = _replay_one(home, {}, None, parent_state, placement, listener, theirs)
        if not verdict.identical:
            at = verdict.first_difference
            where = "; ".join(map(str, verdict.changes)) if at is None else f"from its round {at}"
            found.append(Change("parent", f"run {run} does not replay identically ({where})"))
        parent_state = ParentState.of(ancestor)
    verdict, bundle = _replay_one(
        opened, sources, store_at, parent_state, placement, listener, user_code
    )
    if bundle and out is not None:
        bundle.save(out)
    facts = (verdict.model, verdict.first_difference, found + verdict.changes)
    return Replay.of(opened.manifest, *facts, verdict.rounds, verdict.ranks, len(line))


def _code_of(manifest: Manifest) -> Custom | None:
    return manifest.result.inputs.recipe.custom


def _replay_one(
    opened: Opened,
    sources: Sources,
    store_at: Location | None,
    parent_state: ParentState | None,
    placement: Placement,
    listener: Listener,
    user_code: UserCode,
) -> tuple[Replay, Bundle | None]:
    invocation, manifest = Invocation(), opened.manifest
    with staged(opened, sources, store_at, parent_state, placement, listener, user_code) as stage:
        cluster, job = stage.cluster, stage.job
        trained = train_job(cluster, job)
        found = [*stage.changes, *changes.environment(manifest, job.inputs, trained.machines)]
        first, bundle = _first_difference(manifest.result, trained), None
        if first is None:
            result, model = conclude(cluster, job, trained.outcome)
            result = with_holdouts(cluster, result, model, job, stage.data.holdouts(job))
            found += changes.claims(manifest.result, result)
            kept = job.sets["train"].store if store_at else stage.store
            workflow, files = manifest.provenance.workflow, stage.data.files
            provenance = provenance_of(invocation, kept, workflow, files, trained)
            bundle = Bundle(Manifest.seal(result, provenance), model)
    history = trained.outcome.trail.history
    last = history[-1].digest if history else None
    digest = bundle.manifest.result.model.digest if bundle else last
    return Replay.of(manifest, digest, first, found, len(history), len(trained.workers)), bundle


def _first_difference(recorded: Result, trained: Trained) -> int | None:
    trail = trained.outcome.trail
    if trail.failure and trail.failure.engine_fault:
        raise EngineFault(trail.failure.message)
    for round, (was, now) in enumerate(zip(recorded.history, trail.history, strict=False)):
        if was.digest != now.digest:
            return round
    same = len(recorded.history) == len(trail.history) and not trail.failure
    return None if same else min(len(recorded.history), len(trail.history))
