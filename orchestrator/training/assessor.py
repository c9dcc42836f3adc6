"""A rank's rows against the model: gradients, deviance and metrics, in one threaded pass."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from orchestrator.cluster.team import Team
from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, I64, Array, kernel
from orchestrator.ingest.shares import Rows
from orchestrator.training import metrics
from orchestrator.training.losses import fit_of, loss_weights

T = TypeVar("T")

_BLOCK_CELLS = 2**15
_LARGEST = 2.0**100
"""Gradients are clipped here, so that their sums stay finite in float32."""


@dataclass(frozen=True)
class Assessment:
    margin: F32
    gradient: F32
    hessian: F32
    deviance: F64
    """Weighted and halved, so that the gradient is its derivative."""
    scores: F32
    """What AUC ranks the rows by."""
    tallies: I64


@kernel
def _weigh(values: F64, weight: F64, out: F32) -> None:
    for row in range(out.shape[0]):
        for output in range(out.shape[1]):
            value = values[row, output] * weight[row]
            out[row, output] = min(max(value, -_LARGEST), _LARGEST) if value == value else 0.0


def _weighted(values: F64, weight: Array | None) -> F64:
    """A row of weight 0 counts for nothing, even where its value is not finite."""
    return values if weight is None else np.where(weight > 0, values * weight, 0.0)


class Assessor:
    def __init__(
        self,
        rows: Rows,
        params: Mapping[str, Any],
        names: list[str],
        team: Team,
        pool: Executor,
        *,
        training: bool = False,
        guarded: bool = False,
    ) -> None:
        self.rows, self._params, self._team, self._pool = rows, params, team, pool
        self._names, self._training, self._guarded = names, training, guarded
        self._means = [name for name in names if name not in metrics.AREAS]
        self.outputs: int = params.get("num_class") or 1
        size = max(_BLOCK_CELLS // self.outputs, 256)
        self._blocks = [slice(start, start + size) for start in range(0, len(rows), size)]
        weight = np.array([len(rows)]) if rows.weight is None else rows.weight
        (self._total_weight,) = sums.totals([weight.astype(np.float64)], team.add_up)
        self.weight = loss_weights(rows.label, rows.weight, params) if training else np.empty(0)
        self._uniform = bool((self.weight == 1).all())
        self.least_loss = np.empty(len(rows) if guarded else 0)
        if guarded:
            self.each(self._find_least_loss)

    def each(self, work: Callable[[slice], T]) -> list[T]:
        """`work` on each block of rows. Blocks are small enough to stay in a core's cache."""

        def quietly(block: slice) -> T:
            with np.errstate(all="ignore"):
                return work(block)

        threaded = self._team.threads > 1 and len(self._blocks) > 1
        return list((self._pool.map if threaded else map)(quietly, self._blocks))

    def _find_least_loss(self, block: slice) -> None:
        label = self.rows.label[block]
        anywhere = np.zeros((len(label), 1), np.float32)
        self.least_loss[block] = fit_of(anywhere, label, self._params).least_loss()

    def assess(self, margin: F32) -> Assessment:
        rows = len(self.rows)
        ranked_by_probability = self.outputs > 1 and self._means != self._names
        gradient, hessian = np.empty((2, rows * self._training, self.outputs), np.float32)
        deviance = np.empty(rows * self._guarded)
        scores = np.empty_like(margin) if ranked_by_probability else margin

        def work(block: slice) -> I64:
            fit = fit_of(margin[block], self.rows.label[block], self._params)
            if self._training:
                for values, out in zip(fit.pair(), (gradient, hessian), strict=True):
                    _weigh(values.reshape(-1, self.outputs), self.weight[block], out[block])
            if self._guarded:
                excess = np.maximum(fit.loss - self.least_loss[block], 0)
                deviance[block] = _weighted(excess, None if self._uniform else self.weight[block])
            if ranked_by_probability:
                scores[block] = fit.mean
            weight = None if self.rows.weight is None else self.rows.weight[block]
            tallies = np.empty((len(self._means), sums.TALLY), np.int64)
            for at, name in enumerate(self._means):
                tallies[at] = sums.tally(_weighted(metrics.terms(name, fit), weight))
            return tallies

        none = np.zeros((len(self._means), sums.TALLY), np.int64)
        return Assessment(margin, gradient, hessian, deviance, scores, sum(self.each(work), none))

    def metrics(self, assessment: Assessment) -> dict[str, float | None]:
        """Over the rows of all ranks."""
        found = {}
        if self._means:
            for name, tally in zip(self._means, self._team.add_up(assessment.tallies), strict=True):
                found[name] = metrics.from_mean(name, sums.value(tally) / self._total_weight)
        if self._means != self._names:
            found |= metrics.areas(assessment.scores, self.rows.label, self.rows.weight, self._team)
        return {name: found[name] for name in self._names}
