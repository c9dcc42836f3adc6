"""Metrics whose value is the same however the rows are divided between ranks."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact.areas import Spread, curve_areas
from orchestrator.exact.arrays import F32, F64
from orchestrator.exact.functions import log, log1p, log_factorial, x_log_x
from orchestrator.objectives.interface import Objective
from orchestrator.objectives.regression import tweedie_terms
from orchestrator.objectives.several_labels import EachLabel
from orchestrator.records.objectives import metric_family

AREAS = ("auc", "aucpr", "ks", "gini")
"""The metrics that rank the rows against each other. Every other one is a mean over the rows."""
ROOTED = ("rmse", "rmsle")
_TERMS: dict[str, Callable[[F64, F64], F64]] = {
    "rmse": lambda mean, label: np.square(mean - label),
    "rmsle": lambda mean, label: np.square(log1p(mean) - log1p(label)),
    "mae": lambda mean, label: np.abs(mean - label),
    "mape": lambda mean, label: np.abs((mean - label) / label),
    "poisson-nloglik": lambda mean, label: log_factorial(label) + mean - label * log(mean),
    "poisson-deviance": lambda mean, label: 2 * (x_log_x(label) - label * log(mean) - label + mean),
    "gamma-deviance": lambda mean, label: 2 * (label / mean - log(label / mean) - 1),
    "gamma-nloglik": lambda mean, label: label / mean + log(mean),
}
"""The metrics that need only the prediction and the label."""


def terms(name: str, objective: Objective) -> Any:
    """Return each row's term, before weighting, of a metric that is a mean over the rows."""
    if isinstance(objective, EachLabel):
        return mean_of_labels([terms(name, part) for part in objective.parts])
    own_terms = objective.own_terms(name)
    if own_terms is not None:
        return own_terms
    label, argument = objective.label, name.partition("@")[2]
    match metric_family(name):
        case "logloss" | "mlogloss":
            return objective.loss
        case "error":
            threshold = float(argument or objective.params.get("threshold", 0.5))
            return np.where(objective.mean > threshold, 1 - label, label)
        case "merror":
            return (objective.margin.argmax(axis=1) != label).astype(np.float64)
        case "brier" if objective.mean.ndim > 1:
            misses = (
                np.square(chance - (label == at)) for at, chance in enumerate(objective.mean.T)
            )
            return reduce(np.add, misses)
        case "brier":  # a label between 0 and 1 is that share of a positive row
            return np.square(objective.mean - label) + label * (1 - label)
        case "mphe":
            residual, slope = objective.mean - label, objective.params.get("huber_slope", 1.0)
            return np.square(residual) / (np.sqrt(1 + np.square(residual / slope)) + 1)
        case "tweedie-nloglik":
            return tweedie_terms(log(objective.mean), label, float(argument))[2]
        case family:
            return _TERMS[family](objective.mean, label)


def mean_of_labels(columns: list[F64]) -> F64:
    """Return each row's mean term, adding the labels in their order."""
    mean: F64 = reduce(np.add, columns) / len(columns)
    return mean


def from_mean(name: str, mean: float) -> float | None:
    return defined(math.sqrt(mean) if name in ROOTED and mean >= 0 else mean)


def defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


def areas(
    names: list[str],
    scores: F32,
    label: F32,
    weight: F32 | None,
    comm: Communicator,
    spread: Spread,
) -> dict[str, float | None]:
    """Return those of ROC AUC, average precision, KS and Gini that are among `names`, or more.

    Several classes are one-vs-rest, weighted by size. Several labels count equally.
    """
    if label.ndim > 1:
        labels = [
            areas(names, scores[:, [at]], column, weight, comm, spread)
            for at, column in enumerate(label.T)
        ]
        values = {name: np.array([one[name] for one in labels], np.float64) for name in AREAS}
        return {name: defined(math.fsum(values[name]) / len(labels)) for name in AREAS}
    several = scores.shape[1] > 1
    roc_only = "aucpr" not in names and "ks" not in names
    ranks = comm.allreduce, comm.rank, comm.size
    curves = []
    for output, score in enumerate(scores.T):
        truth = (label == output).astype(np.float32) if several else label
        curve = curve_areas(score, truth, weight, *ranks, spread, roc_only)
        if curve.positives or not several:
            curves.append(curve)
    each_class = [(curve.roc, curve.precision, curve.ks, 2 * curve.roc - 1) for curve in curves]
    if not several:
        return dict(zip(AREAS, map(defined, each_class[0]), strict=True))
    sizes = [curve.positives for curve in curves]
    total = math.fsum(sizes)
    return {
        name: defined(math.fsum(np.array(each_class)[:, at] * sizes) / total)
        for at, name in enumerate(AREAS)
    }
