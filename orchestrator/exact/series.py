"""The arithmetic of `exp` and `log`, and both functions in NumPy alone.

`functions.py` compiles the same steps, which is faster. These give the same bits without numba, so
that a model can be served without it.
"""

import math
from typing import Any

import numpy as np

from orchestrator.exact.arrays import F64, Array

LOWEST_POWER, HIGHEST_POWER = -708.0, 709.0
SQRT_2 = float.fromhex("0x1.6a09e667f3bcdp+0")
MANTISSA = 2**52 - 1
ONE = 1023 << 52
# ln 2 in two parts. The first has 32 significant bits, so multiples of it are exact.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_LOG2_E = float.fromhex("0x1.71547652b82fep+0")
_ROUNDER = 1.5 * 2**52
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(13, -1, -1)])
_ATANH_SERIES = np.array([2 / power for power in range(23, 1, -2)])


def exp_parts(x: Any) -> tuple[Any, Any]:
    """Return e^x up to a power of 2, and a float whose low bits hold that power."""
    shifted = x * _LOG2_E + _ROUNDER
    doublings = shifted - _ROUNDER
    rest = (x - doublings * _LN2_HIGH) - doublings * _LN2_LOW
    series = 0.0
    for term in range(14):  # a literal count lets the compiler unroll and vectorise
        series = series * rest + _EXP_SERIES[term]
    return series, shifted


def log_from_parts(excess: Any, doublings: Any) -> Any:
    """Return the logarithm of (1 + excess) * 2^doublings."""
    ratio = excess / (2.0 + excess)
    square = ratio * ratio
    series = 0.0
    for term in range(11):
        series = series * square + _ATANH_SERIES[term]
    small = excess - ratio * (excess - square * series)
    return doublings * _LN2_HIGH + (small + doublings * _LN2_LOW)


def exp(values: Array) -> F64:
    """Return what `functions.exp` does."""
    series, shifted = exp_parts(values.astype(np.float64).clip(LOWEST_POWER, HIGHEST_POWER))
    result: F64 = series * ((shifted.view(np.int64) + 1023) << 52).view(np.float64)
    return result


def log(values: Array) -> F64:
    """Return what `functions.log` does, for finite values above 1e-300."""
    bits = values.astype(np.float64).view(np.int64)
    mantissa = ((bits & MANTISSA) | ONE).view(np.float64)
    high = mantissa > SQRT_2
    doublings = ((bits >> 52) - 1023 + high).astype(np.float64)
    result: F64 = log_from_parts(np.where(high, mantissa * 0.5, mantissa) - 1.0, doublings)
    return result
