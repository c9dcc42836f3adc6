"""The rules by which XGBoost grows a tree, as far as they differ between releases and devices.

They are read from `src/tree/` of each release. The independent check holds a run to those of the
release and device that it records, whichever XGBoost is installed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.compat.xgboost_versions import minor_release

BATCH = 256
"""The most nodes of one level that a CPU splits at a time. A GPU takes a multiple of it."""


class Growth(NamedTuple):
    least_gain: float
    """What a split must gain, even if `gamma` is 0."""
    zeroes_light_nodes: bool
    """Whether a root or a category with a hessian below `min_child_weight` has a weight of 0."""
    clipped_score_omits_alpha: bool
    """Whether the score leaves out the L1 term, under `max_delta_step` or monotone constraints."""
    sorts_by_ratio: bool
    """Whether a partition sorts categories by -G/H, and not by their regularised weights."""
    halves_difference: bool
    """Whether the bound between two monotone branches is l + (r - l) / 2, and not (l + r) / 2."""
    ends_at_empty_batch: bool
    """Whether a tree ends if no node is split in a batch, though those of a deeper level wait."""
    adds_forest_first: bool
    """Whether a round's trees are summed before they are added to a single output's margin."""
    early_vector_leaves: bool
    """Whether vector leaves are as before 3.4: `min_child_weight` refuses no split, a score is the
    weight times the gradient, a leaf is rounded only after `eta`, and categories are one-hot."""
    finite_lowest_threshold: bool
    """Whether the threshold below all of a feature's values is a number, and not minus infinity."""
    interleaves_children: bool
    """Whether a vector leaf's score is added up in an order that depends on which child is left."""
    gpu: bool
    early_gpu: bool
    """Whether it is a GPU before 3.5. That tries no threshold above a feature's values, and it lets
    a feature into a branch if it shares an interaction constraint with any feature above, and not
    only with all of them. It promises no order of features, nor of a sum's two terms."""

    @classmethod
    def of(cls, version: str, device: str) -> "Growth":
        release, gpu = minor_release(version), device == "cuda"
        return cls(
            least_gain=1e-6 if release < (3, 5) else 0.0,
            zeroes_light_nodes=release < (3, 4),
            clipped_score_omits_alpha=release < (3, 4),
            sorts_by_ratio=release >= (3, 5),
            halves_difference=release >= (3, 5),
            ends_at_empty_batch=release < (3, 5),
            adds_forest_first=gpu and release < (3, 5),
            early_vector_leaves=release < (3, 4),
            finite_lowest_threshold=release < (3, 3),
            interleaves_children=release == (3, 4),
            gpu=gpu,
            early_gpu=gpu and release < (3, 5),
        )

    def mirrors(self, vectors: bool) -> bool:
        """Tell whether a split gains the same to the last bit if its children change places."""
        return not (self.early_gpu or (vectors and self.interleaves_children))

    def outer_thresholds(
        self, lowest: NDArray[np.float32], highest: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Return the thresholds that lie below and above all values, for features with such ranges.

        There are two above: before 3.3, the compiler chooses the precision of that sum.
        """
        step, wide = np.float32(1e-5), highest.astype(np.float64)
        with np.errstate(over="ignore"):
            below = lowest - np.abs(lowest) - step
            above = highest + (np.abs(highest) + step)
            if self.finite_lowest_threshold:
                return np.array([below, above, wide + (np.abs(wide) + step)], np.float32)
        return np.array([np.full_like(below, -np.inf), above], np.float32)


def as_parsed(setting: float) -> float:
    """Return the float32 that XGBoost makes of a parameter, which is not always the nearest one.

    It is given the number as text, and rounds the whole part, the fraction and the scale apart.
    """
    digits, _, exponent = str(float(setting)).partition("e")
    whole, _, fraction = digits.partition(".")
    fraction = fraction[:19]
    value = np.float32(int(whole)) + np.float32(float(int(fraction or 0)) / 10.0 ** len(fraction))
    power, scale = int(exponent or 0), np.float32(1)
    with np.errstate(over="ignore"):
        for factor in [1e8] * (abs(power) // 8) + [10.0] * (abs(power) % 8):
            scale *= np.float32(factor)
        return float(value / scale if power < 0 else value * scale)


def draw_weights(weights: Sequence[float], keyed: bool) -> NDArray[np.float64]:
    """Return the weights that XGBoost draws columns by. It takes none as less than 1e-6.

    Under a `keyed` draw, we apply that limit to their shares of the largest.
    """
    return np.asarray(np.maximum(np.array(weights) / (max(weights) if keyed else 1), 1e-6))


def drawn(share: float, columns: int) -> int:
    """Return how many of `columns` XGBoost draws for a `colsample_` parameter."""
    return max(int(np.float32(as_parsed(share)) * np.float32(columns)), 1)
