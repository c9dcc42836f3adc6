"""Choosing the trials and the winner with Optuna, from the trials' results and nothing else."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.engines.history import PruningThreshold, curve
from orchestrator.records.manifest import Result, RunRef
from orchestrator.records.parts import mean
from orchestrator.records.search import Range, Search
from orchestrator.records.search_manifest import Trial

with warnings.catch_warnings():
    # Optuna imports tqdm, which complains in a notebook without ipywidgets. We draw no bar with it.
    warnings.filterwarnings("ignore", "IProgress not found")
    import optuna
    from optuna import distributions, samplers
    from optuna.trial import TrialState

OPTUNA_VERSION = optuna.__version__
_RANDOM_AT_FIRST = 8
_DIGITS = 4
"""Values are rounded: Optuna's last bits can differ between CPUs, and nobody wants to copy them."""


@dataclass(frozen=True)
class Proposal:
    number: int
    params: dict[str, Any]
    threshold: PruningThreshold | None

    def pruned_at(self, runs: Sequence[Result], by_folds: bool) -> int | None:
        """Return after how many folds, or rounds of its one run, the trial falls behind."""
        if self.threshold is None:
            return None
        if by_folds:
            return self.threshold.drops(running_means(runs, self.threshold.metric))
        return self.threshold.stops(runs[0].history)


@contextmanager
def _quietly() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(level)


def _distribution(dimension: Range | list[Any]) -> distributions.BaseDistribution:
    """Return Optuna's distribution. For a list it is of positions, as a value may be a list too."""
    if isinstance(dimension, list):
        return distributions.CategoricalDistribution(range(len(dimension)))
    low, high, log = dimension.low, dimension.high, bool(dimension.log)
    if dimension.is_whole:
        return distributions.IntDistribution(int(low), int(high), log, int(dimension.step or 1))
    return distributions.FloatDistribution(low, high, log, dimension.step)


def _value(dimension: Range | list[Any], chosen: Any) -> Any:
    if isinstance(dimension, list):
        return dimension[chosen]
    if dimension.is_whole:
        return chosen
    rounded = float(f"{chosen:.{12 if dimension.step else _DIGITS}g}")
    return min(max(rounded, dimension.low), dimension.high)


def _listed(dimension: Range | list[Any]) -> list[Any]:
    if isinstance(dimension, list):
        return dimension
    step = dimension.step or 1
    return [_value(dimension, dimension.low + at * step) for at in range(dimension.size or 0)]


def running_means(folds: Sequence[Result], metric: str) -> list[float | None]:
    """Return the mean of the first fold's score, of the first two, and so on."""
    scores = [_score(fold, metric) for fold in folds]
    return [mean(scores[: at + 1]) for at in range(len(scores))]


def _score(run: Result, metric: str) -> float | None:
    """Return a run's score. A calibration that was fitted on the same rows would flatter it."""
    recipe = run.inputs.recipe
    if recipe.calibration and recipe.stopping_set == "validation":
        return curve(run.history, metric)[run.model.rounds - 1]
    return run.metrics.get("validation", {}).get(metric)


class Study:
    def __init__(self, search: Search, maximize: bool, rounds: int | None) -> None:
        """Start a study. `search` must be settled, and have its metric."""
        self._search, self._rounds = search, rounds
        self._sign = -1 if maximize else 1
        self._metric, self._space = str(search.metric), search.space
        self.trials: list[Trial] = []
        self._completed: list[list[float | None]] = []
        sampler: samplers.BaseSampler = samplers.RandomSampler(search.seed)
        with _quietly():
            if search.sampler == "grid":
                self._space = {name: _listed(d) for name, d in search.space.items()}
                grid = {name: range(len(_listed(d))) for name, d in self._space.items()}
                sampler = samplers.GridSampler(grid, search.seed)
            elif search.sampler == "tpe":
                sampler = samplers.TPESampler(
                    seed=search.seed,
                    n_startup_trials=_RANDOM_AT_FIRST,
                    multivariate=True,
                    constant_liar=True,
                )
            direction: Literal["maximize", "minimize"] = "maximize" if maximize else "minimize"
            self._study = optuna.create_study(sampler=sampler, direction=direction)
        self._asked: list[optuna.Trial] = []

    def ask(self) -> list[Proposal]:
        """Return the next batch, which is empty at the end. `tell` its results before the next."""
        search, first = self._search, len(self.trials)
        size = (search.trials or 0) - first
        if search.pruning or search.sampler == "tpe":  # else no trial needs to wait for another
            size = min(size, search.batch)
        space = {name: _distribution(dimension) for name, dimension in self._space.items()}
        with _quietly():
            self._asked += [self._study.ask(space) for _ in range(size)]
        proposals = []
        for trial in self._asked[first:]:
            params = {name: _value(d, trial.params[name]) for name, d in self._space.items()}
            proposals.append(Proposal(trial.number, params, self.threshold(params)))
        return proposals

    def threshold(self, params: dict[str, Any]) -> PruningThreshold | None:
        """Return the scores to reach after so many rounds, or with folds after so many of them."""
        if not self._search.pruning:
            return None
        if self._search.folds:  # the folds between two rungs can train side by side
            rungs = {1, math.ceil(self._search.folds / 2)}
        else:
            rounds = self._rounds or params["rounds"]
            rungs = {rounds * quarter // 4 for quarter in (1, 2, 3)} - {0}
        return PruningThreshold.of(self._completed, rungs, self._metric, self._sign)

    def tell(self, proposals: Sequence[Proposal], results: Sequence[Sequence[Result]]) -> None:
        """Take in the results of each trial's run or folds. One that diverged has none."""
        for proposal, runs in zip(proposals, results, strict=True):
            trial, state = Trial(params=proposal.params, state="diverged"), TrialState.FAIL
            asked = self._asked[proposal.number]
            if runs:
                trial, scores = self._judged(proposal, runs)
                if trial.state == "complete":
                    self._completed.append(scores)
                if trial.value is not None:
                    state = TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED
                    asked.report(trial.value, len(scores))
            self.trials.append(trial)
            if self._search.sampler == "tpe":  # the others learn nothing
                value = trial.value if state == TrialState.COMPLETE else None
                with _quietly():
                    self._study.tell(asked, value, state)

    def _judged(
        self, proposal: Proposal, runs: Sequence[Result]
    ) -> tuple[Trial, list[float | None]]:
        """Return a trial's record, and its score after each round or fold."""
        scores = running_means(runs, self._metric)
        named = list(map(RunRef.of, runs))
        fields: dict[str, Any] = {"value": scores[-1], "rounds": sum(len(r.history) for r in runs)}
        if self._search.folds:
            fields["folds"] = named
        else:
            scores = curve(runs[0].history, self._metric)
            fields |= named[0].plain()
        end = proposal.pruned_at(runs, by_folds=bool(self._search.folds))
        return Trial(
            params=proposal.params, state="pruned" if end else "complete", **fields
        ), scores

    @property
    def best(self) -> int | None:
        """The number of the best trial that was not pruned. The earliest wins a tie."""
        scores = [
            (self._sign * trial.value, number)
            for number, trial in enumerate(self.trials)
            if trial.state == "complete" and trial.value is not None
        ]
        return min(scores)[1] if scores else None
