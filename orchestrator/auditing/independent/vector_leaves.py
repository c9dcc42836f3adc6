"""Judging a tree whose leaves hold a value for each output. A split's score is the outputs' sum.

Sums of gradient pairs have the outputs on their first axis, and the gradient and the hessian on
their last.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from orchestrator.auditing.independent import gains
from orchestrator.auditing.independent.bin_codes import Router
from orchestrator.auditing.independent.column_sampling import Scores
from orchestrator.auditing.independent.gains import ERROR, GRADIENT, HESSIAN, SCORE, Nodes, Rules
from orchestrator.auditing.independent.judge import Case, Judge
from orchestrator.exact.arrays import F32, F64, I32, I64, Mask

_CELLS = 2**18
"""About how many bins, of all outputs and nodes together, are searched at a time."""


def judge_of(case: Case, tree: Router, leaves: list[I32], gradient: F32, hessian: F32) -> Judge:
    """Return the judge for a tree of either kind. The pairs are rows by all outputs."""
    if tree.values.shape[1] > 1:
        return VectorJudge(case, tree, leaves, (gradient, hessian))
    return Judge(case, tree, leaves, (gradient[:, tree.tree.output], hessian[:, tree.tree.output]))


def _weights(sums: F64, rules: Rules) -> F64:
    """Return the best weights, before they are rounded or held to their bounds."""
    gradient, hessian = sums[..., GRADIENT], sums[..., HESSIAN]
    size = np.maximum(np.abs(gradient) - rules.alpha, 0) / (hessian + rules.penalty)
    size = np.minimum(size, rules.cap or np.inf)
    light = (hessian <= 0) | (rules.growth.zeroes_light_nodes & (hessian < rules.least_hessian))
    return np.where(light, 0, -np.copysign(size, gradient))


def _rounded(weights: F64) -> F64:
    return weights.astype(np.float32).astype(np.float64)


def _children(
    left: F64, right: F64, bounds: F64, direction: I64 | int, rules: Rules
) -> tuple[F64, F64]:
    """Return a split's weights. An output that breaks the monotone `direction` gets one on both."""

    def bounded(sums: F64, rules: Rules) -> F64:
        return np.clip(_rounded(_weights(sums, rules)), bounds[..., 0], bounds[..., 1])

    one, other = bounded(left, rules), bounded(right, rules)
    broken = direction * (other - one) < 0
    if not broken.any():
        return one, other
    pooled = bounded(left + right, rules._replace(alpha=2 * rules.alpha, penalty=2 * rules.penalty))
    return np.where(broken, pooled, one), np.where(broken, pooled, other)


def _score(sums: F64, weights: F64, rules: Rules) -> tuple[F64, F64]:
    """Return the score over all outputs, and its error as `gains` defines it."""
    gradient, curvature = sums[..., GRADIENT], sums[..., HESSIAN] + rules.penalty
    size = np.abs(weights)
    if rules.growth.early_vector_leaves:
        score = size * np.maximum(np.abs(gradient) - rules.alpha, 0)
    else:
        score = -(2 * gradient * weights + curvature * size**2 + 2 * rules.alpha * size)
    terms = (curvature * size**2 + 2 * (np.abs(gradient) + rules.alpha) * size).sum(axis=0)
    largest = np.max([gradient**2, size**2, curvature], axis=(0, 1))
    error = gains.ROUNDING * terms + gains.SMALLEST * (1 + curvature + 1 / curvature).sum(axis=0)
    return score.sum(axis=0), np.where(np.maximum(terms, largest) < gains.LARGEST, error, np.inf)


def _partition_order(bins: F64, total: F64, rules: Rules) -> I64:
    """Return the categories in the order of their weights, projected onto those of their node."""

    def keys(sums: F64) -> F32:
        if not rules.growth.sorts_by_ratio:
            return _weights(sums, rules).astype(np.float32)
        ratios = -sums[..., GRADIENT] / sums[..., HESSIAN]
        return np.where(sums[..., HESSIAN] > 0, ratios, 0).astype(np.float32)

    projected = np.cumsum(keys(total) * keys(bins), axis=0, dtype=np.float64)[-1]
    return np.argsort(projected, axis=1, kind="stable")


