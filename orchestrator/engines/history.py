"""The history of a run: its rounds, its repairs and its best round."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from orchestrator.records.base import Record
from orchestrator.records.manifest import Repair, Round
from orchestrator.records.recipe import Recipe

_NEIGHBOURS, _UNUSUAL = 10, 10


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
        self.recipe, self.rounds = recipe, list[Round]()
        self.best, self._best_score = 0, -math.inf
        """`best` is the round that the saved model ends with."""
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
            value = entry.metrics["validation"][name]
            score = -math.inf if value is None else value if self.recipe.maximises(name) else -value
            if score - (self.recipe.min_delta or 0) > self._best_score:
                self.best, self._best_score = len(self.rounds), score
        else:
            self.best = len(self.rounds)
        self.rounds.append(entry)

    @property
    def is_complete(self) -> bool:
        patience, done = self.recipe.early_stopping or math.inf, len(self.rounds)
        return done >= self.recipe.rounds or done - 1 - self.best >= patience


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
