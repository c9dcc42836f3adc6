"""The order in which a rank holds its rows, chosen with a small pilot model.

The rows are sorted along a Z-order curve through the features that the pilot gains most from.
Neighbours then tend to share the nodes of any tree, so XGBoost reads neighbouring memory and the
CPU foresees its branches. Sums are exact, so the order changes no tree. On a million rows at depth
8, XGBoost's rounds take 15 to 22% less time than in the stored order.

In a matrix with holes, XGBoost searches each row for a feature, and its loops are as long as the
row. So there the rows are first sorted by which values they lack.
"""

from collections.abc import Sequence

import numpy as np
import xgboost

from orchestrator.exact.arrays import F32, I64, U32
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows

_SAMPLE_CELLS, _SAMPLE_ROWS = 2**20, 2**13
_PILOT, _PILOT_ROUNDS = {"max_depth": 4, "eta": 0.5}, 8
_KEY_BITS, _FEATURE_BITS = 24, 4
_LEVELS = 2**_FEATURE_BITS
_HOLE_BITS, _FEWEST_HOLES = 7, 0.005
_PRIOR_ROWS = 10
_TILE = 256


@kernel
def _keys(rows: F32, features: I64, starts: I64, effects: F32, cuts: F32, bits: U32) -> U32:
    keys = np.zeros(len(rows), np.uint32)
    values, added = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32)
    for start in range(0, len(rows), _TILE):  # a feature at a time, so that the loops vectorise
        tile, tile_keys = rows[start : start + _TILE], keys[start : start + _TILE]
        for at, feature in enumerate(features):
            own, hole = effects[starts[at] : starts[at + 1]], bits[at, _LEVELS]
            for row in range(len(tile)):
                values[row], added[row] = tile[row, feature], 0
            for row in range(len(tile)):
                tile_keys[row] |= hole if np.isnan(values[row]) else 0
            for row in range(len(tile) if own.size else 0):
                values[row] = own[int(values[row] + 1 if values[row] < own.size - 1 else 0)]
            for level in range(1, _LEVELS):
                cut, reached = cuts[at, level - 1], bits[at, level]
                for row in range(len(tile)):
                    added[row] = reached if values[row] > cut else added[row]
            for row in range(len(tile)):
                tile_keys[row] |= added[row]
    return keys


def _gains(features: F32, label: F32, threads: int) -> dict[int, float]:
    """Return what the pilot model gains from each feature that it splits on."""
    options = {"max_bin": _LEVELS, "nthread": threads}
    matrix = xgboost.QuantileDMatrix(features, label, **options)
    booster = xgboost.train(options | _PILOT, matrix, _PILOT_ROUNDS)
    scores = booster.get_score(importance_type="total_gain")
    return {int(name.removeprefix("f")): float(np.sum(gain)) for name, gain in scores.items()}


def _cuts(values: F32) -> F32:
    """Return the values after which the steps lie that are nearest to the quantiles."""
    ascending = np.sort(np.where(np.isnan(values), -np.inf, values))
    steps = np.flatnonzero(ascending[:-1] != ascending[1:])
    places = np.arange(1, _LEVELS)[:, None] * len(values) // _LEVELS
    cuts: F32 = ascending[steps[abs(steps - places).argmin(axis=1)] if steps.size else places[:, 0]]
    return cuts


class Pilot:
    """Each bit of a row's key halves the range of one feature, or says that the row lacks it.

    A category stands for its effect on the label, since XGBoost splits categories in that order.
    """

    def __init__(
        self, sample: Rows, categories: Sequence[Sequence[str]], threads: int, *, holes: bool
    ) -> None:
        """`holes` says whether XGBoost's matrix will have the holes of the rows."""
        label = np.arcsinh(np.nan_to_num(sample.label.reshape(len(sample), -1)[:, 0]))
        size = min(max(_SAMPLE_CELLS // sample.features.shape[1], 256), _SAMPLE_ROWS)
        values = sample.features[:size].copy()
        lacking = np.isnan(values).mean(axis=0)
        rarity = np.minimum(lacking, 1 - lacking) if holes else np.zeros(0)
        holed = [at for at in np.argsort(-rarity)[:_HOLE_BITS] if rarity[at] >= _FEWEST_HOLES]
        effects = [np.zeros(0, np.float32)] * len(categories)
        for at in np.flatnonzero(list(map(len, categories))).tolist():
            codes = np.nan_to_num(sample.features[:, at] + 1).astype(np.int64)  # 0 for missing
            rows = np.bincount(codes, minlength=len(categories[at]) + 1) + _PRIOR_ROWS
            excess = np.bincount(codes, label - label.mean(), len(rows))
            effects[at] = (excess / rows).astype(np.float32)
            values[:, at] = effects[at][codes[:size]]
        gains = _gains(values, label[:size], threads)
        # What a feature has left to tell, a variance, falls to a quarter with each halving.
        halvings = [(feature, depth) for feature in gains for depth in range(_FEATURE_BITS)]
        halvings = sorted(halvings, key=lambda pair: -gains[pair[0]] / 4 ** pair[1])[:_KEY_BITS]
        used = sorted({*holed, *(feature for feature, _ in halvings)})
        self._features = np.array(used, np.int64)
        self._starts = np.cumsum([0, *(effects[at].size for at in used)])
        self._effects = np.concatenate([np.zeros(0, np.float32), *(effects[at] for at in used)])
        cuts = [_cuts(values[:, feature]) for feature in used]
        self._cuts = np.array(cuts, np.float32).reshape(-1, _LEVELS - 1)
        self._bits = np.zeros((len(used), _LEVELS + 1), np.uint32)
        """What each level of each feature adds to a key, and then what a hole adds."""
        for place, (feature, depth) in enumerate(reversed(halvings)):
            upper = np.arange(_LEVELS, dtype=np.uint32) >> (_FEATURE_BITS - 1 - depth) & 1
            self._bits[used.index(feature), :_LEVELS] |= upper << place
        for place, feature in enumerate(holed, _KEY_BITS):
            self._bits[used.index(feature), _LEVELS] = 1 << place

    def keys(self, features: F32) -> U32:
        """Return each row's place on the curve. A missing number counts as the lowest."""
        tables = self._features, self._starts, self._effects, self._cuts, self._bits
        return _keys(np.ascontiguousarray(features), *tables)
