"""The interface of an objective, and helpers for fitting its intercept.

This package's docstring lists the steps to add an objective.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, Allreduce
from orchestrator.exact.functions import exp
from orchestrator.exact.links import link_of
from orchestrator.ingest.shards import Rows

T = TypeVar("T")

SMALLEST_HESSIAN = 1e-16
"""The floor under the hessians of most objectives, which is XGBoost's."""
_NEAR = 0.1
"""How far from a float32 the true result may be, as a share of the step to the next."""
_STEPS = np.arange(2**11) + (np.arange(2**11) ** 3 >> 12)
"""The moves to try, in float32 steps. They widen, for where the function hardly changes."""


class once(Generic[T]):
    """A cached property with no lock. That of functools makes threads take turns in Python 3.11."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = vars(instance)[self._method.__name__] = self._method(instance)
        return value


class SetTotals:
    """What an objective knows of a whole set of rows, beyond one block. By default that is nothing.

    Each rank makes one for each set. All ranks call it together, so it may use `comm`, and some
    may have no rows. Sum with `exact.sums`, whose results do not depend on how rows are divided.
    """

    def __init__(self, rows: Rows, params: Mapping[str, Any], comm: Communicator) -> None:
        self.rows, self.params, self.comm = rows, params, comm

    def parts(self) -> "list[SetTotals]":
        """Return the totals of each label."""
        return [self]

    def at(self, margin: F32, round: int | None) -> Any:
        """Return the `totals` that each block gets at these margins. Later calls must not alter it.

        `round` is the one whose gradients are wanted, or None if only metrics are.
        """
        return None


class SetMetric(ABC):
    """A metric that is no mean over single rows. Ranks make and call it as they do `SetTotals`."""

    def __init__(
        self, name: str, rows: Rows, params: Mapping[str, Any], comm: Communicator
    ) -> None:
        self.name, self.rows, self.params, self.comm = name, rows, params, comm

    @abstractmethod
    def value(self, margin: F32, totals: Any) -> float | None:
        """Return the metric over all ranks' rows, or None where it is not defined."""


class Objective(ABC):
    """A loss function. An instance is that loss on one block of a rank's rows, at given margins.

    A subclass defines `pair` and `loss`, and overrides the rest where the default does not fit.
    It takes `exp` and `log` from `exact.functions`, since NumPy's differ between CPUs.

    What a block gives must not depend on which other rows the rank holds. An objective sees past
    single rows in two ways: `by_group` gives it whole groups, and `set_totals` all rows.
    """

    several_outputs: ClassVar[bool] = False
    """Whether `margin` is rows by outputs, and not one value for each row."""
    row_wise: ClassVar[bool] = True
    """Whether a row needs no others but through `ResidualScales`, so that a GPU can run this code.

    It is traced for that: see `exact/tracing.py` for the operations, and `row_wise` for kernels.
    """
    by_group: ClassVar[bool] = False
    """Whether each block must hold whole groups, in their stored order, with `rows.group` set."""
    set_totals: ClassVar[type[SetTotals]] = SetTotals
    """The source of `totals`."""
    loss_moves: ClassVar[bool] = False
    """Whether each round descends a loss of its own, such as one with a scale from the margins."""

    def __init__(
        self,
        margin: F32,
        rows: Rows,
        params: Mapping[str, Any],
        totals: Any = None,
        block: slice = slice(None),
    ) -> None:
        self.raw_margin = margin if self.several_outputs else margin[:, 0]
        """The margins as XGBoost gave them, in float32."""
        self.rows, self.params, self.totals = rows, params, totals
        self.block = block
        """Where these rows are among the rank's, for arrays in `totals` that cover them all."""

    @once
    def margin(self) -> F64:
        return self.raw_margin.astype(np.float64, order="F")

    @once
    def label(self) -> F64:
        return self.rows.label.astype(np.float64)

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Return XGBoost's `base_score` for the rows of all ranks. By default it is their mean."""
        return [weighted_mean(rows.label, loss_weights(rows, params), allreduce)]

    @once
    def mean(self) -> F64:
        """Each row's prediction on the scale of the label, or its probabilities. Metrics use it."""
        return link_of(self.params["objective"]).inverse(self.margin, exp)

    @once
    def loss(self) -> F64:
        """Each row's unweighted loss, up to a term in its label alone. The guard needs it."""
        raise NotImplementedError

    def loss_as_of(self, earlier: Self) -> F64:
        """If `loss_moves`, return the loss that the round `earlier` descended, at these margins."""
        raise NotImplementedError

    def own_terms(self, metric: str) -> F64 | None:
        """Return each row's unweighted term of a metric that this objective defines itself."""
        return None

    @abstractmethod
    def pair(self) -> tuple[F64, F64]:
        """Return each row's gradient and hessian, unweighted and shaped like `margin`."""

    def least_loss(self) -> F64:
        """Return each row's loss at a perfect fit. The excess over it is half of the deviance.

        It may use only the rows and `params`: here the margins are 0, and `totals` is None.
        """
        return np.zeros_like(self.label)


class FusedObjective(Objective):
    """An objective whose gradient, hessian and loss come from one kernel."""

    @once
    def terms(self) -> tuple[F64, ...]:
        """The gradient, the hessian and the loss, and then whatever else the kernel gives."""
        raise NotImplementedError

    @once
    def loss(self) -> F64:
        return self.terms[2]

    def pair(self) -> tuple[F64, F64]:
        return self.terms[0], self.terms[1]


def loss_weights(rows: Rows, params: Mapping[str, Any]) -> F64:
    """Return each label's weight in the loss. Metrics omit `scale_pos_weight`, as XGBoost's do."""
    scale: F64 = np.where(rows.label == 1, params.get("scale_pos_weight", 1.0), 1.0)
    return scale if rows.weight is None else (scale.T * rows.weight).T


def weighted_mean(values: F32 | F64, weight: F64, allreduce: Allreduce) -> float:
    """Return the mean over all ranks, from exact sums."""
    weighted, total = sums.totals([weight * values, weight], allreduce)
    return weighted / total


def label_quantiles(
    rows: Rows, params: Mapping[str, Any], levels: list[float], allreduce: Allreduce
) -> list[float]:
    """Return the weighted quantiles of all ranks' labels."""
    weight = loss_weights(rows, params).astype(np.float32)
    shares = np.array(levels, np.float32).tolist()  # as XGBoost holds them
    return order.weighted_quantiles(rows.label, weight, shares, allreduce)


def unambiguous_intercept(value: float, function: Callable[[F32], F64]) -> float:
    """Return a float32 at or just above `value`, at which `function` leaves nothing to round.

    XGBoost takes `log1pf` or `expm1f` of some intercepts, and C libraries round those in different
    ways. They agree where the true result is all but a float32 itself.
    """
    start = np.float32(value)
    with np.errstate(all="ignore"):
        candidates = (start + _STEPS * np.float64(np.spacing(abs(start)))).astype(np.float32)
        exact = function(candidates)
        rounded = exact.astype(np.float32)
        is_near = np.abs(exact - rounded) <= _NEAR * np.spacing(np.abs(rounded)).astype(np.float64)
    return float(candidates[is_near.argmax()])
