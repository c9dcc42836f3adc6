"""A rank's features as bin codes, in pages stored column by column, and their way down a tree."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np
import scipy.sparse

from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.exact.arrays import F32, I32, I64, U8, Array, Mask, Matrix, flat
from orchestrator.exact.kernels import inlined, kernel
from orchestrator.ingest.shards import Rows
from orchestrator.model.forest import Tree
from orchestrator.records.schema import Bins

MISSING = 0
"""The code of a missing value."""
_RUN = 1024
_TILE = 512
_LEFT, _FEATURE, _FIRST, _END, _TABLE = range(5)


@kernel
def _encode(
    values: F32, features: I32, cuts: F32, starts: I64, sizes: I64, is_category: Mask
) -> I32:
    codes = np.zeros(values.size, np.int32)
    first = 0
    while first < values.size:  # a run of one feature's values at a time, short enough to be cached
        feature, stop = features[first], first + 1
        while stop < min(first + _RUN, values.size) and features[stop] == feature:
            stop += 1
        run, out, size = values[first:stop], codes[first:stop], sizes[feature]
        first = stop
        if is_category[feature]:
            for at in range(run.size):
                out[at] = int(run[at]) + 1 if 0 <= run[at] < size - 1 else MISSING
            continue
        # One step of all the binary searches at a time, so that none waits for its last step.
        count = size - 2
        while count:
            half = (count + 1) // 2
            probes = cuts[starts[feature] + half - 1 :]
            for at in range(run.size):
                out[at] += half * (probes[np.uint32(out[at])] <= run[at])
            count -= half
        for at in range(run.size):
            out[at] = out[at] + 1 if run[at] == run[at] else MISSING
    return codes


class Cuts:
    """The codes of each feature. They count from 1, by category or by the cuts up to a value."""

    def __init__(self, cuts: Sequence[F32], categories: Sequence[Sequence[str]]) -> None:
        self._values = np.concatenate([*cuts, [np.nan]], dtype=np.float32)  # so it is never empty
        counts, words = (np.array(list(map(len, of)), np.int64) for of in (cuts, categories))
        self._starts = np.cumsum(counts) - counts
        self.is_category: Mask = words > 0
        self.sizes: I64 = np.where(self.is_category, words + 1, counts + 2)
        """How many codes each feature has, with that of missing values."""
        self.dtype = np.uint16 if self.sizes.max() <= 2**16 else np.uint32

    @classmethod
    def of_bins(cls, bins: Bins, max_bin: int) -> "Cuts":
        """Return the cuts of training. A number's first and last codes are outside of its range."""
        with np.errstate(over="ignore"):
            cuts = [
                np.append(edges[:max_bin], np.nextafter(edges[-1:], np.float32("inf")))
                for edges in (np.asarray(edges, np.float32) for edges in bins.edges)
            ]
        return cls(cuts, bins.categories)

    @classmethod
    def of_trees(cls, trees: Iterable[Tree], categories: Sequence[Sequence[str]]) -> "Cuts":
        """Return cuts at the trees' thresholds, by which any value goes where the trees send it."""
        thresholds: list[set[float]] = [set() for _ in categories]
        for tree in trees:
            splits = (tree.left >= 0) & ~np.isnan(tree.threshold)
            pairs = tree.feature[splits].tolist(), tree.threshold[splits].tolist()
            for feature, threshold in zip(*pairs, strict=True):
                thresholds[feature].add(threshold)
        return cls([np.array(sorted(values), np.float32) for values in thresholds], categories)

    def encode(self, values: F32, features: Array) -> I32:
        """Return the code of each value, given the feature that each belongs to."""
        arrays = flat(values, np.float32), flat(features, np.int32)
        return _encode(*arrays, self._values, self._starts, self.sizes, self.is_category)

    def is_edge(self, thresholds: F32, features: I32, growth: Growth) -> Mask:
        """Tell which thresholds XGBoost has to choose from, if these are the cuts of training."""
        codes, sizes = self.encode(thresholds, features), self.sizes[features]
        values, first = self._values, self._starts[features]
        with np.errstate(under="ignore"):
            highest = np.nextafter(values.take(first + sizes - 3, mode="clip"), np.float32("-inf"))
        outer = growth.outer_thresholds(values[first], highest)
        inner = values.take(first + codes - 2, mode="clip")
        is_inner = (codes > 2) & (codes < sizes - 1) & (inner == thresholds)
        return np.asarray(is_inner | (outer == thresholds).any(axis=0))


@dataclass(frozen=True)
class Page:
    rows: slice
    """The page's place among the rank's rows."""
    codes: Array
    """The codes of one feature after another."""
    starts: I64
    """Where the codes of each feature start, and where the last end."""
    positions: I32
    """In a sparse page, the row of each code. A dense page has a code for each row, and none."""
    dense: bool

    @classmethod
    def of(cls, features: Matrix, cuts: Cuts, first: int) -> "Page":
        count, width = features.shape
        rows = slice(first, first + count)
        if isinstance(features, np.ndarray):
            codes = cuts.encode(features.T, np.arange(width, dtype=np.int32).repeat(count))
            starts = np.arange(width + 1) * count
            return cls(rows, codes.astype(cuts.dtype), starts, np.empty(0, np.int32), True)
        columns = scipy.sparse.csc_matrix(features)
        starts = columns.indptr.astype(np.int64)
        codes = cuts.encode(columns.data, np.arange(width).repeat(np.diff(starts)))
        return cls(rows, codes.astype(cuts.dtype), starts, flat(columns.indices, np.int32), False)

    def on_disk(self, folder: str) -> "Page":
        codes, positions = _mapped(self.codes, folder), _mapped(self.positions, folder)
        return Page(self.rows, codes, self.starts, positions, self.dense)


def _mapped(array: Array, folder: str) -> Array:
    if not array.size:
        return array
    with TemporaryFile(dir=folder) as file:  # it has no name, and lasts as long as the map
        file.write(array.data)
        file.flush()
        return np.asarray(np.memmap(file, array.dtype, "r+"))


def paged(blocks: Iterable[Rows], cells: int) -> Iterator[Rows]:
    """Join blocks of rows until each has at least `cells` values."""
    page: list[Rows] = []
    held = 0
    for block in blocks:
        page.append(block)
        held += block.features.size
        if held >= cells:
            yield Rows.join(page)
            page, held = [], 0
    if page:
        yield Rows.join(page)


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
                right = np.asarray(tree.categories[node])
                table[right[(right >= 0) & (right < table.size - 1)] + 1] = 1
                table[MISSING] = not tree.missing_left[node]
                self.table_at[at] = size
                size += table.size
                tables.append(table)
        return np.concatenate(tables)

    def leaves(self, page: Page) -> I32:
        """Return the leaf of each of the page's rows."""
        steps, rows = self._steps, page.rows.stop - page.rows.start
        if page.dense:
            return _route_dense(steps, self.tables, self.depth, page.codes, rows)
        columns = page.codes, page.starts, page.positions
        return _route_sparse(steps, self.tables, self.levels, *columns, rows)
