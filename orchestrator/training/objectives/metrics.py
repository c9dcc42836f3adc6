"""Metrics whose value is the same however the rows are divided between ranks."""

import math
from collections.abc import Callable

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import functions, order
from orchestrator.exact.arrays import F32, F64
from orchestrator.exact.functions import log, log1p
from orchestrator.records.objectives import metric_family
from orchestrator.training.objectives.interface import Objective
from orchestrator.training.objectives.losses import tweedie_terms

AREAS = ("auc", "aucpr")
"""These rank the rows against each other. Every other metric is a mean over the rows."""
_ROOTED = ("rmse", "rmsle")


def _pseudo_huber(objective: Objective, _: str) -> F64:
    residual = objective.mean - objective.label
    stretch = np.sqrt(1 + np.square(residual / objective.params.get("huber_slope", 1.0)))
    result: F64 = np.square(residual) / (stretch + 1)
    return result


_TERMS: dict[str, Callable[[Objective, str], F64]] = {
    "rmse": lambda objective, _: np.square(objective.mean - objective.label),
    "rmsle": lambda objective, _: np.square(log1p(objective.mean) - log1p(objective.label)),
    "mae": lambda objective, _: np.abs(objective.mean - objective.label),
    "mape": lambda objective, _: np.abs((objective.mean - objective.label) / objective.label),
    "mphe": _pseudo_huber,
    "logloss": lambda objective, _: objective.loss,
    "mlogloss": lambda objective, _: objective.loss,
    "error": lambda objective, cut: np.where(
        objective.mean > float(cut or 0.5), 1 - objective.label, objective.label
    ),
    "merror": lambda objective, _: (objective.margin.argmax(axis=1) != objective.label).astype(
        np.float64
    ),
    "poisson-nloglik": lambda objective, _: (
        functions.log_factorial(objective.label)
        + objective.mean
        - objective.label * log(objective.mean)
    ),
    "gamma-deviance": lambda objective, _: (
        2 * (objective.label / objective.mean - log(objective.label / objective.mean) - 1)
    ),
    "gamma-nloglik": lambda objective, _: objective.label / objective.mean + log(objective.mean),
    "tweedie-nloglik": lambda objective, power: tweedie_terms(
        log(objective.mean), objective.label, float(power)
    )[2],
}


def terms(name: str, objective: Objective) -> F64:
    """Each row's part in a metric that is a mean."""
    return _TERMS[metric_family(name)](objective, name.partition("@")[2])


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
