"""The margins that XGBoost derives from a model's `base_score`, worked out without XGBoost."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from orchestrator.records.recipe import Recipe

F32 = NDArray[np.float32]
EXPECTILE_GAP = np.float32(1e-6)
"""XGBoost keeps each expectile this far above the one before."""
_LEAST_SHARE = float(np.float32(1e-6))
"""XGBoost may keep a logistic intercept this far from 0 and 1."""


def start_margins(objective: str, base_score: Sequence[float]) -> list[float]:
    """Return the margins that XGBoost derives from the `base_score` of one of its later objectives.

    It rounds each step to float32, as this does. Its C library may differ in the last bit.
    """

    def rounded(function: np.ufunc, values: F32) -> F32:
        result: F32 = function(values.astype(np.float64)).astype(np.float32)
        return result

    scores = np.array(base_score, np.float32)
    with np.errstate(all="ignore"):
        if objective == "reg:squaredlog1perror":
            return list(rounded(np.log1p, scores).tolist())
        gaps = np.maximum(np.diff(scores) - EXPECTILE_GAP, EXPECTILE_GAP)
        steps = gaps + rounded(np.log, -rounded(np.expm1, -gaps))
    return [*scores[:1].tolist(), *steps.tolist()]


def follow_from(starts: list[float], recipe: Recipe, base_score: list[float]) -> bool:
    """Tell whether some release derives these margins. Their last bits are its C library's."""
    return len(starts) == len(base_score) and all(
        any(math.isclose(start, m, rel_tol=2**-21, abs_tol=2**-21) for m in margins)
        for start, margins in zip(starts, _margins(recipe, base_score), strict=True)
    )


def _margins(recipe: Recipe, scores: list[float]) -> list[list[float]]:
    """Return for each output the margins that XGBoost's releases derive from a `base_score`."""
    if recipe.objective.loss in ("expectile", "squaredlog1p"):
        return [[margin] for margin in start_margins(recipe.params["objective"], scores)]
    return [_margins_of_one(recipe, score) for score in scores]


def _margins_of_one(recipe: Recipe, score: float) -> list[float]:
    with np.errstate(all="ignore"):
        if recipe.params["objective"] in ("binary:logistic", "reg:logistic"):
            shares = np.array([score, np.clip(score, _LEAST_SHARE, 1 - _LEAST_SHARE)], np.float32)
            return list((-np.log((1 / shares - 1).astype(np.float64))).tolist())
        is_logged = recipe.objective.log_link or recipe.objective.task == "survival"
        return [float(np.log(score)) if is_logged else score]
