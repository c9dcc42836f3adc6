"""Quantiles, the absolute error and expectiles, with the formulas of XGBoost 3.5.

The first two have no curvature, so each round descends a smoothed loss. Its width follows the size
of the residuals, and its hessian is that of a parabola above it, so a step does not overshoot.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, Allreduce
from orchestrator.exact.functions import exp, exp_of, log1p_of, log_of
from orchestrator.exact.kernels import inlined, row_wise
from orchestrator.exact.links import EXPECTILE_GAP
from orchestrator.ingest.shards import Rows
from orchestrator.objectives import metrics
from orchestrator.objectives.interface import (
    FusedObjective,
    Objective,
    label_quantiles,
    loss_weights,
    once,
    unambiguous_intercept,
)
from orchestrator.objectives.regression import Squared
from orchestrator.objectives.residual_scales import ResidualScales, Scale
from orchestrator.records.recipe import output_levels

_WIDTH = 0.04
"""The width of a quantile's smoothing, as a share of the residuals' scale."""
_LEAST_CURVATURE = 3e-4
"""The smallest hessian of a quantile, as a share of that at a residual of 0."""
_LEAST_GAP = float(EXPECTILE_GAP)


@row_wise
def _absolute(margin: F64, label: F64, scale: float) -> tuple[F64, F64, F64]:
    """Return the gradient, the hessian and the loss, which is pseudo-Huber's with this slope."""
    gradient, hessian, loss = np.empty_like(margin), np.empty_like(margin), np.empty_like(margin)
    for at in range(margin.size):
        residual = margin[at] - label[at]
        norm = np.sqrt(scale * scale + residual * residual)
        hessian[at] = scale / norm if norm > 0 else 1.0
        gradient[at] = residual * hessian[at]
        loss[at] = scale * (norm - scale)
    return gradient, hessian, loss


class Absolute(FusedObjective):
    set_totals = ResidualScales
    loss_moves = True

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        return label_quantiles(rows, params, [0.5], allreduce)

    @once
    def terms(self) -> tuple[F64, ...]:
        return _absolute(self.margin, self.label, self.totals[0].size)

    @once
    def loss(self) -> F64:
        return self.terms[2] if self.totals[0].reach is None else self.loss_as_of(self)

    def loss_as_of(self, earlier: Self) -> F64:
        (scale,) = earlier.totals
        return _absolute(self.margin, scale.within_reach(self.label, earlier.margin), scale.size)[2]


class _Levels(Objective):
    """An objective with an output for each of its levels. Private arrays are levels by rows.

    With one level, `margin` and `mean` have one value for each row, as in any other regression.
    """

    several_outputs = True

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._levels = output_levels(self.params)
        self._margins = self.margin.T
        self.margin = self._by_row(self._margins)

    @staticmethod
    def _by_row(values: F64) -> F64:
        return values.T if len(values) > 1 else values[0]

    @once
    def _predictions(self) -> F64:
        return np.atleast_2d(self.mean.T)

    def own_terms(self, metric: str) -> F64 | None:
        """With several levels, a metric of values is its mean over them, each against the label."""
        if len(self._levels) == 1:
            return None
        outputs: Any = self._predictions[:, :, None]
        params = {**self.params, "objective": "reg:squarederror"}
        parts = [Squared(output, self.rows, params) for output in outputs]
        return metrics.mean_of_labels([metrics.terms(metric, part) for part in parts])


@inlined
def _pinball_of(residual: float, level: float) -> float:
    return residual * (-level if residual < 0 else 1 - level)


@row_wise
def _add_pinball(predicted: F64, label: F64, level: float, total: F64) -> None:
    for at in range(label.size):
        total[at] += _pinball_of(predicted[at] - label[at], level)


@row_wise
def _tails(margin: F64, label: F64, scale: float) -> F64:
    """Return exp(-2|x|), where x is the residual in widths. tanh and log cosh follow from it."""
    tails, rate = np.empty_like(margin), -2 / (_WIDTH * scale)
    for at in range(margin.size):
        power = rate * abs(margin[at] - label[at])
        tails[at] = exp_of(power if power > -100 else -100.0)  # subnormal numbers are slow
    return tails


@row_wise
def _quantile_pairs(
    margin: F64, label: F64, tails: F64, level: float, scale: float, gradient: F64, hessian: F64
) -> None:
    per_width = 1 / (_WIDTH * scale)
    for at in range(margin.size):
        residual = margin[at] - label[at]
        x, tanh = abs(residual) * per_width, (1 - tails[at]) / (1 + tails[at])
        ratio = tanh / x if x > 1e-6 else 1.0
        gradient[at] = 0.5 * scale * ((-tanh if residual < 0 else tanh) + (1 - 2 * level))
        hessian[at] = 0.5 / _WIDTH * (ratio if ratio > _LEAST_CURVATURE else _LEAST_CURVATURE)


@row_wise
def _add_quantile_loss(
    margin: F64, label: F64, tails: F64, level: float, scale: float, total: F64
) -> None:
    for at in range(margin.size):
        smoothing = 0.5 * _WIDTH * scale * log_of(1 + tails[at])
        total[at] += scale * (_pinball_of(margin[at] - label[at], level) + smoothing)


