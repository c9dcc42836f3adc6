"""A generated table with several labels for each objective that takes them."""

import numpy as np

from tests import generated

VALUES, FLAGS = ["value", "cost", "tiny"], ["yes", "rare", "late"]
LABELS = {
    "reg:squarederror": VALUES,
    "reg:pseudohubererror": ["value", "cost"],
    "reg:logistic": ["share", "yes"],
    "binary:logistic": FLAGS,
    "binary:logitraw": FLAGS,
    "count:poisson": ["count", "grade"],
    "reg:gamma": ["cost", "lower"],
    "reg:tweedie": ["claim", "count"],
}
VECTORS = {"multi_strategy": "multi_output_tree"}
NUMBERS = ["x", "skewed", "steps", "sparse"]
"""The features that are no categories."""


def table(rows=generated.ROWS, seed=0):
    frame = generated.table(rows, seed)
    return frame.assign(
        tiny=frame["share"] * 1e-3,
        rare=(frame["count"] > 3).astype(int),
        late=(frame["lower"] * np.sqrt(1 + frame["steps"]) > 15).astype(int),
    )
