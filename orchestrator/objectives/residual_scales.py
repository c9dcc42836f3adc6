"""The scale of the residuals, at which the quantile and absolute losses are smoothed.

XGBoost's is the square of the weighted mean of sqrt|residual|, which one wild label can set. So
from the arithmetic `ROBUST_SCALE` on, that mean is also taken with each residual capped.

The cap follows the labels' spread, and not each round's median residual. That falls to 0 once half
of the rows are fitted, as with many zeros, and the steps of all other rows would fall with it.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, I64, flat
from orchestrator.exact.kernels import row_wise
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import SetTotals, label_quantiles, loss_weights, once
from orchestrator.records.manifest import ARITHMETIC, ROBUST_SCALE

_CAP = 32.0
"""The largest residual that counts in full, in spreads of the labels."""
_LOW = 0.05
"""The quantile that is the spread if most distances are the largest, as a placeholder's can be."""
_TOLERATED = 2.0
"""By what factor the cap must lower the mean to be used. Long tails then keep XGBoost's scale."""
_REACH = 4096.0
"""How far away a label can be for the guard, in capped scales. Few steps are as long."""
_RUN = 2**15


class Scale(NamedTuple):
    size: float
    reach: float | None
    """How far from its margin a label counts for the guard, if the scale is capped."""

    def within_reach(self, label: F64, margin: F64) -> F64:
        """Draw wild labels in, whose loss would hide a rise in that of all others from the guard.

        That far out the loss is a straight line, so this takes only a constant from it.
        """
        reach = self.reach
        return label if reach is None else np.clip(label, margin - reach, margin + reach)


@row_wise
def roots(margin: F32, label: F32, weight: F32, centre: float, spread: float) -> tuple[F64, int]:
    """Return the weighted root of each capped residual, and how many were capped.

    A row's cap widens as its prediction leaves the centre, so large labels that the features
    explain soon count in full. Without weights, `weight` is empty.
    """
    terms, capped = np.empty(label.size), 0
    for at in range(label.size):
        predicted = np.float64(margin[at])
        size, moved = abs(predicted - np.float64(label[at])), abs(predicted - centre)
        cap = _CAP * (moved if moved > spread else spread)
        capped += 1 if size > cap else 0
        terms[at] = np.sqrt(cap if size > cap else size)
    for at in range(weight.size):
        terms[at] = terms[at] * weight[at] if weight[at] > 0 else 0.0
    return terms, capped


class ResidualScales(SetTotals):
    """The scale of each output's residuals. A round needs one allreduce for all of them."""

    def __init__(self, rows: Rows, params: Mapping[str, Any], comm: Communicator) -> None:
        super().__init__(rows, params, comm)
        (self._total_weight,) = sums.totals([loss_weights(rows, params)], comm.allreduce)
        self._weight = flat(np.empty(0) if rows.weight is None else rows.weight, np.float32)

    @once
    def centre_and_spread(self) -> tuple[float, float]:
        """The labels' median, and the median distance from it of those that differ from it."""
        if self.params.get("arithmetic", ARITHMETIC) < ROBUST_SCALE:
            return 0.0, math.inf
        rows, allreduce = self.rows, self.comm.allreduce
        (centre,) = label_quantiles(rows, self.params, [0.5], allreduce)
        with np.errstate(over="ignore"):
            distance = np.abs(flat(rows.label, np.float32) - np.float32(centre))
        weight = np.where(distance > 0, loss_weights(rows, self.params), 0).astype(np.float32)
        if not allreduce(np.array([np.count_nonzero(weight)]))[0]:
            return centre, math.inf
        low, median, largest = order.weighted_quantiles(distance, weight, [_LOW, 0.5, 1], allreduce)
        return centre, median if median < largest else low

    def at(self, margin: F32, round: int | None) -> list[Scale] | None:
        if round is None:
            return None
        centre, spread = self.centre_and_spread
        tallies = np.zeros((margin.shape[1], 2, sums.TALLY), np.int64)
        for start in range(0, len(margin), _RUN):
            run = slice(start, start + _RUN)
            label = flat(self.rows.label[run], np.float32)
            for (plain, capped), column in zip(tallies, margin[run].T, strict=True):
                rows = flat(column, np.float32), label, self._weight[run]
                terms, any_capped = roots(*rows, centre, spread)
                tally = sums.tally(terms)
                capped += tally
                plain += sums.tally(roots(*rows, centre, math.inf)[0]) if any_capped else tally
        return self.of(tallies)

    def of(self, tallies: I64) -> list[Scale]:
        """Return the scales, given each output's tallies of this rank's plain and capped roots."""
        scales = []
        for both in self.comm.allreduce(tallies):
            plain, capped = (sums.value(tally) / self._total_weight for tally in both)
            is_capped = plain > _TOLERATED * capped
            mean = capped if is_capped else plain
            scales.append(Scale(mean * mean, _REACH * (mean * mean) if is_capped else None))
        return scales
