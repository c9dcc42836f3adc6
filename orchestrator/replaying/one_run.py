"""Training one recorded run again, and comparing each round with the record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from orchestrator.compat.model_checks import UnsoundModel
from orchestrator.engines.job import TrainingResult
from orchestrator.engines.retries import train_job
from orchestrator.errors import EngineFault, InputError
from orchestrator.events import Listener, Notice
from orchestrator.model.comparing import NamedForest, first_other_cover
from orchestrator.model.forest import Forest
from orchestrator.model.recorded import mismatch
from orchestrator.records.locations import absolute, public
from orchestrator.records.manifest import Manifest, Result
from orchestrator.replaying import changes
from orchestrator.replaying.setup import ReplayRequest, parent_state_in_model, set_up
from orchestrator.results.verdicts import Change, Replay
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.runs.invocation import Invocation
from orchestrator.runs.saving import announce_replacing
from orchestrator.training.finishing import finish_model, with_holdouts
from orchestrator.training.parent_state import ParentState
from orchestrator.training.provenance import provenance_of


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
    invocation, opened, manifest = Invocation(), run.opened, run.opened.manifest
    if run.parent:
        parent_state: ParentState | None = ParentState.of(run.parent)
    else:
        parent_state = parent_state_in_model(opened, request.store)
    with set_up(opened, request, parent_state) as (data, job):
        trained = train_job(data.cluster, replace(job, expected=None) if run.out else job)
        first, bundle = _first_difference(manifest.result, trained), None
        if first is None or (run.out and not trained.history.failure):
            result, model = finish_model(data.cluster, job, trained)
            result = with_holdouts(data.cluster, result, model, job, data.holdouts(job))
            store = job.sets["train"].store if request.store else data.store
            workflow = manifest.provenance.workflow
            provenance = provenance_of(invocation, store, workflow, data.files, trained)
            bundle = Bundle(Manifest.seal(result, provenance), model)
        found = [*data.changes, *changes.environment(manifest, job.inputs, trained.machines)]
    if parent_state and parent_state.parent != manifest.result.inputs.parent:
        found.append(Change("parent", "its model is not what the manifest says of it"))
    history = trained.history.rounds
    if bundle and first is None:
        found += changes.claims(manifest.result, bundle.manifest.result)
        if bundle.manifest.result.model.sha256 != manifest.result.model.sha256:
            found += _in_the_recorded_file(opened, request, bundle)
        gaps = list(changes.not_compared(manifest.result, bundle.manifest.result))
    else:
        gaps = [f"the metrics, and any trees after round {first}"]
    last = history[-1].digest if history else None
    digest = bundle.manifest.result.model.digest if bundle else last
    verdict = Replay.of(manifest, digest, first, found, len(history), len(trained.workers))
    saved = _save(bundle, run.out, request.listener) if bundle and run.out else None
    return replace(verdict, not_checked=[*gaps, *_taken_on_trust(run, parent_state)], saved=saved)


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
        yield Change(
            "result", f"the model file does not hold the trees that were trained: {problem}"
        )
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


def _save(bundle: Bundle, out: str, listener: Listener) -> str:
    """Save the retrained run, and return where."""
    announce_replacing(out, bundle, lambda text: listener(Notice(text)))
    bundle.save(out)
    return public(absolute(out))