class VectorJudge(Judge):
    def __init__(self, case: Case, tree: Router, leaves: list[I32], pair: tuple[F32, F32]) -> None:
        self._pairs = list(zip(pair[0].T, pair[1].T, strict=True))
        self._rules = rules = case.rules
        # min_child_weight applies to the outputs' mean hessian, and the table of nodes has the sum.
        least = 0 if rules.growth.early_vector_leaves else rules.least_hessian * len(self._pairs)
        case = replace(case, rules=rules._replace(least_hessian=least))
        with np.errstate(all="ignore"):
            super().__init__(case, tree, leaves, pair)

    def _levels(self) -> list[tuple[I64, I32]]:
        """Return the splits of each level and their left children, from the root down."""
        tree = self._tree
        levels = [at + np.flatnonzero(tree.is_split[at:end]) for at, end in pairwise(tree.levels)]
        return [(splits, tree.left[splits]) for splits in levels]

    def _node_table(self) -> F64:
        shard, rules, levels = self._case.shard, self._rules, self._levels()
        sums = np.array([shard.sums(self._tree, self._leaves, pair) for pair in self._pairs])
        for splits, left in reversed(levels):
            sums[:, splits] = sums[:, left] + sums[:, left + 1]
        bounds, weights = np.full(sums.shape, [-np.inf, np.inf]), _rounded(_weights(sums, rules))
        for splits, left in levels:
            direction, own = self._directions[splits], bounds[:, splits]
            one, other = _children(sums[:, left], sums[:, left + 1], own, direction, rules)
            weights[:, left], weights[:, left + 1] = one, other
            middle = _rounded(one + _rounded(_rounded(other - one) / 2))[..., None]
            for child, sign in ((left, 1), (left + 1, -1)):
                moved = np.stack([sign * direction < 0, sign * direction > 0], axis=1)
                bounds[:, child] = np.where(moved, middle, own)
        self._sums, self._bounds, self._weights = sums, bounds, weights
        table = np.zeros((sums.shape[1], ERROR + 1))
        table[:, HESSIAN] = sums[..., HESSIAN].sum(axis=0)
        has_rows = table[:, HESSIAN] > 0
        table[:, [SCORE, ERROR]] = np.where(has_rows, _score(sums, weights, rules), 0).T
        return table

    def _values(self, step: np.float32) -> F32:
        rounded_once = self._growth.early_vector_leaves and self._tree.depth
        weights = _weights(self._sums, self._rules) if rounded_once else self._weights
        return (weights.T * float(step)).astype(np.float32)

    def _scores(self, nodes: Nodes, unoffered: Mask) -> Iterator[Scores]:
        shard, outputs = self._case.shard, len(self._pairs)
        by_output = [
            shard.histograms(nodes.slots, self._leaves, pair, outputs) for pair in self._pairs
        ]
        for waves in zip(*by_output, strict=True):
            for _, offsets, first in waves[0]:
                scores = []
                for feature, (start, stop) in enumerate(pairwise(2 * offsets), first):
                    by_slot = np.array([wave[0][0][start:stop] for wave in waves])
                    by_slot = by_slot.reshape(outputs, -1, shard.cuts.sizes[feature], 2)
                    with np.errstate(all="ignore"):
                        bins = self._by_node(by_slot, nodes)
                        best = self._best(feature, bins, unoffered)
                        scores.append((best, self._preferred(feature, bins, best, nodes)))
                yield Scores(first, *map(np.array, zip(*scores, strict=True)))

    def _scan(self, feature: int) -> gains.Scan:
        cuts = self._case.shard.cuts
        return gains.scan_of(cuts.sizes[feature], cuts.is_category[feature], True, self._rules)

    def _preferred(self, feature: int, bins: F64, best: F64, nodes: Nodes) -> Mask:
        """Tell where the feature gives the same children as the node's split, and comes first."""
        tree, scan, preferred = self._tree, self._scan(feature), np.zeros(best.size, np.bool_)
        may_tie = (best > nodes.near[: best.size]) | (tree.feature[: best.size] == feature)
        direction = self._case.directions[feature]
        for node in np.flatnonzero(may_tie & tree.is_split[: best.size]).tolist():
            # A monotone constraint changes the score, unless it binds the children alike.
            own = self._directions[node]
            sides = np.flatnonzero([direction == own, nodes.mirrors and direction == -own])
            total, order = self._sums[:, node], np.empty(0, np.int64)
            if scan.kind == gains.PARTITION:
                order = _partition_order(bins[:, [node]], total[:, None, None], self._rules)[0]
            by_code = np.hstack(list(bins[:, node]))
            sums = total.ravel(), np.hstack(list(self._sums[:, tree.left[node] + sides]))
            preferred[node] = gains.is_preferred(scan, feature, by_code, order, *sums, nodes, node)
        return preferred

    def _by_node(self, by_slot: F64, nodes: Nodes) -> F64:
        """Return a feature's histograms for the searched nodes, without the missing values."""
        bins = by_slot[:, nodes.slots[: nodes.bars.size], 1:]
        for splits, left in reversed(self._levels()):
            inner = left < nodes.bars.size
            bins[:, splits[inner]] = bins[:, left[inner]] + bins[:, left[inner] + 1]
        return bins

    def _best(self, feature: int, bins: F64, unoffered: Mask) -> F64:
        """Return each node's highest score on a feature, less its error."""
        rules, direction, best = self._rules, int(self._case.directions[feature]), []
        for at in np.array_split(np.arange(bins.shape[1]), bins.size // _CELLS + 1):
            left = self._candidates(feature, at, bins[:, at], unoffered)
            sides = left, self._sums[:, at, None] - left
            weights = _children(*sides, self._bounds[:, at, None], direction, rules)
            scores = [_score(*side, rules) for side in zip(sides, weights, strict=True)]
            lighter = np.min([side[..., HESSIAN].sum(axis=0) for side in sides], axis=0)
            allowed = (lighter > 0) & (lighter >= self._case.rules.least_hessian)
            surely = sum(score - error for score, error in scores)
            best.append(np.fmax.reduce(surely, axis=1, initial=-np.inf, where=allowed))
        return np.concatenate(best)

    def _candidates(self, feature: int, at: I64, bins: F64, unoffered: Mask) -> F64:
        """Return the left side of each split that XGBoost tries at the nodes `at`.

        `unoffered` is set for each node whose own subset of categories is not among them.
        """
        tree, rules, total = self._tree, self._rules, self._sums[:, at, None]
        missing, kinds = total - bins.sum(axis=2, keepdims=True), bins.shape[2]
        scan = self._scan(feature)
        if scan.kind == gains.THRESHOLD:
            below = bins.cumsum(axis=2)
            tried = below[:, :, :-1] if rules.growth.early_gpu else below
            return np.concatenate([tried, below - bins + missing], axis=2)
        taken = {
            place: tree.tables[start : start + kinds + 1] == 1
            for place, start in enumerate(tree.table_at[at].tolist())
            if start >= 0 and tree.feature[at[place]] == feature
        }
        if scan.kind == gains.ONE_HOT:
            for place, right in taken.items():
                unoffered[at[place]] = right[1:].sum() != 1
            return np.concatenate([total - bins, total - bins - missing], axis=2)
        order, most = _partition_order(bins, total, rules), scan.most
        # The right side is the start of that order. Missing values join the side not scanned.
        for place, right in taken.items():
            sent = int(right[1:].sum())
            scanned = kinds - sent if right[0] else sent
            unoffered[at[place]] = not (
                0 < scanned <= most and right[1:][order[place, :sent]].all()
            )
        ordered = np.take_along_axis(bins, order[None, ..., None], axis=2)
        front, back = (ordered[:, :, ::step][:, :, :most].cumsum(axis=2) for step in (1, -1))
        return np.concatenate([total - front, back], axis=2)
