"""The runs of an *experiment*, which is a search or a cross-validation."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from orchestrator.records.base import Digest, Record

Number = Annotated[int, Field(ge=0)]
NO_ONE_MODEL = (
    "is a cross-validation, which has a model for each fold. Name one of its folds, or train one "
    "on all rows with refit."
)


class Part(NamedTuple):
    """What a run is in its experiment. With neither number, it is a search's refit."""

    trial: int | None = None
    fold: int | None = None

    def __str__(self) -> str:
        numbered = [f"{noun} {at}" for noun, at in self._asdict().items() if at is not None]
        return " of ".join(reversed(numbered)) or "the refit"

    @property
    def folder(self) -> str:
        """Where the run is saved, from the experiment's folder."""
        steps = [] if self.trial is None else [f"trials/{self.trial}"]
        if self.fold is not None:
            steps.append(f"fold-{self.fold}")
        return "/".join(steps) or "refit"


REFIT = Part()


class PartOf(Record):
    """The experiment that asked for a run."""

    kind: Literal["search", "cv"]
    id: Digest
    """A hash of its rows and settings, so it is the same when the command is given again."""
    trial: Number | None = None
    fold: Number | None = None
    won: Literal[True] | None = None
    """Whether its trial won. A manifest has it only if the search's folder stands for its run."""
    trials: Number | None = None
    """How many the search had, with those that repeat a run. Its winner or its refit has it."""

    @property
    def part(self) -> Part:
        return Part(self.trial, self.fold)


def mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the folds' values, which is undefined if any of them is."""
    defined = [value for value in values if value is not None]
    return math.fsum(defined) / len(values) if len(defined) == len(values) else None
