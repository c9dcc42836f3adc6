"""Holding the record of a search or a cross-validation to its runs' results, with no training."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from orchestrator.records.cv_manifest import CvManifest, CvResult
from orchestrator.records.folds import Gap
from orchestrator.records.manifest import Result, RunRef, refit_rounds
from orchestrator.records.search import Search
from orchestrator.records.search_manifest import SearchResult
from orchestrator.records.workflow import Split
from orchestrator.replaying.changes import settings
from orchestrator.results.verdicts import Change
from orchestrator.runs.experiments import UnverifiedExperiment, named_runs

if TYPE_CHECKING:
    from orchestrator.tuning.study import Proposal

_DERIVED = {"rounds", "guarantee", "pinned", "guard", "booster"}
"""Settings that can follow from the chosen ones."""


def contradictions(whole: UnverifiedExperiment) -> Iterator[Change]:
    manifest = whole.manifest
    if not manifest.is_sealed:
        yield Change("manifest", "it was edited: it does not match its own digest")
    named = [digest for _, digest in named_runs(manifest).values()]
    if [run.manifest.digest for run in whole.runs.values()] != named:
        each = "fold" if isinstance(manifest, CvManifest) else "trial"
        yield Change(
            "manifest", f"a {each}'s manifest is not the one that the {manifest.noun} names"
        )
    results: dict[int | None, list[Result]] = defaultdict(list)
    for part, run in whole.runs.items():
        results[part.trial].append(run.manifest.result)
        made_as = run.manifest.provenance.part_of
        if made_as and part.fold is not None and made_as.fold not in (None, part.fold):
            yield Change("recipe", f"{part} was trained as fold {made_as.fold}")
    if isinstance(manifest, CvManifest):
        if not _are_folds(results[None]):
            yield Change("recipe", "the runs are not all the folds of one cross-validation")
        elif CvResult.of(results[None]) != manifest.result:
            yield Change("result", "the folds do not give the recorded models and metrics")
        return
    recorded = manifest.result
    yield from _in_trials(recorded, [results[number] for number in range(len(recorded.trials))])
    if bool(recorded.search.refit) != bool(recorded.refit) or (
        recorded.refit and not _is_refit(recorded.refit, results[None][0], results[recorded.best])
    ):
        yield Change("recipe", "the refit does not have the winner's parameters and round")


def _are_folds(runs: Sequence[Result]) -> bool:
    """Return whether the runs differ only in their splits, and those are all of one division."""
    first, *others = (settings(run.inputs) | {"split": None, "pinned": None} for run in runs)
    splits = [run.inputs.recipe.split or Split() for run in runs]
    kinds = {
        (s.folds, s.by, s.seed, s.stratified, s.column, s.train_through is None) for s in splits
    }
    if any(other != first for other in others) or len(kinds) > 1:
        return False
    if splits[0].column is None:
        return splits[0].folds == len(runs) and all(s.fold == at for at, s in enumerate(splits))
    return splits[-1].until is None and all(a.until == b.start for a, b in pairwise(splits))


def _are_as_asked(search: Search, folds: Sequence[Result]) -> bool:
    """Return whether the folds are of the search's kind. Only the rows tell a gap's size."""
    split = folds[0].inputs.recipe.split or Split()
    asked = [(search.forward, split.column), (search.by, split.by)]
    return (
        _are_folds(folds)
        and all(name in (None, column) for name, column in asked)
        and bool(Gap.parse(search.gap or 0).amount) == (split.train_through is not None)
    )


def _is_refit(named: RunRef, refit: Result, winner: Sequence[Result]) -> bool:
    ours, theirs = settings(refit.inputs), settings(winner[-1].inputs)
    if winner[-1].inputs.validation:  # a table of its own joins the training rows
        del theirs["dataset"]
    return (
        named == RunRef.of(refit)
        and all(ours[name] == theirs[name] for name in (ours.keys() & theirs.keys()) - _DERIVED)
        and (refit.inputs.recipe.split, ours["rounds"]) == (None, refit_rounds(winner))
    )


def _in_trials(recorded: SearchResult, results: list[list[Result]]) -> Iterator[Change]:
    """Go through the search again, with each trial's recorded results in place of its training."""
    # Imported here, so that a replay of a single run does not wait for Optuna to load.
    from orchestrator.tuning.study import OPTUNA_VERSION, Proposal, Study

    plan, winner = recorded.search.settled(), results[recorded.best]
    complete = all(set(trial.params) == set(plan.space) for trial in recorded.trials)
    if not (
        complete
        and plan.trials == len(results)
        and (recorded.rounds is None) == ("rounds" in plan.space)
        and all(type(trial.params.get("rounds", 1)) is int for trial in recorded.trials)
        and recorded.maximize == winner[0].inputs.recipe.maximises(str(plan.metric))
        and recorded.dataset == winner[0].inputs.dataset.id
        and len(winner) == (plan.folds or 1)
        and (plan.folds is None or _are_as_asked(plan, winner))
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
            runs = results[sampled.number]
            name = f"trial {sampled.number}"
            if same_optuna and sampled.params != params:
                yield Change("result", f"the sampler does not choose the parameters of {name}")
                same_optuna = False
            if runs and not _follows(runs, proposal, winner, recorded):
                yield Change("recipe", f"{name} was not run as the search says")
        study.tell(batch, [results[proposal.number] for proposal in batch])
    if (study.trials, study.best) != (recorded.trials, recorded.best):
        yield Change("result", "the trials do not give the recorded values, pruning and winner")


def _follows(
    runs: list[Result], proposal: "Proposal", winner: list[Result], recorded: SearchResult
) -> bool:
    """Return whether a trial equals the winner, but for the chosen parameters and for pruning."""
    folds, rounds = len(winner), proposal.params.get("rounds", recorded.rounds)
    end = proposal.pruned_at(runs, by_folds=folds > 1)
    if folds > 1:
        folds = end or folds
    else:
        rounds = end or rounds
    numbers = {n: v for n, v in proposal.params.items() if not isinstance(v, list | dict)}

    def is_like(run: Result, base: Result) -> bool:
        trial, winners = settings(run.inputs), settings(base.inputs)
        fixed = (trial.keys() & winners.keys()) - proposal.params.keys() - _DERIVED
        return (
            all(trial[name] == winners[name] for name in fixed)
            and all(trial.get(name, v) == v for name, v in numbers.items() if name not in _DERIVED)
            and trial["rounds"] == rounds
        )

    return len(runs) == folds and all(map(is_like, runs, winner))
