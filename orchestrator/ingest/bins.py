"""Bin edges, chosen from a sample that does not depend on where or in what order rows are held."""

import numpy as np

from orchestrator.exact.arrays import F32


def sample_size(features: int) -> int:
    """About how many training rows the edges are chosen from."""
    return min(max(2**24 // features, 2**14), 2**18)


def edges_of(sample: F32, low: float, high: float, max_bin: int) -> list[float]:
    """At most `max_bin` + 1 ascending values from `low` to `high`, the feature's true extremes.

    Each but the last starts a bin. With few distinct values, every one is an edge.
    """
    if not low <= high:
        return []  # the feature is always missing
    present = np.concatenate([sample[~np.isnan(sample)], np.array([low, high], np.float32)])
    values, counts = np.unique(present, return_counts=True)
    if values.size <= max_bin:
        return list(values.tolist())
    # Each bin takes an equal part of the rows that are left, so that a value which fills many
    # bins' worth of rows does not use up those bins.
    reached = np.cumsum(counts[:-1])
    starts = [0]
    for left in range(max_bin, 1, -1):
        before = int(reached[starts[-1] - 1]) if starts[-1] else 0
        wanted = before + -(-(int(reached[-1]) - before) // left)
        # As many distinct values must stay as there are bins to fill.
        starts.append(min(int(np.searchsorted(reached, wanted)) + 1, reached.size - (left - 1)))
    return list(values[[*starts, -1]].tolist())
