"""Order statistics over the rows of all ranks, computed with nothing but allreduce."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, Allreduce, Array
from orchestrator.exact.grid import on_grid, on_grids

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


class Areas(NamedTuple):
    roc: float
    precision: float
    """The average precision."""
    positives: float
    """The weight of the positive class."""
    ks: float
    """The Kolmogorov-Smirnov statistic: the widest gap between the two classes' distributions."""


def curve_areas(
    scores: F32, positive: F32, negative: F32, allreduce: Allreduce, rank: int, ranks: int
) -> Areas:
    """Measure how well the scores rank. `positive` and `negative` are a row's weight as either."""
    masses = on_grids([positive, negative], allreduce)
    pairs, precisions = np.zeros(sums.TALLY, np.int64), np.zeros(sums.TALLY, np.int64)
    all_hits, all_alarms = allreduce(np.array([mass.sum() for mass in masses])).tolist()
    hits, alarms, gap = 0.0, 0.0, 0.0
    for _, (hit, alarm) in _windows(*_merge(~_sortable(scores), masses), allreduce, rank, ranks):
        # The weights are on a grid, so these running sums are exact.
        found, raised = hits + np.cumsum(hit), alarms + np.cumsum(alarm)
        pairs += sums.tally(alarm * (found - hit / 2))
        some = hit > 0
        precisions += sums.tally(hit[some] * (found[some] / (found[some] + raised[some])))
        gap = max(gap, float(np.abs(found * all_alarms - raised * all_hits).max()))
        hits, alarms = float(found[-1]), float(raised[-1])
    both = hits * alarms or np.nan
    precision = sums.value(precisions) / hits if hits else np.nan
    return Areas(sums.value(pairs) / both, precision, hits, gap / both)


def standings(
    scores: F32, masses: list[F64], allreduce: Allreduce, rank: int, ranks: int
) -> tuple[F64, F64]:
    """Return how much of each mass, on all ranks, scores above each row, and how much ties with it.

    Both are masses by rows, and a row ties with itself. The masses must be on a grid.
    """
    own, which = np.unique(~_sortable(scores), return_inverse=True)
    merged = [np.bincount(which, mass, len(own)).astype(np.float64) for mass in masses]
    above, tied = np.empty((2, len(masses), len(own)))
    before = np.zeros((len(masses), 1))
    for keys, window in _windows(own, merged, allreduce, rank, ranks):
        mine = slice(np.searchsorted(own, keys[0]), np.searchsorted(own, keys[-1], "right"))
        places, through = np.searchsorted(keys, own[mine]), before + np.cumsum(window, axis=1)
        tied[:, mine] = np.array(window)[:, places]
        above[:, mine], before = through[:, places] - tied[:, mine], through[:, -1:]
    return above.take(which, axis=1), tied.take(which, axis=1)


def _windows(
    keys: Array, merged: list[F64], allreduce: Allreduce, rank: int, ranks: int
) -> Iterator[tuple[Array, list[F64]]]:
    """Yield all ranks' distinct keys with their masses, in ascending windows, from this rank's."""
    if ranks == 1:
        if keys.size:
            yield keys, merged
        return
    buckets = keys >> 20
    everyone = allreduce(np.bincount(buckets, minlength=2**12))
    window_of = ((np.cumsum(everyone) - everyone) // _WINDOW)[buckets]
    for window in np.unique(((np.cumsum(everyone) - everyone) // _WINDOW)[everyone > 0]):
        mine = window_of == window
        sizes = allreduce(np.eye(1, ranks, rank, np.int64)[0] * mine.sum())
        start = sizes[:rank].sum()
        shared = np.zeros((1 + len(merged), sizes.sum()))
        shared[:, start : start + sizes[rank]] = [keys[mine], *(mass[mine] for mass in merged)]
        gathered = allreduce(shared)
        yield _merge(gathered[0].astype(np.uint32), list(gathered[1:]))


def _merge(keys: Array, masses: list[F64]) -> tuple[Array, list[F64]]:
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, [np.bincount(which, mass).astype(np.float64) for mass in masses]
