"""Applying a calibration and a threshold, with the same bits on every CPU and in NumPy alone."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from orchestrator.exact import series
from orchestrator.exact.arrays import F32, F64, Array, Mask
from orchestrator.exact.links import LINKS, predict_from
from orchestrator.records.calibration import Calibration, Isotonic, Sigmoid
from orchestrator.records.objectives import OBJECTIVES

LEAST_CHANCE = 2.0**-23
"""As in scikit-learn, a sigmoid and a log loss take a float32 nearer to 0 or 1 as this near."""


def predictions(objective: str, calibration: Calibration | None, margins: F32) -> F32:
    """Return what a run predicts from its trees' margins, as rows by outputs."""
    values = predict_from(objective, margins)
    return calibrate(objective, calibration, values).astype(np.float32) if calibration else values


def calibrated_margins(objective: str, calibration: Calibration, margins: F32) -> F32:
    """Return the margins that stand for the calibrated probabilities, for the metrics.

    They are rounded down, so that a step of the curve that lies at a threshold is not above it.
    """
    chances = calibrate(objective, calibration, predict_from(objective, margins))
    if OBJECTIVES[objective].link == "softmax":
        return series.log(chances.clip(LEAST_CHANCE)).astype(np.float32)
    return np.nextafter(log_odds(chances).astype(np.float32), np.float32(-np.inf))


def is_positive(chances: F32, threshold: float | None) -> Mask:
    return chances > np.float32(threshold or 0.5)


def log_odds(chances: Array) -> F64:
    clipped = chances.astype(np.float64).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    return series.log(clipped / (1 - clipped))


def calibrate(objective: str, calibration: Calibration, chances: F32) -> F64:
    """Calibrate the trees' probabilities. Those of several classes are then scaled to add to 1."""
    curves: Sequence[Isotonic | Sigmoid] = calibration.curves
    columns = np.array([_along(*pair) for pair in zip(curves, chances.T, strict=True)])
    if OBJECTIVES[objective].link == "softmax":
        columns[:, ~columns.any(axis=0)] = 1
        columns /= reduce(np.add, columns)
    return columns.T.copy()


def _along(curve: Isotonic | Sigmoid, chances: F32) -> Array:
    if isinstance(curve, Sigmoid):
        return LINKS["logit"].inverse(curve.slope * log_odds(chances) + curve.intercept)
    # np.interp may be compiled with a fused multiply-add.
    x, y, slopes = knots(curve)
    inside = np.maximum(chances, x[0], dtype=np.float64)
    at = x.searchsorted(inside, "right") - 1
    return np.asarray(y[at] + slopes[at] * (inside - x[at])).clip(0, 1)


def knots(curve: Isotonic) -> tuple[F64, F64, F64]:
    """Return each point of the curve, and the slope that follows it."""
    x, y = np.array(curve.x), np.array(curve.y)
    return x, y, np.append(np.diff(y) / np.diff(x), 0)
