"""The gradient pairs that XGBoost is given: sampled by row key, and on an exact grid.

A round passes over the rows twice. The first pass finds the pairs and how large they are, beside
the metrics. Once the ranks agree on a grid, the second rounds them to it.
"""

from concurrent.futures import Executor
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.job import Job
from orchestrator.errors import InputError
from orchestrator.exact import grid, hashing, sums
from orchestrator.exact.arrays import F32, F64, I64, Allreduce, Array, Mask, flat
from orchestrator.exact.kernels import kernel, unordered
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.custom import CustomObjective
from orchestrator.objectives.evaluator import Evaluator, MetricSums, weighted
from orchestrator.objectives.interface import Objective, loss_weights

_LARGEST = 2.0**100
"""Gradients are clipped here, so that their sums stay finite in float32."""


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


def params_of(job: Job) -> dict[str, Any]:
    """Return the params for the objective, which finds the run's arithmetic among them."""
    return job.inputs.recipe.params | {"arithmetic": job.inputs.arithmetic}


def evaluator_for(job: Job, rows: Rows, comm: Communicator, pool: Executor) -> Evaluator:
    return Evaluator(rows, params_of(job), job.inputs.recipe.metrics, comm, pool, job.code)


def by_label(values: F64) -> F64:
    """Return values for each row, or for each row and label, as labels by rows."""
    return np.asanyarray(values.T if values.ndim > 1 else values[None], order="C")


def rise_terms(
    label: int, losses: tuple[F64, F64], least: F64, weight: F64, step: tuple[Array, Array, Array]
) -> list[F64]:
    """Return a label's half deviance at both `losses`, and what rounding can add to it.

    That is the rounding of the margins to float32, and of the deviance to float64. `step` has the
    old margins and their pairs, as rows by outputs. The other arrays are labels by rows.
    """
    margin, gradient, hessian = (values[:, label :: len(weight)] for values in step)
    spacing = np.spacing(np.abs(margin)).astype(np.float64)
    slack = np.abs(gradient) * spacing + hessian * spacing * spacing
    noise = 2.0**-50 * weight[label] * np.abs(least[label])
    excesses = (np.maximum(loss[label] - least[label], 0) for loss in losses)
    return [*(weighted(excess, weight[label]) for excess in excesses), slack, noise]


class GradientSource(Protocol):
    """What the rounds ask of `Gradients`, or of those on a GPU, where the rows' arrays stay."""

    evaluator: Evaluator
    labels: int

    def compute(
        self, round: int, margin: F32, before: RawGradients | None = None
    ) -> RawGradients: ...

    def snap(self, raw: RawGradients, exponents: I64) -> GradientPairs: ...

    def rise_tallies(
        self, pairs: GradientPairs, old: RawGradients, new: RawGradients, label: int
    ) -> I64: ...


class Gradients:
    """The training rows' gradients and deviance.

    Labels can differ in scale, so each of several has a grid and a deviance of its own.
    """

    def __init__(self, evaluator: Evaluator, *, guarded: bool) -> None:
        self.evaluator, self._guarded = evaluator, guarded
        rows = evaluator.rows
        weight = by_label(loss_weights(rows, evaluator.params))
        self._weight = None if (weight == 1).all() else weight
        self._counted = weight[0] > 0
        self.labels = len(weight)
        self._least: F64 | None = None
        if guarded and evaluator.functions.objective is None:
            zeros = np.zeros((len(rows), evaluator.outputs), np.float32)
            least = evaluator.map_blocks(
                lambda at: evaluator.objective(zeros, at, None).least_loss()
            )
            self._least = by_label(np.concatenate(least)) if any(map(np.any, least)) else None
        self._ones = np.ones(self.labels * evaluator.largest_block)
        self._zeros = np.zeros(self.labels * evaluator.largest_block)
        groups = rows.group if evaluator.by_group else None
        self._identities = rows.identities if groups is None else groups
        """What `subsample` draws. Rows whose gradients depend on each other go together."""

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
        return self.evaluator.objective(at.metric_sums.margin, block, at.metric_sums.totals)

    def _loss(
        self, objective: Objective | CustomObjective, as_of: RawGradients | None, block: slice
    ) -> F64:
        if isinstance(objective, Objective) and objective.loss_moves and as_of:
            return objective.loss_as_of(self._objective(as_of, block))
        return objective.loss

    def rise_tallies(
        self, pairs: GradientPairs, old: RawGradients, new: RawGradients, label: int
    ) -> I64:
        """Return the tallies of the `rise_terms` of this rank's sampled rows."""

        def tallies(block: slice) -> I64:
            before, after = (
                self.evaluator.functions.in_place_of(self._objective(at, block))
                for at in (old, new)
            )
            losses = by_label(before.loss), by_label(self._loss(after, old, block))
            step = old.metric_sums.margin[block], pairs.gradient[block], pairs.hessian[block]
            terms = rise_terms(label, losses, self.least_loss(block), self.weight(block), step)
            return np.stack([sums.tally(values[pairs.sampled[block]]) for values in terms])

        return reduce(np.add, self.evaluator.map_blocks(tallies))

    def compute(self, round: int, margin: F32, before: RawGradients | None = None) -> RawGradients:
        """Compute the gradients for `round` at `margin`. `before` is the previous round's."""
        evaluator = self.evaluator
        values = np.empty((2, evaluator.outputs, len(margin)), np.float32)
        sampled = self._counted.copy() if evaluator.params["subsample"] < 1 else self._counted
        earlier = before.sampled if before else sampled
        exponents = []
        by_block = [[(0.0, 0.0)] for _ in range(self.labels)]
        flaws: dict[int, str] = {}

        def work(block: slice, built_in: Objective) -> None:
            objective = evaluator.functions.in_place_of(built_in)
            flaw = isinstance(objective, CustomObjective) and objective.flaw()
            if flaw:
                flaws[block.start] = flaw
            drawn = self._draw(round, block, sampled)
            weight = self.weight(block)
            gradient, hessian = (flat(side.T, np.float64) for side in objective.pair())
            if not gradient.size == hessian.size == len(drawn) * evaluator.outputs:
                raise ValueError("an objective's pairs are not shaped like its margins")
            exponents.append(_take(gradient, hessian, weight, drawn, values, block.start))
            if self._guarded:
                least, losses = self.least_loss(block), by_label(objective.loss)
                moved = self._loss(objective, before, block)
                for label, of_blocks in enumerate(by_block):
                    terms = least[label], weight[label], drawn, earlier[block]
                    now, previous = deviances(losses[label], *terms)
                    if moved is not objective.loss:
                        previous = deviances(by_label(moved)[label], *terms)[1]
                    of_blocks.append((now, previous))

        metric_sums = evaluator.evaluate(margin, work, round)
        now = [sum(pair[0] for pair in of_blocks) for of_blocks in by_block]
        previous = [sum(pair[1] for pair in of_blocks) for of_blocks in by_block]
        flaw = flaws[min(flaws)] if flaws else None
        counts = reduce(np.add, exponents)
        return RawGradients(margin, metric_sums, values, sampled, counts, now, previous, flaw)

    def _draw(self, round: int, block: slice, sampled: Mask) -> Mask:
        """Strike from a block of `sampled` the rows that sit this round out. Return that block."""
        params, drawn = self.evaluator.params, sampled[block]
        if params["subsample"] < 1:
            draws = hashing.draw(self._identities[block], hashing.SUBSAMPLE, params["seed"], round)
            drawn &= hashing.below(draws, params["subsample"])
        return drawn

    def quantise(self, raw: RawGradients, allreduce: Allreduce) -> GradientPairs:
        """Agree on a grid with the other ranks, and round the gradients of `raw` to it in place."""
        return self.snap(raw, allreduce(raw.exponents))

    def snap(self, raw: RawGradients, exponents: I64) -> GradientPairs:
        """Round the gradients of `raw` in place, to the grid for all ranks' `exponents`."""
        if raw.flaw:
            raise InputError(raw.flaw)
        extents = self.evaluator.map_blocks(
            lambda block: _snap(raw.values, raw.sampled, block.start, block.stop, exponents)
        )
        totals, ratios = reduce(np.add, extents)[0], reduce(np.maximum, extents)[1]
        return GradientPairs(raw.values[0].T, raw.values[1].T, raw.sampled, totals, ratios)


