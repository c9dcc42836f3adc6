"""Intercepts from which XGBoost derives the same margin with any C library.

It takes `log1pf` or `expm1f` of some intercepts, and libraries round those in different ways. They
agree where the true result is all but a float32 itself, so a fitted intercept moves to such a spot.
"""

from collections.abc import Callable

import numpy as np

from orchestrator.exact.arrays import F32, F64

_NEAR = 0.1
"""How far from a float32 the true result may be, as a share of the step to the next."""
_STEPS = np.arange(2**11) + (np.arange(2**11) ** 3 >> 12)
"""The moves to try, in float32 steps. They widen, for where the function hardly changes."""


def unambiguous(value: float, function: Callable[[F32], F64]) -> float:
    """Return a float32 at or just above `value`, at which `function` leaves nothing to round."""
    start = np.float32(value)
    with np.errstate(all="ignore"):
        candidates = (start + _STEPS * np.float64(np.spacing(abs(start)))).astype(np.float32)
        exact = function(candidates)
        rounded = exact.astype(np.float32)
        is_near = np.abs(exact - rounded) <= _NEAR * np.spacing(np.abs(rounded)).astype(np.float64)
    return float(candidates[is_near.argmax()])
