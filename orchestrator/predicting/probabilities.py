"""Probabilities for the objectives whose XGBoost prediction is a margin or a class.

They have the bits of `mean` in `training/objectives/losses.py`, which needs numba.
"""

from functools import reduce

import numpy as np

from orchestrator.exact.arrays import F32
from orchestrator.exact.series import exp


def sigmoid(margin: F32) -> F32:
    """Return the probability that each margin stands for."""
    wide = margin.astype(np.float64)
    odds = exp(-np.abs(wide))
    return (np.where(wide < 0, odds, 1.0) / (1 + odds)).astype(np.float32)


def softmax(margin: F32) -> F32:
    """Return each class's probability, as rows by classes."""
    wide = margin.T.astype(np.float64)
    powers = exp(wide - wide.max(axis=0))
    shares: F32 = (powers / reduce(np.add, powers)).T.astype(np.float32)
    return shares
