"""Objectives and metrics as a user would write them."""

import numpy as np

import orchestrator

UNDER = 3.0


def lopsided(label, margin):
    """Squared error, by which too low a prediction costs more."""
    weight = np.where(margin < label, UNDER, 1.0)
    return weight * (margin - label), weight, weight * (margin - label) ** 2 / 2


def squared(label, margin):
    return margin - label, np.ones_like(label)


def softmax(label, margin):
    powers = orchestrator.exp(margin - margin.max(axis=1, keepdims=True))
    p = powers / sum(powers.T)[:, None]
    return p - np.eye(margin.shape[1])[label.astype(int)], 2 * p * (1 - p)


def gamma(label, margin):
    ratio = label * orchestrator.exp(-margin)
    return 1 - ratio, ratio, np.maximum(ratio - 1 - orchestrator.log(ratio), 0)


def close(label, prediction):
    return abs(label - prediction) < 1


@orchestrator.per_query
def softmax_of_query(label, margin):
    """ListNet: the cross entropy between a query's shares of the labels and of exp(margin)."""
    powers = orchestrator.exp(margin - margin.max())
    p, mass = powers / sum(powers), min(sum(label), 1)
    wanted = label / max(sum(label), 1)
    return mass * p - wanted, mass * p * (1 - p), -sum(wanted * orchestrator.log(p + 1e-300))


@orchestrator.per_query
def reciprocal_rank(label, prediction):
    """One over the place of the first row with the best label, which loses its ties."""
    return 1 / np.sum(prediction >= prediction[label == label.max()].max())
