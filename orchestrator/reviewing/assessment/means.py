"""The mean label against the mean prediction, and how far chance may part the two.

The interval comes from the residuals, with related rows as one observation. Shares and rates of a
few events are far from normal. So they get Clopper and Pearson's or Garwood's interval, for the
number of events that would be as variable, as Korn and Graubard do for surveys. That variance is
at least what the predictions imply, since a few heavy rows without an event would hide it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from orchestrator.exact.arrays import Array
from orchestrator.objectives.evaluator import weighted
from orchestrator.objectives.metrics import defined
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.reviewing.assessment.scored import NORMAL_975, Measured, Scored

_TAIL = 0.025


class Means(NamedTuple):
    actual: float | None = None
    expected: float | None = None
    interval: tuple[float, float] | None = None


def means(scored: Scored, output: int, which: slice | Array = slice(None)) -> Means:
    """Return the means of some rows, for a unit of exposure, with the interval of the first."""
    objective = OBJECTIVES[scored.params["objective"]]
    weight, exposure = scored.weight[which], scored.exposure[which]
    truth, predicted = scored.truth(output, which), scored.predicted[which, output]
    implied = predicted * (1 - predicted) if objective.classifies else predicted
    each_row = (exposure, truth, predicted, weight * implied)
    size, *totals = scored.totals(*(weighted(each, weight) for each in each_row))
    if not size:
        return Means()
    actual, expected, least = (total / size for total in totals)
    if not math.isfinite(actual + expected):
        return Means(defined(actual), defined(expected))
    if objective.is_tweedie and expected:
        residuals = truth - predicted * (actual / expected)
    else:
        residuals = truth - predicted - (actual - expected)
    influence = scored.by_unit(weighted(residuals, weight) / size, which)
    normal = Measured(actual, influence).estimate(scored.comm.allreduce)
    if normal.low is None or normal.high is None:
        return Means(actual, expected)
    variance = ((normal.high - normal.low) / (2 * NORMAL_975)) ** 2
    if objective.classifies:
        as_draws = _over(least / size, expected * (1 - expected))
        step = max(_over(variance, actual * (1 - actual)), as_draws)
        return Means(actual, expected, _of_share(actual, step) if step else None)
    if objective.is_tweedie:
        as_counts = _over(least / size, expected) if objective.loss == "poisson" else 0.0
        step = max(_over(variance, actual), as_counts)
        return Means(actual, expected, _of_rate(actual, step) if step else None)
    return Means(actual, expected, (normal.low, normal.high) if variance else None)


def _over(variance: float, of_one_row: float) -> float:
    """Return how far one event moves a mean that has this variance."""
    return variance / of_one_row if of_one_row > 0 else 0.0


def _of_share(share: float, step: float) -> tuple[float, float]:
    yes, no = share / step, (1 - share) / step
    low = special.betaincinv(yes, no + 1, _TAIL) if yes > 0 else 0.0
    high = special.betaincinv(yes + 1, no, 1 - _TAIL) if no > 0 else 1.0
    return float(np.fmin(low, share)), float(np.fmax(high, share))


def _of_rate(rate: float, step: float) -> tuple[float, float]:
    events = rate / step
    low = special.gammaincinv(events, _TAIL) if events else 0.0
    return float(low * step), float(special.gammaincinv(events + 1, 1 - _TAIL) * step)
