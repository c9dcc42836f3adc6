"""The margins of rows that are only scored, by sending their values down each new tree.

XGBoost would hold twice the bytes, and unpack every row again for each round.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from orchestrator.exact.arrays import F32, I32, Array, Mask
from orchestrator.exact.kernels import kernel
from orchestrator.model.forest import Forest, Tree

_TILE = 64


@kernel
def _add_leaves(
    left: I32,
    feature: I32,
    threshold: F32,
    missing_left: Mask,
    subset: I32,
    subsets: Mask,
    values: F32,
    output: int,
    rows: F32,
    margins: F32,
) -> None:
    """Add each row's leaf. At a categorical node, `subsets[subset[node]]` has what goes right."""
    nodes, last_code = np.empty(_TILE, np.uint32), np.float32(subsets.shape[1] - 1)
    for start in range(0, len(rows), _TILE):  # level by level, so that no row waits for another
        tile = rows[start : start + _TILE]
        nodes[:] = 0
        moved = left[0] >= 0
        while moved:
            moved = False
            for row in range(len(tile)):
                node = nodes[row]
                value = tile[row, np.uint32(feature[node])]
                right = value >= threshold[node]
                if len(subsets) > 1:
                    code = value if (value >= 0) & (value < last_code) else last_code
                    right |= subsets[np.uint32(subset[node]), np.uint32(code)]
                right |= np.isnan(value) & ~missing_left[node]
                child = np.uint32(left[node] + np.int32(right))
                nodes[row] = child if left[node] >= 0 else node
                moved |= left[nodes[row]] >= 0
        for column in range(values.shape[1]):
            for row in range(len(tile)):
                margins[start + row, output + column] += values[nodes[row], column]


def leaf_adder(tree: Tree) -> Callable[[F32, F32], None]:
    """Return a function that adds the tree's leaves for some rows to their margins."""
    sets, threshold = tree.categories, tree.threshold.copy()
    subset = np.zeros(len(tree.left), np.int32)
    codes = max((own[-1] + 1 for own in sets.values() if len(own)), default=0)
    subsets = np.zeros((len(sets) + 1, codes + 1), np.bool_)  # the first and the last stay empty
    for at, (node, own) in enumerate(sets.items(), 1):
        subset[node], threshold[node] = at, np.nan
        subsets[at].put(own, True)
    feature = np.where(tree.left < 0, np.int32(0), tree.feature)
    splits = tree.left, feature, threshold, tree.missing_left, subset, subsets
    return partial(_add_leaves, *splits, np.ascontiguousarray(tree.values), tree.output)


class RoutedMargins:
    """One model's margins on blocks of dense rows, with the bits of `RunningMargins`."""

    def __init__(
        self,
        blocks: list[F32],
        start: F32,
        read: Callable[[int, int], Forest],
        spread: Callable[..., Iterator[None]],
    ) -> None:
        """`read` gives a range of the model's rounds, and `spread` is `map` or a pool's."""
        self._blocks, self._read, self._spread = blocks, read, spread
        self._ends = np.cumsum([len(block) for block in blocks], dtype=np.int64).tolist()
        self._margins, self._rounds = start, 0

    def after(self, rounds: int, last: list[Tree] | None = None) -> F32:
        """Return the margins after `rounds`. The trees of the `last` one need not be read again."""
        unread = rounds - 1 if last else rounds
        earlier = self._read(self._rounds, unread).rounds if self._rounds < unread else []
        margins: Array = self._margins.copy()
        for trees in [*earlier, last or []]:
            adders = list(map(leaf_adder, trees))
            list(self._spread(partial(_add_all, adders, margins), self._blocks, self._ends))
        self._margins, self._rounds = margins, rounds
        return margins


def _add_all(adders: list[Callable[[F32, F32], None]], margins: F32, block: F32, end: int) -> None:
    for add in adders:
        add(block, margins[end - len(block) : end])
