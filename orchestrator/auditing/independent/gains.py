"""Weights, scores and the search for a better split, from exact sums of gradient pairs.

A score is twice the loss that a node's weight saves, and a split's gain is its children's scores
less its own. They are computed in float64. XGBoost has them in float32, so each comes with an
`error`: the most by which XGBoost's figure can differ.

These kernels call each other, and so share a file: numba's cache notices no change in another.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from orchestrator.auditing.independent.xgboost_growth import Growth, as_parsed
from orchestrator.exact.arrays import F64, I32, I64, U8, Mask
from orchestrator.exact.kernels import inlined, kernel

ROUNDING = 2.0**-21
"""Eight roundings to float32, relative to the terms of a score."""
SMALLEST, LARGEST = 2.0**-148, 1e38
GRADIENT, HESSIAN, LOW, HIGH, WEIGHT, SCORE, ERROR = range(7)
"""The columns of a table of nodes. Monotone constraints keep a weight from LOW to HIGH."""
THRESHOLD, ONE_HOT, PARTITION = range(3)
NEVER = 2**62
"""The turn of a split that is not tried."""


class Rules(NamedTuple):
    """A recipe's parameters as XGBoost has them, and the rules of the release that ran it."""

    alpha: float
    penalty: float
    cap: float
    least_hessian: float
    clipped: bool
    """Whether a weight can be held back, by `max_delta_step` or by a monotone constraint."""
    one_hot_below: int
    most_categories: int
    growth: Growth

    @classmethod
    def of(cls, params: Mapping[str, Any], growth: Growth) -> "Rules":
        names = "alpha", "lambda", "max_delta_step", "min_child_weight"
        alpha, penalty, cap, least = (as_parsed(params[name]) for name in names)
        clipped = bool(cap or params.get("monotone_constraints"))
        limits = params["max_cat_to_onehot"], params["max_cat_threshold"]
        return cls(alpha, penalty, cap, least, clipped, *limits, growth)


class Scan(NamedTuple):
    """How XGBoost goes through one feature's candidates."""

    kind: int
    most: int
    """The most categories that a partition takes from either end of their order."""
    vectors: bool
    growth: Growth


@inlined
def _weight(gradient: float, hessian: float, low: float, high: float, rules: Rules) -> float:
    weight = 0.0
    if hessian > 0 and not (rules.growth.zeroes_light_nodes and hessian < rules.least_hessian):
        size = max(abs(gradient) - rules.alpha, 0.0) / (hessian + rules.penalty)
        weight = -math.copysign(min(size, rules.cap) if rules.cap else size, gradient)
    return min(max(np.float64(np.float32(weight)), low), high)


@inlined
def _score(gradient: float, hessian: float, weight: float, rules: Rules) -> float:
    """Return a node's score. It depends on `weight` only if that can be clipped."""
    if not rules.clipped:
        return max(abs(gradient) - rules.alpha, 0.0) ** 2 / (hessian + rules.penalty)
    alpha = 0.0 if rules.growth.clipped_score_omits_alpha else rules.alpha
    return -(
        2 * gradient * weight + (hessian + rules.penalty) * weight**2 + 2 * alpha * abs(weight)
    )


@inlined
def _error(gradient: float, hessian: float, weight: float, rules: Rules) -> float:
    """Return the error of a score, which is infinite if a term overflows a float32."""
    curvature = hessian + rules.penalty
    terms = curvature * weight**2
    if rules.clipped:
        terms += 2 * (abs(gradient) + rules.alpha) * abs(weight)
    if not max(terms, gradient**2, weight**2, curvature) < LARGEST:
        return math.inf
    return ROUNDING * terms + SMALLEST * (1 + curvature + 1 / curvature)


