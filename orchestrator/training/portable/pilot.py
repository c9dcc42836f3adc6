"""A pilot tree, whose leaves give the order in which a rank holds its rows.

Rows that share a leaf of one tree tend to share nodes of later ones, so XGBoost then reads
neighbouring memory. Sums are exact, so the order changes no tree.
"""

import numpy as np
import xgboost

from orchestrator.exact.arrays import F32, I32, Array, Mask
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.trees.forest import Forest

_DEPTH, _SAMPLE_CELLS = 12, 2**20


@kernel
def _leaves(rows: F32, children: I32, feature: I32, threshold: F32, missing_left: Mask) -> I32:
    nodes = np.zeros(len(rows), np.int32)
    for start in range(0, len(rows), 64):  # these go down side by side, so that none waits
        for _ in range(_DEPTH):
            for row in range(start, min(start + 64, len(rows))):
                node = nodes[row]
                value = rows[row, feature[node]]
                left = (value < threshold[node]) | ((value != value) & missing_left[node])
                nodes[row] = children[node, np.int32(left)]
    return nodes


class Pilot:
    def __init__(self, sample: Rows, threads: int) -> None:
        sample = sample[: max(_SAMPLE_CELLS // sample.features.shape[1], 256)]
        label = np.arcsinh(np.nan_to_num(sample.label.reshape(len(sample), -1)[:, 0]))
        options = {"max_bin": 32, "nthread": threads}
        matrix = xgboost.QuantileDMatrix(sample.features, label, **options)
        booster = xgboost.train(options | {"max_depth": _DEPTH}, matrix, 1)
        self._tree = tree = Forest.of(booster).rounds[0][0]
        self._children = np.stack([tree.right, tree.left], axis=1)
        self._children[tree.leaves] = tree.leaves[:, None]  # a row stays at its leaf
        self._rank, pending, seen = np.zeros(tree.left.size, np.uint16), [0], 0
        while pending:
            if tree.left[node := pending.pop()] >= 0:
                pending += self._children[node].tolist()
            self._rank[node] = (seen := seen + 1)

    def keys(self, features: F32) -> Array:
        """Return a number for each row that sorts it by its leaf, depth first."""
        tree, rows = self._tree, np.ascontiguousarray(features)
        keys: Array = self._rank[
            _leaves(rows, self._children, tree.feature, tree.threshold, tree.missing_left)
        ]
        return keys
