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
from orchestrator.exact.functions import log, sigmoid
from orchestrator.records.objectives import metric_family
from orchestrator.results.assessment import Estimate

LEAST_UNITS = 30
"""With fewer rows or groups, the normal approximation is too poor to give an interval."""
_NORMAL_975 = 1.959963984540054
_ON_LOGIT_SCALE = {"auc": 0.0, "gini": -1.0, "error": 0.0, "merror": 0.0, "coverage": 0.0}
"""Metrics whose errors are skewed near the ends of their range, with the lower end of each."""
_AT_MOST_1 = ("ndcg", "map", "aucpr", "interval-regression-accuracy")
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

    def of_metric(self, metric: str, allreduce: Allreduce) -> Estimate:
        """Return a metric's estimate, within the values that it can have.

        KS is a maximum, and too biased for this method, though a difference of two is not. Nor
        is there an interval if all rows are alike: that none erred does not show that none will.
        """
        family, found = metric_family(metric), self.estimate(allreduce)
        value, low, high = found.value, found.low, found.high
        if value is None or low is None or high is None or low == high or family == "ks":
            return Estimate(value)
        if (least := _ON_LOGIT_SCALE.get(family)) is not None and least < value < 1:
            share, reach = (value - least) / (1 - least), (high - value) / (1 - least)
            logit = log(np.array([share / (1 - share)])) + np.array([-reach, reach]) / (
                share * (1 - share)
            )
            return Estimate(value, *(least + (1 - least) * sigmoid(logit)).tolist())
        lowest = -math.inf if family in _MAY_BE_NEGATIVE else 0.0
        return Estimate(
            value, max(low, lowest), min(high, 1.0 if family in _AT_MOST_1 else math.inf)
        )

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
