"""The compiled loops that pass over a block of rows in each round."""

import numpy as np

from orchestrator.exact import grid, sums
from orchestrator.exact.arrays import F32, F64, I64, Mask
from orchestrator.exact.kernels import kernel, unordered
from orchestrator.objectives.losses import logistic_terms, squared_terms

_LARGEST = 2.0**100
"""Gradients are clipped here, so that their sums stay finite in float32."""
_TILE = 2**13
"""The terms of so many rows stay in a core's own cache."""


@kernel
def _weigh(values: F64, weight: F64, sampled: Mask, out: F32) -> None:
    for row in range(out.size):
        value = values[row] * weight[row]
        value = _LARGEST if value > _LARGEST else value
        value = -_LARGEST if value < -_LARGEST else value
        out[row] = value if (value == value) & sampled[row] else 0.0


@kernel
def take(gradient: F64, hessian: F64, weights: F64, sampled: Mask, values: F32, start: int) -> I64:
    """Put a block's flat pairs into `values`, from the row `start`. Count their exponents."""
    counts, size = np.zeros((len(weights), 2, grid.EXPONENTS), np.int64), sampled.size
    for side, found in enumerate((gradient, hessian)):
        for output in range(values.shape[1]):
            out, label = values[side, output, start : start + size], output % len(weights)
            _weigh(found[output * size : (output + 1) * size], weights[label], sampled, out)
            grid.add_exponents(out, counts[label, side])
    return counts


@kernel
def _round_to_grid(
    gradient: F32, hessian: F32, sampled: Mask, gradient_step: float, hessian_step: float
) -> None:
    for row in range(sampled.size):
        gradient[row] = np.rint(np.float64(gradient[row]) * (1 / gradient_step)) * gradient_step
        steps = np.rint(np.float64(hessian[row]) * (1 / hessian_step))
        hessian[row] = (1.0 if (steps < 1) & sampled[row] else steps) * hessian_step


@unordered
def _extent(gradient: F32, hessian: F32) -> tuple[float, float]:
    """Return the sum of the hessians, which the grid makes exact, and the largest |g/h|."""
    total, largest = 0.0, 0
    for row in range(gradient.size):
        size, curvature = abs(np.float64(gradient[row])), np.float64(hessian[row])
        total += curvature
        ratio = np.float64(size / curvature if size > 0 else 0.0)
        largest = max(largest, int(ratio.view(np.int64)))  # as integers, they vectorise
    return total, np.int64(largest).view(np.float64)


@kernel
def snap(values: F32, sampled: Mask, start: int, stop: int, exponents: I64) -> F64:
    """Round a block of `values` to each label's grid. Return the `_extent` of each output."""
    extents = np.empty((2, values.shape[1]))
    for output in range(values.shape[1]):
        gradient, hessian = values[0, output, start:stop], values[1, output, start:stop]
        own = exponents[output % len(exponents)]
        steps = grid.quantum(own[0]), grid.quantum(own[1])
        _round_to_grid(gradient, hessian, sampled[start:stop], steps[0], steps[1])
        extents[0, output], extents[1, output] = _extent(gradient, hessian)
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


@kernel
def _add(part: I64, total: I64) -> None:
    for at in range(part.size):  # as `total += part`, it would take a second to compile
        total[at] += part[at]


@kernel
def take_usual(
    logistic: bool,
    margin: F32,
    label: F32,
    weights: F64,
    least: F64,
    now: Mask,
    before: Mask,
    values: F32,
    start: int,
) -> tuple[I64, I64, float, float]:
    """Do a block's first pass for squared error or log loss, with no return to Python.

    Return the counts of `take`, the tally of the objective's own metric, and the `deviances`.
    All rows must have the same `weights` and `least` loss, since each tile takes the first ones.
    """
    counts, tally = np.zeros(2 * grid.EXPONENTS, np.int64), np.zeros(sums.TALLY, np.int64)
    deviance, previous = 0.0, 0.0
    for first in range(0, label.size, _TILE):
        tile = slice(first, first + _TILE)
        if logistic:
            _, loss, gradient, hessian = logistic_terms(margin[tile], label[tile])
            terms = loss
        else:
            gradient, terms, loss, hessian = squared_terms(margin[tile], label[tile])
        _add(take(gradient, hessian, weights, now[tile], values, start + first).ravel(), counts)
        _add(sums.tally_of(terms), tally)
        own, left = deviances(loss, least, weights[0], now[tile], before[tile])
        deviance, previous = deviance + own, previous + left
    return counts, tally, deviance, previous
