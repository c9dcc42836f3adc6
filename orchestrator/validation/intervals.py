"""Confidence intervals, from each row's influence on a metric.

A row's influence is how far it moves the metric, to first order. The metric's variance is the sum
of their squares: the usual standard error for a mean, and DeLong's for an AUC. Two models'
influences on the same rows subtract, which gives the interval of their difference.
"""

import math
from dataclasses import dataclass

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F64, Allreduce
from orchestrator.records.objectives import RANKING_METRICS, metric_family
from orchestrator.results.validation import Estimate

LEAST_UNITS = 30
"""With fewer rows or groups, the normal approximation is too poor to give an interval."""
_NORMAL_975 = 1.959963984540054
_SHARES = ("auc", "aucpr", "ks", "error", "merror", "interval-regression-accuracy")
_MAY_BE_NEGATIVE = ("gamma-nloglik", "tweedie-nloglik", "aft-nloglik")


@dataclass(frozen=True)
class Measured:
    value: float | None
    influence: F64 | None = None
    """That of each independent unit on this rank: a group if there are groups, and else a row."""

    def __sub__(self, other: "Measured") -> "Measured":
        if self.value is None or other.value is None:
            return Measured(None)
        if self.influence is None or other.influence is None:
            return Measured(self.value - other.value)
        return Measured(self.value - other.value, self.influence - other.influence)

    def of_metric(self, allreduce: Allreduce, limits: tuple[float, float]) -> Estimate:
        """Return the estimate within `limits`. That no row erred does not show that none will."""
        found = self.estimate(allreduce)
        if found.low is None or found.high is None or found.low == found.high:
            return Estimate(found.value)
        return Estimate(found.value, max(found.low, limits[0]), min(found.high, limits[1]))

    def estimate(self, allreduce: Allreduce) -> Estimate:
        """Return the value with its 95% interval."""
        if self.value is None or self.influence is None:
            return Estimate(self.value)
        own = np.array([len(self.influence)], np.float64)
        squares, units = sums.totals([np.square(self.influence), own], allreduce)
        if units < LEAST_UNITS or not math.isfinite(squares):
            return Estimate(self.value)
        reach = _NORMAL_975 * math.sqrt(squares * units / (units - 1))
        return Estimate(self.value, self.value - reach, self.value + reach)


def limits_of(metric: str) -> tuple[float, float]:
    """Return the lowest and the highest value that a metric can have."""
    family = metric_family(metric)
    if family == "gini":
        return -1.0, 1.0
    if family in _SHARES or (family in RANKING_METRICS and family != "pre"):
        return 0.0, 1.0
    return -math.inf if family in _MAY_BE_NEGATIVE else 0.0, math.inf
