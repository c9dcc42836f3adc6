"""A rank's features as bin codes, in pages that are stored column by column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np
import scipy.sparse

from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.exact.arrays import F32, I32, I64, Array, Mask, Matrix, flat
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.model.tree import Tree
from orchestrator.records.schema import Bins

MISSING = 0
"""The code of a missing value."""
_RUN = 1024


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
        counts, words = (np.array(list(map(len, each)), np.int64) for each in (cuts, categories))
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
        found: list[set[float]] = [set() for _ in categories]
        for tree in trees:
            splits = (tree.left >= 0) & ~np.isnan(tree.threshold)
            pairs = tree.feature[splits].tolist(), tree.threshold[splits].tolist()
            for feature, threshold in zip(*pairs, strict=True):
                found[feature].add(threshold)
        return cls([np.array(sorted(values), np.float32) for values in found], categories)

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
        if (held := held + block.features.size) >= cells:
            yield Rows.join(page)
            page, held = [], 0
    if page:
        yield Rows.join(page)
