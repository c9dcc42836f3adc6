"""The three noise distributions of an accelerated failure time model.

All lengths here are in units of the distribution's scale. A row's noise lies between `low` and
`high`, either of which may be infinite. `width` is their difference, taken from the labels alone,
and 0 for a time that is known exactly. A kernel returns three rows of values: the negative log of
the interval's probability (or of the density), and its first two derivatives as the interval moves
up. No formula subtracts two probabilities near 1, so each holds far into the tails.
The scalar functions give ratios, which stay of ordinary size where a probability would underflow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orchestrator.exact.arrays import F64
from orchestrator.exact.functions import HALF_LOG_TAU, exp_of, log_of
from orchestrator.exact.kernels import inlined, row_wise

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
_NARROW = 1e-4
"""Over so short an interval, the normal density in its middle stands for all of it."""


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


@inlined
def _normal_interval(near: float, far: float, width: float) -> tuple[float, float, float]:
    """Return the three values for an interval with |near| <= far, and a finite `near`."""
    if near < 0:
        inner, outer = normal_density(near), normal_density(far)
        chance = 1 - inner * mills_ratio(-near) - (outer * mills_ratio(far) if outer else 0.0)
        left_out = 0.0
    else:  # the density at `near` is left out of the densities and the probability
        inner, outer = 1.0, exp_of(-0.5 * width * (near + far)) if far < np.inf else 0.0
        chance = mills_ratio(near) - (outer * mills_ratio(far) if outer else 0.0)
        left_out = 0.5 * near * near + HALF_LOG_TAU
    slope = (inner - outer) / chance
    curvature = slope * slope - (inner * near - (outer * far if outer else 0.0)) / chance
    return left_out - log_of(chance), slope, min(max(curvature, 0.0), 1.0)


@row_wise
def _normal(low: F64, high: F64, width: F64) -> F64:
    out = np.zeros((3, low.size))
    for at in range(low.size):
        middle = 0.5 * (low[at] + high[at])
        if width[at] * (1 + abs(middle)) < _NARROW:
            loss = 0.5 * middle * middle + HALF_LOG_TAU - (log_of(width[at]) if width[at] else 0.0)
            out[0, at], out[1, at], out[2, at] = loss, middle, 1.0
        elif (low[at] != -np.inf) | (high[at] != np.inf):
            near, far = (-high[at], -low[at]) if middle < 0 else (low[at], high[at])
            loss, slope, curvature = _normal_interval(near, far, width[at])
            out[0, at], out[1, at], out[2, at] = loss, -slope if middle < 0 else slope, curvature
    return out


@inlined
def _filled(width: float) -> float:
    """Return 1 - exp(-width), or 1 for an exact time."""
    return width * decay_ratio(width) if (width > 0) & (width < np.inf) else 1.0


@row_wise
def _logistic(low: F64, high: F64, width: F64) -> F64:
    """Use that the probability is sigmoid(-low) * sigmoid(high) * (1 - exp(-width))."""
    out = np.empty((3, low.size))
    for at in range(low.size):
        first, second = low[at], -high[at]
        odds = exp_of(-abs(first)) if first != -np.inf else 0.0
        other_odds = exp_of(-abs(second)) if second != -np.inf else 0.0
        share, other_share = 1 / (1 + odds), 1 / (1 + other_odds)
        hinges = (0.0 if first < 0 else first) + (0.0 if second < 0 else second)
        out[0, at] = hinges - log_of(share * other_share * _filled(width[at]))
        below = odds * share if first < 0 else share
        above = other_odds * other_share if second < 0 else other_share
        out[1, at] = below - above
        out[2, at] = odds * share * share + other_odds * other_share * other_share
    return out


@row_wise
def _extreme(low: F64, high: F64, width: F64) -> F64:
    """Use that the probability is exp(-before) * (1 - exp(-within)), for these two hazards."""
    out = np.empty((3, low.size))
    for at in range(low.size):
        before = exp_of(low[at]) if low[at] != -np.inf else 0.0
        loss, pull, curvature = 0.0, 0.0, 0.0
        if width[at] == 0:
            loss, pull = -low[at], 1.0
        elif high[at] != np.inf:
            filled = _filled(width[at])
            within = exp_of(high[at]) * filled
            if within < 700:
                ratio = decay_ratio(within)
                loss, pull = -high[at] - log_of(filled * ratio), exp_of(-within) / ratio
                curvature = max(pull * (pull - 1 + within), 0.0)
        out[0, at], out[1, at], out[2, at] = before + loss, before - pull, before + curvature
    return out


@row_wise
def _extreme_low(width: F64) -> F64:
    out = np.empty_like(width)
    for at in range(width.size):
        out[at] = -width[at] - log_of(decay_ratio(width[at]))
    return out


def _centred_low(width: F64) -> F64:
    return -0.5 * width


@dataclass(frozen=True)
class Distribution:
    terms: Callable[[F64, F64, F64], F64]
    """The kernel, which takes `low`, `high` and `width`."""
    likeliest_low: Callable[[F64], F64]
    """Where the likeliest interval of each finite width begins."""


DISTRIBUTIONS = {
    "normal": Distribution(_normal, _centred_low),
    "logistic": Distribution(_logistic, _centred_low),
    "extreme": Distribution(_extreme, _extreme_low),
}
