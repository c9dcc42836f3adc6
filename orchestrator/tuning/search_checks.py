"""Checking that a search's choices follow from its trials' results."""

from collections.abc import Iterator, Sequence

from orchestrator.records.manifest import Manifest, Result
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.replaying.changes import settings
from orchestrator.results.verdicts import Change
from orchestrator.tuning.study import OPTUNA_VERSION, Proposal, Study

_DERIVED = {"rounds", "guarantee", "pinned", "guard", "booster"}
"""Settings that can follow from the chosen ones."""


def contradictions(manifest: SearchManifest, trials: Sequence[Manifest | None]) -> Iterator[Change]:
    """Go through the search again, with each trial's recorded result in place of its training."""
    recorded = manifest.result
    if not manifest.is_sealed:
        yield Change("manifest", "it was edited: it does not match its own digest")
    if [trial and trial.digest for trial in trials] != manifest.provenance.manifests:
        yield Change("manifest", "a trial's manifest is not the one that the search names")
    results = [trial.result if trial else None for trial in trials]
    plan, base = recorded.search.settled(), results[recorded.best]
    assert base is not None
    given = all(set(trial.params) == set(plan.space) for trial in recorded.trials)
    if not (
        given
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
        for own in proposed:
            params = recorded.trials[own.number].params
            batch.append(proposal := Proposal(own.number, params, study.threshold(params)))
            result, name = results[own.number], f"trial {own.number}"
            if same_optuna and own.params != proposal.params:
                yield Change("result", f"the sampler does not choose the parameters of {name}")
                same_optuna = False
            if result and not _follows(result, proposal, base, recorded.rounds):
                yield Change("recipe", f"{name} was not run as the search says")
        study.tell(batch, [results[each.number] for each in batch])
    if (study.trials, study.best) != (recorded.trials, recorded.best):
        yield Change("result", "the trials do not give the recorded values, pruning and winner")


def _follows(result: Result, proposal: Proposal, base: Result, rounds: int | None) -> bool:
    """Return whether a trial equals the winner, but for the chosen parameters and for pruning."""
    own, winners = settings(result.inputs), settings(base.inputs)
    end = proposal.threshold and proposal.threshold.stops(result.history)
    numbers = {n: v for n, v in proposal.params.items() if not isinstance(v, list | dict)}
    fixed = (own.keys() & winners.keys()) - proposal.params.keys() - _DERIVED
    return (
        all(own[name] == winners[name] for name in fixed)
        and all(own.get(name, v) == v for name, v in numbers.items() if name not in _DERIVED)
        and own["rounds"] == (end or proposal.params.get("rounds", rounds))
    )
