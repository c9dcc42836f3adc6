"""Sending pages of rows down a recorded tree."""

import numpy as np

from orchestrator.auditing.independent.pages import MISSING, Cuts, Page
from orchestrator.exact.arrays import F32, I32, I64, U8, Array, Mask
from orchestrator.exact.kernels import inlined, kernel
from orchestrator.model.tree import Tree

_TILE = 512
_LEFT, _FEATURE, _FIRST, _END, _TABLE = range(5)


@inlined
def _child(steps: I32, tables: U8, node: int, code: int) -> int:
    if steps[node, _TABLE] >= 0:
        return int(steps[node, _LEFT] + tables[steps[node, _TABLE] + code])
    return int(steps[node, _LEFT] + ((code < steps[node, _FIRST]) | (code >= steps[node, _END])))


@kernel
def _route_dense(steps: I32, tables: U8, depth: int, codes: Array, rows: int) -> I32:
    nodes = np.zeros(rows, np.int32)
    for first in range(0, rows, _TILE):
        for _ in range(depth):  # level by level, so that no row waits for the one before
            for row in range(np.uint64(first), np.uint64(min(first + _TILE, rows))):
                node = np.uint32(nodes[row])
                code = codes[np.uint64(steps[node, _FEATURE] * rows) + row]
                nodes[row] = _child(steps, tables, node, code)  # type: ignore[arg-type]
    return nodes


@kernel
def _route_sparse(
    steps: I32, tables: U8, levels: I64, codes: Array, starts: I64, positions: I32, rows: int
) -> I32:
    nodes, seen_at = np.zeros(rows, np.int32), np.full(starts.size, -1, np.int32)
    for level in range(levels.size - 2):
        before = nodes.copy()
        for row in range(rows):
            nodes[row] = _child(steps, tables, before[row], MISSING)
        for node in range(levels[level], levels[level + 1]):
            feature = steps[node, _FEATURE]
            if steps[node, _LEFT] != node and seen_at[feature] != level:
                seen_at[feature] = level
                for at in range(starts[feature], starts[feature + 1]):
                    row = positions[at]
                    if steps[before[row], _FEATURE] == feature:
                        nodes[row] = _child(steps, tables, before[row], codes[at])
    return nodes


class Router:
    """A tree on the codes of `cuts`. Its nodes are numbered by their place in `tree.nodes`."""

    def __init__(self, tree: Tree, cuts: Cuts) -> None:
        self.tree, nodes = tree, tree.nodes
        self.is_split = split = tree.left[nodes] >= 0
        before = np.cumsum(split) - split
        self.left: I32 = np.where(split, 2 * before + 1, np.arange(nodes.size)).astype(np.int32)
        """Each split's left child, which the right one follows. A leaf has itself here."""
        self.feature: I32 = np.where(split, tree.feature[nodes], 0).astype(np.int32)
        self.missing_left: Mask = tree.missing_left[nodes]
        self.values: F32 = tree.values[nodes]
        """The leaves' values, as nodes by the tree's outputs."""
        levels = [0, 1]
        while levels[-1] < nodes.size:
            levels.append(2 * int(before[levels[-1]]) + 1)
        self.levels: I64 = np.array(levels, np.int64)
        """The first node of each level, and the number of nodes."""
        self.depth = len(levels) - 2
        self.table_at: I32 = np.full(nodes.size, -1, np.int32)
        """Where a categorical split's entries start in `tables`."""
        self.tables = self._tables(cuts)
        """For each code of each categorical split, 1 if it goes right."""
        # The codes from `first` to before `end` go left, and at a leaf that is all of them.
        first = split & ~self.missing_left
        cut = np.maximum(cuts.encode(tree.threshold[nodes], self.feature), 1)
        self.bins_left: I32 = np.maximum(cut - 2, 0)
        """On the cuts of training, how many of XGBoost's bins lie below each threshold."""
        end = np.where(split, cut, np.iinfo(np.int32).max)
        self._steps = np.stack([self.left, self.feature, first, end, self.table_at], 1, dtype="i4")

    def _tables(self, cuts: Cuts) -> U8:
        tree, tables, size = self.tree, [np.empty(0, np.uint8)], 0
        for at, node in enumerate(tree.nodes.tolist() if tree.categories else ()):
            if node in tree.categories and self.is_split[at]:
                table = np.zeros(cuts.sizes[self.feature[at]], np.uint8)
                table[
                    [code + 1 for code in tree.categories[node] if 0 <= code < table.size - 1]
                ] = 1
                table[MISSING] = not tree.missing_left[node]
                self.table_at[at], size = size, size + table.size
                tables.append(table)
        return np.concatenate(tables)

    def leaves(self, page: Page) -> I32:
        """Return the leaf of each of the page's rows."""
        steps, rows = self._steps, page.rows.stop - page.rows.start
        if page.dense:
            return _route_dense(steps, self.tables, self.depth, page.codes, rows)
        columns = page.codes, page.starts, page.positions
        return _route_sparse(steps, self.tables, self.levels, *columns, rows)
