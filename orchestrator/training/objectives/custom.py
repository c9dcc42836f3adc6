"""Calling a user's own objective and metric, and checking that they treat each row alone."""

import pickle
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from orchestrator.errors import InputError, first_line
from orchestrator.exact.arrays import F64
from orchestrator.training.objectives.interface import Objective

_PROBED = 7


class UserFunctions:
    """The user's objective and metric, unpickled. Either may be None."""

    def __init__(self, pickled: bytes | None) -> None:
        try:
            found = pickle.loads(pickled) if pickled else {}
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker cannot load your objective or metric: {first_line(error)}."
            ) from None
        self.objective, self.metric = found.get("objective"), found.get("metric")

    def in_place_of(self, built_in: Objective) -> "Objective | CustomObjective":
        """Return the source of the gradients and the guard's loss: the user's, if there is one."""
        return CustomObjective(self.objective, built_in) if self.objective else built_in

    def terms(self, objective: Objective) -> F64:
        """Return each row's value of the user's metric."""
        assert self.metric is not None
        values = _row_wise("metric", self.metric, objective.label, objective.mean)
        if [each.shape for each in values] != [objective.label.shape]:
            raise InputError(
                "Your metric should return one value for each row, and leave the mean to us. "
                f"For {len(objective.label):,} rows it gave {_shapes(values)}."
            )
        return values[0]


class CustomObjective:
    """The user's objective on the block of rows that `built_in` holds."""

    def __init__(self, function: Callable[..., Any], built_in: Objective) -> None:
        self._label, self._margin = label, margin = built_in.label, built_in.margin
        values = _row_wise("objective", function, label, margin)
        wanted = [margin.shape, margin.shape, label.shape]
        if [each.shape for each in values] not in (wanted[:2], wanted):
            raise InputError(
                f"Your objective should return a gradient and a hessian of shape {wanted[0]}, and "
                f"may add each row's loss. It gave {_shapes(values)}."
            )
        self._gradient, self._hessian, *loss = values
        self.loss = loss[0] if loss else np.zeros_like(label)
        """If the function gives no loss, the guard sees one that never rises."""

    def pair(self) -> tuple[F64, F64]:
        return self._gradient, self._hessian

    def flaw(self) -> str | None:
        """Return a message about the first value that cannot be trained on, if there is one."""
        for problem, found in (
            ("a gradient that is not a number", np.isnan(self._gradient)),
            ("a hessian that is negative or not a number", ~(self._hessian >= 0)),
            ("a loss that is negative or not a number", ~(self.loss >= 0)),
        ):
            if found.any():
                row = np.argwhere(found)[0][0]
                return (
                    f"Your objective gave {problem}, for the label {self._label[row]:g} "
                    f"at the margin {np.array2string(self._margin[row], threshold=8)}."
                )
        return None


def _shapes(values: list[F64]) -> str:
    return f"the shape(s) {', '.join(str(each.shape) for each in values) or 'of nothing'}"


def _row_wise(role: str, function: Callable[..., Any], label: F64, predicted: F64) -> list[F64]:
    """Call the user's function, and check that a few rows give the same alone and reordered."""

    def call(rows: slice) -> list[F64]:
        try:
            found = function(label[rows].copy(), predicted[rows].copy())
            arrays = found if isinstance(found, tuple) else [found]
            return [np.asarray(each, np.float64) for each in arrays]
        except Exception as error:  # the function is the user's
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise InputError(
                f"Your {role} raised {type(error).__name__} in {place.name}, line {place.lineno}: "
                f"{first_line(error)}."
            ) from None

    values, few = call(slice(None)), slice(None, None, -max(len(label) // _PROBED, 2))
    if all(each.shape[:1] == label.shape for each in values):
        again = call(few)
        pairs = zip(values, again, strict=False)
        if not all(np.array_equal(first[few], second, equal_nan=True) for first, second in pairs):
            raise InputError(
                f"Your {role} is not row-wise: a row's result changed with the rows beside it, or "
                "by chance. The model would then depend on the workers."
            )
    return values
