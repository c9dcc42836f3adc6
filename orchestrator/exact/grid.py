"""Rounding values to a grid on which every float64 partial sum is exact.

If all values are multiples of a power of two, q, and their absolute values add up to at most
2^53 q, then every sum of some of them is a float64. XGBoost adds gradients in float64, so on such
a grid its histograms do not depend on the order of the rows or on who holds them.
"""

import math

import numpy as np

from orchestrator.exact.arrays import F32, I64, Allreduce, flat
from orchestrator.exact.kernels import kernel

EXPONENTS = 256


@kernel
def add_exponents(values: F32, total: I64) -> None:
    """Add to `total` how many of the contiguous `values` have each binary exponent."""
    bits = values.view(np.int32)
    counts = np.zeros((4, EXPONENTS), np.int64)  # neighbours then need not wait for each other
    for at in range(bits.size):
        counts[at & 3, (bits[at] >> 23) & 255] += 1
    for at in range(EXPONENTS):
        total[at] += counts[0, at] + counts[1, at] + counts[2, at] + counts[3, at]


def count_exponents(values: F32) -> I64:
    """Count the values with each binary exponent. The last entry counts those not finite."""
    counts = np.zeros(EXPONENTS, np.int64)
    add_exponents(flat(values, np.float32), counts)
    return counts


@kernel
def quantum(counts: I64) -> float:
    """Return the grid spacing q for values with these exponents, so that sum(abs) <= 2^52 q.

    That leaves 2^52 q for rounding, which adds at most q to each value.
    """
    # A value with the stored exponent e is below 2^(e - 126). Their sum is added up bit by bit.
    carried, highest, ones = 0, 0, 0
    for exponent in range(EXPONENTS + 64):
        carried += counts[exponent] if exponent < EXPONENTS - 1 else 0
        if carried & 1:
            highest, ones = exponent, ones + 1
        carried >>= 1
    return math.ldexp(1.0, max(highest + (ones > 1) - 126 - 52, -126))


@kernel
def _snap(values: F32, spacing: float) -> F32:
    out = np.empty_like(values)
    for at in range(values.size):
        out[at] = np.rint(np.float64(values[at]) * (1 / spacing)) * spacing
    return out


def snap(values: F32, spacing: float) -> F32:
    """Round the values to the nearest multiples of `spacing`. Each is still a float32."""
    return _snap(flat(values, np.float32), spacing).reshape(values.shape)


def on_grid(values: F32, allreduce: Allreduce) -> F32:
    return snap(values, quantum(allreduce(count_exponents(values))))


def on_grids(arrays: list[F32], allreduce: Allreduce) -> list[F32]:
    """Put each array on a grid of its own, with one allreduce for all."""
    counts = allreduce(np.stack([count_exponents(values) for values in arrays]))
    return [snap(v, quantum(c)) for v, c in zip(arrays, counts, strict=True)]
