"""The logistic, softmax and hinge losses, with XGBoost's gradients.

The gradient of the first two needs the probabilities, so their kernels give those too, with the
bits of `exact/links.py`.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any, Self

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, Allreduce, flat
from orchestrator.exact.functions import exp_of, log, log1p_of, log_of, sigmoid, x_log_x
from orchestrator.exact.kernels import row_wise
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import (
    SMALLEST_HESSIAN,
    FusedObjective,
    Objective,
    loss_weights,
    once,
)

_SMALLEST_PRIOR = 1e-6
_WRONG_CLASS = float.fromhex("0x1.26bb1bbb55516p+5")
"""XGBoost's log loss of a prediction that is certain and wrong: -log(1e-16)."""


@row_wise
def _logistic_terms(margin: F32, label: F32) -> tuple[F64, F64, F64, F64]:
    """Return the gradient, the hessian, the loss and the probability."""
    mean, loss = np.empty(margin.size), np.empty(margin.size)
    gradient, hessian = np.empty(margin.size), np.empty(margin.size)
    for at in range(margin.size):  # the odds of the less likely class, which are never above 1
        loss[at] = exp_of(-abs(np.float64(margin[at])))
    for at in range(margin.size):
        odds, below, truth = loss[at], margin[at] < 0, np.float64(label[at])
        yes, no = (odds if below else 1.0) / (1 + odds), (1.0 if below else odds) / (1 + odds)
        mean[at], gradient[at] = yes, (1 - truth) * yes - truth * no
        hessian[at] = SMALLEST_HESSIAN if yes * no < SMALLEST_HESSIAN else yes * no
    for at in range(margin.size):
        odds, score, truth = loss[at], np.float64(margin[at]), np.float64(label[at])
        hinge = 0.0 if score < 0 else score
        loss[at] = log1p_of(odds) + (hinge - truth * score)
    return gradient, hessian, loss, mean


class Logistic(FusedObjective):
    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take the mean, even for `binary:logitraw`, or if scaled one Newton step from 0."""
        (mean,) = super().intercept(rows, params, allreduce)
        if params.get("scale_pos_weight", 1) == 1:
            return [min(max(mean, _SMALLEST_PRIOR), 1 - _SMALLEST_PRIOR)]
        step = np.array([4 * mean - 2])
        return list(step if params["objective"] == "binary:logitraw" else sigmoid(step))

    @once
    def terms(self) -> tuple[F64, ...]:
        return _logistic_terms(*(flat(a, a.dtype) for a in (self.raw_margin, self.rows.label)))

    @once
    def mean(self) -> F64:
        return self.terms[3]

    def least_loss(self) -> F64:
        return -(x_log_x(self.label) + x_log_x(1 - self.label))


@row_wise
def _softmax_terms(margin: F64, label: F64) -> tuple[F64, F64, F64, F64]:
    """Return what `_logistic_terms` does. All but the loss are classes by rows, as `margin` is."""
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
            mean[code, at] = exp_of(shifted)
            loss[at] = shifted if label[at] == code else loss[at]
            total[at] += mean[code, at]
    for code in range(classes):
        for at in range(rows):
            mean[code, at] = share = mean[code, at] / total[at]
            gradient[code, at] = share - 1 if label[at] == code else share
            curvature = 2 * share * (1 - share)
            hessian[code, at] = SMALLEST_HESSIAN if curvature < SMALLEST_HESSIAN else curvature
    for at in range(rows):
        loss[at] = log_of(total[at]) - loss[at]
    return gradient, hessian, loss, mean


class Softmax(FusedObjective):
    several_outputs = True

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        weight = loss_weights(rows, params)
        classes = [weight[rows.label == code] for code in range(params["num_class"])]
        total, *masses = sums.totals([weight, *classes], allreduce)
        priors = log(np.array(masses) / total + _SMALLEST_PRIOR)
        return list(priors - reduce(np.add, priors) / len(priors))

    @once
    def terms(self) -> tuple[F64, ...]:
        by_class = _softmax_terms(self.margin.T, self.label)
        return tuple(values.T for values in by_class)

    @once
    def mean(self) -> F64:
        return self.terms[3]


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
