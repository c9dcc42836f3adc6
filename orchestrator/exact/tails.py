"""Scalar functions for small probabilities, computed from + - * / alone, for use in kernels.

Each returns a ratio that stays of ordinary size where the probability itself would underflow.
"""

import math

import numpy as np

from orchestrator.exact.functions import HALF_LOG_TAU, exp_of
from orchestrator.exact.kernels import inlined

# The Chebyshev interpolant of (x + 4) * mills_ratio(x), as a polynomial in (x - 4) / (x + 4),
# highest power first. It is within 1e-17 of that function for all x >= 0.
_MILLS_SERIES = np.array([
    3.2028412406074466e-10, 8.533976429925101e-10, -2.3028806675853805e-09,
    -9.353258847626553e-09, 4.034685395975403e-09, 5.371617737406087e-08,
    3.596756959711028e-08, -2.1774987446653206e-07, -3.915722621179781e-07,
    6.829711462727273e-07, 2.5626869539980784e-06, -1.5787716000960876e-06,
    -1.4840482207251009e-05, 1.7963993051990076e-06, 8.809486565615379e-05,
    -4.783264884844872e-06, -0.0005792691295615175, 0.00033424461634679655,
    0.004087855659304865, -0.008722295274272426, -0.018900450860177838,
    0.15139176231244417, -0.46754096299838227, 0.9704095548675884,
    -1.523770910819983, 1.8932190633084853,
])  # fmt: skip
_DECAY_SERIES = np.array([1 / math.factorial(power + 1) for power in range(11, -1, -1)])


@inlined
def normal_density(x: float) -> float:
    """Return the density of the standard normal distribution, or 0 where it would underflow."""
    return exp_of(-0.5 * x * x - HALF_LOG_TAU) if abs(x) < 37.5 else 0.0


@inlined
def mills_ratio(x: float) -> float:
    """Return the normal probability above x over the density at x, for x from 0 to infinity."""
    share = 1 / (x + 4)
    t = 1 - 8 * share
    square, odd, even = t * t, 0.0, 0.0
    for term in range(13):  # two chains, which the CPU works on side by side
        odd = odd * square + _MILLS_SERIES[2 * term]
        even = even * square + _MILLS_SERIES[2 * term + 1]
    return (odd * t + even) * share


@inlined
def decay_ratio(x: float) -> float:
    """Return (1 - exp(-x)) / x for x from 0 to infinity, accurately even where x is tiny."""
    series = 0.0
    for term in range(12):
        series = _DECAY_SERIES[term] - series * x
    return series if x < 0.25 else (1 - exp_of(-x)) / x