@kernel
def node_table(sums: F64, left: I32, directions: I64, rules: Rules) -> F64:
    """Return the table of all nodes, from the leaves' sums and each split's monotone direction."""
    table = np.zeros((left.size, 7))
    for node in range(left.size - 1, -1, -1):
        child = left[node]
        for side in (GRADIENT, HESSIAN):
            below = table[child, side] + table[child + 1, side] if child != node else 0.0
            table[node, side] = sums[node, side] + below
    table[0, LOW], table[0, HIGH] = -math.inf, math.inf
    table[0, WEIGHT] = _weight(table[0, GRADIENT], table[0, HESSIAN], -math.inf, math.inf, rules)
    for node in range(left.size):
        row, child = table[node], left[node]
        if row[HESSIAN] > 0:
            row[SCORE] = _score(row[GRADIENT], row[HESSIAN], row[WEIGHT], rules)
            row[ERROR] = _error(row[GRADIENT], row[HESSIAN], row[WEIGHT], rules)
        if child == node:
            continue
        for at in range(child, child + 2):
            side = table[at]
            side[LOW], side[HIGH] = row[LOW], row[HIGH]
            side[WEIGHT] = _weight(side[GRADIENT], side[HESSIAN], row[LOW], row[HIGH], rules)
        if directions[node]:
            one, other = np.float32(table[child, WEIGHT]), np.float32(table[child + 1, WEIGHT])
            half, lesser = np.float32(0.5), int(directions[node] < 0)
            by_difference = rules.growth.halves_difference
            middle = one + half * (other - one) if by_difference else half * (one + other)
            table[child + lesser, HIGH] = table[child + 1 - lesser, LOW] = middle
    return table


@kernel
def _best(lefts: F64, count: int, node: F64, direction: int, bar: float, rules: Rules) -> float:
    """Return the highest of `bar` and the candidates' scores, each less its error.

    A candidate is given by the sums of its left side.
    """
    low, high, one, other = node[LOW], node[HIGH], 0.0, 0.0
    for at in range(count):
        g, h = lefts[at, GRADIENT], lefts[at, HESSIAN]
        rest_g, rest_h = node[GRADIENT] - g, node[HESSIAN] - h
        if min(h, rest_h) < rules.least_hessian or min(h, rest_h) <= 0:
            continue
        if rules.clipped:
            one, other = _weight(g, h, low, high, rules), _weight(rest_g, rest_h, low, high, rules)
            if direction * (other - one) < 0:
                continue
        score = _score(g, h, one, rules) + _score(rest_g, rest_h, other, rules)
        if score > bar:
            one, other = _weight(g, h, low, high, rules), _weight(rest_g, rest_h, low, high, rules)
            score -= _error(g, h, one, rules) + _error(rest_g, rest_h, other, rules)
            bar = score if score > bar else bar
    return bar


@inlined
def _offer(lefts: F64, count: int, gradient: float, hessian: float) -> int:
    lefts[count, GRADIENT], lefts[count, HESSIAN] = gradient, hessian
    return count + 1


@kernel
def _thresholds(bins: F64, missing: tuple[float, float], with_last: bool, lefts: F64) -> int:
    """List a number's candidates in `lefts`, and return how many there are."""
    g, h, count = 0.0, 0.0, 0
    for code in range(1, len(bins)):
        if bins[code, HESSIAN] > 0:
            if missing[HESSIAN] > 0:
                count = _offer(lefts, count, g + missing[GRADIENT], h + missing[HESSIAN])
            g, h = g + bins[code, GRADIENT], h + bins[code, HESSIAN]
            count = _offer(lefts, count, g, h)
    return count if with_last else max(count - 1, 0)


@kernel
def _sorted_categories(bins: F64, rules: Rules) -> I64:
    keys = np.zeros(len(bins) - 1, np.float32)
    for kind in range(keys.size):
        g, h = bins[kind + 1, GRADIENT], bins[kind + 1, HESSIAN]
        if not rules.growth.sorts_by_ratio:
            keys[kind] = _weight(g, h, -math.inf, math.inf, rules)
        elif h > 0:
            keys[kind] = -g / h
    return np.argsort(keys, kind="mergesort")


@kernel
def _subsets(
    bins: F64,
    missing: tuple[float, float],
    node: F64,
    scan: Scan,
    order: I64,
    lefts: F64,
    taken: U8,
) -> tuple[int, bool]:
    """List a category's candidates. Return how many there are, and whether `taken` is one.

    `taken` has a 1 for each code that a recorded split sends right, or else it is empty.
    """
    kinds, count, sent_right = len(bins) - 1, 0, 0
    for code in range(1, taken.size):
        sent_right += taken[code]
    if scan.kind == ONE_HOT:
        for code in range(1, len(bins)):
            g, h = node[GRADIENT] - bins[code, GRADIENT], node[HESSIAN] - bins[code, HESSIAN]
            count = _offer(lefts, count, g, h)
            count = _offer(lefts, count, g - missing[GRADIENT], h - missing[HESSIAN])
        return count, sent_right == 1
    # The right side is the start of that order. Missing values join the side that is not scanned.
    g, h, back_g, back_h = node[GRADIENT], node[HESSIAN], 0.0, 0.0
    for at in range(scan.most):
        front, back = bins[order[at] + 1], bins[order[kinds - 1 - at] + 1]
        g, h = g - front[GRADIENT], h - front[HESSIAN]
        back_g, back_h = back_g + back[GRADIENT], back_h + back[HESSIAN]
        count = _offer(lefts, _offer(lefts, count, g, h), back_g, back_h)
    if not taken.size:
        return count, False
    offered = 0 < (kinds - sent_right if taken[0] else sent_right) <= scan.most
    for at in range(sent_right):
        offered &= taken[order[at] + 1] == 1
    return count, offered