@kernel
def weigh(values: F64, weight: F64, sampled: Mask, out: F32) -> None:
    for row in range(out.size):
        value = values[row] * weight[row]
        value = _LARGEST if value > _LARGEST else value
        value = -_LARGEST if value < -_LARGEST else value
        out[row] = value if (value == value) & sampled[row] else 0.0


@kernel
def _take(gradient: F64, hessian: F64, weights: F64, sampled: Mask, values: F32, start: int) -> I64:
    """Put a block's flat pairs into `values`, from the row `start`. Count their exponents."""
    counts, size = np.zeros((len(weights), 2, grid.EXPONENTS), np.int64), sampled.size
    for side, terms in enumerate((gradient, hessian)):
        for output in range(values.shape[1]):
            out, label = values[side, output, start : start + size], output % len(weights)
            weigh(terms[output * size : (output + 1) * size], weights[label], sampled, out)
            grid.add_exponents(out, counts[label, side])
    return counts


@kernel
def round_to_grid(
    gradient: F32, hessian: F32, sampled: Mask, gradient_step: float, hessian_step: float
) -> None:
    for row in range(sampled.size):
        gradient[row] = np.rint(np.float64(gradient[row]) * (1 / gradient_step)) * gradient_step
        steps = np.rint(np.float64(hessian[row]) * (1 / hessian_step))
        hessian[row] = (1.0 if (steps < 1) & sampled[row] else steps) * hessian_step


@unordered
def extent(gradient: F32, hessian: F32) -> tuple[float, float]:
    """Return the sum of the hessians, which the grid makes exact, and the largest |g/h|."""
    total, largest = 0.0, 0
    for row in range(gradient.size):
        size, curvature = abs(np.float64(gradient[row])), np.float64(hessian[row])
        total += curvature
        ratio = np.float64(size / curvature if size > 0 else 0.0)
        largest = max(largest, int(ratio.view(np.int64)))  # as integers, they vectorise
    return total, np.int64(largest).view(np.float64)


@kernel
def _snap(values: F32, sampled: Mask, start: int, stop: int, exponents: I64) -> F64:
    """Round a block of `values` to each label's grid. Return the `extent` of each output."""
    extents = np.empty((2, values.shape[1]))
    for output in range(values.shape[1]):
        gradient, hessian = values[0, output, start:stop], values[1, output, start:stop]
        counts = exponents[output % len(exponents)]
        steps = grid.quantum(counts[0]), grid.quantum(counts[1])
        round_to_grid(gradient, hessian, sampled[start:stop], steps[0], steps[1])
        extents[0, output], extents[1, output] = extent(gradient, hessian)
    return extents


@unordered
def deviances(loss: F64, least: F64, weight: F64, now: Mask, before: Mask) -> tuple[float, float]:
    """Return the rough deviance of the rows that are sampled `now`, and of those `before`."""
    first, second = 0.0, 0.0
    for row in range(loss.size):
        excess = loss[row] - least[row]
        excess = (0.0 if excess < 0 else excess) * weight[row]
        first += excess if now[row] else 0.0
        second += excess if before[row] else 0.0
    return first, second
