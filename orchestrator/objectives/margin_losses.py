"""The two squared log errors and the hinge loss, with the gradients of XGBoost 3.5."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F64, Allreduce
from orchestrator.exact.functions import exp, log1p
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.intercepts import unambiguous
from orchestrator.objectives.interface import Objective, loss_weights, once

_LOWEST_MARGIN = float(np.float32(-1) + np.float32(1e-6))
"""`reg:squaredlogerror` treats any margin below this as if it were this."""
_SMALLEST_HESSIAN = 1e-6
_LOWEST_VALUE, _HIGHEST_VALUE = -1 + 2.0**-24, float(np.finfo(np.float32).max)
"""The ends of the float32 values whose log(1 + x) is finite."""
_WRONG_CLASS = float.fromhex("0x1.26bb1bbb55516p+5")
"""XGBoost's log loss of a prediction that is certain and wrong: -log(1e-16)."""


def _value_of(logs: F64) -> F64:
    """Return exp(x) - 1, within the range that XGBoost keeps it to."""
    values = np.where(np.abs(logs) < 1e-5, logs + logs * logs / 2, exp(logs) - 1)
    return np.clip(values, _LOWEST_VALUE, _HIGHEST_VALUE)


class _SquaredLog(Objective):
    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take the mean on the scale of log(1 + x)."""
        weight, logs = loss_weights(rows, params), log1p(rows.label.astype(np.float64))
        weighted, total = sums.totals([weight * logs, weight], allreduce)
        return list(_value_of(np.array([weighted / total])).tolist())

    @once
    def _error(self) -> F64:
        """log(1 + prediction) - log(1 + label)."""
        raise NotImplementedError

    @once
    def loss(self) -> F64:
        return np.square(self._error) / 2


@kernel
def _squared_log_pairs(margin: F64, error: F64) -> tuple[F64, F64]:
    gradient, hessian = np.empty_like(margin), np.empty_like(margin)
    for at in range(margin.size):
        slope = 1 / (1 + margin[at])
        curvature = (1 - error[at]) * slope * slope
        gradient[at] = error[at] * slope
        hessian[at] = curvature if curvature > _SMALLEST_HESSIAN else _SMALLEST_HESSIAN
    return gradient, hessian


class SquaredLog(_SquaredLog):
    """`reg:squaredlogerror`, whose margin is the prediction itself."""

    @once
    def _bounded(self) -> F64:
        return np.maximum(self.margin, _LOWEST_MARGIN)

    @once
    def _error(self) -> F64:
        return log1p(self._bounded) - log1p(self.label)

    def own_terms(self, metric: str) -> F64 | None:
        """Reuse the loss's logarithms for `rmsle`, in the rows where they are the metric's too."""
        if metric != "rmsle":
            return None
        terms, low = np.square(self._error), self.margin < _LOWEST_MARGIN
        terms[low] = np.square(log1p(self.margin[low]) - log1p(self.label[low]))
        return terms

    def pair(self) -> tuple[F64, F64]:
        return _squared_log_pairs(self._bounded, self._error)


class SquaredLog1p(_SquaredLog):
    """`reg:squaredlog1perror`, whose margin is log(1 + prediction)."""

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        (mean,) = super().intercept(rows, params, allreduce)
        return [unambiguous(mean, lambda scores: log1p(scores.astype(np.float64)))]

    @once
    def mean(self) -> F64:
        return _value_of(self.margin)

    @once
    def _error(self) -> F64:
        return self.margin - log1p(self.label)

    def own_terms(self, metric: str) -> F64 | None:
        return np.square(self._error) if metric == "rmsle" else None

    def pair(self) -> tuple[F64, F64]:
        return self._error, np.ones_like(self.label)


class Hinge(Objective):
    """The hinge loss. A round is a least-squares step of 1 for each row that is short of the hinge.

    That step ignores the other rows, so a healthy round can raise the hinge loss itself. The guard
    is given the squared error of the step.
    """

    loss_moves = True

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take one step from 0, as XGBoost does until 3.4. Both classes then start short."""
        return [2 * mean - 1 for mean in super().intercept(rows, params, allreduce)]

    @once
    def mean(self) -> F64:
        return (self.margin > 0).astype(np.float64)

    @once
    def _sign(self) -> F64:
        return 2 * self.label - 1

    @once
    def _short(self) -> F64:
        return (self.margin * self._sign < 1).astype(np.float64)

    @once
    def loss(self) -> F64:
        return self._short / 2

    def loss_as_of(self, earlier: Self) -> F64:
        return earlier.loss * np.square(self.margin - earlier.margin - self._sign)

    def own_terms(self, metric: str) -> F64 | None:
        return _WRONG_CLASS * np.abs(self.mean - self.label) if metric == "logloss" else None

    def pair(self) -> tuple[F64, F64]:
        return -self._sign * self._short, self._short


LOSSES: dict[str, type[Objective]] = {
    "squaredlog": SquaredLog,
    "squaredlog1p": SquaredLog1p,
    "hinge": Hinge,
}
