"""What a prediction is asked to compute, and from which rounds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from operator import index
from typing import Literal, get_args

from orchestrator.errors import InputError, quoted

Output = Literal["prediction", "margin", "contributions", "leaves"]
IterationRange = tuple[int, int]
Carry = str | Sequence[str] | bool | None
"""The input columns to give beside the predictions: by name, or all of them."""


@dataclass(frozen=True)
class PredictOptions:
    output: Output = "prediction"
    iteration_range: IterationRange | None = None
    carry: Carry = None
    reasons: int = 0
    unseen: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.output, str) or self.output not in get_args(Output):
            raise InputError(
                f"output is {quoted(self.output)}, not one of {', '.join(get_args(Output))}."
            )
        if not isinstance(self.reasons, Integral) or self.reasons is True or self.reasons < 0:
            raise InputError(
                f"reasons is {quoted(self.reasons)}, but it should say how many, such as 4."
            )
        if self.reasons and self.output not in ("prediction", "margin"):
            raise InputError(f"Reasons go with predictions or margins, not with {self.output}.")
        if not isinstance(self.carry, str | bool | None):
            if not isinstance(self.carry, Iterable):
                raise InputError(f"carry is {quoted(self.carry)}, not the names of columns.")
            object.__setattr__(self, "carry", tuple(map(str, self.carry)))

    def carried(self, columns: Sequence[str]) -> Sequence[str]:
        """Return the names to carry from a table that has these `columns`."""
        if isinstance(self.carry, str):
            return [self.carry]
        return columns if self.carry is True else self.carry or []

    def rounds(self, total: int) -> range:
        """Return the rounds to use, of a model's `total`. As in XGBoost, a stop of 0 is the end."""
        if self.iteration_range is None:
            return range(total)
        try:
            start, stop = map(index, self.iteration_range)
        except (TypeError, ValueError):
            raise InputError(
                "iteration_range should be two whole numbers, (start, stop), not "
                f"{quoted(self.iteration_range)}."
            ) from None
        if not 0 <= start < (stop or total) <= total:
            raise InputError(
                f"iteration_range is ({start}, {stop}), but the model has {total:,} round(s). "
                f"It needs 0 <= start < stop <= {total}, or a stop of 0 for the end."
            )
        return range(start, stop or total)


DEFAULTS = PredictOptions()