class Nodes(NamedTuple):
    """The nodes of a tree that could have been split. They are its first ones."""

    table: F64
    bars: F64
    """The score that a candidate must surely exceed, to show that the node is wrong."""
    near: F64
    """What a feature's best score exceeds, if it has a candidate as good as the node's split."""
    floors: F64
    """The score below which a feature is of no interest."""
    slots: I32
    """The histogram that a node's rows were added to, or -1 if it is the sum of its children's."""
    left: I32
    feature: I32
    bins_left: I32
    missing_left: Mask
    table_at: I32
    tables: U8
    mirrors: bool
    """Whether a split with the children the other way round gains exactly the same."""


@kernel
def scan_of(size: int, is_category: bool, vectors: bool, rules: Rules) -> Scan:
    """Return how XGBoost scans a feature that has `size` codes."""
    one_hot = size - 1 < rules.one_hot_below or (vectors and rules.growth.early_vector_leaves)
    kind = (ONE_HOT if one_hot else PARTITION) if is_category else THRESHOLD
    return Scan(kind, min(size - 1, rules.most_categories) - 1, vectors, rules.growth)


@inlined
def _turn(scan: Scan, bins: int, place: int, missing_left: int) -> int:
    """Return a number that is lower for a candidate that is tried sooner.

    A candidate is a `place` and a side for missing values. The place is the number of bins that go
    left, the one category that goes right, or how many of the sorted categories go right.
    """
    if scan.kind == PARTITION:
        scanned = place if missing_left else bins - place
        return scanned + bins * (1 - missing_left) if 0 < scanned <= scan.most else NEVER
    early_gpu = scan.growth.early_gpu
    if scan.kind == THRESHOLD and (scan.vectors or not early_gpu):
        # Upwards with missing values on the right, and then downwards with them on the left.
        turn = 2 * bins - place if missing_left else place
        return NEVER if place == bins * missing_left else turn
    second = missing_left if early_gpu else 1 - missing_left
    in_two_passes = scan.vectors if early_gpu else scan.growth.gpu
    turn = place + bins * second if in_two_passes else 2 * place + second
    return turn if place < bins else NEVER


@kernel
def _own_turn(scan: Scan, bins: int, place: int, missing_left: bool, taken: U8) -> int:
    """Return the turn of a recorded split. `taken` has a 1 for each category that goes right."""
    if scan.kind != THRESHOLD:
        place = 0
        for category in range(taken.size):
            if taken[category]:
                place = category if scan.kind == ONE_HOT else place + 1
    return _turn(scan, bins, place, int(missing_left))


@kernel
def _first_turn(scan: Scan, bins: F64, order: I64, total: F64, sought: F64) -> int:
    """Return the turn of the first candidate whose left side has the sums `sought`.

    `bins` has a row of sums for each bin or category. A partition takes them in this `order`.
    """
    count, width, first = bins.shape[0], total.size, NEVER
    present, passed = np.zeros(width), np.zeros(width)
    for at in range(count):
        for cell in range(width):
            present[cell] += bins[at, cell]
    for place in range(count + (scan.kind != ONE_HOT)):
        without, with_missing = True, True
        for cell in range(width):
            if scan.kind == ONE_HOT:
                passed[cell] = bins[place, cell]
            elif place:
                passed[cell] += bins[order[place - 1] if order.size else place - 1, cell]
            left = passed[cell] if scan.kind == THRESHOLD else present[cell] - passed[cell]
            without &= left == sought[cell]
            with_missing &= left + (total[cell] - present[cell]) == sought[cell]
        if without:
            first = min(first, _turn(scan, count, place, 0))
        if with_missing:
            first = min(first, _turn(scan, count, place, 1))
    return first


