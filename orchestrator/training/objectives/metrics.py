"""Metrics whose value is the same however the rows are divided between ranks."""

import math
from collections.abc import Callable

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import functions, order
from orchestrator.exact.arrays import F32, F64
from orchestrator.exact.functions import log, log1p
from orchestrator.records.objectives import metric_family
from orchestrator.training.objectives.losses import Fit, tweedie_terms

AREAS = ("auc", "aucpr")
"""These rank the rows against each other. Every other metric is a mean over the rows."""
_ROOTED = ("rmse", "rmsle")


def _pseudo_huber(fit: Fit, _: str) -> F64:
    residual = fit.mean - fit.label
    stretch = np.sqrt(1 + np.square(residual / fit.params.get("huber_slope", 1.0)))
    result: F64 = np.square(residual) / (stretch + 1)
    return result


_TERMS: dict[str, Callable[[Fit, str], F64]] = {
    "rmse": lambda fit, _: np.square(fit.mean - fit.label),
    "rmsle": lambda fit, _: np.square(log1p(fit.mean) - log1p(fit.label)),
    "mae": lambda fit, _: np.abs(fit.mean - fit.label),
    "mape": lambda fit, _: np.abs((fit.mean - fit.label) / fit.label),
    "mphe": _pseudo_huber,
    "logloss": lambda fit, _: fit.loss,
    "mlogloss": lambda fit, _: fit.loss,
    "error": lambda fit, cut: np.where(fit.mean > float(cut or 0.5), 1 - fit.label, fit.label),
    "merror": lambda fit, _: (fit.margin.argmax(axis=1) != fit.label).astype(np.float64),
    "poisson-nloglik": lambda fit, _: (
        functions.log_factorial(fit.label) + fit.mean - fit.label * log(fit.mean)
    ),
    "gamma-deviance": lambda fit, _: 2 * (fit.label / fit.mean - log(fit.label / fit.mean) - 1),
    "gamma-nloglik": lambda fit, _: fit.label / fit.mean + log(fit.mean),
    "tweedie-nloglik": lambda fit, power: tweedie_terms(log(fit.mean), fit.label, float(power))[2],
}


def terms(name: str, fit: Fit) -> F64:
    """Each row's part in a metric that is a mean."""
    return _TERMS[metric_family(name)](fit, name.partition("@")[2])


def from_mean(name: str, mean: float) -> float | None:
    return defined(math.sqrt(mean) if name in _ROOTED and mean >= 0 else mean)


def defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


def areas(
    scores: F32, label: F32, weight: F32 | None, comm: Communicator
) -> dict[str, float | None]:
    """ROC AUC and average precision. Several classes: each against the rest, by prevalence."""
    weight = np.ones_like(label) if weight is None else weight
    several = scores.shape[1] > 1
    curves = []
    for output, score in enumerate(scores.T):
        truth = (label == output).astype(np.float32) if several else label
        positive, negative = weight * truth, weight * (1 - truth)
        curve = order.curve_areas(score, positive, negative, comm.allreduce, comm.rank, comm.size)
        if curve[2] or not several:
            curves.append(curve)
    if not several:
        return dict(zip(AREAS, map(defined, curves[0]), strict=False))
    total = math.fsum(curve[2] for curve in curves)
    return {
        name: defined(math.fsum(curve[at] * curve[2] for curve in curves) / total)
        for at, name in enumerate(AREAS)
    }
