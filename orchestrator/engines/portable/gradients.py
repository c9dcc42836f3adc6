"""The gradient pairs that XGBoost is given: sampled by row key, and on an exact grid.

A round passes over the rows twice. The first pass finds the pairs and how large they are, beside
the metrics. Once the ranks agree on a grid, the second rounds them to it.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from orchestrator.engines.portable import kernels
from orchestrator.errors import InputError
from orchestrator.exact import hashing
from orchestrator.exact.arrays import F32, F64, I64, Allreduce, Mask, flat
from orchestrator.objectives.custom import CustomObjective
from orchestrator.objectives.evaluator import Evaluator, MetricSums, weighted
from orchestrator.objectives.interface import Objective, loss_weights
from orchestrator.objectives.losses import Logistic, Squared
from orchestrator.objectives.registry import objective_of

_USUAL = ((Squared, ["rmse"]), (Logistic, ["logloss"]))
"""The objectives and mean metrics for which `kernels.take_usual` can do the first pass."""


class RawGradients(NamedTuple):
    """The margins, metrics and gradients before a round. The gradients are not yet on the grid."""

    margin: F32
    metric_sums: MetricSums
    values: F32
    """The gradients and the hessians, each outputs by rows."""
    sampled: Mask
    """The rows that take part in the round. The pairs of the others are zero."""
    exponents: I64
    """For each label, the exponents of its gradients and of its hessians."""
    deviance: list[float]
    """For each label, the deviance of this rank's sampled rows. It is not an exact sum."""
    previous_sample_deviance: list[float]
    """The deviance of the rows that the previous round sampled."""
    flaw: str | None
    """Why the values of a user's objective cannot be trained on. A repair may yet avoid them."""


class GradientPairs(NamedTuple):
    """A round's gradients and hessians on the grid, each rows by outputs."""

    gradient: F32
    hessian: F32
    sampled: Mask
    hessian_sums: F64
    """The sum of this rank's hessians, for each output."""
    largest_ratios: F64
    """This rank's largest |g/h|, for each output."""


def _by_label(values: F64) -> F64:
    """Return values for each row, or for each row and label, as labels by rows."""
    return np.ascontiguousarray(values.T if values.ndim > 1 else values[None])


