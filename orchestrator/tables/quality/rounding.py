"""What is lost when a column's numbers are rounded to float32."""

from dataclasses import dataclass

import numpy as np

from orchestrator.exact.arrays import F64, I64, Mask
from orchestrator.tables.values.distinct import Common, Distinct

_MOST_BINS = 2**16
_STRAYS = 0.05
"""Up to this share of the rows may meet in one float by chance."""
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


class _Floats:
    """The floats that values are stored as, with the rows that lose their value to a commoner."""

    def __init__(self, values: F64, counts: I64, unit: float) -> None:
        order = np.argsort(values)
        values, counts = values[order], counts[order]
        _, starts, sizes = np.unique(
            (values / unit).astype(np.float32), return_index=True, return_counts=True
        )
        self.low, self.high = values[starts], values[starts + sizes - 1]
        self.commonest = np.maximum.reduceat(counts, starts)
        self.lost = np.add.reduceat(counts, starts) - self.commonest
        self.lost[_is_noise(self.low, self.high)] = 0

    def excuse_strays(self, rows: int, any_value: bool) -> None:
        """Overlook a few single rows, or a few rows of `any_value`."""
        strays = (self.commonest == 1) | any_value
        if self.lost[strays].sum() <= _STRAYS * rows:
            self.lost[strays] = 0

    def worst(self, rows: int, levels: int, least: float = 1) -> Merge | None:
        """Return the largest loss, if bins could tell its values apart.

        They could if they outnumber the `levels`, or if the rows, `least` or more, fill one.
        """
        at = int(self.lost.argmax())
        lost, bins = int(self.lost[at]), levels + 1
        if lost >= least:
            bins = min(bins, -(-rows // lost))
        return Merge(self.low[at], self.high[at], bins) if lost and bins <= _MOST_BINS else None


def find_merge(numbers: Distinct, unit: float, whole: bool) -> Merge | None:
    """Look for values that become one float32 when they are stored as multiples of `unit`.

    Among many fractions, such as the coordinates of addresses, repeated ones also meet by chance.
    """
    if not numbers.is_sample:
        floats = _Floats(numbers.values, numbers.counts, unit)
        floats.excuse_strays(numbers.rows, not whole and len(numbers) * _STRAYS >= 1)
        return floats.worst(numbers.rows, len(floats.lost))
    floats = _Floats(numbers.values, np.ones(len(numbers), np.int64), unit)
    levels = len(floats.lost)
    if 2 * levels > len(numbers):  # it misses many floats, but the fewer, the more it repeats
        levels = len(numbers) ** 2 // max(2 * int(floats.lost.sum()), 1)
    return floats.worst(len(numbers), levels, _CROWD)


def find_common_merge(common: Common, rows: int, unit: float, whole: bool) -> Merge | None:
    """Look for such values among the common ones, in a column of very many."""
    if not len(common.values):
        return None
    floats = _Floats(common.values, common.counts, unit)
    floats.excuse_strays(rows, not whole)
    return floats.worst(rows, _MOST_BINS, 2 * rows / Common.RAREST)


def loses_spread(labels: Distinct, unit: float) -> bool:
    """Tell whether rounding moves labels by over a tenth of their standard deviation."""
    values = labels.values[np.isfinite(labels.values)]
    if len(values) < 2 or _is_noise(values.min(keepdims=True), values.max(keepdims=True)):
        return False
    moved = np.abs((values / unit).astype(np.float32) - values / unit).max()
    return bool(moved >= 0.1 * np.std((values - values[0]) / unit))
