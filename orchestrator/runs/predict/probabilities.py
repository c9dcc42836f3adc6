"""Probabilities for the objectives whose XGBoost prediction is a margin or a class.

They have the bits of `mean` in `training/objectives/losses.py`, which needs numba.
"""

from functools import reduce

import numpy as np

from orchestrator.exact.arrays import F32
from orchestrator.exact.series import exp


def from_margins(margin: F32) -> F32:
    """Return the sigmoid of one output, or the softmax of several, as rows by outputs."""
    wide = margin.T.astype(np.float64)
    if len(wide) == 1:
        odds = exp(-np.abs(wide))
        return (np.where(wide < 0, odds, 1.0) / (1 + odds)).T.astype(np.float32)
    powers = exp(wide - wide.max(axis=0))
    shares: F32 = (powers / reduce(np.add, powers)).T.astype(np.float32)
    return shares
