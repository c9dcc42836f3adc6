"""Replay: train a run again, and compare each round with the record.

`replay` goes through a run and those that it continues, and `replay_here` trains one of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.engines.job import TrainingResult
from orchestrator.engines.retries import train_job
from orchestrator.errors import EngineFault, InputError
from orchestrator.events import Notice
from orchestrator.ingest.census import take_census
from orchestrator.model.comparing import NamedForest, first_other_cover
from orchestrator.model.forest import Forest
from orchestrator.model.model_checks import UnsoundModel
from orchestrator.model.recorded import mismatch
from orchestrator.records.locations import Location, absolute, public
from orchestrator.records.manifest import Manifest, Result
from orchestrator.replaying import changes
from orchestrator.replaying.recorded_job import ReplayRequest, parent_state_in_model, set_up
from orchestrator.results.verdicts import PROVENANCE, Change, Replay
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.runs.invocation import Invocation
from orchestrator.runs.parents import ancestors, home_of
from orchestrator.runs.saving import announce_replacing, folder_for_replay
from orchestrator.training.jobs import calibration_jobs
from orchestrator.training.parent_state import ParentState
from orchestrator.training.recording import finish_model, provenance_of, with_holdouts
from orchestrator.training.reference import Sampling


@dataclass(frozen=True)
class OneRun:
    """A run to replay: one of a line of parents, or a trial of a search."""

    opened: UnverifiedRun
    parent: Bundle | None = None
    """The run that it continues, if that was replayed. Otherwise its trees are taken on trust."""
    out: str | None = None
    """Where to save what is trained. With it, training goes on past a difference."""


Replayer = Callable[[OneRun, ReplayRequest], Replay]


def replay_here(run: OneRun, request: ReplayRequest) -> Replay:
    """Replay a run with the packages of this process."""
    invocation = Invocation()
    opened, manifest = run.opened, run.opened.manifest
    if run.parent:
        parent_state: ParentState | None = ParentState.of(run.parent)
    else:
        parent_state = parent_state_in_model(opened, request.store)
    with set_up(opened, request, parent_state) as (data, job):
        trained = train_job(data.cluster, replace(job, expected=None) if run.out else job)
        first = _first_difference(manifest.result, trained)
        bundle = None
        if first is None or (run.out and not trained.history.failure):
            store = job.sets["train"].store
            folds = calibration_jobs(partial(take_census, data.cluster, store), job, parent_state)
            result, model = finish_model(data.cluster, job, trained, folds)
            result = with_holdouts(data.cluster, result, model, job, data.holdouts(job))
            store = store if request.store else data.store
            workflow = manifest.provenance.workflow
            provenance = provenance_of(invocation, store, workflow, data.files, trained)
            facts: dict[str, object] = {"types": manifest.provenance.types}
            if run.out:
                sampling = Sampling(data.cluster, job.sets, job.coding)
                facts["reference"] = sampling.reference(result, model)
            provenance = provenance.model_copy(update=facts)
            bundle = Bundle(Manifest.seal(result, provenance), model)
        differences = [*data.changes, *changes.environment(manifest, job.inputs, trained.machines)]
    if parent_state and parent_state.parent != manifest.result.inputs.parent:
        differences.append(Change("parent", "its model is not what the manifest says of it"))
    history = trained.history.rounds
    if bundle and first is None:
        differences += changes.claims(manifest.result, bundle.manifest.result)
        if bundle.manifest.result.model.sha256 != manifest.result.model.sha256:
            differences += _in_the_recorded_file(opened, request, bundle)
        gaps = list(changes.not_compared(manifest.result, bundle.manifest.result))
    else:
        gaps = [f"the metrics, and any trees after round {first}"]
    last = history[-1].digest if history else None
    digest = bundle.manifest.result.model.digest if bundle else last
    verdict = Replay.of(manifest, digest, first, differences, len(history), len(trained.workers))
    if bundle and run.out:
        announce_replacing(run.out, bundle, lambda text: request.listener(Notice(text)))
        bundle.save(run.out)
        verdict = replace(verdict, saved=public(absolute(run.out)))
    return replace(verdict, not_checked=[*gaps, *_taken_on_trust(run, parent_state)])


def _first_difference(recorded: Result, trained: TrainingResult) -> int | None:
    history = trained.history
    if history.failure and history.failure.engine_fault:
        raise EngineFault(history.failure.message)
    for round, (was, now) in enumerate(zip(recorded.history, history.rounds, strict=False)):
        if was.digest != now.digest:
            return round
    same = len(recorded.history) == len(history.rounds) and not history.failure
    return None if same else min(len(recorded.history), len(history.rounds))


def _in_the_recorded_file(
    opened: UnverifiedRun, request: ReplayRequest, retrained: Bundle
) -> Iterator[Change]:
    """Compare the file's trees with the replay's. Another XGBoost writes them as other bytes."""
    replayed = retrained.manifest.result
    try:
        content, name = opened.hashed_model(request.store)
        problem = mismatch(replayed, content, name)
    except UnsoundModel as error:
        yield Change("result", str(error).rstrip("."))
        return
    except InputError:  # a replay needs no model file, and `set_up` reports a foreign one
        return
    if problem:
        detail = f"the model file does not hold the trees that were trained: {problem}"
        yield Change("result", detail)
        return
    trees = NamedForest.of(retrained.model, replayed.inputs.dataset.table_schema)
    other = first_other_cover(trees, Forest.of_file(content))
    if other:
        where = f"round {other.round}, at {other.path}"
        yield Change("result", f"the model file's covers are not those of the rows, from {where}")


def _taken_on_trust(run: OneRun, state: ParentState | None) -> Iterator[str]:
    if state is None:
        return
    link, rounds = state.parent, f"the first {state.parent.rounds:,} round(s)"
    if link.external:
        has_file = state.result is None
        origin = f"the file with SHA-256 {link.model}" if has_file else "whose file is not at hand"
        yield f"{rounds}, since the line starts from a model that was trained elsewhere, {origin}"
    elif run.parent is None:
        yield f"{rounds}, which are said to be those of run {link.run[:12]}"


def replay(
    opened: UnverifiedRun,
    request: ReplayRequest,
    out: Location | None,
    parents: bool,
    replayer: Replayer = replay_here,
) -> Replay:
    """Replay a run. With `parents`, first replay those that it continues, from the earliest."""
    store_at, user_code = request.store, request.user_code
    target = None if out is None else folder_for_replay(out, opened.manifest)
    store = opened.store(store_at)
    line = list(ancestors(store, opened.manifest))[::-1] if parents else []
    latest_first = [opened.manifest, *(ancestor.manifest for ancestor in reversed(line))]
    codes = [manifest.result.inputs.recipe.custom for manifest in latest_first]
    user_code.refuse_unused(*codes)
    if line and store_at is None and opened.lacks_rows(store):
        raise InputError(
            f"{opened.folder} was exported without its rows, and those of the runs that it "
            "continues. Give the data, and say --no-parents."
        )
    earlier: dict[str, Replay] = {}
    parent = None
    for ancestor in line:
        run = ancestor.manifest.result.run[:12]
        request.listener(Notice(f"Replaying run {run}, which this one continues."))
        held_in = home_of(ancestor.manifest, store)
        home = UnverifiedRun(
            ancestor.manifest, name=f"run {run}", held_in=held_in, content=ancestor.model
        )
        its_code = user_code.meant_for(ancestor.manifest.result.inputs.recipe.custom, codes)
        from_store = replace(request, sources={}, store=None, user_code=its_code)
        earlier[ancestor.manifest.result.run] = replayer(OneRun(home, parent), from_store)
        parent = ancestor
    return _joined(earlier, replayer(OneRun(opened, parent, target), request))


def _joined(earlier: dict[str, Replay], last: Replay) -> Replay:
    """Join a run's verdict with those of its ancestors, which are given by their run ids."""
    verdicts = [*earlier.values(), last]
    gaps = list(last.not_checked)
    differences = []
    for run, verdict in earlier.items():
        gaps += [f"in run {run[:12]}, {gap}" for gap in verdict.not_checked]
        if not verdict.identical:
            at = verdict.first_difference
            where = "; ".join(map(str, verdict.changes)) if at is None else f"from its round {at}"
            detail = f"run {run[:12]} does not replay identically ({where})"
            differences.append(Change("parent", detail))
    return replace(
        last,
        identical=last.identical and not differences,
        changes=differences + last.changes,
        parents=len(earlier),
        recreate=next((v.recreate for v in reversed(verdicts) if v.recreate), None),
        replayed_under=list(dict.fromkeys(at for v in verdicts for at in v.replayed_under)),
        not_checked=[*gaps, PROVENANCE],
        next_steps=list(dict.fromkeys(step for v in verdicts for step in v.next_steps)),
    )
