"""The portable objectives, from elementwise operations whose results IEEE 754 fixes.

Each follows the objective of that name in XGBoost 3.2 to 3.4.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from orchestrator.exact import functions, order, sums
from orchestrator.exact.arrays import F32, F64, Allreduce, flat
from orchestrator.exact.functions import exp, exp_of, log, log_of
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import Objective, loss_weights, once

_SMALLEST_HESSIAN, _SMALLEST_PRIOR = 1e-16, 1e-6


@kernel
def squared_terms(margin: F32, label: F32) -> tuple[F64, F64, F64, F64]:
    """Return the residual, its square, the loss and the hessian, computed together."""
    residual, square = np.empty(margin.size), np.empty(margin.size)
    loss, hessian = np.empty(margin.size), np.ones(margin.size)
    for at in range(margin.size):
        residual[at] = np.float64(margin[at]) - np.float64(label[at])
    for at in range(margin.size):
        square[at] = residual[at] * residual[at]
        loss[at] = square[at] / 2
    return residual, square, loss, hessian


class Squared(Objective):
    @once
    def _terms(self) -> tuple[F64, F64, F64, F64]:
        return squared_terms(self._given, self.rows.label)

    @once
    def loss(self) -> F64:
        return self._terms[2]

    def own_terms(self, metric: str) -> F64 | None:
        return self._terms[1] if metric == "rmse" else None

    def pair(self) -> tuple[F64, F64]:
        return self._terms[0], self._terms[3]


class Huber(Objective):
    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        weight = loss_weights(rows, params).astype(np.float32)
        return [order.weighted_median(rows.label, weight, allreduce)]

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


@kernel
def logistic_terms(margin: F32, label: F32) -> tuple[F64, F64, F64, F64]:
    """Return the probability, the loss, the gradient and the hessian, computed together."""
    mean, loss = np.empty(margin.size), np.empty(margin.size)
    gradient, hessian = np.empty(margin.size), np.empty(margin.size)
    for at in range(margin.size):  # the odds of the less likely class, which are never above 1
        loss[at] = exp_of(-abs(np.float64(margin[at])))
    for at in range(margin.size):
        odds, below, truth = loss[at], margin[at] < 0, np.float64(label[at])
        yes, no = (odds if below else 1.0) / (1 + odds), (1.0 if below else odds) / (1 + odds)
        mean[at], gradient[at] = yes, (1 - truth) * yes - truth * no
        hessian[at] = _SMALLEST_HESSIAN if yes * no < _SMALLEST_HESSIAN else yes * no
    for at in range(margin.size):
        odds, score, truth = loss[at], np.float64(margin[at]), np.float64(label[at])
        rounded, hinge = 1 + odds, 0.0 if score < 0 else score
        log1p = log_of(rounded) + (odds - (rounded - 1)) / rounded
        loss[at] = log1p + (hinge - truth * score)
    return mean, loss, gradient, hessian


class Logistic(Objective):
    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take the mean, even for `binary:logitraw`, or if scaled one Newton step from 0."""
        (mean,) = super().intercept(rows, params, allreduce)
        if params.get("scale_pos_weight", 1) == 1:
            return [min(max(mean, _SMALLEST_PRIOR), 1 - _SMALLEST_PRIOR)]
        step = np.array([4 * mean - 2])
        return list(step if params["objective"] == "binary:logitraw" else functions.sigmoid(step))

    @once
    def _terms(self) -> tuple[F64, F64, F64, F64]:
        return logistic_terms(*(flat(each, each.dtype) for each in (self._given, self.rows.label)))

    @once
    def mean(self) -> F64:
        return self._terms[0]

    @once
    def loss(self) -> F64:
        return self._terms[1]

    def pair(self) -> tuple[F64, F64]:
        return self._terms[2:]

    def least_loss(self) -> F64:
        return -(functions.x_log_x(self.label) + functions.x_log_x(1 - self.label))


@kernel
def _softmax(margin: F64, label: F64) -> tuple[F64, F64, F64, F64]:
    """Return what `logistic_terms` does. All but the losses are classes by rows, as `margin` is."""
    classes, rows = margin.shape
    mean, gradient, hessian = np.empty_like(margin), np.empty_like(margin), np.empty_like(margin)
    largest, total, loss = margin[0].copy(), np.zeros(rows), np.full(rows, np.nan)
    for code in range(1, classes):
        for at in range(rows):
            value = margin[code, at]
            largest[at] = value if (value > largest[at]) | (value != value) else largest[at]
    for code in range(classes):
        for at in range(rows):
            shifted = margin[code, at] - largest[at]
            mean[code, at], loss[at] = exp_of(shifted), shifted if label[at] == code else loss[at]
            total[at] += mean[code, at]
    for code in range(classes):
        for at in range(rows):
            mean[code, at] = share = mean[code, at] / total[at]
            gradient[code, at] = share - 1 if label[at] == code else share
            curvature = 2 * share * (1 - share)
            hessian[code, at] = _SMALLEST_HESSIAN if curvature < _SMALLEST_HESSIAN else curvature
    for at in range(rows):
        loss[at] = log_of(total[at]) - loss[at]
    return mean, loss, gradient, hessian


class Softmax(Objective):
    several_outputs = True

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        weight = loss_weights(rows, params)
        classes = [weight[rows.label == code] for code in range(params["num_class"])]
        total, *masses = sums.totals([weight, *classes], allreduce)
        priors = log(np.array(masses) / total + _SMALLEST_PRIOR)
        return list(priors - reduce(np.add, priors) / len(priors))

    @once
    def _terms(self) -> tuple[F64, F64, F64, F64]:
        return _softmax(np.ascontiguousarray(self.margin.T), self.label)

    @once
    def mean(self) -> F64:
        return self._terms[0].T

    @once
    def loss(self) -> F64:
        return self._terms[1]

    def pair(self) -> tuple[F64, F64]:
        return self._terms[2].T, self._terms[3].T


class _LogLink(Objective):
    power: ClassVar[float | None] = None
    """The Tweedie power of the loss, if no parameter sets it."""

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        label, weight = rows.label.astype(np.float64), loss_weights(rows, params)
        if rows.exposure is not None:
            power = cls.power or params["tweedie_variance_power"]
            label, weight = label / rows.exposure, weight * exp((2 - power) * log(rows.exposure))
        weighted, total = sums.totals([weight * label, weight], allreduce)
        return [min(max(weighted / total, 1e-30), 1e38)]

    @once
    def mean(self) -> F64:
        return exp(self.margin)


class Poisson(_LogLink):
    power = 1.0

    @once
    def loss(self) -> F64:
        return self.mean - self.label * self.margin

    def pair(self) -> tuple[F64, F64]:
        return self.mean - self.label, self.mean * exp(np.array([self.params["max_delta_step"]]))

    def least_loss(self) -> F64:
        return self.label - functions.x_log_x(self.label)


class Gamma(_LogLink):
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


class Tweedie(_LogLink):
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


LOSSES: dict[str, type[Objective]] = {
    "squared": Squared,
    "huber": Huber,
    "logistic": Logistic,
    "softmax": Softmax,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
}
