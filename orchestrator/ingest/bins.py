"""Bin edges, chosen from a sample that does not depend on where or in what order rows are held."""

import numpy as np

from orchestrator.exact.arrays import F32, I32, I64
from orchestrator.exact.kernels import kernel


def sample_size(cells: int) -> int:
    """Return about how many training rows to choose the edges from, given the cells in a row."""
    return min(max(2**24 // cells, 2**14), 2**18)


@kernel
def extremes(rows: F32) -> tuple[F32, F32]:
    """Return each column's lowest and highest value, or inf and -inf if it has none."""
    low = np.full(rows.shape[1], np.inf, np.float32)
    high = np.full(rows.shape[1], -np.inf, np.float32)
    for row in range(rows.shape[0]):
        for at in range(rows.shape[1]):
            low[at] = rows[row, at] if rows[row, at] < low[at] else low[at]
            high[at] = rows[row, at] if rows[row, at] > high[at] else high[at]
    return low, high


@kernel
def sparse_extremes(indices: I32, values: F32, width: int) -> tuple[F32, F32]:
    """Return what `extremes` does, for the entries of a sparse matrix."""
    low = np.full(width, np.inf, np.float32)
    high = np.full(width, -np.inf, np.float32)
    for at in range(values.size):
        low[indices[at]] = min(low[indices[at]], values[at])
        high[indices[at]] = max(high[indices[at]], values[at])
    return low, high


def edges_of(sample: F32, low: float, high: float, max_bin: int) -> F32:
    """Return at most `max_bin` + 1 ascending edges, from the feature's true `low` to `high`.

    Each but the last starts a bin. With few distinct values, every one is an edge.
    """
    if not low <= high:
        return np.empty(0, np.float32)  # the feature is always missing
    ordered = np.concatenate([sample, np.array([low, high], np.float32)])
    ordered.sort()
    return _edges_of_sorted(ordered, max_bin)


@kernel
def _edges_of_sorted(ordered: F32, max_bin: int) -> F32:
    """Return the edges of ascending values, which end with any that are missing."""
    firsts, distinct = np.zeros(ordered.size, np.int64), 1
    for at in range(1, ordered.size):
        if ordered[at] > ordered[at - 1]:
            firsts[distinct] = at
            distinct += 1
    if distinct <= max_bin:
        return ordered[firsts[:distinct]]
    return ordered[firsts[bin_starts(firsts[1:distinct], max_bin)]]


@kernel
def bin_starts(reached: I64, bins: int) -> I64:
    """Return where bins start in cumulative counts, each taking an equal part of the rows left.

    A value that fills many bins' worth of rows therefore does not use up those bins.
    """
    starts = np.zeros(bins + 1, np.int64)
    for done in range(1, bins):
        left = bins - done + 1
        before = reached[starts[done - 1] - 1] if done > 1 else 0
        wanted = before + (reached[-1] - before + left - 1) // left
        # As many distinct values must stay as there are bins to fill.
        starts[done] = min(np.searchsorted(reached, wanted) + 1, reached.size - (left - 1))
    starts[bins] = reached.size
    return starts