class Gradients:
    """The training rows' gradients and deviance.

    Labels can differ in scale, so each of several has a grid and a deviance of its own.
    """

    def __init__(self, evaluator: Evaluator, *, guarded: bool) -> None:
        self.evaluator, self._guarded, rows = evaluator, guarded, evaluator.rows
        weight = _by_label(loss_weights(rows, evaluator.params))
        self._weight, self._counted = None if (weight == 1).all() else weight, weight[0] > 0
        self.labels = len(weight)
        self._least: F64 | None = None
        if guarded and evaluator.functions.objective is None:
            zeros = np.zeros((len(rows), evaluator.outputs), np.float32)
            least = evaluator.map_blocks(
                lambda at: evaluator.objective(zeros, at, None).least_loss()
            )
            self._least = _by_label(np.concatenate(least)) if any(map(np.any, least)) else None
        self._ones = np.ones(self.labels * evaluator.largest_block)
        self._zeros = np.zeros(self.labels * evaluator.largest_block)
        groups = rows.group if evaluator.by_group else None
        self._identities = rows.identities if groups is None else groups
        """What `subsample` draws. Rows whose gradients depend on each other go together."""
        unweighted = rows.weight is None and self._weight is None and self._least is None
        built_in = evaluator.functions.objective is None and evaluator.functions.metric is None
        self._kind = objective_of(evaluator.params)
        self._is_usual = unweighted and built_in and (self._kind, evaluator.means) in _USUAL

    def weight(self, block: slice) -> F64:
        return self._part(self._weight, self._ones, block)

    def least_loss(self, block: slice) -> F64:
        return self._part(self._least, self._zeros, block)

    def _part(self, values: F64 | None, usual: F64, block: slice) -> F64:
        """Return a block of `values`, or else of the `usual` value, as labels by rows."""
        if values is None:
            return usual[: self.labels * (block.stop - block.start)].reshape(self.labels, -1)
        return np.ascontiguousarray(values[:, block])

    def _objective(self, at: RawGradients, block: slice) -> Objective:
        return self.evaluator.objective(at.margin, block, at.metric_sums.totals)

    def _loss(
        self, objective: Objective | CustomObjective, as_of: RawGradients | None, block: slice
    ) -> F64:
        if isinstance(objective, Objective) and objective.loss_moves and as_of:
            return objective.loss_as_of(self._objective(as_of, block))
        return objective.loss

    def deviance(self, at: RawGradients, block: slice, as_of: RawGradients | None = None) -> F64:
        """Return the weighted half deviance, as labels by rows. The gradient is its derivative.

        Where each round has a loss of its own, `as_of` names an earlier round to take it from.
        """
        objective = self.evaluator.functions.in_place_of(self._objective(at, block))
        loss = _by_label(self._loss(objective, as_of, block))
        excess = np.maximum(loss - self.least_loss(block), 0)
        return weighted(excess, self.weight(block))

    def compute(self, round: int, margin: F32, before: RawGradients | None = None) -> RawGradients:
        """Compute the gradients for `round` at `margin`. `before` is the previous round's."""
        values = np.empty((2, self.evaluator.outputs, len(margin)), np.float32)
        sampled = self._counted.copy() if self.evaluator.params["subsample"] < 1 else self._counted
        first_pass = self._usual_pass if self._is_usual else self._general_pass
        return first_pass(round, margin, values, sampled, before)

    def _draw(self, round: int, block: slice, sampled: Mask) -> Mask:
        """Strike from a block of `sampled` the rows that sit this round out. Return that block."""
        params, mine = self.evaluator.params, sampled[block]
        if params["subsample"] < 1:
            draws = hashing.draw(self._identities[block], hashing.SUBSAMPLE, params["seed"], round)
            mine &= hashing.below(draws, params["subsample"])
        return mine

    def _usual_pass(
        self, round: int, margin: F32, values: F32, sampled: Mask, before: RawGradients | None
    ) -> RawGradients:
        """Give what `_general_pass` would, but sooner. That tells on small data."""
        earlier, label = before.sampled if before else sampled, self.evaluator.rows.label

        def work(block: slice) -> tuple[I64, I64, float, float]:
            return kernels.take_usual(
                self._kind is Logistic,
                flat(margin[block], np.float32),
                flat(label[block], np.float32),
                self._ones[None],
                self._zeros,
                self._draw(round, block, sampled),
                earlier[block],
                values,
                block.start,
            )

        parts = zip(*self.evaluator.map_blocks(work), strict=True)
        counts, tally, *deviances = (reduce(add, each) for each in parts)
        now, left = deviances if self._guarded else (0.0, 0.0)
        metric_sums = MetricSums(margin, margin, tally[None], None)
        exponents = counts.reshape(1, 2, -1)
        return RawGradients(margin, metric_sums, values, sampled, exponents, [now], [left], None)

    def _general_pass(
        self, round: int, margin: F32, values: F32, sampled: Mask, before: RawGradients | None
    ) -> RawGradients:
        evaluator, earlier = self.evaluator, before.sampled if before else sampled
        exponents, deviances = [], [[(0.0, 0.0)] for _ in range(self.labels)]
        flaws: dict[int, str] = {}

        def work(block: slice, built_in: Objective) -> None:
            objective = evaluator.functions.in_place_of(built_in)
            if isinstance(objective, CustomObjective) and (flaw := objective.flaw()):
                flaws[block.start] = flaw
            mine, weight = self._draw(round, block, sampled), self.weight(block)
            gradient, hessian = (flat(found.T, np.float64) for found in objective.pair())
            if not gradient.size == hessian.size == len(mine) * evaluator.outputs:
                raise ValueError("an objective's pairs are not shaped like its margins")
            exponents.append(kernels.take(gradient, hessian, weight, mine, values, block.start))
            if self._guarded:
                least, losses = self.least_loss(block), _by_label(objective.loss)
                moved = self._loss(objective, before, block)
                for label, found in enumerate(deviances):
                    given = least[label], weight[label], mine, earlier[block]
                    now, left = kernels.deviances(losses[label], *given)
                    if moved is not objective.loss:
                        left = kernels.deviances(_by_label(moved)[label], *given)[1]
                    found.append((now, left))

        metric_sums = evaluator.evaluate(margin, work, round)
        now, left = ([sum(pair[side] for pair in own) for own in deviances] for side in (0, 1))
        flaw = flaws[min(flaws)] if flaws else None
        counts = reduce(np.add, exponents)
        return RawGradients(margin, metric_sums, values, sampled, counts, now, left, flaw)

    def quantise(self, raw: RawGradients, allreduce: Allreduce) -> GradientPairs:
        """Agree on a grid with the other ranks, and round the gradients of `raw` to it in place."""
        return self.snap(raw, allreduce(raw.exponents))

    def snap(self, raw: RawGradients, exponents: I64) -> GradientPairs:
        """Round the gradients of `raw` in place, to the grid for all ranks' `exponents`."""
        if raw.flaw:
            raise InputError(raw.flaw)
        extents = self.evaluator.map_blocks(
            lambda block: kernels.snap(raw.values, raw.sampled, block.start, block.stop, exponents)
        )
        totals, ratios = reduce(np.add, extents)[0], reduce(np.maximum, extents)[1]
        return GradientPairs(raw.values[0].T, raw.values[1].T, raw.sampled, totals, ratios)
