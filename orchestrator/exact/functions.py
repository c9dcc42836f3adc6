"""exp, log and their relatives, computed from + - * / alone.

The C library and NumPy pick an implementation by the CPU's features, and those differ in the last
bits. IEEE 754 fixes the result of the four basic operations, so these do not.
"""

import numpy as np

from orchestrator.exact import series
from orchestrator.exact.arrays import F64, Array, flat
from orchestrator.exact.kernels import inlined, row_wise
from orchestrator.exact.series import HIGHEST_POWER, LOWEST_POWER, MANTISSA, ONE, SQRT_2

HALF_LOG_TAU = float.fromhex("0x1.d67f1c864beb5p-1")
_exp_parts = inlined(series.exp_parts)
_log_from_parts = inlined(series.log_from_parts)


@inlined
def exp_of(x: float) -> float:
    x = LOWEST_POWER if x < LOWEST_POWER else x
    x = HIGHEST_POWER if x > HIGHEST_POWER else x
    scaled, shifted = _exp_parts(x)
    bits = np.float64(shifted).view(np.int64)
    result: float = scaled * np.int64((bits + 1023) << 52).view(np.float64)
    return result


@inlined
def log_of(x: float) -> float:
    tiny = x < 1e-300
    bits = np.float64(x * 2.0**100 if tiny else x).view(np.int64)
    mantissa = np.int64((bits & MANTISSA) | ONE).view(np.float64)
    high = mantissa > SQRT_2
    doublings = np.float64((bits >> 52) - 1023 + high - 100 * tiny)
    excess = (mantissa * 0.5 if high else mantissa) - 1.0
    finite: float = _log_from_parts(excess, doublings)
    result = finite if x < np.inf else x
    return result if x > 0 else (-np.inf if x == 0 else np.nan)


@row_wise
def _exp(values: F64) -> F64:
    out = np.empty_like(values)
    for at in range(values.size):
        out[at] = exp_of(values[at])
    return out


@row_wise
def _log(values: F64) -> F64:
    out = np.empty_like(values)
    for at in range(values.size):
        out[at] = log_of(values[at])
    return out


def exp(values: Array) -> F64:
    """Return e to the power of each value, which is first clipped to [-708, 709].

    Parameters
    ----------
    values
        A NumPy array of any shape.
    """
    return _exp(flat(values, np.float64)).reshape(values.shape)


def log(values: Array) -> F64:
    """Return the natural logarithm of each value, with the same bits on every CPU.

    Parameters
    ----------
    values
        A NumPy array of any shape.
    """
    return _log(flat(values, np.float64)).reshape(values.shape)


@inlined
def log1p_of(x: float) -> float:
    """Return log(1 + x), inside a kernel."""
    rounded = 1 + x
    return log_of(rounded) + (x - (rounded - 1)) / rounded


@row_wise
def _log1p(values: F64) -> F64:
    out = np.empty_like(values)
    for at in range(values.size):
        out[at] = log1p_of(values[at])
    return out


def log1p(values: F64) -> F64:
    """Return log(1 + x) for finite x > -1, accurately even where 1 + x rounds."""
    return _log1p(flat(values, np.float64)).reshape(values.shape)


def sigmoid(values: F64) -> F64:
    """Return 1 / (1 + exp(-x)) for each value, with the same bits on every CPU.

    Parameters
    ----------
    values
        A NumPy array of any shape.
    """
    return 1 / (1 + exp(-values))


def x_log_x(values: F64) -> F64:
    return values * log(np.where(values > 0, values, 1.0))


def log_factorial(values: F64) -> F64:
    """Return log(gamma(x + 1)) for x >= 0, by Stirling's series at x + 13 and recurrence."""
    product = np.ones_like(values)
    small = np.minimum(values, 12.0)
    for step in range(1, 13):
        product = product * (small + step)
    x = np.where(values < 12, values + 13, values + 1)
    square = 1 / (x * x)
    tail = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / x
    stirling = (x - 0.5) * log(x) - x + HALF_LOG_TAU + tail
    result: F64 = stirling - np.where(values < 12, log(product), 0.0)
    return result
