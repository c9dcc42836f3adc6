"""Checking a search: its choices from its trials' results, and each trial by training it again."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING

from orchestrator.cluster.connect import connect
from orchestrator.events import Listener, Notice, Progress, among_many
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest, Result
from orchestrator.replaying.changes import settings
from orchestrator.replaying.recorded_job import ReplayRequest
from orchestrator.replaying.replay import Replayer, replay, replay_here
from orchestrator.replaying.verify import digest_problems, verify
from orchestrator.results.verdicts import PROVENANCE, Change, Replay, SearchReplay, Verification
from orchestrator.runs.bundle import MANIFEST, UnverifiedRun, UnverifiedSearch
from orchestrator.runs.output_folder import read_record

if TYPE_CHECKING:
    from orchestrator.tuning.study import Proposal

_DERIVED = {"rounds", "guarantee", "pinned", "guard", "booster"}
"""Settings that can follow from the chosen ones."""


def verify_run_or_search(
    recorded: UnverifiedRun | UnverifiedSearch,
    expect: str | None,
    store_at: Location | None,
    listener: Listener,
    rows: bool,
) -> Verification:
    """Verify a run, or a search's choices, its model files, and its winner's trees and rows."""
    if isinstance(recorded, UnverifiedRun):
        return verify(recorded, expect, store_at, listener, rows)
    winner = verify(recorded.winner, None, store_at, listener, rows)
    digest = recorded.manifest.digest
    problems = [f"{change}." for change in _contradictions(recorded) if change.kind != "packages"]
    problems += [
        f"manifest: that of trial {number} was edited."
        for number, trial in enumerate(recorded.trials)
        if trial and not trial.manifest.is_sealed
    ]
    problems += _foreign_files(recorded)
    gaps = list(winner.not_checked)
    if len(recorded.trials) > 1:
        gaps.append("the other trials' bins and round digests")
    if recorded.manifest.result.optuna != version("optuna"):
        gaps.append("the sampler's choices, which need the recorded version of Optuna")
    diverged = [str(number) for number, trial in enumerate(recorded.trials) if not trial]
    if diverged:
        gaps.append(f"trial(s) {', '.join(diverged)}, recorded as diverged")
        listener(Notice(f"Not checked: {gaps[-1]}."))
    problems += digest_problems(digest, expect) + winner.problems
    return replace(winner, ok=not problems, manifest=digest, problems=problems, not_checked=gaps)


def _foreign_files(search: UnverifiedSearch) -> Iterator[str]:
    for number, trial in enumerate(search.trials):
        if trial and trial is not search.winner and trial.holds_another_model():
            yield f"model: the file of trial {number} is not the recorded one."
    content = read_record(search.folder, MANIFEST) if search.folder else None
    if search.folder and content is not None:
        beside = UnverifiedRun(Manifest.from_json(content, MANIFEST), search.folder)
        if beside.manifest != search.winner.manifest or beside.holds_another_model():
            yield f"model: the run in {search.folder} is not the search's winner."


def replay_search(
    search: UnverifiedSearch,
    request: ReplayRequest,
    out: Location | None,
    parents: bool,
    replayer: Replayer = replay_here,
) -> SearchReplay:
    """Replay the winner, which `out` gets, and then each other trial until one differs."""
    best, placement = search.manifest.result.best, request.placement
    listener = among_many(request.listener, "Training", "Scoring", "Choosing bins")
    changes = list(_contradictions(search))
    other_optuna = any(change.kind == "packages" for change in changes)
    trials = sorted(enumerate(search.trials), key=lambda pair: pair[0] != best)
    inputs = [trial.manifest.result.inputs for _, trial in trials if trial]
    ranks = max((run.pinned.ranks for run in inputs if run.pinned), default=0)
    placement = replace(
        placement,
        device=placement.device or inputs[0].device,
        workers=max(placement.workers or 0, ranks) or None,
    )
    verdicts: list[Replay] = []
    done: set[str] = set()
    differing = None
    with ExitStack() as stack:
        if replayer is replay_here:  # any other has workers of its own
            cluster = stack.enter_context(connect(placement, listener))
            placement = replace(placement, client=cluster.client, scheduler=None)
        shared = replace(request, placement=placement, listener=listener)
        for at, (number, trial) in enumerate(trials, 1):
            if trial and trial.manifest.digest not in done:
                done.add(trial.manifest.digest)
                first = not verdicts
                kept = out if first else None
                verdict = replay(trial, shared, kept, parents and first, replayer)
                verdicts.append(verdict)
                changes += [change for change in verdict.changes if change not in changes]
                if not verdict.identical:
                    differing = number
                    break
            listener(Progress("Trials", at, len(trials)))
    winner, last = verdicts[0], verdicts[-1]
    rounds = sum(verdict.rounds for verdict in verdicts)
    first_at = last.first_difference
    verdict = Replay.of(
        search.winner.manifest, winner.model, first_at, changes, rounds, winner.ranks
    )
    skipped = [number for number, trial in enumerate(search.trials) if trial is None]
    gaps = [gap for v in verdicts for gap in v.not_checked if gap != PROVENANCE]
    if other_optuna:
        gaps.append("the sampler's choices of parameters, which need the recorded Optuna")
    if skipped:
        gaps.append(f"trial(s) {', '.join(map(str, skipped))}, which diverged")
    left = {trial.manifest.digest for trial in search.trials if trial} - done
    if left:
        gaps.append(f"the other {len(left)} trial(s)")
    verdict = replace(
        verdict,
        parents=winner.parents,
        saved=winner.saved,
        recreate=last.recreate,
        replayed_under=list(dict.fromkeys(at for v in verdicts for at in v.replayed_under)),
        next_steps=last.next_steps,
        not_checked=[*dict.fromkeys(gaps), PROVENANCE],
    )
    return SearchReplay(
        **vars(verdict), trials=len(verdicts), differing_trial=differing, diverged=skipped
    )


def _contradictions(search: UnverifiedSearch) -> Iterator[Change]:
    """Go through the search again, with each trial's recorded result in place of its training."""
    # Imported here, so that a replay of a single run does not wait for Optuna to load.
    from orchestrator.tuning.study import OPTUNA_VERSION, Proposal, Study

    manifest, recorded = search.manifest, search.manifest.result
    trials = [trial.manifest if trial else None for trial in search.trials]
    if not manifest.is_sealed:
        yield Change("manifest", "it was edited: it does not match its own digest")
    if [trial and trial.digest for trial in trials] != manifest.provenance.manifests:
        yield Change("manifest", "a trial's manifest is not the one that the search names")
    results = [trial.result if trial else None for trial in trials]
    plan, base = recorded.search.settled(), results[recorded.best]
    assert base is not None
    complete = all(set(trial.params) == set(plan.space) for trial in recorded.trials)
    if not (
        complete
        and plan.trials == len(results)
        and (recorded.rounds is None) == ("rounds" in plan.space)
        and all(type(trial.params.get("rounds", 1)) is int for trial in recorded.trials)
        and recorded.maximize == base.inputs.recipe.maximises(str(plan.metric))
        and recorded.dataset == base.inputs.dataset.id
    ):
        yield Change("recipe", "the search's settings do not fit its trials")
        return
    same_optuna = recorded.optuna == OPTUNA_VERSION
    if not same_optuna:
        was = f"optuna was {recorded.optuna} and is {OPTUNA_VERSION}"
        yield Change("packages", f"{was}, so the recorded choices of parameters were taken")
    study = Study(plan, recorded.maximize, recorded.rounds)
    while proposed := study.ask():
        batch = []
        for sampled in proposed:
            params = recorded.trials[sampled.number].params
            proposal = Proposal(sampled.number, params, study.threshold(params))
            batch.append(proposal)
            result = results[sampled.number]
            name = f"trial {sampled.number}"
            if same_optuna and sampled.params != params:
                yield Change("result", f"the sampler does not choose the parameters of {name}")
                same_optuna = False
            if result and not _follows(result, proposal, base, recorded.rounds):
                yield Change("recipe", f"{name} was not run as the search says")
        study.tell(batch, [results[proposal.number] for proposal in batch])
    if (study.trials, study.best) != (recorded.trials, recorded.best):
        yield Change("result", "the trials do not give the recorded values, pruning and winner")


def _follows(result: Result, proposal: "Proposal", base: Result, rounds: int | None) -> bool:
    """Return whether a trial equals the winner, but for the chosen parameters and for pruning."""
    trial, winners = settings(result.inputs), settings(base.inputs)
    end = proposal.threshold and proposal.threshold.stops(result.history)
    numbers = {n: v for n, v in proposal.params.items() if not isinstance(v, list | dict)}
    fixed = (trial.keys() & winners.keys()) - proposal.params.keys() - _DERIVED
    return (
        all(trial[name] == winners[name] for name in fixed)
        and all(trial.get(name, v) == v for name, v in numbers.items() if name not in _DERIVED)
        and trial["rounds"] == (end or proposal.params.get("rounds", rounds))
    )
