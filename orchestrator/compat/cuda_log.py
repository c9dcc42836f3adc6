"""What CUDA's `logf` and `log1pf` return, worked out on the CPU.

Each is a fixed polynomial in float32, the same under CUDA 12 and 13, whose result can be one step
from the C library's. XGBoost on a GPU derives its start margin with them.
"""

import math

import numpy as np

_LOG = (
    *(-0.130188569, 0.140846103, -0.121486276, 0.139806107, -0.166842356),
    *(0.200122997, -0.249996692, 0.333331823, -0.5),
)
_LOG1P = (
    *(-0.0453486145, 0.105468884, -0.132297039, 0.144914463, -0.166415647),
    *(0.199888676, -0.250001967, 0.333335102, -0.5),
)


def logf(x: float) -> float:
    """Return the logarithm of a float32. It is NaN unless that is finite."""
    if not 0 < x < math.inf:
        return math.nan
    power = _power_of_two(x, _single(2 / 3))
    return _series(math.ldexp(x, -power) - 1, power, _LOG)


def log1pf(x: float) -> float:
    """Return log(1 + x) for a float32. It is NaN unless that is finite."""
    if not -1 < x < math.inf:
        return math.nan
    power = _power_of_two(1 + x, 0.75)
    rest = _single(_single(math.ldexp(1, -power) - 1) + math.ldexp(x, -power))
    return _series(rest, power, _LOG1P)


def _power_of_two(x: float, least: float) -> int:
    """Return the power of two by which `x` must be divided to lie from `least` to twice that."""
    fraction, power = math.frexp(x)
    return power if fraction >= least else power - 1


def _series(rest: float, power: int, coefficients: tuple[float, ...]) -> float:
    """Return the logarithm of (1 + rest) * 2 ** power."""
    total = 0.0
    for coefficient in coefficients:
        total = _fused(total, rest, _single(coefficient))
    return _fused(power, _single(math.log(2)), _fused(_single(total * rest), rest, rest))


def _fused(a: float, b: float, c: float) -> float:
    """Return a * b + c, rounded once. The product of two float32 is exact in float64."""
    total = a * b + c
    lost = math.fsum([a * b, c, -total])
    if lost and total / math.ulp(total) % 2 == 0:  # rounding to odd cannot make a false tie
        total = math.nextafter(total, math.copysign(math.inf, lost))
    return _single(total)


def _single(x: float) -> float:
    return float(np.float32(x))
