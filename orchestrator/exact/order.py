"""Quantiles, curve areas and sorted places over all ranks' rows, with nothing but allreduce.

Sorted keys pass by in windows, so a rank holds its own and one window, never all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, I64, Allreduce, Array
from orchestrator.exact.grid import on_grid, on_grids

WINDOW = 2**20
"""About how many keys, or values that belong to keys, the ranks exchange at a time."""
_SOME = 1e-300
"""Less than any weight, but more than none."""
_BUCKET_BITS = 18


def _sortable(values: F32) -> NDArray[np.uint32]:
    """Map floats to integers that sort in the same order."""
    bits = (values + np.float32(0)).view(np.uint32)
    return np.where(bits >> 31, ~bits, bits | np.uint32(2**31))


def weighted_quantiles(
    values: F32, weights: F32, shares: Sequence[float], allreduce: Allreduce
) -> list[float]:
    """Return for each share the smallest value with that much of the weight at or below it.

    A share of 0 gives the smallest value that has any weight.
    """
    keys, mass = _sortable(values), on_grid(weights, allreduce).astype(np.float64)
    total = allreduce(np.array([mass.sum()]))[0]
    return [_select(keys, mass, max(share * total, _SOME), allreduce) for share in shares]


def _select(keys: NDArray[np.uint32], mass: F64, target: float, allreduce: Allreduce) -> float:
    """Find, a byte at a time, the value at which the running sum of `mass` reaches `target`."""
    key = 0
    for shift in (24, 16, 8, 0):
        digits = (keys >> shift) & 255
        reached = np.cumsum(allreduce(np.bincount(digits, mass, 256).astype(np.float64)))
        digit = int(np.searchsorted(reached, target))
        target -= reached[digit - 1] if digit else 0
        key |= digit << shift
        keys, mass = keys[digits == digit], mass[digits == digit]
    bits = key ^ 2**31 if key >> 31 else key ^ (2**32 - 1)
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
        true_positives, false_positives = hits + np.cumsum(hit), alarms + np.cumsum(alarm)
        pairs += sums.tally(alarm * (true_positives - hit / 2))
        some = hit > 0
        retrieved = true_positives[some] + false_positives[some]
        precisions += sums.tally(hit[some] * (true_positives[some] / retrieved))
        gaps = np.abs(true_positives * all_alarms - false_positives * all_hits)
        gap = max(gap, float(gaps.max()))
        hits, alarms = float(true_positives[-1]), float(false_positives[-1])
    both = hits * alarms or np.nan
    precision = sums.value(precisions) / hits if hits else np.nan
    return Areas(sums.value(pairs) / both, precision, hits, gap / both)


def standings(
    scores: F32, masses: list[F64], allreduce: Allreduce, rank: int, ranks: int
) -> tuple[F64, F64]:
    """Return how much of each mass, on all ranks, scores above each row, and how much ties with it.

    Both are masses by rows, and a row ties with itself. The masses must be on a grid.
    """
    local_keys, which = np.unique(~_sortable(scores), return_inverse=True)
    merged = [np.bincount(which, mass, len(local_keys)).astype(np.float64) for mass in masses]
    above, tied = np.empty((2, len(masses), len(local_keys)))
    before = np.zeros((len(masses), 1))
    for keys, window in _windows(local_keys, merged, allreduce, rank, ranks):
        inside = slice(
            np.searchsorted(local_keys, keys[0]), np.searchsorted(local_keys, keys[-1], "right")
        )
        places = np.searchsorted(keys, local_keys[inside])
        through = before + np.cumsum(window, axis=1)
        tied[:, inside] = np.array(window)[:, places]
        above[:, inside] = through[:, places] - tied[:, inside]
        before = through[:, -1:]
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
    windows = (np.cumsum(everyone) - everyone) // WINDOW
    window_of = windows[buckets]
    for window in np.unique(windows[everyone > 0]):
        inside = window_of == window
        sizes = allreduce(np.eye(1, ranks, rank, np.int64)[0] * inside.sum())
        start = sizes[:rank].sum()
        shared = np.zeros((1 + len(merged), sizes.sum()))
        shared[:, start : start + sizes[rank]] = [keys[inside], *(mass[inside] for mass in merged)]
        gathered = allreduce(shared)
        yield _merge(gathered[0].astype(np.uint32), list(gathered[1:]))


def _merge(keys: Array, masses: list[F64]) -> tuple[Array, list[F64]]:
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, [np.bincount(which, mass).astype(np.float64) for mass in masses]


@dataclass(frozen=True)
class Places:
    count: int
    """The number of keys on all ranks."""
    distinct: int
    """How many of those differ."""
    positions: I64
    """Each of this rank's keys' own position among all. Equal keys are in the order of ranks."""
    below: I64
    """For each probe, the number of keys below it."""
    distinct_below: I64
    """For each probe, the number of distinct keys below it."""


def find_places(keys: I64, probes: I64, allreduce: Allreduce, rank: int, ranks: int) -> Places:
    """Place this rank's ascending `keys` and `probes` among all ranks' keys. All are below 2^32."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    local_keys, copies = keys[starts], np.diff(starts, append=len(keys))
    buckets = allreduce(np.bincount(local_keys >> _BUCKET_BITS, minlength=2 ** (32 - _BUCKET_BITS)))
    windows = (np.cumsum(buckets) - buckets) // WINDOW
    edges = np.flatnonzero(np.diff(windows, prepend=-1)) << _BUCKET_BITS
    firsts = np.empty_like(local_keys)
    below, distinct_below = np.empty_like(probes), np.empty_like(probes)
    count = distinct = 0
    for ends in pairwise([*edges, 2**32]):
        inside, asked = (slice(*np.searchsorted(array, ends)) for array in (local_keys, probes))
        sizes = allreduce(np.eye(1, ranks, rank, np.int64)[0] * len(local_keys[inside]))
        offered = slice(sizes[:rank].sum(), sizes[: rank + 1].sum())
        table = np.zeros((2, sizes.sum()), np.int64)
        table[:, offered] = local_keys[inside], copies[inside]
        shared, shared_copies = allreduce(table) if table.size else table
        order = np.argsort(shared, kind="stable")
        ascending = shared[order]
        counted = count + np.r_[0, np.cumsum(shared_copies[order])]
        told_apart = distinct + np.r_[0, np.cumsum(np.diff(ascending, prepend=-1) > 0)]
        firsts[inside] = counted[:-1][(order >= offered.start) & (order < offered.stop)]
        passed = np.searchsorted(ascending, probes[asked])
        below[asked], distinct_below[asked] = counted[passed], told_apart[passed]
        count, distinct = int(counted[-1]), int(told_apart[-1])
    positions = np.repeat(firsts - starts, copies) + np.arange(len(keys))
    return Places(count, distinct, positions, below, distinct_below)
