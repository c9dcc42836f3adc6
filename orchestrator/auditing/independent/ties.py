"""Which split XGBoost takes, of several that give the children the same sums.

Their gains are equal to the last bit, and a later candidate must be better, so the first one wins.
That decides where a threshold lies inside a gap, where missing values and categories go that the
node has none of, and which of two features is used that divide the node's rows alike.

A candidate is a `place` and a side for missing values. The place is the number of bins that go
left, the one category that goes right, or how many of the sorted categories go right.
"""

from typing import NamedTuple

import numpy as np

from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.exact.arrays import F64, I64, U8
from orchestrator.exact.kernels import inlined, kernel

THRESHOLD, ONE_HOT, PARTITION = range(3)
NEVER = 2**62
"""The turn of a split that is not tried."""


class Scan(NamedTuple):
    """How XGBoost goes through one feature's candidates."""

    kind: int
    most: int
    """The most categories that a partition takes from either end of their order."""
    vectors: bool
    growth: Growth


@inlined
def _turn(scan: Scan, bins: int, place: int, missing_left: int) -> int:
    """Return a number that is lower for a candidate that is tried sooner."""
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
def own_turn(scan: Scan, bins: int, place: int, missing_left: bool, taken: U8) -> int:
    """Return the turn of a recorded split. `taken` has a 1 for each category that goes right."""
    if scan.kind != THRESHOLD:
        place = 0
        for category in range(taken.size):
            if taken[category]:
                place = category if scan.kind == ONE_HOT else place + 1
    return _turn(scan, bins, place, int(missing_left))


@kernel
def first_turn(scan: Scan, bins: F64, order: I64, total: F64, sought: F64) -> int:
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
def comes_first(scan: Scan, feature: int, turn: int, own_feature: int, own: int) -> bool:
    """Tell whether a candidate's `turn` rules out the recorded split, whose turn is `own`."""
    if feature == own_feature:
        return turn < own or own == NEVER
    return feature < own_feature and turn < NEVER and not scan.growth.early_gpu
