"""What a prediction is asked to compute, and from which rounds."""

from dataclasses import dataclass
from operator import index
from typing import Literal, get_args

from orchestrator.errors import InputError, quoted

Output = Literal["prediction", "margin", "contributions", "leaves"]
IterationRange = tuple[int, int]


@dataclass(frozen=True)
class PredictOptions:
    output: Output = "prediction"
    iteration_range: IterationRange | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.output, str) or self.output not in get_args(Output):
            raise InputError(
                f"output is {quoted(self.output)}, not one of {', '.join(get_args(Output))}."
            )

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
