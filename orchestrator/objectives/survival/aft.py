"""The accelerated failure time model: log(time) = margin + scale * noise.

The gradient is XGBoost's, but is not clipped, so it is the derivative of the loss that the guard
watches. Steps are bounded through the hessian instead: see `_LONGEST_OVERSHOOT`.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F64, Allreduce
from orchestrator.exact.functions import exp, log
from orchestrator.exact.kernels import row_wise
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import SMALLEST_HESSIAN, Objective, loss_weights, once
from orchestrator.objectives.survival.distributions import DISTRIBUTIONS

_LONGEST_OVERSHOOT = 2.0
"""A row's Newton step may go this many scales past the nearer bound of its interval.

The logistic and extreme losses are almost straight in a tail, where steps would have no limit.
"""
_LARGEST_INTERCEPT = 85.0
"""The exponential of this margin, and of its negative, is an ordinary float32."""
_SEARCH_STEPS, _SEARCH_TOLERANCE = 64, 1e-7
_SEARCH_ROWS = 2**15


@row_wise
def _pairs(low: F64, high: F64, slope: F64, curvature: F64, scale: float) -> tuple[F64, F64]:
    gradient, hessian = np.empty_like(low), np.empty_like(low)
    for at in range(low.size):
        longest = max(low[at], -high[at], 0.0) + _LONGEST_OVERSHOOT
        bounded = max(curvature[at], abs(slope[at]) / longest)
        gradient[at] = -slope[at] / scale
        hessian[at] = max(bounded / scale / scale, SMALLEST_HESSIAN)
    return gradient, hessian


class _Intervals:
    """The logarithms of some rows' bounds, and the distribution of the noise."""

    def __init__(self, rows: Rows, params: Mapping[str, Any]) -> None:
        assert rows.upper is not None
        self.scale = float(params["aft_loss_distribution_scale"])
        self.distribution = DISTRIBUTIONS[params["aft_loss_distribution"]]
        self.lower, self.upper = log(rows.label), log(rows.upper)
        self.width: F64 = (self.upper - self.lower) / self.scale

    def noise(self, margin: F64 | float) -> tuple[F64, F64]:
        """Return the bounds that these margins leave for the noise."""
        return (self.lower - margin) / self.scale, (self.upper - margin) / self.scale


class AcceleratedFailureTime(Objective):
    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take the likeliest constant, or the bounds' mean if all rows are open on one side."""
        starts = range(0, len(rows), _SEARCH_ROWS)
        parts = [rows[start : start + _SEARCH_ROWS] for start in starts] or [rows]
        blocks = [(_Intervals(part, params), loss_weights(part, params)) for part in parts]
        return [exp(np.array([_likeliest_margin(blocks, allreduce)])).item()]

    @once
    def _intervals(self) -> _Intervals:
        return _Intervals(self.rows, self.params)

    @once
    def _noise(self) -> tuple[F64, F64]:
        return self._intervals.noise(self.margin)

    @once
    def _terms(self) -> F64:
        return self._intervals.distribution.terms(*self._noise, self._intervals.width)

    @once
    def loss(self) -> F64:
        loss: F64 = self._terms[0]
        return loss

    def pair(self) -> tuple[F64, F64]:
        return _pairs(*self._noise, self._terms[1], self._terms[2], self._intervals.scale)

    def least_loss(self) -> F64:
        distribution, is_closed = self._intervals.distribution, self._intervals.width < np.inf
        width = np.where(is_closed, self._intervals.width, 0.0)
        low = distribution.likeliest_low(width)
        return np.where(is_closed, distribution.terms(low, low + width, width)[0], 0.0)

    def own_terms(self, metric: str) -> F64 | None:
        intervals = self._intervals
        if metric == "aft-nloglik":  # an exact time has the density of the time, not of the noise
            stretch = intervals.lower + log(np.array([intervals.scale]))
            return self.loss + np.where(intervals.width == 0, stretch, 0.0)
        if metric == "interval-regression-accuracy":
            inside = (intervals.lower <= self.margin) & (self.margin <= intervals.upper)
            return inside.astype(np.float64)
        return None


def _likeliest_margin(blocks: list[tuple[_Intervals, F64]], allreduce: Allreduce) -> float:
    """Minimise the convex loss by Newton's method, and by bisection wherever that is slow."""

    def total(terms: Callable[[_Intervals], F64]) -> list[float]:
        tallies = [
            [sums.tally(values * weight) for values in terms(intervals)]
            for intervals, weight in blocks
        ]
        return list(map(sums.value, allreduce(np.sum(tallies, axis=0))))

    def bounds(intervals: _Intervals) -> F64:
        both = np.stack([intervals.lower, intervals.upper])
        return np.concatenate([np.isfinite(both), np.nan_to_num(both, posinf=0, neginf=0)])

    def derivatives(margin: float, intervals: _Intervals) -> F64:
        terms = intervals.distribution.terms(*intervals.noise(margin), intervals.width)
        return np.minimum(terms[1:], 1e200)  # so that the weighted sums are finite

    lowers, uppers, lower_sum, upper_sum = total(bounds)
    left, right = -_LARGEST_INTERCEPT, _LARGEST_INTERCEPT
    margin = min(max((lower_sum + upper_sum) / (lowers + uppers or 1), left), right)
    if not (lowers and uppers):
        return margin
    scale, step = blocks[0][0].scale, math.inf
    for _ in range(_SEARCH_STEPS):
        slope, curvature = total(partial(derivatives, margin))
        if slope == 0:
            break
        left, right = (margin, right) if slope > 0 else (left, margin)
        newton = scale * slope / curvature if curvature else math.inf
        is_fast = left <= margin + newton <= right and abs(newton) <= abs(step) / 2
        step = newton if is_fast else (left + right) / 2 - margin
        margin += step
        if abs(step) < _SEARCH_TOLERANCE:
            break
    return margin
