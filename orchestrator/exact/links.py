"""The link functions, which lead from a prediction to a margin and back.

Each objective names its link in `records/objectives.py`. Nothing here needs numba or XGBoost.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from orchestrator.exact import series
from orchestrator.exact.arrays import F32, F64, Array
from orchestrator.exact.tracing import suspects
from orchestrator.records.objectives import OBJECTIVES, LinkName

Exp = Callable[[Array], F64]

EXPECTILE_GAP = np.float32(1e-6)
"""XGBoost keeps each expectile this far above the one before."""
LOG1P_RANGE = -1 + 2.0**-24, float(np.finfo(np.float32).max)
"""The ends of the float32 values whose log(1 + x) is finite."""


class Link:
    """The identity, and the base of the other links."""

    def forward(self, base_score: F32) -> Array:
        """Return the margins that XGBoost derives from a model's `base_score`.

        It rounds each step to float32, as this does. Its C library may differ in the last bit.
        """
        return base_score

    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        """Return the predictions for one margin a row, or for rows by outputs.

        Training passes `functions.exp`, which gives the same bits faster.
        """
        return margin


class RawLogit(Link):
    """The logit, in a model whose `base_score` is already a margin."""

    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        odds = exp(-np.abs(margin))
        return np.where(margin < 0, odds, 1.0) / (1 + odds)


class Logit(RawLogit):
    def forward(self, base_score: F32) -> Array:
        return -_in_float32(np.log, 1 / base_score - 1)


class Softmax(Link):
    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        powers = exp(margin.T - margin.T.max(axis=0))
        shares: F64 = powers / reduce(np.add, powers)
        return shares.T


class Step(Link):
    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        return (margin > 0).astype(np.float64)


class Log(Link):
    def forward(self, base_score: F32) -> Array:
        return _in_float32(np.log, base_score)

    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        return exp(margin)


class Log1p(Link):
    def forward(self, base_score: F32) -> Array:
        return _in_float32(np.log1p, base_score)

    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        """Round as XGBoost does, by the C library. Training has an exact float64 form."""
        with np.errstate(over="ignore"):
            return np.clip(_in_float32(np.expm1, margin), *LOG1P_RANGE)


class Sorted(Link):
    """A row's quantiles are its margins in ascending order, so that they never cross."""

    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        if margin.ndim == 1:
            return margin
        crossed = suspects(margin[:, 1:] < margin[:, :-1])
        if crossed.size:
            margin = margin.copy(order="K")
            margin[crossed] = np.sort(margin[crossed], axis=1)
        return margin


class Increments(Link):
    """The first margin is the lowest expectile. Each other one steps up by its softplus."""

    def forward(self, base_score: F32) -> Array:
        gaps = np.maximum(np.diff(base_score) - EXPECTILE_GAP, EXPECTILE_GAP)
        steps = gaps + _in_float32(np.log, -_in_float32(np.expm1, -gaps))
        return np.concatenate([base_score[:1], steps])

    def inverse(self, margin: F64, exp: Exp = series.exp) -> Array:
        """Round as XGBoost does, by the C library. Training has an exact float64 form."""
        if margin.ndim == 1:
            return margin
        steps = EXPECTILE_GAP + np.logaddexp(0, margin[:, 1:]).astype(np.float32)
        return np.cumsum(np.hstack([margin[:, :1].astype(np.float32), steps]), axis=1)


LINKS: dict[LinkName, Link] = {
    "identity": Link(),
    "logit": Logit(),
    "raw logit": RawLogit(),
    "softmax": Softmax(),
    "step": Step(),
    "log": Log(),
    "log1p": Log1p(),
    "sorted": Sorted(),
    "increments": Increments(),
}


def link_of(objective: str) -> Link:
    return LINKS[OBJECTIVES[objective].link]


def start_margins(objective: str, base_score: list[float]) -> list[float]:
    """Return the margins of a model's `base_score`, worked out without XGBoost."""
    with np.errstate(all="ignore"):
        return list(link_of(objective).forward(np.array(base_score, np.float32)).tolist())


def predict_from(objective: str, margin: F32) -> F32:
    """Return the values or the probabilities that XGBoost's margins stand for."""
    return link_of(objective).inverse(margin.astype(np.float64)).astype(np.float32)


def _in_float32(function: np.ufunc, values: Array) -> F32:
    rounded: F32 = function(values.astype(np.float64)).astype(np.float32)
    return rounded
