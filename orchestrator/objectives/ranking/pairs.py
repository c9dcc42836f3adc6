"""The kernels that choose pairs of rows within each query, and add up their logistic losses.

A *place* is a position in the order by score. Each pair has an *anchor*, the row that chose it, and
a *partner* with another label. A row's sums are taken in the order of the anchors' places. Pairs go
through the arithmetic in batches, so that it vectorises, but the size of a batch changes no bit.
"""

from typing import NamedTuple

import numpy as np

from orchestrator.exact.arrays import F64, I32, I64, U64, Array
from orchestrator.exact.functions import exp_of
from orchestrator.exact.hashing import absorb_word
from orchestrator.exact.kernels import inlined, kernel

GAP_FLOOR = 0.01
"""Normalising by scores divides a pair's weight by this plus the gap between them."""
_SMALLEST_CURVATURE = 1e-16
_BATCH = 512
_HALF_WORD = np.uint64(32)


class Lists(NamedTuple):
    """Ranked queries, and how their pairs are weighed. All arrays but `starts` are by place."""

    starts: I64
    score: F64
    gain: F64
    in_order: F64
    """A pair's weight is its difference in gain times its difference in this."""
    out_of_order: F64
    """The same, for a pair in which the row with the lower gain comes first."""
    is_even: bool
    """Whether each pair has the weight 1 instead."""
    by_gap: bool
    """Whether to normalise by scores."""


class Choice(NamedTuple):
    """How partners are chosen. If `seed` is empty, each of the first `number` rows takes all below.

    Otherwise every row draws `number` of them. All arrays but `by_label` are by place.
    """

    number: int
    seed: U64
    better: I32
    """How many rows of the query have a higher label."""
    alike: I32
    """How many have the same label, with the row itself."""
    by_label: I32
    """Each query's places, from the highest label down."""


class Sums(NamedTuple):
    gradient: F64
    """By place, as `hessian` is."""
    hessian: F64
    pull: F64
    """By query, as `loss` is: the sum of the sizes of its pairs' gradients."""
    loss: F64


@inlined
def _softplus(x: float, odds: float) -> float:
    """Return log(1 + exp(x)) to seven digits, given exp(-|x|). Only the guard reads it."""
    z = odds / (2 + odds)
    s = z * z
    series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11)))))
    return 2 * z * series + (x if x > 0 else 0.0)


@inlined
def _below(gain: F64, anchor: int, stop: int, partners: Array, size: int) -> int:
    """Append each place below the anchor that has another gain, and return the new size."""
    own = gain[anchor]
    for place in range(np.uint64(anchor + 1), np.uint64(stop)):
        partners[np.uint64(size)] = place
        size += gain[place] != own
    return size


@inlined
def _drawn(choice: Choice, anchor: int, first: int, stop: int, partners: Array, size: int) -> int:
    """Append the anchor's draws from the rows with another label, and return the new size."""
    better, alike = choice.better[anchor], choice.alike[anchor]
    others = np.uint64(stop - first - alike)
    for draw in range(choice.number if others else 0):
        word = absorb_word(choice.seed[anchor], np.uint64(draw))
        at = np.int64((word >> _HALF_WORD) * others >> _HALF_WORD)
        partners[size] = choice.by_label[first + at + (alike if at >= better else 0)]
        size += 1
    return size


@kernel
def add_up(lists: Lists, choice: Choice, margin: F64, room: int, slopes: bool) -> Sums:
    """Return the sums over the pairs that `lists` gives, at the scores `margin`.

    `room` is the most partners that one anchor can have. Without `slopes`, only the loss is taken.
    """
    starts, score, gain = lists.starts, lists.score, lists.gain
    in_order, out_of_order = lists.in_order, lists.out_of_order
    queries, draws = starts.size - 1, choice.seed.size > 0
    gradient, hessian = np.zeros(score.size), np.zeros(score.size)
    pull, loss = np.zeros(queries), np.zeros(queries)

    partners = np.empty(_BATCH + room, np.uint32)
    anchors, owners = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64)
    ends = np.zeros(_BATCH + 1, np.uint64)
    weight, gap, lead = np.empty(partners.size), np.empty(partners.size), np.empty(partners.size)
    sign, odds, cost = np.empty(partners.size), np.empty(partners.size), np.empty(partners.size)

    query, anchor = 0, 0
    while query < queries:
        size, taken = 0, 0
        while query < queries and size < _BATCH and taken < _BATCH:
            first, stop = starts[query], starts[query + 1]
            if draws:
                size = _drawn(choice, anchor, first, stop, partners, size)
            else:
                size = _below(gain, anchor, stop, partners, size)
            anchors[taken], owners[taken], ends[taken + 1] = anchor, query, size
            taken, anchor = taken + 1, anchor + 1
            if anchor == stop or (not draws and anchor - first == choice.number):
                query, anchor = query + 1, stop

        for at in range(taken):
            own = np.uint64(anchors[at])
            own_gain, own_score, own_margin = gain[own], score[own], margin[own]
            own_in, own_out = in_order[own], out_of_order[own]
            for pair in range(ends[at], ends[at + 1]):
                other = partners[pair]
                more = own_gain - gain[other]
                right, wrong = own_in - in_order[other], own_out - out_of_order[other]
                weight[pair] = more * (right if (more > 0) == (own < other) else wrong)
                sign[pair], gap[pair] = more, own_score - score[other]
                lead[pair] = own_margin - margin[other]

        for pair in range(size):
            sign[pair] = 1.0 if sign[pair] > 0 else -1.0
            lead[pair] *= sign[pair]  # by how much the better row is ahead
            weight[pair] = 1.0 if lists.is_even else abs(weight[pair])
        for pair in range(size if lists.by_gap else 0):
            weight[pair] /= abs(gap[pair]) + GAP_FLOOR
        for pair in range(size):
            odds[pair] = exp_of(-abs(lead[pair]))
        for pair in range(size):
            cost[pair] = weight[pair] * _softplus(-lead[pair], odds[pair])
        for at in range(taken):
            total = 0.0
            for pair in range(ends[at], ends[at + 1]):
                total += cost[pair]
            loss[owners[at]] += total
        if not slopes:
            continue

        push, curvature = gap, cost  # these two buffers are free again
        for pair in range(size):
            likely = 1 / (1 + odds[pair])
            unlikely = odds[pair] * likely
            push[pair] = (unlikely if lead[pair] > 0 else likely) * weight[pair] * sign[pair]
            spread = likely * unlikely
            spread = _SMALLEST_CURVATURE if spread < _SMALLEST_CURVATURE else spread
            curvature[pair] = 2 * spread * weight[pair]
        for at in range(taken):
            pushed, curved, pulled = 0.0, 0.0, 0.0
            for pair in range(ends[at], ends[at + 1]):
                other, force, bend = partners[pair], push[pair], curvature[pair]
                gradient[other] += force
                hessian[other] += bend
                pushed, curved, pulled = pushed + force, curved + bend, pulled + abs(force)
            gradient[anchors[at]] -= pushed
            hessian[anchors[at]] += curved
            pull[owners[at]] += pulled
    return Sums(gradient, hessian, pull, loss)
