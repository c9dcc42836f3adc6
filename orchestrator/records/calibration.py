"""A fitted calibration, and which runs may have one or a threshold."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from orchestrator.errors import InputError
from orchestrator.records.base import Record
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.workflow_values import builtin

Method = Literal["isotonic", "sigmoid"]
Threshold = Annotated[float, BeforeValidator(builtin), Field(gt=0, lt=1)]
_Chances = Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1)]


class Isotonic(Record):
    """A rising line from the trees' probability to the calibrated one. It is flat past its ends."""

    x: _Chances
    y: _Chances

    @model_validator(mode="after")
    def _rises(self) -> Self:
        # No two float32 values are nearer, so each slope is finite.
        is_spaced = all(high - low >= 2.0**-149 for low, high in pairwise(self.x))
        if len(self.x) != len(self.y) or not is_spaced or self.y != sorted(self.y):
            raise ValueError("x and y should have one length, and ascend")
        return self


class Sigmoid(Record):
    """A line from the log odds of the trees' probability to those of the calibrated one."""

    slope: float
    intercept: float


class Calibration(Record):
    rows: Annotated[int, Field(ge=1)]
    """How many held-out rows it was fitted on."""
    curves: Annotated[list[Isotonic] | list[Sigmoid], Field(min_length=1)]
    """One for each of the model's outputs."""

    @property
    def method(self) -> Method:
        return "isotonic" if isinstance(self.curves[0], Isotonic) else "sigmoid"

    @property
    def description(self) -> str:
        return f"{self.method}, on {self.rows:,} held-out rows"


def check_objective(
    params: Mapping[str, Any], calibration: Method | None, threshold: float | None
) -> None:
    """Refuse a calibration or a threshold that the objective has no probabilities for."""
    name = params["objective"]
    objective = OBJECTIVES[name]
    if calibration and objective.loss not in ("logistic", "softmax"):
        raise InputError(
            f"calibration needs probabilities, and {name} gives none. Set params.objective to "
            "binary:logistic or multi:softprob, or leave it out."
        )
    if threshold and (objective.task, objective.loss) != ("binary", "logistic"):
        raise InputError(
            f"threshold decides between yes and no by a probability, which {name} does not. "
            "Set params.objective to binary:logistic, or leave it out."
        )
