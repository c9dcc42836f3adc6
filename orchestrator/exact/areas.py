"""The areas under the ROC and the precision-recall curve, over all ranks' rows.

The rows are dealt into parts by the leading bits of their scores. Threads sort and measure the
parts, and ranks take turns with the windows. All running sums are exact, so neither changes a bit.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, I64, U32, Allreduce, Array
from orchestrator.exact.grid import on_grids
from orchestrator.exact.kernels import kernel

T = TypeVar("T")

Spread = Callable[..., Iterable[Any]]
"""`map`, or that of a pool of threads."""

_PART_ROWS = 2**16
_MOST_PIECES = 16
_COUNTED_ROWS = 2**27
"""Among fewer rows, no product of two counts is rounded, so integers give the same area."""
_LOW_BITS = 20
_BUCKETS = 2 ** (32 - _LOW_BITS)
_SIDES = np.array([[0, 1], [1, 0]], np.float32)
"""The masses of a negative and of a positive row with no weight."""


class Areas(NamedTuple):
    roc: float
    precision: float
    """The average precision."""
    positives: float
    """The weight of the positive class."""
    ks: float
    """The Kolmogorov-Smirnov statistic: the widest gap between the two classes' distributions."""


class _Part(NamedTuple):
    keys: U32
    """The distinct keys of a range, ascending."""
    hits: F64
    """The running sum of the positive weight, from 0 before the first key."""
    alarms: F64
    """That of the negative weight."""

    @property
    def totals(self) -> tuple[float, float]:
        return self.hits[-1], self.alarms[-1]


def curve_areas(
    scores: F32,
    truth: F32,
    weight: F32 | None,
    allreduce: Allreduce,
    rank: int,
    ranks: int,
    spread: Spread = map,
    roc_only: bool = False,
) -> Areas:
    """Measure how well the scores rank. `truth` is the share of a row that is positive.

    With `roc_only`, the average precision and the KS statistic may be left as NaN.
    """
    keys, is_positive = order.falling_keys(scores), truth == 1
    unsure = len(truth) - np.count_nonzero(is_positive | (truth == 0))
    if weight is None and not allreduce(np.array([unsure]))[0]:
        if roc_only and ranks == 1 and len(keys) < _COUNTED_ROWS:
            return _counted_roc(keys, is_positive, spread)
        parts = _parts(keys, _SIDES, spread, is_positive)
    else:
        sides = [side if weight is None else weight * side for side in (truth, 1 - truth)]
        parts = _parts(keys, np.stack(on_grids(sides, allreduce), axis=1), spread)
    totals = allreduce(np.sum([part.totals for part in parts], axis=0))

    def measure(part: _Part, before: F64) -> tuple[I64, float]:
        pairs, precisions, gap = _terms(part.hits, part.alarms, before, totals)
        return np.array([sums.tally(pairs), sums.tally(precisions)]), gap

    tallies, gaps = np.zeros((2, sums.TALLY), np.int64), np.zeros(ranks)
    shares = [(parts, np.zeros(2))] if ranks == 1 else _turns(parts, allreduce, rank, ranks, spread)
    for share, before in shares:
        starts = np.cumsum([before, *(part.totals for part in share)], axis=0)
        for tally, gap in spread(measure, share, starts):
            tallies, gaps[rank] = tallies + tally, max(gaps[rank], gap)
    (pairs, precisions), (hits, alarms) = map(sums.value, allreduce(tallies)), totals.tolist()
    both = hits * alarms or np.nan
    return Areas(
        pairs / both, precisions / (hits or np.nan), hits, allreduce(gaps).max().item() / both
    )


def _counted_roc(keys: U32, sides: Array, spread: Spread) -> Areas:
    halves = hits = alarms = 0
    for own, hit, alarm in _sorted(keys, sides, spread, lambda words, *_: _count_pairs(words)):
        halves, hits, alarms = halves + own + 2 * hits * alarm, hits + hit, alarms + alarm
    return Areas(halves / 2 / (hits * alarms or np.nan), np.nan, float(hits), np.nan)


def _turns(
    parts: list[_Part], allreduce: Allreduce, rank: int, ranks: int, spread: Spread
) -> Iterator[tuple[list[_Part], F64]]:
    """Yield the windows that fall to this rank, each with the weights that come before it."""
    own_keys = np.concatenate([part.keys for part in parts])
    own = np.hstack([(np.diff(part.hits), np.diff(part.alarms)) for part in parts])
    parts.clear()
    before, held = np.zeros(2), []
    for turn, (keys, masses) in enumerate(order.windows(own_keys, own, allreduce, rank, ranks)):
        if turn % ranks == rank:
            held = [(keys, masses.T.astype(np.float64, order="C"), before)]
        before = before + masses.sum(axis=1, dtype=np.float64)
        if turn % ranks == ranks - 1:  # all have one, so none waits while another works
            yield from ((_parts(keys, masses, spread), start) for keys, masses, start in held)
            held = []
    yield from ((_parts(keys, masses, spread), start) for keys, masses, start in held)


def _parts(keys: U32, masses: Array, spread: Spread, sides: Array | None = None) -> list[_Part]:
    """Sort the keys, and add up their `masses`, which are pairs of a positive and a negative."""
    return _sorted(
        keys, sides, spread, lambda words, shift, sign: _Part(*_merge(words, shift, sign, masses))
    )


