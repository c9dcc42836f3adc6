"""The history of a run: its rounds and repairs, its best round, and where a trial is pruned."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InputError
from orchestrator.records.base import Record
from orchestrator.records.manifest import Repair, Result, Round
from orchestrator.records.recipe import Recipe

_NEIGHBOURS = 10
_UNUSUAL = 10
"""A leaf is flagged at so many times the median of its neighbouring rounds."""
_MIN_TRIALS = 4
"""How many completed trials must have reached a round before any trial is judged there."""


class Failure(Record):
    """Why the guard stopped the run."""

    message: str
    engine_fault: bool = False


class History:
    """The rounds that a run has trained so far. Every rank holds the same one."""

    def __init__(
        self, recipe: Recipe, rounds: Sequence[Round] = (), repairs: Sequence[Repair] = ()
    ) -> None:
        """Take over as many of the earlier `rounds` as this recipe would have trained."""
        self.recipe = recipe
        self.rounds: list[Round] = []
        self.best = 0
        """The round that the saved model ends with."""
        self._best_score = -math.inf
        self.failure: Failure | None = None
        for entry in rounds:
            if not self.is_complete:
                self.add(entry)
        self.repairs = [repair for repair in repairs if repair.round < len(self.rounds)]

    def __getstate__(self) -> dict[str, Any]:
        """Send the rounds as plain values, which pickle many times as fast as records."""
        return vars(self) | {"rounds": list(map(vars, self.rounds))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, rounds=list(map(Round.model_validate, state["rounds"])))

    def add(self, entry: Round) -> None:
        if self.recipe.early_stopping:
            name = self.recipe.metrics[-1]
            value = entry.metrics[self.recipe.stopping_set][name]
            score = -math.inf if value is None else value if self.recipe.maximises(name) else -value
            if score - (self.recipe.min_delta or 0) > self._best_score:
                self.best, self._best_score = len(self.rounds), score
        else:
            self.best = len(self.rounds)
        self.rounds.append(entry)

    @property
    def is_complete(self) -> bool:
        done = len(self.rounds)
        patience = self.recipe.early_stopping or math.inf
        return done >= self.recipe.rounds or done - 1 - self.best >= patience


def refuse_blind_stop(result: Result) -> None:
    """Refuse a run that stopped early by a metric that no round gave a value."""
    recipe = result.inputs.recipe
    name, metric = recipe.stopping_set, recipe.metrics[-1]
    if recipe.early_stopping and all(e.metrics[name][metric] is None for e in result.history):
        has_own = recipe.custom and recipe.custom.metric
        other = "Mend your metric" if has_own else "Put another last in params.eval_metric"
        raise InputError(
            f"early_stopping: {metric} is not defined on the {name} rows in any of the first "
            f"{len(result.history):,} round(s), so none is the best. {other}, or choose other rows."
        )


def flagged_rounds(history: Sequence[Round]) -> list[int]:
    """Return the rounds whose largest leaf is not finite, or dwarfs those before and after it."""
    sizes = [math.inf if entry.largest_leaf is None else entry.largest_leaf for entry in history]
    flagged = []
    for round, size in enumerate(sizes):
        sides = (sizes[max(round - _NEIGHBOURS, 0) : round], sizes[round + 1 :][:_NEIGHBOURS])
        if size <= _UNUSUAL * min(sides[0], default=0) < math.inf:  # no need for the medians
            continue
        usual = max((statistics.median(side) for side in sides if side), default=math.inf)
        # Leaves shrink fast at first, so a first round is only unusual beside the very next.
        usual = max(usual, *sizes[1:2]) if round == 0 and sizes[1:] else usual
        if size == math.inf or size > _UNUSUAL * usual > 0:
            flagged.append(round)
    return flagged


def _score(entry: Round, metric: str) -> float | None:
    return entry.metrics.get("validation", {}).get(metric)


def curve(history: Sequence[Round], metric: str) -> list[float | None]:
    return [_score(entry, metric) for entry in history]


@dataclass(frozen=True)
class PruningThreshold:
    """The scores that a trial must reach. They are fixed at its start, whatever runs beside it."""

    metric: str
    sign: int
    """1 if a lower score is better, and -1 if a higher one is."""
    limits: dict[int, float]
    """The score to reach, by number of rounds or of folds, in ascending order."""

    @classmethod
    def of(
        cls, completed: Sequence[Sequence[float | None]], rungs: set[int], metric: str, sign: int
    ) -> "PruningThreshold":
        """Take the median of the `completed` curves after each of these numbers of steps."""
        limits = {}
        for rung in sorted(rungs):
            values = [v for scores in completed for v in scores[rung - 1 : rung] if v is not None]
            if len(values) >= _MIN_TRIALS:
                limits[rung] = statistics.median(values)
        return cls(metric, sign, limits)

    def stops(self, history: Sequence[Round]) -> int | None:
        """Return the first number of rounds at which the best score so far misses its limit."""
        for rung, limit in self.limits.items():
            if rung > len(history):
                break
            values = (_score(entry, self.metric) for entry in reversed(history[:rung]))
            if not any(v is not None and self.sign * v <= self.sign * limit for v in values):
                return rung
        return None

    def drops(self, means: Sequence[float | None]) -> int | None:
        """Return the first number of folds whose mean misses its limit, if the rungs are folds."""
        for rung, limit in self.limits.items():
            for value in means[rung - 1 : rung]:
                if value is None or self.sign * value > self.sign * limit:
                    return rung
        return None
