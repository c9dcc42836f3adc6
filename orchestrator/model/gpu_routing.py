"""Dense rows that stay on a GPU, and are sent down each new tree there, as in `routing.py`.

Training rows are held as bin numbers, in one or two bytes. A number stands for the value at which
its bin starts, which no split at an edge can tell from the row's own.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from orchestrator.exact.arrays import F32, F64, Array
from orchestrator.exact.gpu.device import DeviceArray, Gpu
from orchestrator.model.forest import Tree
from orchestrator.model.routing import tables_of

_BLOCK_CELLS = 2**24
"""XGBoost is given about this many values at a time."""
_CELLS: dict[type, str] = {
    np.uint8: "unsigned char",
    np.uint16: "unsigned short",
    np.float32: "float",
}

_COMMON = """
// `lows` has, from each feature's place in `starts`, where its bins start, and then NaN.
__device__ inline float value_of(float cell, const float* lows) { return cell; }
__device__ inline float value_of(int cell, const float* lows) { return lows[cell]; }

enum { FEATURE, THRESHOLD, SUBSET, LEFT, MISSING, FIELDS };

__device__ inline long long leaf_of(const CELL* row, const float* lows, const long long* starts,
    const unsigned* nodes, const unsigned char* subsets, long long codes) {
  for (long long at = 0;;) {
    const unsigned* node = nodes + at * FIELDS;
    if (node[LEFT] == at) return at;
    double value = widen(value_of(row[node[FEATURE]], lows + starts[node[FEATURE]]));
    at = node[LEFT];
    if (value != value) {
      at = node[MISSING];
    } else if (!node[SUBSET]) {
      at += value >= widen(__int_as_float(node[THRESHOLD]));
    } else if (value >= 0 && value < codes) {
      long long bit = node[SUBSET] + (long long)value;
      at += subsets[bit >> 3] >> (bit & 7) & 1;
    }
  }
}
"""
_ROWS = "long long rows, long long width, CELL* cells, const float* lows, const long long* starts"
_TREE = """const unsigned* nodes, const unsigned char* subsets, long long codes,
    const float* leaves, long long output, long long size"""

_BIN = f"""
KERNEL({_ROWS}, const float* values) {{
  EACH(at, rows * width) {{
    long long first = starts[at % width], missing = starts[at % width + 1] - 1;
    long long low = first, high = missing;
    double value = widen(values[at]);
    while (high - low > 1) {{
      long long middle = (low + high) / 2;
      if (widen(lows[middle]) <= value) low = middle; else high = middle;
    }}
    cells[at] = (value != value ? missing : low) - first;
  }}
}}
"""
_VALUES = f"""
KERNEL({_ROWS}, float* values) {{
  EACH(at, rows * width) values[at] = value_of(cells[at], lows + starts[at % width]);
}}
"""
_ADD_LEAVES = f"""
KERNEL({_ROWS}, {_TREE}, long long outputs, const float* before, float* after) {{
  EACH(row, rows) {{
    long long leaf = leaf_of(cells + row * width, lows, starts, nodes, subsets, codes);
    if (before != after)
      for (long long at = row * outputs; at < (row + 1) * outputs; at++) after[at] = before[at];
    float* margins = after + row * outputs + output;
    for (long long at = 0; at < size; at++)
      margins[at] = narrow(widen(margins[at]) + widen(leaves[leaf * size + at]));
  }}
}}
"""
_SUM_BY_LEAF = f"""
KERNEL({_ROWS}, {_TREE}, const float* terms, const double* steps, long long* totals) {{
  EACH(row, rows) {{
    long long leaf = leaf_of(cells + row * width, lows, starts, nodes, subsets, codes);
    for (long long at = 0; at < size; at++) {{
      double term = widen(terms[(output + at) * rows + row]);
      add(totals + leaf * size + at, (long long)(term / steps[at]));
    }}
  }}
}}
"""
_TAKE = """
KERNEL(long long rows, long long width, const long long* places, const float* from, float* to) {
  EACH(at, rows * width) to[at] = from[places[at / width] * width + at % width];
}
"""


class GpuTree(NamedTuple):
    """A tree as the kernels take it. See `tables_of`."""

    nodes: DeviceArray
    subsets: DeviceArray
    """A bit for each code."""
    codes: int
    leaves: DeviceArray
    output: int
    size: int
    """The number of values in a leaf."""

    @classmethod
    def of(cls, gpu: Gpu, tree: Tree) -> "GpuTree":
        nodes, subsets = tables_of(tree)
        bits = gpu.to_device(np.packbits(subsets, bitorder="little"))
        leaves, size = gpu.to_device(tree.values), tree.values.shape[1]
        return cls(gpu.to_device(nodes), bits, subsets.shape[1], leaves, int(tree.output), size)


def cell_type(bins: int) -> type[np.generic]:
    """Return the smallest type for so many bin numbers. With more, the values are held."""
    if bins <= 2**16:
        return np.uint8 if bins <= 2**8 else np.uint16
    return np.float32


class GpuRows:
    """Rows by features on a GPU, which are added a block at a time."""

    def __init__(
        self,
        gpu: Gpu,
        shape: tuple[int, int],
        cell: type = np.float32,
        lows: Sequence[Iterable[float]] = (),
    ) -> None:
        """For a `cell` of bin numbers, `lows` has where each bin of each feature starts."""
        self.gpu, self._added = gpu, 0
        self._cells, self._cell = gpu.empty(shape, cell), _CELLS[cell]
        tables = [[*own, np.nan] for own in lows or [()] * shape[1]]
        self._lows = gpu.to_device(np.fromiter(chain(*tables), np.float32))
        self._starts = gpu.to_device(np.cumsum([0, *map(len, tables)], dtype=np.int64))

    def _run(self, kernel: str, cells: DeviceArray, items: int, *arguments: Any) -> None:
        source = (_COMMON + kernel).replace("CELL", self._cell)
        self.gpu.run(source, items, *cells.shape, cells, self._lows, self._starts, *arguments)

    def add(self, features: F32) -> None:
        cells = self._cells[self._added : self._added + len(features)]
        self._added += len(features)
        if cells.dtype == np.float32:
            self.gpu.put(cells, features)
        else:
            self._run(_BIN, cells, cells.size, self.gpu.to_device(features))

    def __iter__(self) -> Iterator[Any]:
        """Yield the rows as float32 blocks, from which XGBoost builds its matrix on the GPU."""
        rows, width = self._cells.shape
        step = max(_BLOCK_CELLS // width, 1)
        for start in range(0, rows, step):
            cells = self._cells[start : start + step]
            values = self.gpu.empty(cells.shape, np.float32)
            self._run(_VALUES, cells, cells.size, values)
            yield self.gpu.for_xgboost(values)

    def with_leaves(
        self, margins: DeviceArray, rounds: Iterable[Iterable[Tree | GpuTree]]
    ) -> DeviceArray:
        """Return the margins with each tree's leaves added in turn, and leave those given alone."""
        after = self.gpu.empty(margins.shape, np.float32)
        rows, outputs = margins.shape
        for tree in chain.from_iterable(rounds):
            tables = tree if isinstance(tree, GpuTree) else GpuTree.of(self.gpu, tree)
            self._run(_ADD_LEAVES, self._cells, rows, *tables, outputs, margins, after)
            margins = after
        return margins

    def sums_by_leaf(self, tree: Tree, terms: DeviceArray, steps: F64) -> F64:
        """Return the exact sums of the tree's columns of `terms`, as nodes by outputs.

        `terms` is rows by outputs, in F order. Each output's are on a grid with its own step.
        """
        gpu, steps = self.gpu, steps[tree.outputs]
        totals = gpu.zeros(tree.values.shape, np.int64)
        arguments = *GpuTree.of(gpu, tree), terms.T, gpu.to_device(steps), totals
        self._run(_SUM_BY_LEAF, self._cells, len(self._cells), *arguments)
        return gpu.to_host(totals) * steps

    def fetch(self, margins: DeviceArray, places: Array) -> F32:
        """Return the margins of a few rows."""
        taken = self.gpu.empty((len(places), margins.shape[1]), np.float32)
        there = self.gpu.to_device(places.astype(np.int64))
        self.gpu.run(_TAKE, taken.size, *taken.shape, there, margins, taken)
        return self.gpu.to_host(taken)
