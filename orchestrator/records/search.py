"""A workflow's `search` section: which parameters to try, and how to choose among them."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from orchestrator.errors import InputError, quoted
from orchestrator.records.base import Record
from orchestrator.records.parameters import normalise

MAX_TRIALS = 10_000
MAX_GRID = 100_000
_DEFAULT_TRIALS = 20
_FIXED = (
    *("objective", "eval_metric", "num_class", "num_target"),
    *("nthread", "device", "ndcg_exp_gain"),
)
"""These cannot be searched: the scores could not be compared, or the model would be the same."""


class Range(Record):
    """The values from `low` to `high`, both included. An integer parameter gets integers."""

    low: int | float
    high: int | float
    log: bool | None = None
    step: Annotated[int | float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.low < self.high:
            raise ValueError("low should be below high")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs a low above 0, and takes no step")
        steps = (self.high - self.low) / self.step if self.step else 0
        if not math.isfinite(steps) or not math.isclose(steps, round(steps)):
            raise ValueError("whole steps should lead from low to high")
        return self

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def size(self) -> int | None:
        """The number of values that a grid takes from the range, or None if it has no step."""
        step = self.step or (1 if self.is_whole and not self.log else None)
        return round((self.high - self.low) / step) + 1 if step else None


def _dimension(value: Any) -> Any:
    if isinstance(value, dict):
        return Range.model_validate(value)
    if not isinstance(value, list | Range) or value == []:
        raise ValueError("it should be a list of values, or a range such as {low: 1, high: 9}")
    return value


Dimension = Annotated[Range | list[Any], BeforeValidator(_dimension)]


class Search(Record):
    space: Annotated[dict[str, Dimension], Field(min_length=1)]
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS, strict=True)] | None = None
    metric: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)] = 0
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    batch: Annotated[int, Field(ge=1, strict=True)] = 4
    """How many trials are chosen at once. It is part of the search, unlike the workers."""
    pruning: bool = True
    folds: Annotated[int, Field(ge=2, strict=True)] | None = None
    """Score each trial by so many folds. The next four keys are the arguments of `cv`."""
    forward: str | None = None
    gap: int | float | str | None = None
    by: str | None = None
    stratified: bool | None = None
    refit: bool | None = None
    """Whether to end by training on all rows, with the winner's parameters and round."""

    @model_validator(mode="after")
    def _has_folds(self) -> Self:
        for name in ("forward", "gap", "by", "stratified"):
            if getattr(self, name) is not None and self.folds is None:
                raise ValueError(f"{name} goes with folds, which is not set")
        return self

    def settled(self) -> "Search":
        """Return the search with canonical, sorted names, canonical values and a trial count."""
        space: dict[str, Dimension] = {}
        for spelling, dimension in self.space.items():
            name, settled = _settled(spelling, dimension)
            if space.setdefault(name, settled) is not settled:
                raise InputError(f"search.space lists {name} twice, once as {quoted(spelling)}.")
        trials = self.trials or _DEFAULT_TRIALS
        if self.sampler == "grid":
            points = math.prod(_grid_size(name, found) for name, found in space.items())
            trials = min(self.trials or points, points)
            if points > MAX_GRID or trials > MAX_TRIALS:
                raise InputError(
                    f"search: the grid has {points:,} points. The limits are {MAX_GRID:,} points "
                    f"and {MAX_TRIALS:,} trials. Use sampler: random, or tpe."
                )
        keys = {"space": dict(sorted(space.items())), "trials": trials, "refit": self.refit or None}
        return self.model_copy(update=keys)


def _grid_size(name: str, dimension: Range | list[Any]) -> int:
    size = dimension.size if isinstance(dimension, Range) else len(dimension)
    if size is None:
        raise InputError(f"search.space.{name}: a grid needs a list of values, or a step.")
    return size


def _settled(spelling: str, dimension: Range | list[Any]) -> tuple[str, Range | list[Any]]:
    def canonical(value: Any) -> tuple[str, Any]:
        try:
            found = normalise({spelling: value}, lambda _: None)
        except InputError as error:
            raise InputError(f"search.space: {str(error).removeprefix('params.')}") from None
        if len(found) != 1 or set(found) & set(_FIXED):
            raise InputError(f"search.space: {spelling}={value} cannot be searched over.")
        return found.popitem()

    if not isinstance(dimension, Range):
        names, values = zip(*map(canonical, dimension), strict=True)
        return names[0], list({repr(value): value for value in values}.values())
    (name, low), (_, high) = canonical(dimension.low), canonical(dimension.high)
    if type(low) not in (int, float):
        raise InputError(f"search.space.{spelling} takes a list of values, not a range.")
    if dimension.step and type(low)(dimension.step) != dimension.step:
        raise InputError(f"search.space.{spelling} is whole, so its step should be too.")
    step = dimension.step and type(low)(dimension.step)
    return name, Range(low=low, high=high, log=dimension.log or None, step=step)
