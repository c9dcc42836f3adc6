"""What is lost when a column's numbers are rounded to float32."""

from dataclasses import dataclass

import numpy as np

from orchestrator.exact.arrays import F64, Mask
from orchestrator.tables.distinct import Distinct

_MOST_BINS = 2**16
_STRAYS = 0.05
"""Up to this share of the rows may merge unremarked, if each has a value of its own."""
_CROWD = 16
"""In a sample, fewer values than this can meet in one float by chance."""


@dataclass(frozen=True)
class Merge:
    low: float
    high: float
    """Two values that become one."""
    bins: int
    """The least `max_bin` with which the bins would have told merged values apart."""


def _is_noise(low: F64, high: F64) -> Mask:
    """Tell which ranges hold one number, computed in several ways, as 0.3 and 0.1 + 0.2 are."""
    size = np.abs(high)
    return (high - low <= np.minimum(1e-11 * size, 1e-3)) & (size < 2**53)


def find_merge(numbers: Distinct, unit: float) -> Merge | None:
    """Look for values that become one float32 when they are stored as multiples of `unit`.

    Bins would have told them apart if some are left unused, or if the rows that lose their value
    to a commoner one would fill a bin.
    """
    order = np.argsort(numbers.values)
    values = numbers.values[order]
    counts = np.ones(len(order), np.int64) if numbers.is_sample else numbers.counts[order]
    _, starts, sizes = np.unique(
        (values / unit).astype(np.float32), return_index=True, return_counts=True
    )
    if len(starts) == len(values):
        return None
    low, high = values[starts], values[starts + sizes - 1]
    commonest = np.maximum.reduceat(counts, starts)
    lost = np.where(_is_noise(low, high), 0, np.add.reduceat(counts, starts) - commonest)
    rows, worst = int(counts.sum()), int(lost.argmax())
    levels = len(starts)
    if numbers.is_sample:
        if 2 * levels > rows:  # the sample misses many floats, but the fewer, the more it repeats
            levels = rows**2 // max(2 * int(lost.sum()), 1)
        crowded = lost[worst] >= _CROWD
    else:
        if lost[commonest == 1].sum() < _STRAYS * rows:
            lost[commonest == 1] = 0
        worst = int(lost.argmax())
        crowded = True
    if not lost[worst]:
        return None
    bins = min(levels + 1, -(-rows // int(lost[worst]))) if crowded else levels + 1
    return Merge(low[worst], high[worst], bins) if bins <= _MOST_BINS else None


def loses_spread(labels: Distinct, unit: float) -> bool:
    """Tell whether rounding moves labels by over a tenth of their standard deviation."""
    values = labels.values[np.isfinite(labels.values)]
    if len(values) < 2 or _is_noise(values.min(keepdims=True), values.max(keepdims=True)):
        return False
    moved = np.abs((values / unit).astype(np.float32) - values / unit).max()
    return bool(moved >= 0.1 * np.std((values - values[0]) / unit))
