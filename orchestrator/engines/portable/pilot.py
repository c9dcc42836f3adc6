"""The order in which a rank holds its rows, chosen with a small pilot model.

The rows are sorted along a Z-order curve through the features that the pilot gains most from.
Neighbours then tend to share the nodes of any tree, so XGBoost reads neighbouring memory and the
CPU foresees its branches. Sums are exact, so the order changes no tree.
"""

import numpy as np
import xgboost

from orchestrator.exact.arrays import F32, I64, Array
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows

_SAMPLE_CELLS, _SAMPLE_ROWS = 2**20, 2**13
_PILOT, _PILOT_ROUNDS = {"max_depth": 4, "eta": 0.5}, 8
_KEY_BITS, _FEATURE_BITS = 24, 4
_LEVELS = 2**_FEATURE_BITS
_TILE = 256


@kernel
def _keys(rows: F32, features: I64, quantiles: F32, bits: Array) -> Array:
    keys = np.zeros(len(rows), np.uint32)
    values, added = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32)
    for start in range(0, len(rows), _TILE):  # a feature at a time, so that the loops vectorise
        tile, own = rows[start : start + _TILE], keys[start : start + _TILE]
        for at, feature in enumerate(features):
            for row in range(len(tile)):
                values[row], added[row] = tile[row, feature], 0
            for level in range(1, _LEVELS):
                quantile, reached = quantiles[at, level - 1], bits[at, level]
                for row in range(len(tile)):
                    added[row] = reached if values[row] > quantile else added[row]
            for row in range(len(tile)):
                own[row] |= added[row]
    return keys


def _gains(sample: Rows, threads: int) -> dict[int, float]:
    """Return what the pilot model gains from each feature that it splits on."""
    label = np.arcsinh(np.nan_to_num(sample.label.reshape(len(sample), -1)[:, 0]))
    options = {"max_bin": _LEVELS, "nthread": threads}
    matrix = xgboost.QuantileDMatrix(sample.features, label, **options)
    booster = xgboost.train(options | _PILOT, matrix, _PILOT_ROUNDS)
    scores = booster.get_score(importance_type="total_gain")
    return {int(name.removeprefix("f")): float(np.sum(gain)) for name, gain in scores.items()}


def _quantiles(values: F32) -> F32:
    present = np.sort(values[~np.isnan(values)])  # there are some, or the pilot had no split
    quantiles: F32 = present[np.arange(1, _LEVELS) * len(present) // _LEVELS]
    return quantiles


class Pilot:
    """Each bit of a row's key halves the range of one feature, at a quantile of the sample."""

    def __init__(self, sample: Rows, threads: int) -> None:
        sample = sample[: min(max(_SAMPLE_CELLS // sample.features.shape[1], 256), _SAMPLE_ROWS)]
        gains = _gains(sample, threads)
        # What a feature has left to tell, a variance, falls to a quarter with each halving.
        halvings = [(feature, depth) for feature in gains for depth in range(_FEATURE_BITS)]
        halvings = sorted(halvings, key=lambda each: -gains[each[0]] / 4 ** each[1])[:_KEY_BITS]
        used = sorted({feature for feature, _ in halvings})
        self._features = np.array(used, np.int64)
        quantiles = [_quantiles(sample.features[:, feature]) for feature in used]
        self._quantiles = np.array(quantiles, np.float32).reshape(-1, _LEVELS - 1)
        self._bits = np.zeros((len(used), _LEVELS), np.uint32)
        """What each level of each feature adds to a key."""
        for place, (feature, depth) in enumerate(reversed(halvings)):
            upper = np.arange(_LEVELS, dtype=np.uint32) >> (_FEATURE_BITS - 1 - depth) & 1
            self._bits[used.index(feature)] |= upper << place

    def keys(self, features: F32) -> Array:
        """Return each row's place on the curve. A missing value counts as the lowest."""
        return _keys(np.ascontiguousarray(features), self._features, self._quantiles, self._bits)


def stable_order(keys: Array) -> I64:
    """Return the stable argsort of fewer than 2^32 keys. NumPy sorts plain numbers much faster."""
    numbered = keys.astype(np.int64)
    numbered <<= 32
    numbered |= np.arange(len(keys), dtype=np.uint32)
    numbered.sort()
    numbered &= 2**32 - 1
    return numbered
