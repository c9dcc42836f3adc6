"""Order statistics over the rows of all ranks, computed with nothing but allreduce."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, Allreduce, Array
from orchestrator.exact.grid import on_grid

_WINDOW = 2**20
"""About how many distinct scores a rank holds at a time on behalf of the others."""
_SOME = 1e-300
"""Less than any weight, but more than none."""


def _sortable(values: F32) -> NDArray[np.uint32]:
    """Map floats to integers that sort in the same order."""
    bits = (values + np.float32(0)).view(np.uint32)
    return np.where(bits >> 31, ~bits, bits | np.uint32(2**31))


def weighted_median(values: F32, weights: F32, allreduce: Allreduce) -> float:
    """Return the smallest value with at least half of the weight at or below it."""
    return weighted_quantiles(values, weights, [0.5], allreduce)[0]


def weighted_quantiles(
    values: F32, weights: F32, shares: Sequence[float], allreduce: Allreduce
) -> list[float]:
    """Return for each share the smallest value with that much of the weight at or below it.

    A share of 0 gives the smallest value that has any weight.
    """
    keys, mass = _sortable(values), on_grid(weights, allreduce).astype(np.float64)
    total = allreduce(np.array([mass.sum()]))[0]
    return [_select(keys, mass, max(share * total, _SOME), allreduce) for share in shares]


def _select(keys: NDArray[np.uint32], mass: F64, wanted: float, allreduce: Allreduce) -> float:
    """Find, a byte at a time, the value at which the running sum of `mass` reaches `wanted`."""
    found = 0
    for shift in (24, 16, 8, 0):
        digits = (keys >> shift) & 255
        reached = np.cumsum(allreduce(np.bincount(digits, mass, 256).astype(np.float64)))
        digit = int(np.searchsorted(reached, wanted))
        wanted -= reached[digit - 1] if digit else 0
        found |= digit << shift
        keys, mass = keys[digits == digit], mass[digits == digit]
    bits = found ^ 2**31 if found >> 31 else found ^ (2**32 - 1)
    return float(np.uint32(bits).view(np.float32))


def curve_areas(
    scores: F32, positive: F32, negative: F32, allreduce: Allreduce, rank: int, ranks: int
) -> tuple[float, float, float]:
    """Return the area under the ROC curve, the average precision, and the positive weight.

    `positive` and `negative` are each row's weight as either class.
    """
    masses = [on_grid(side, allreduce).astype(np.float64) for side in (positive, negative)]
    pairs, precisions = np.zeros(sums.TALLY, np.int64), np.zeros(sums.TALLY, np.int64)
    hits, alarms = 0.0, 0.0
    for hit, alarm in _descending(scores, masses, allreduce, rank, ranks):
        # The weights are on a grid, so these running sums are exact.
        found, raised = hits + np.cumsum(hit), alarms + np.cumsum(alarm)
        pairs += sums.tally(alarm * (found - hit / 2))
        some = hit > 0
        precisions += sums.tally(hit[some] * (found[some] / (found[some] + raised[some])))
        hits, alarms = float(found[-1]), float(raised[-1])
    roc = sums.value(pairs) / (hits * alarms) if hits and alarms else np.nan
    return roc, sums.value(precisions) / hits if hits else np.nan, hits


def _descending(
    scores: F32, masses: list[F64], allreduce: Allreduce, rank: int, ranks: int
) -> Iterator[list[F64]]:
    """Yield the weights at each distinct score of all ranks, highest first, in windows."""
    keys, merged = _merge(~_sortable(scores), masses)
    if ranks == 1:
        if keys.size:
            yield merged
        return
    buckets = keys >> 20
    everyone = allreduce(np.bincount(buckets, minlength=2**12))
    window_of = ((np.cumsum(everyone) - everyone) // _WINDOW)[buckets]
    for window in np.unique(((np.cumsum(everyone) - everyone) // _WINDOW)[everyone > 0]):
        mine = window_of == window
        sizes = allreduce(np.eye(1, ranks, rank, np.int64)[0] * mine.sum())
        start = sizes[:rank].sum()
        shared = np.zeros((3, sizes.sum()))
        shared[:, start : start + sizes[rank]] = [keys[mine], *(mass[mine] for mass in merged)]
        gathered = allreduce(shared)
        yield _merge(gathered[0].astype(np.uint32), list(gathered[1:]))[1]


def _merge(keys: Array, masses: list[F64]) -> tuple[Array, list[F64]]:
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, [np.bincount(which, mass).astype(np.float64) for mass in masses]
