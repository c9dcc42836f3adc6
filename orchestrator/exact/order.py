"""Quantiles and sorted places over all ranks' rows, with nothing but allreduce.

Sorted keys pass by in windows, so a rank holds its own and one window, never all of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from orchestrator.exact.arrays import F32, F64, I64, U32, Allreduce, Array, flat
from orchestrator.exact.grid import on_grid
from orchestrator.exact.kernels import kernel

WINDOW = 2**20
"""About how many keys, or values that belong to keys, the ranks exchange at a time."""
_SOME = 1e-300
"""Less than any weight, but more than none."""
_BUCKET_BITS = 18


@kernel
def _falling_keys(values: F32) -> U32:
    keys = np.empty(values.size, np.uint32)
    for at in range(values.size):
        bits = np.float32(values[at] + np.float32(0)).view(np.int32)
        keys[at] = bits if bits < 0 else bits ^ (2**31 - 1)
    return keys


def falling_keys(values: F32) -> U32:
    """Map floats to integers that sort in the opposite order. The two zeros are one."""
    return _falling_keys(flat(values, np.float32))


def stable_order(keys: U32) -> I64:
    """Return the stable argsort of fewer than 2^32 keys. NumPy sorts plain numbers much faster."""
    numbered = keys.astype(np.uint64)
    numbered <<= 32
    numbered |= np.arange(len(keys), dtype=np.uint32)
    numbered.sort()
    numbered &= 2**32 - 1
    return numbered.view(np.int64)


def weighted_quantiles(
    values: F32, weights: F32, shares: Sequence[float], allreduce: Allreduce
) -> list[float]:
    """Return for each share the smallest value with that much of the weight at or below it.

    A share of 0 gives the smallest value that has any weight.
    """
    keys, mass = ~falling_keys(values), on_grid(weights, allreduce).astype(np.float64)
    total = allreduce(np.array([mass.sum()]))[0]
    return [_select(keys, mass, max(share * total, _SOME), allreduce) for share in shares]


def _select(keys: U32, mass: F64, target: float, allreduce: Allreduce) -> float:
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


def standings(
    scores: F32, masses: list[F64], allreduce: Allreduce, rank: int, ranks: int
) -> tuple[F64, F64]:
    """Return how much of each mass, on all ranks, scores above each row, and how much ties with it.

    Both are masses by rows, and a row ties with itself. The masses must be on a grid.
    """
    local_keys, which, merged = _merge(falling_keys(scores), masses)
    above, tied = np.empty((2, *merged.shape))
    before = np.zeros((len(masses), 1))
    for keys, window in windows(local_keys, merged, allreduce, rank, ranks):
        inside = slice(
            local_keys.searchsorted(keys.min()), local_keys.searchsorted(keys.max(), "right")
        )
        places: slice | I64 = inside
        if ranks > 1:
            keys, _, window = _merge(keys, window)
            places = np.searchsorted(keys, local_keys[inside])
        through = before + np.cumsum(window, axis=1)
        tied[:, inside] = window[:, places]
        above[:, inside] = through[:, places] - tied[:, inside]
        before = through[:, -1:]
    return above.take(which, axis=1), tied.take(which, axis=1)


def _merge(keys: U32, masses: Iterable[Array]) -> tuple[U32, I64, F64]:
    """Return the distinct keys, which of them each key is, and their masses."""
    ascending = stable_order(keys)
    ordered, which = keys[ascending], np.empty_like(ascending)
    is_new = np.r_[True, ordered[1:] != ordered[:-1]][: len(keys)]
    distinct, which[ascending] = ordered[is_new], is_new.cumsum() - 1
    return distinct, which, np.array([np.bincount(which, mass) for mass in masses], np.float64)


def windows(
    keys: U32, masses: F64, allreduce: Allreduce, rank: int, ranks: int
) -> Iterator[tuple[U32, Array]]:
    """Yield all ranks' keys with their masses, a range of keys at a time, from the lowest.

    This rank's `keys` are distinct and ascend. In a window, each rank's follow those of the last.
    """
    if ranks == 1:
        if keys.size:
            yield keys, masses
        return
    starts = np.r_[keys.searchsorted(np.arange(2**12, dtype=np.uint32) << 20), len(keys)]
    own = np.zeros((ranks, starts.size), np.int64)
    own[rank] = starts
    all_starts = allreduce(own)
    passed = all_starts.sum(axis=0)
    size = min(max(passed[-1] // ranks + 1, WINDOW // 64), WINDOW)
    cuts = np.flatnonzero(np.diff(passed // size, prepend=-1))
    for low, high in pairwise([*cuts, 2**12]):
        ends = np.r_[0, np.cumsum(all_starts[:, high] - all_starts[:, low])]
        if ends[-1]:
            inside, offered = slice(starts[low], starts[high]), slice(*ends[rank : rank + 2])
            shared = np.zeros(ends[-1] + 1, np.uint32)
            shared[offered] = keys[inside]
            # Most masses are small counts, and travel as bytes unless some rank objects.
            shared[-1] = (masses[:, inside].clip(0, 255).round() != masses[:, inside]).any()
            shared = allreduce(shared)
            table = np.zeros((len(masses), ends[-1]), np.float64 if shared[-1] else np.uint8)
            table[:, offered] = masses[:, inside]
            yield shared[:-1], allreduce(table)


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
