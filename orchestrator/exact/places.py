"""Where a rank's keys stand in the sorted keys of all ranks, found with nothing but allreduce.

The keys pass by in windows, so a rank holds its own and one window, never all of them.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from orchestrator.exact.arrays import I64, Allreduce

WINDOW = 2**20
"""About how many keys, or values that belong to keys, the ranks exchange at a time."""
_BUCKET_BITS = 18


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
    own, copies = keys[starts], np.diff(starts, append=len(keys))
    buckets = allreduce(np.bincount(own >> _BUCKET_BITS, minlength=2 ** (32 - _BUCKET_BITS)))
    windows = (np.cumsum(buckets) - buckets) // WINDOW
    edges = np.flatnonzero(np.diff(windows, prepend=-1)) << _BUCKET_BITS
    firsts, below, distinct_below = np.empty_like(own), np.empty_like(probes), np.empty_like(probes)
    count = distinct = 0
    for ends in pairwise([*edges, 2**32]):
        mine, asked = (slice(*np.searchsorted(each, ends)) for each in (own, probes))
        sizes = allreduce(np.eye(1, ranks, rank, np.int64)[0] * len(own[mine]))
        offered = slice(sizes[:rank].sum(), sizes[: rank + 1].sum())
        table = np.zeros((2, sizes.sum()), np.int64)
        table[:, offered] = own[mine], copies[mine]
        shared, shared_copies = allreduce(table) if table.size else table
        order = np.argsort(shared, kind="stable")
        ascending = shared[order]
        counted = count + np.r_[0, np.cumsum(shared_copies[order])]
        told_apart = distinct + np.r_[0, np.cumsum(np.diff(ascending, prepend=-1) > 0)]
        firsts[mine] = counted[:-1][(order >= offered.start) & (order < offered.stop)]
        passed = np.searchsorted(ascending, probes[asked])
        below[asked], distinct_below[asked] = counted[passed], told_apart[passed]
        count, distinct = int(counted[-1]), int(told_apart[-1])
    positions = np.repeat(firsts - starts, copies) + np.arange(len(keys))
    return Places(count, distinct, positions, below, distinct_below)
