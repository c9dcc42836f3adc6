"""The margins of rows that are only scored, by sending their values down each new tree.

XGBoost would hold twice the bytes, and unpack every row again for each round.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from orchestrator.exact.arrays import F32, U8, U32
from orchestrator.exact.kernels import can_run, kernel
from orchestrator.model.forest import Forest, Tree

_TILE, _PIECE_ROWS = 64, 2**13
_SUBSET_BYTES = 2**26
"""A model whose sets of categories would take more than this as tables is left to XGBoost."""
_FEATURE, _THRESHOLD, _SUBSET, _LEFT, _MISSING, _FIELDS = np.arange(6, dtype=np.uint64)
"""The places of a node's words. A missing value's child directly follows the left one."""


@kernel
def _add_leaves(nodes: U32, subsets: U8, values: F32, output: int, rows: F32, margins: F32) -> None:
    """Add each row's leaf. At a categorical node, its row of `subsets` has what goes right."""
    places, thresholds = np.empty(_TILE, np.uint32), nodes.view(np.float32)
    last_code, members = np.float32(subsets.shape[1] - 1).view(np.uint32), subsets.ravel()
    has_subsets, width = len(subsets) > 1, np.uint64(rows.shape[1])
    for start in range(0, len(rows), _TILE):  # level by level, so that no row waits for another
        size, tile = min(_TILE, len(rows) - start), rows[start : start + _TILE].ravel()
        places[:] = 0
        arrived = 0
        while arrived < size:
            for row in range(size):  # with no branch, since none could be foreseen
                node = places[row] * _FIELDS
                value = tile[np.uint64(row) * width + nodes[node + _FEATURE]]
                child = nodes[node + _LEFT + np.uint64(value != value)]
                child += np.uint32(value >= thresholds[node + _THRESHOLD])
                if has_subsets:  # by their bits, NaN and negative numbers are past all codes
                    code = np.uint32(min(np.float32(value).view(np.uint32), last_code))
                    child += members[nodes[node + _SUBSET] + np.uint32(code.view(np.float32))]
                places[row] = child
            while arrived < size and nodes[places[arrived] * _FIELDS + _LEFT] == places[arrived]:
                arrived += 1
        for column in range(values.shape[1]):
            for row in range(size):
                margins[start + row, output + column] += values[places[row], column]


def tables_of(tree: Tree) -> tuple[U32, U8]:
    """Return the words of the nodes, and for each categorical one the codes that go right."""
    sets, is_split = tree.categories, tree.left >= 0
    nodes = np.zeros((len(is_split), int(_FIELDS)), np.uint32)
    feature, threshold, subset, left, missing = nodes.T
    feature[:] = np.where(is_split, tree.feature, 0)
    threshold = threshold.view(np.float32)
    threshold[:] = np.where(is_split, tree.threshold, np.nan)
    left[:] = np.where(is_split, tree.left, np.arange(len(nodes)))  # a leaf leads to itself
    missing[:] = np.where(is_split & ~tree.missing_left, left + 1, left)
    codes = max((int(own[-1]) + 1 for own in sets.values() if len(own)), default=0)
    subsets = np.zeros((len(sets) + 1, codes + 1), np.uint8)  # the first and the last stay empty
    for at, (node, own) in enumerate(sets.items(), 1):
        subset[node], threshold[node] = at * (codes + 1), np.nan
        subsets[at].put(own, 1)
    return nodes.ravel(), subsets


def leaf_adder(tree: Tree) -> Callable[[F32, F32], None]:
    """Return a function that adds the tree's leaves for some rows to their margins."""
    return partial(_add_leaves, *tables_of(tree), np.ascontiguousarray(tree.values), tree.output)


def adders_of(forest: Forest) -> list[Callable[[F32, F32], None]] | None:
    """Return the trees to route rows down, which XGBoost is slow at if it meets categories."""
    trees = [tree for trees in forest.rounds for tree in trees]
    cells = sum(
        len(tree.categories) * max(int(own[-1]) for own in tree.categories.values())
        for tree in trees
        if tree.categories
    )
    suits = not forest.weights and cells <= _SUBSET_BYTES and can_run(_add_leaves)
    return list(map(leaf_adder, trees)) if suits else None


def routed(adders: list[Callable[[F32, F32], None]], rows: F32, margins: F32, threads: int) -> F32:
    """Add all trees' leaves to `margins`, for as many rows at a time as stay in a core's cache."""
    rows = np.require(rows, np.float32, ["C", "W"])
    starts = range(0, len(rows), _PIECE_ROWS)
    pieces = [rows[start : start + _PIECE_ROWS] for start in starts]
    ends = [start + len(piece) for start, piece in zip(starts, pieces, strict=True)]
    with ThreadPoolExecutor(threads) as pool:  # it starts none until it is used
        spread = pool.map if min(threads, len(pieces)) > 1 else map
        list(spread(partial(_add_all, adders, margins), pieces, ends))
    return margins


def with_leaves(
    blocks: list[F32], spread: Callable[..., Iterator[None]], margins: F32, rounds: list[list[Tree]]
) -> F32:
    """Return new margins, with each tree's leaves added in turn. `spread` is `map` or a pool's."""
    margins, ends = margins.copy(), list(accumulate(map(len, blocks)))
    for trees in rounds:
        list(spread(partial(_add_all, list(map(leaf_adder, trees)), margins), blocks, ends))
    return margins


class RoutedMargins:
    """One model's margins on dense rows, on either device, with the bits of `RunningMargins`."""

    def __init__(
        self,
        with_leaves: Callable[[Any, list[list[Tree]]], Any],
        start: Any,
        read: Callable[[int, int], Forest],
    ) -> None:
        """`read` gives a range of the model's rounds."""
        self._with_leaves, self._read = with_leaves, read
        self._margins, self._rounds = start, 0

    def after(self, rounds: int, last: list[Tree] | None = None) -> Any:
        """Return the margins after `rounds`. The trees of the `last` one need not be read again."""
        unread = rounds - 1 if last else rounds
        earlier = self._read(self._rounds, unread).rounds if self._rounds < unread else []
        self._margins = self._with_leaves(self._margins, [*earlier, last or []])
        self._rounds = rounds
        return self._margins


def _add_all(adders: list[Callable[[F32, F32], None]], margins: F32, block: F32, end: int) -> None:
    for add in adders:
        add(block, margins[end - len(block) : end])
