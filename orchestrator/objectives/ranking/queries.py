"""Some whole queries: where each starts, the order of its rows by a score, and its DCG."""

import math

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, I32, I64, Allreduce, Array, flat
from orchestrator.exact.functions import log
from orchestrator.exact.kernels import inlined, kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import once

LOG_2 = float.fromhex("0x1.62e42fefa39efp-1")
_SHORT = 256
"""Up to this many rows, comparing every two of them is quicker than sorting."""
_ROW = 2**32 - 1


def query_starts(rows: Rows) -> I64:
    """Return the row at which each query starts, and then the number of rows."""
    assert rows.group is not None
    changes = np.flatnonzero(rows.group[1:] != rows.group[:-1]) + 1
    return np.concatenate([[0], changes, [len(rows)]]) if len(rows) else np.zeros(1, np.int64)


def query_weights(rows: Rows, starts: I64) -> F64:
    """Return each query's weight, which all of its rows have."""
    if rows.weight is None:
        return np.ones(len(starts) - 1)
    return rows.weight[starts[:-1]].astype(np.float64)


def mean_over_queries(values: F64, weights: F64, allreduce: Allreduce) -> float:
    """Return the weighted mean over all ranks' queries, leaving out those whose value is NaN."""
    counted = ~np.isnan(values) & (weights > 0)
    total, weight = sums.totals([values[counted] * weights[counted], weights[counted]], allreduce)
    return total / weight if weight else math.nan


@kernel
def _sort_keys(bits: I32) -> I64:
    """Return distinct integers that ascend as the float32 scores fall, and then with the row."""
    keys = np.empty(bits.size, np.int64)
    for row in range(bits.size):
        size = np.int64(bits[row]) & (2**31 - 1)
        keys[row] = (size if bits[row] < 0 else -size) << 32 | row
    return keys


@kernel
def _order_short_queries(keys: I64, starts: I64) -> I32:
    order = np.empty(keys.size, np.int32)
    for query in range(starts.size - 1):
        first = starts[query]
        query_keys = keys[first : starts[query + 1]]
        for row in range(query_keys.size if query_keys.size <= _SHORT else 0):
            key, ahead = query_keys[row], 0
            for other in range(query_keys.size):
                ahead += query_keys[other] < key
            order[first + ahead] = first + row
    return order


@inlined
def next_tie(score: F32, gain: F64, order: I32, first: int, stop: int) -> tuple[int, float]:
    """Return where the run of equal scores from the place `first` ends, and its total gain."""
    end, total = first + 1, gain[order[first]]
    while end < stop and score[order[end]] == score[order[first]]:
        end, total = end + 1, total + gain[order[end]]
    return end, total


@kernel
def discounted(score: F32, gain: F64, order: I32, starts: I64, discounts: F64) -> F64:
    """Return each query's sum of gains times the discounts of its first ranks. Ties share gains."""
    out = np.zeros(starts.size - 1)
    for query in range(out.size):
        first, stop = starts[query], starts[query + 1]
        tie, last = first, min(stop, first + discounts.size)
        while tie < last:
            end, total = next_tie(score, gain, order, tie, stop)
            for place in range(tie, min(end, last)):
                out[query] += total / (end - tie) * discounts[place - first]
            tie = end
    return out


class Queries:
    """A run of whole queries. It holds only what does not change from round to round."""

    def __init__(self, rows: Rows, *, exponential: bool = False) -> None:
        self.rows, self._exponential = rows, exponential
        self.starts = query_starts(rows)
        self.sizes = np.diff(self.starts)
        self.longest = int(self.sizes.max(initial=0))
        self._long = np.flatnonzero(self.sizes > _SHORT).tolist()

    def ordered_by(self, scores: Array) -> I32:
        """Return each query's rows from the highest score down. Ties go by the rows' keys."""
        keys = _sort_keys(flat(scores, np.float32).view(np.int32))
        order = _order_short_queries(keys, self.starts)
        for query in self._long:
            rows = slice(self.starts[query], self.starts[query + 1])
            order[rows] = np.sort(keys[rows]) & _ROW
        return order

    @once
    def by_label(self) -> I32:
        """The best order."""
        return self.ordered_by(self.rows.label)

    @once
    def gain(self) -> F64:
        """Each row's label, or if the gain is exponential, two to that power less one."""
        label = self.rows.label
        if self._exponential:
            return ((1 << label.astype(np.int64)) - 1).astype(np.float64)
        return label.astype(np.float64)

    @once
    def total_gain(self) -> F64:
        """Each query's sum of gains, which is exact if they are whole numbers."""
        totals: F64 = np.add.reduceat(self.gain, self.starts[:-1])
        return totals

    @once
    def discounts(self) -> F64:
        """How much a gain counts at each rank, from the first."""
        return LOG_2 / log(np.arange(self.longest) + 2.0)

    @once
    def ranks(self) -> I32:
        """The rank, counted from 0, of each place in an order."""
        return (np.arange(len(self.rows)) - self.spread(self.starts[:-1])).astype(np.int32)

    @once
    def label_counts(self) -> tuple[I32, I32]:
        """For each row, how many of its query have a higher label, and how many the same."""
        label = self.rows.label[self.by_label]
        firsts = np.flatnonzero(np.r_[True, label[1:] != label[:-1]] | (self.ranks == 0))
        sizes = np.diff(firsts, append=len(label))
        better, alike = np.empty((2, len(label)), np.int32)
        better[self.by_label] = np.repeat(self.ranks[firsts], sizes)
        alike[self.by_label] = np.repeat(sizes, sizes)
        return better, alike

    def spread(self, values: Array) -> Array:
        """Return each query's value once for each of its rows."""
        return np.repeat(values, self.sizes)

    def dcg(self, score: F32, order: I32, top: int) -> F64:
        """Return each query's discounted cumulative gain over the `top` rows by `score`."""
        return discounted(score, self.gain, order, self.starts, self.discounts[:top])

    def best_dcg(self, top: int) -> F64:
        return self.dcg(flat(self.rows.label, np.float32), self.by_label, top)