def _sorted(
    keys: U32, sides: Array | None, spread: Spread, work: Callable[[Array, int, int], T]
) -> list[T]:
    """Give `work` each part's sorted words, the bits below their keys, and the keys' sign.

    A key is sorted together with the place of its masses, which is its own place or else its side.
    A side takes one bit, that of the key's sign, so that NumPy sorts words of half the size.
    """
    if sides is None:
        places, shift, words = np.arange(len(keys), dtype=np.uint32), 32, np.empty(len(keys), "u8")
    else:
        places, shift, words = sides.view(np.uint8), 1, np.empty(len(keys), "u4")
    size = max(_PART_ROWS, len(keys) // (1 if spread is map else _MOST_PIECES) + 1)
    pieces = [slice(start, start + size) for start in range(0, max(len(keys), 1), size)]
    starts = list(spread(lambda at: _deal(keys[at], places[at], shift, words[at]), pieces))
    passed, negative = reduce(np.add, starts), _BUCKETS // 2
    cuts = passed.searchsorted(np.arange(_PART_ROWS, len(keys), _PART_ROWS)).tolist()

    def part(buckets: tuple[int, int]) -> T:
        low, high = buckets
        dealt = [words[at][own[low] : own[high]] for at, own in zip(pieces, starts, strict=True)]
        some = np.concatenate(dealt) if len(dealt) > 1 else dealt[0]
        some.sort()
        return work(some, shift, 2**31 if low >= negative else 0)

    return list(spread(part, pairwise(sorted({0, *cuts, negative, _BUCKETS}))))


@kernel
def _deal(keys: U32, places: Array, shift: int, words: Array) -> I64:
    """Fill `words` in the order of the keys' buckets. Return where each starts, and the end."""
    counts = np.zeros((4, _BUCKETS), np.int64)  # neighbours then need not wait for each other
    for at in range(keys.size):
        counts[at & 3, keys[at] >> _LOW_BITS] += 1
    starts, free, end = np.zeros(_BUCKETS + 1, np.int64), counts.view(np.uint64), 0
    for bucket in range(_BUCKETS):
        for lane in range(4):
            counts[lane, bucket], end = end, end + counts[lane, bucket]
        starts[bucket + 1] = end
    for at in range(keys.size):
        bucket = keys[at] >> _LOW_BITS
        words[free[at & 3, bucket]] = np.int64(keys[at]) << shift | np.int64(places[at])
        free[at & 3, bucket] += np.uint64(1)
    return starts


@kernel
def _count_pairs(words: U32) -> tuple[int, int, int]:
    """Count in halves the pairs whose positive scores higher. Then the positives, and the others.

    A tie is half a pair. Its positives come last, as their bit is set.
    """
    hits, places, ties = 0, 0, 0
    for at in range(words.size):
        hits += words[at] & 1
        places += at if words[at] & 1 else 0
    for at in range(1, words.size):
        if words[at - 1] ^ words[at] == 1:
            first, end = at - 1, at + 1
            while first > 0 and words[first - 1] == words[at - 1]:
                first -= 1
            while end < words.size and words[end] == words[at]:
                end += 1
            ties += (at - first) * (end - at)
    alarms, behind = words.size - hits, places - hits * (hits - 1) // 2
    return 2 * (hits * alarms - behind) + ties, hits, alarms


@kernel
def _merge(words: Array, shift: int, sign: int, masses: Array) -> tuple[U32, F64, F64]:
    keys = np.empty(words.size + 1, np.uint32)
    hits, alarms = np.empty(words.size + 1), np.empty(words.size + 1)
    hits[0] = alarms[0] = hit = alarm = 0.0
    size, last = np.uint64(0), np.int64(-1)
    for word in words:
        key, place = np.int64(word >> np.uint64(shift)), word & np.uint64((1 << shift) - 1)
        hit, alarm = hit + masses[place, 0], alarm + masses[place, 1]
        size, last = size + np.uint64(1 if key != last else 0), key
        keys[size], hits[size], alarms[size] = key | sign, hit, alarm
    end = np.int64(size) + 1
    return keys[1:end], hits[:end], alarms[:end]


@kernel
def _terms(hits: F64, alarms: F64, before: F64, totals: F64) -> tuple[F64, F64, float]:
    """Return each key's terms of the two areas, and the widest gap, before they are scaled."""
    pairs, precisions, widest = np.empty(hits.size - 1), np.empty(hits.size - 1), 0
    (hits_before, alarms_before), (all_hits, all_alarms) = before, totals
    for at in range(pairs.size):
        hit, alarm = hits[at + 1] - hits[at], alarms[at + 1] - alarms[at]
        true, false = hits_before + hits[at + 1], alarms_before + alarms[at + 1]
        pairs[at] = alarm * (true - hit / 2)
        precisions[at] = hit * (true / (true + false)) if hit > 0 else 0.0
        gap = np.float64(abs(true * all_alarms - false * all_hits))
        widest = max(widest, int(gap.view(np.int64)))  # as integers, they vectorise
    return pairs, precisions, np.int64(widest).view(np.float64)
