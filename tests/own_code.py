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
