"""The order in which a rank holds its rows, chosen with a small pilot model.

The rows are sorted along a Z-order curve through the features that the pilot gains most from.
Neighbours then tend to share the nodes of any tree, so XGBoost reads neighbouring memory and the
CPU foresees its branches. Sums are exact, so the order changes no tree. On a million rows at depth
8, XGBoost's rounds take 15 to 22% less time than in the stored order.

The features wait in a spool, a file with no name, for XGBoost to pass over several times.
"""

import pickle
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any

import numpy as np
import xgboost

from orchestrator.exact.arrays import F32, I64, Array, Matrix
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows

_SAMPLE_CELLS, _SAMPLE_ROWS = 2**20, 2**13
_PILOT, _PILOT_ROUNDS = {"max_depth": 4, "eta": 0.5}, 8
_KEY_BITS, _FEATURE_BITS = 24, 4
_LEVELS = 2**_FEATURE_BITS
_TILE = 256
_BAND_CELLS = 2**22


@kernel
def _keys(rows: F32, features: I64, quantiles: F32, bits: Array) -> Array:
    keys = np.zeros(len(rows), np.uint32)
    values, added = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32)
    for start in range(0, len(rows), _TILE):  # a feature at a time, so that the loops vectorise
        tile, tile_keys = rows[start : start + _TILE], keys[start : start + _TILE]
        for at, feature in enumerate(features):
            for row in range(len(tile)):
                values[row], added[row] = tile[row, feature], 0
            for level in range(1, _LEVELS):
                quantile, reached = quantiles[at, level - 1], bits[at, level]
                for row in range(len(tile)):
                    added[row] = reached if values[row] > quantile else added[row]
            for row in range(len(tile)):
                tile_keys[row] |= added[row]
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
        halvings = sorted(halvings, key=lambda pair: -gains[pair[0]] / 4 ** pair[1])[:_KEY_BITS]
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


class Spool:
    """Blocks of features, which come back as they went in."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0

    def add(self, features: Matrix) -> None:
        pickle.dump(features, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[Matrix]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


class MergingSpool:
    """Dense blocks that are each sorted, and come back merged, without all being in memory."""

    def __init__(self, file: Any, width: int) -> None:
        self._file, self._width = file, width
        self._places: list[Array] = []

    def add(self, features: F32) -> None:
        self._file.write(np.ascontiguousarray(features, np.float32).data)

    def merge(self, places: list[Array]) -> None:
        """Say where in the whole each block's rows belong. Within a block those places ascend."""
        self._places = places

    def __iter__(self) -> Iterator[F32]:
        row = np.dtype((np.void, 4 * self._width))  # NumPy moves such rows in one piece
        rows = sum(map(len, self._places))
        cuts = np.r_[0 : rows : max(_BAND_CELLS // self._width, 1), rows].astype(np.uint32)
        for start, stop in pairwise(cuts):
            band = np.empty(stop - start, row)
            first = 0
            for places in self._places:
                low, high = places.searchsorted(np.array([start, stop])).tolist()
                self._file.seek((first + low) * row.itemsize)
                read = self._file.read((high - low) * row.itemsize)
                band[places[low:high] - start] = np.frombuffer(read, row)
                first += len(places)
            yield band.view(np.float32).reshape(-1, self._width)
