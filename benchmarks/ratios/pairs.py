"""What is timed: two ways to do one thing, and the table that they do it to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import pandas as pd

import orchestrator
from benchmarks.ratios import by_hand

_numbers = count()


@dataclass(frozen=True)
class Pair:
    title: str
    peer: str
    ours: Callable[[], object]
    theirs: Callable[[], object]
    target: float | None = None
    """The ratio to reach on the large table."""


@dataclass(frozen=True)
class Table:
    """Rows with a binary `label`. Their files and models are made when they are first needed."""

    frame: pd.DataFrame
    folder: Path

    def new(self, suffix=""):
        """A path that nothing has used, so that a run with it as its store is a first one."""
        return self.folder / f"{next(_numbers)}{suffix}"

    def _written(self, suffix):
        by_hand.write(self.frame, path := self.new(suffix))
        return path

    @cached_property
    def csv(self):
        return self._written(".csv")

    @cached_property
    def parquet(self):
        return self._written(".parquet")

    def settings(self, rounds=by_hand.ROUNDS):
        return {"params": by_hand.PARAMS, "rounds": rounds, "store": self.new(), "progress": False}

    @cached_property
    def run(self):
        """The folder of a saved run."""
        orchestrator.train(
            self.csv, "label", validation=0.2, out=(out := self.new()), **self.settings()
        )
        return out

    @cached_property
    def model(self):
        by_hand.train_whole(self.frame, path := self.new(".ubj"))
        return path
