"""The squared, Huber, Poisson, gamma, Tweedie and squared log errors.

Each follows the objective of that name in XGBoost 3.2 to 3.4, and the log errors those of 3.5.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from orchestrator.exact.arrays import F32, F64, Allreduce
from orchestrator.exact.functions import exp, log, log1p, x_log_x
from orchestrator.exact.kernels import row_wise
from orchestrator.exact.links import LOG1P_RANGE
from orchestrator.exact.tracing import suspects
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import (
    FusedObjective,
    Objective,
    label_quantiles,
    loss_weights,
    once,
    unambiguous_intercept,
    weighted_mean,
)

_LOWEST_MARGIN = float(np.float32(-1) + np.float32(1e-6))
"""`reg:squaredlogerror` treats any margin below this as if it were this."""
_SMALLEST_LOG_HESSIAN = 1e-6


@row_wise
def _squared_terms(margin: F32, label: F32) -> tuple[F64, F64, F64, F64]:
    """Return the gradient, the hessian, the loss and the squared residual."""
    residual, square = np.empty(margin.size), np.empty(margin.size)
    loss, hessian = np.empty(margin.size), np.ones(margin.size)
    for at in range(margin.size):
        residual[at] = np.float64(margin[at]) - np.float64(label[at])
    for at in range(margin.size):
        square[at] = residual[at] * residual[at]
        loss[at] = square[at] / 2
    return residual, hessian, loss, square


class Squared(FusedObjective):
    @once
    def terms(self) -> tuple[F64, ...]:
        return _squared_terms(self.raw_margin, self.rows.label)

    def own_terms(self, metric: str) -> F64 | None:
        return self.terms[3] if metric == "rmse" else None


class Huber(Objective):
    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        return label_quantiles(rows, params, [0.5], allreduce)

    @once
    def _stretch(self) -> F64:
        scaled: F64 = (self.margin - self.label) / self.params["huber_slope"]
        return np.sqrt(1 + np.square(scaled))

    @once
    def loss(self) -> F64:
        loss: F64 = np.square(self.margin - self.label) / (self._stretch + 1)
        return loss

    def pair(self) -> tuple[F64, F64]:
        stretch = self._stretch
        return (self.margin - self.label) / stretch, 1 / (stretch * stretch * stretch)


class _TweedieFamily(Objective):
    power: ClassVar[float | None] = None
    """The Tweedie power of the loss, if no parameter sets it."""

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        label, weight = rows.label.astype(np.float64), loss_weights(rows, params)
        if rows.exposure is not None:
            power = cls.power or params["tweedie_variance_power"]
            label, weight = label / rows.exposure, weight * exp((2 - power) * log(rows.exposure))
        return [min(max(weighted_mean(label, weight, allreduce), 1e-30), 1e38)]


class Poisson(_TweedieFamily):
    power = 1.0

    @once
    def loss(self) -> F64:
        return self.mean - self.label * self.margin

    def pair(self) -> tuple[F64, F64]:
        return self.mean - self.label, self.mean * exp(np.array([self.params["max_delta_step"]]))

    def least_loss(self) -> F64:
        return self.label - x_log_x(self.label)


class Gamma(_TweedieFamily):
    power = 2.0

    @once
    def loss(self) -> F64:
        return self.label / self.mean + self.margin

    def pair(self) -> tuple[F64, F64]:
        ratio = self.label / self.mean
        return 1 - ratio, ratio

    def least_loss(self) -> F64:
        return 1 + log(self.label)


def tweedie_terms(margin: F64, label: F64, power: float) -> tuple[F64, F64, F64]:
    """Return y mu^(1 - power), mu^(2 - power), and the loss."""
    first, second = label * exp((1 - power) * margin), exp((2 - power) * margin)
    if power == 1:
        return first, second, second - label * margin
    return first, second, second / (2 - power) - first / (1 - power)


class Tweedie(_TweedieFamily):
    @once
    def _terms(self) -> tuple[F64, F64, F64]:
        return tweedie_terms(self.margin, self.label, self.params["tweedie_variance_power"])

    @once
    def loss(self) -> F64:
        return self._terms[2]

    def pair(self) -> tuple[F64, F64]:
        (first, second, _), power = self._terms, self.params["tweedie_variance_power"]
        return second - first, (2 - power) * second - (1 - power) * first

    def least_loss(self) -> F64:
        best = log(np.where(self.label > 0, self.label, 1.0))
        loss = tweedie_terms(best, self.label, self.params["tweedie_variance_power"])[2]
        return np.where(self.label > 0, loss, 0.0)


def _expm1(logs: F64) -> F64:
    """Return the inverse of the link, exp(x) - 1, with the same bits on every CPU."""
    values = np.where(np.abs(logs) < 1e-5, logs + logs * logs / 2, exp(logs) - 1)
    return np.clip(values, *LOG1P_RANGE)


class _SquaredLog(Objective):
    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take the mean on the scale of log(1 + x)."""
        logs = log1p(rows.label.astype(np.float64))
        mean = weighted_mean(logs, loss_weights(rows, params), allreduce)
        return [_expm1(np.array([mean])).item()]

    @once
    def _error(self) -> F64:
        """log(1 + prediction) - log(1 + label)."""
        raise NotImplementedError

    @once
    def loss(self) -> F64:
        return np.square(self._error) / 2


@row_wise
def _squared_log_pairs(margin: F64, error: F64) -> tuple[F64, F64]:
    gradient, hessian = np.empty_like(margin), np.empty_like(margin)
    for at in range(margin.size):
        slope = 1 / (1 + margin[at])
        curvature = (1 - error[at]) * slope * slope
        gradient[at] = error[at] * slope
        hessian[at] = curvature if curvature > _SMALLEST_LOG_HESSIAN else _SMALLEST_LOG_HESSIAN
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
        terms, low = np.square(self._error), suspects(self.margin < _LOWEST_MARGIN)
        terms[low] = np.square(log1p(self.margin[low]) - log1p(self.label[low]))
        return terms

    def pair(self) -> tuple[F64, F64]:
        return _squared_log_pairs(self._bounded, self._error)


class SquaredLog1p(_SquaredLog):
    """`reg:squaredlog1perror`, whose margin is log(1 + prediction)."""

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        (mean,) = super().intercept(rows, params, allreduce)
        return [unambiguous_intercept(mean, lambda scores: log1p(scores.astype(np.float64)))]

    @once
    def mean(self) -> F64:
        return _expm1(self.margin)

    @once
    def _error(self) -> F64:
        return self.margin - log1p(self.label)

    def own_terms(self, metric: str) -> F64 | None:
        return np.square(self._error) if metric == "rmsle" else None

    def pair(self) -> tuple[F64, F64]:
        return self._error, np.ones_like(self.label)
