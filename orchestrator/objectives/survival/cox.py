"""Cox's proportional hazards model, in which a row of weight 2 counts as two rows."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from orchestrator.errors import InputError
from orchestrator.exact.arrays import F32, F64, Allreduce
from orchestrator.exact.functions import exp
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import Objective, SetMetric, loss_weights, once
from orchestrator.objectives.metrics import defined
from orchestrator.objectives.survival.risk_sets import LARGEST_MARGIN, Baseline, RiskSets

_SMALLEST_HESSIAN = 1e-16


@kernel
def _terms(margin: F64, ratio: F64, label: F64, weight: F64, baseline: F64) -> tuple[F64, F64, F64]:
    """Return the gradient, the hessian, and Poisson's loss of the expected events."""
    gradient, hessian, loss = np.empty_like(margin), np.empty_like(margin), np.empty_like(margin)
    for at in range(margin.size):
        expected, events = ratio[at] * baseline[at, 0], np.float64(label[at] > 0)
        curvature = expected - ratio[at] * weight[at] * baseline[at, 2] * ratio[at]
        gradient[at] = expected - events
        hessian[at] = _SMALLEST_HESSIAN if curvature < _SMALLEST_HESSIAN else curvature
        loss[at] = expected - events * (margin[at] + baseline[at, 1] + 1)
    return gradient, hessian, loss


class Cox(Objective):
    """The negative log partial likelihood.

    That is no sum over rows, and so has no value on a round's sample. With the baseline hazard held
    as it was before the round, it becomes Poisson's loss of each row's expected events, which has
    the same gradient. That loss overstates a long step, so the guard judges by it only a round in
    which the true loss of all rows has risen.
    """

    set_totals = RiskSets
    loss_moves = True
    totals: Baseline

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take a hazard ratio of 1: the partial likelihood is the same for every constant."""
        events = (rows.label > 0) & (loss_weights(rows, params) > 0)
        if not allreduce(np.array([np.count_nonzero(events)]))[0]:
            raise InputError(
                "data.label: the training rows have no event, so survival:cox has nothing to "
                "learn. The time of an event is above 0, and a censored time is negative."
            )
        return [1.0]

    @once
    def _log_ratio(self) -> F64:
        return self.margin.clip(-LARGEST_MARGIN, LARGEST_MARGIN)

    @once
    def mean(self) -> F64:
        return exp(self._log_ratio)

    def _against(self, baseline: Baseline) -> tuple[F64, F64, F64]:
        given = self.rows.weight
        weight = np.ones_like(self.label) if given is None else given.astype(np.float64)
        values = baseline.values.take(baseline.slots[self.block], axis=0)
        return _terms(self._log_ratio, self.mean, self.label, weight, values)

    @once
    def _terms(self) -> tuple[F64, F64, F64]:
        return self._against(self.totals)

    @once
    def loss(self) -> F64:
        return self._terms[2]

    def loss_as_of(self, earlier: Self) -> F64:
        if self.totals.loss <= earlier.totals.loss:
            return self.least_loss()
        return self._against(earlier.totals)[2]

    def pair(self) -> tuple[F64, F64]:
        return self._terms[:2]


class PartialLikelihood(SetMetric):
    """The metric `cox-nloglik`, which is summed along with the risk sets."""

    def value(self, margin: F32, totals: Baseline) -> float | None:
        return defined(totals.loss)