@kernel
def is_preferred(
    scan: Scan, feature: int, bins: F64, order: I64, total: F64, lefts: F64, nodes: Nodes, node: int
) -> bool:
    """Tell whether XGBoost prefers a candidate to the node's split, whose left is one of `lefts`.

    Splits that give the children the same sums gain the same to the last bit, and a later one must
    be better, so the first wins. That decides where a threshold lies inside a gap, where missing
    values and categories go that the node has none of, and which of two like features is used.

    `bins` has a row of sums for each of the feature's codes but that of missing values.
    """
    if scan.kind == THRESHOLD:
        bins = bins[1:-1]
    turn = NEVER
    for at in range(len(lefts)):
        turn = min(turn, _first_turn(scan, bins, order, total, lefts[at]))
    if feature != nodes.feature[node]:
        return feature < nodes.feature[node] and turn < NEVER and not scan.growth.early_gpu
    start = nodes.table_at[node] + 1
    taken = nodes.tables[start : start + len(bins)]
    own = _own_turn(scan, len(bins), nodes.bins_left[node], nodes.missing_left[node], taken)
    return turn < own or own == NEVER


@kernel
def _equal_lefts(table: F64, child: int, direction: int, mirrors: bool, lefts: F64) -> int:
    """List the left sides with which a feature gains just what the split above `child` does."""
    count, rise = 0, table[child + 1, WEIGHT] - table[child, WEIGHT]
    if direction * rise >= 0:
        count = _offer(lefts, count, table[child, GRADIENT], table[child, HESSIAN])
    if direction * rise <= 0 and mirrors:
        count = _offer(lefts, count, table[child + 1, GRADIENT], table[child + 1, HESSIAN])
    return count


@kernel
def search(
    histograms: F64,
    offsets: I64,
    first: int,
    sizes: I64,
    is_category: Mask,
    directions: I64,
    nodes: Nodes,
    rules: Rules,
    unoffered: Mask,
) -> tuple[F64, Mask]:
    """Return the highest of a node's floor and a feature's scores there, as features by nodes.

    The mask tells where a feature has an equal split that XGBoost prefers. `unoffered` is set for
    each node whose own subset of categories is not among the candidates.
    """
    count = nodes.bars.size
    best = np.empty((offsets.size - 1, count))
    preferred = np.zeros(best.shape, np.bool_)
    widest, unsorted = sizes[first : first + len(best)].max(), np.empty(0, np.int64)
    inner, lefts = np.empty(count * widest * 2), np.empty((2 * widest, 2))
    for feature in range(first, first + len(best)):
        size, direction = sizes[feature], directions[feature]
        summed = histograms[2 * offsets[feature - first] : 2 * offsets[feature - first + 1]]
        cells, scan = 2 * size, scan_of(size, is_category[feature], False, rules)
        for node in range(count - 1, -1, -1):
            own, slot = inner[node * cells : (node + 1) * cells], nodes.slots[node]
            if slot >= 0:
                one = summed[slot * cells :]
                for cell in range(cells):
                    own[cell] = one[cell]
            else:
                child = nodes.left[node]
                one, other = inner[child * cells :], inner[(child + 1) * cells :]
                for cell in range(cells):
                    own[cell] = one[cell] + other[cell]
            bins, row, at = own.reshape(size, 2), nodes.table[node], (feature - first, node)
            g, h = row[GRADIENT], row[HESSIAN]
            for code in range(1, size):
                g, h = g - bins[code, GRADIENT], h - bins[code, HESSIAN]
            order = _sorted_categories(bins, rules) if scan.kind == PARTITION else unsorted
            if is_category[feature]:
                start = nodes.table_at[node] if nodes.feature[node] == feature else -1
                taken = nodes.tables[start : start + size] if start >= 0 else nodes.tables[:0]
                candidates, offered = _subsets(bins, (g, h), row, scan, order, lefts, taken)
                if start >= 0 and not offered:
                    unoffered[node] = True
            else:
                candidates = _thresholds(bins, (g, h), not rules.growth.early_gpu, lefts)
            best[at] = _best(lefts, candidates, row, direction, nodes.floors[node], rules)
            may_tie = best[at] > nodes.near[node] or feature == nodes.feature[node]
            if may_tie and nodes.left[node] != node:
                equal = _equal_lefts(nodes.table, nodes.left[node], direction, nodes.mirrors, lefts)
                sums = bins[1:], order, row[:2], lefts[:equal]
                preferred[at] = is_preferred(scan, feature, *sums, nodes, node)
    return best, preferred