class Quantile(_Levels):
    """The pinball loss, smoothed by a logistic kernel. Each level has margins of its own."""

    set_totals = ResidualScales
    loss_moves = True

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        return label_quantiles(rows, params, output_levels(params), allreduce)

    def own_terms(self, metric: str) -> F64 | None:
        if metric != "quantile":
            return super().own_terms(metric)
        total = np.zeros_like(self.label)
        for predicted, level in zip(self._predictions, self._levels, strict=True):
            _add_pinball(predicted, self.label, float(level), total)
        return total / len(self._levels)

    def _tails_at(self, scales: list[Scale]) -> list[F64]:
        return [_tails(m, self.label, s.size) for m, s in zip(self._margins, scales, strict=True)]

    @once
    def _own_tails(self) -> list[F64]:
        return self._tails_at(self.totals)

    def _loss_at(self, start: Self, tails: list[F64]) -> F64:
        total = np.zeros_like(self.label)
        for at, level in enumerate(map(float, self._levels)):
            scale = start.totals[at]
            label = scale.within_reach(self.label, start._margins[at])
            _add_quantile_loss(self._margins[at], label, tails[at], level, scale.size, total)
        return total

    @once
    def loss(self) -> F64:
        return self._loss_at(self, self._own_tails)

    def loss_as_of(self, earlier: Self) -> F64:
        return self._loss_at(earlier, self._tails_at(earlier.totals))

    def pair(self) -> tuple[F64, F64]:
        gradient, hessian = np.empty_like(self._margins), np.empty_like(self._margins)
        for at, level in enumerate(map(float, self._levels)):
            arguments = self._margins[at], self.label, self._own_tails[at], level
            _quantile_pairs(*arguments, self.totals[at].size, gradient[at], hessian[at])
        return self._by_row(gradient), self._by_row(hessian)


@row_wise
def _step_up(below: F64, margin: F64, predicted: F64, slope: F64) -> None:
    """Put an expectile softplus(margin) above the one below it, and give that step's slope."""
    for at in range(margin.size):
        slope[at] = exp_of(-abs(margin[at]) if abs(margin[at]) < 100 else -100.0)
    for at in range(margin.size):
        softplus = (0.0 if margin[at] < 0 else margin[at]) + log1p_of(slope[at])
        predicted[at] = below[at] + (_LEAST_GAP + softplus)
    for at in range(margin.size):
        slope[at] = (slope[at] if margin[at] < 0 else 1.0) / (1 + slope[at])


@row_wise
def _expectile(predicted: F64, slopes: F64, label: F64, levels: F64) -> tuple[F64, F64, F64]:
    """Return the gradient, the hessian and the loss. A margin moves all the levels from its own."""
    gradient, hessian = np.empty_like(predicted), np.empty_like(predicted)
    pull, stiffness, loss = np.zeros_like(label), np.zeros_like(label), np.zeros_like(label)
    for output in range(levels.size - 1, -1, -1):
        level, expectiles, slope = levels[output], predicted[output], slopes[output]
        level_gradient, level_hessian = gradient[output], hessian[output]
        for at in range(label.size):
            residual = expectiles[at] - label[at]
            side = level if residual < 0 else 1 - level
            pull[at] += side * residual
            stiffness[at] += side
            loss[at] += 0.5 * side * residual * residual
        for at in range(label.size):
            level_gradient[at] = slope[at] * pull[at]
            level_hessian[at] = slope[at] * slope[at] * stiffness[at]
    return gradient, hessian, loss


def _expm1_of_gap(below: float, scores: F32) -> F64:
    """Return what XGBoost takes from the C library, to turn two intercepts into a margin."""
    gaps = np.maximum(scores - np.float32(below) - EXPECTILE_GAP, EXPECTILE_GAP)
    return exp(-gaps.astype(np.float64)) - 1


class Expectile(_Levels):
    """A lopsided squared error. The first margin is the lowest expectile, and the rest step up."""

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take one Newton step from the mean for each level."""
        (mean,) = super().intercept(rows, params, allreduce)
        weight, excess = loss_weights(rows, params), rows.label.astype(np.float64) - mean
        sides = [np.where(excess > 0, weight, 0.0), np.where(excess > 0, 0.0, weight)]
        above, below, up, down = sums.totals([*sides, *(s * excess for s in sides)], allreduce)
        intercepts = []
        for level in output_levels(params):
            stiffness = level * above + (1 - level) * below
            step = (level * up + (1 - level) * down) / stiffness if stiffness else 0
            intercepts.append(mean + step)
        for at in range(1, len(intercepts)):
            below = intercepts[at - 1]
            intercepts[at] = unambiguous_intercept(
                max(intercepts[at], below), partial(_expm1_of_gap, below)
            )
        return intercepts

    @once
    def _steps(self) -> tuple[F64, F64]:
        predicted, slopes = self._margins.copy(), np.ones_like(self._margins)
        for at in range(1, len(predicted)):
            _step_up(predicted[at - 1], self._margins[at], predicted[at], slopes[at])
        return predicted, slopes

    @once
    def mean(self) -> F64:
        return self._by_row(self._steps[0])

    @once
    def _terms(self) -> tuple[F64, F64, F64]:
        return _expectile(*self._steps, self.label, np.array(self._levels, np.float64))

    def own_terms(self, metric: str) -> F64 | None:
        if metric != "expectile":
            return super().own_terms(metric)
        return self.loss * (2 / len(self._levels))

    @once
    def loss(self) -> F64:
        return self._terms[2]

    def pair(self) -> tuple[F64, F64]:
        return self._by_row(self._terms[0]), self._by_row(self._terms[1])
