"""Judging one recorded tree by what its rows give. All ranks have the same sums, and so agree."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.auditing.independent import gains
from orchestrator.auditing.independent.bin_codes import Router
from orchestrator.auditing.independent.column_sampling import (
    Contest,
    Draws,
    Interactions,
    Rivals,
    Scores,
)
from orchestrator.auditing.independent.gains import ERROR, HESSIAN, SCORE, WEIGHT, Nodes, Rules
from orchestrator.auditing.independent.shard import CodedShard
from orchestrator.auditing.independent.xgboost_growth import BATCH, as_parsed
from orchestrator.errors import quoted
from orchestrator.exact.arrays import F32, F64, I32, I64, Mask
from orchestrator.records.recipe import Recipe
from orchestrator.results.verdicts import FlawKind

Complaint = tuple[FlawKind, int, str]
"""What kind of thing is wrong, at which of the router's nodes, and how."""


@dataclass(frozen=True)
class Case:
    """What all trees of a round are judged by."""

    recipe: Recipe
    rules: Rules
    shard: CodedShard
    directions: I64
    """Each feature's monotone constraint."""
    names: list[str]
    draws: Draws
    eta: float


class Judge:
    def __init__(self, case: Case, tree: Router, leaves: list[I32], pair: tuple[F32, F32]) -> None:
        self._case, self._tree, self._leaves, self._pair = case, tree, leaves, pair
        self._params, self._growth = case.recipe.params, case.rules.growth
        self._splits = splits = np.flatnonzero(tree.is_split)
        self._directions = case.directions[tree.feature]
        self._table = table = self._node_table()
        self._children = table[tree.left[splits]], table[tree.left[splits] + 1]
        self._gain, self._error = np.zeros(len(table)), table[:, ERROR].copy()
        with np.errstate(invalid="ignore"):
            below = sum(side[:, SCORE] for side in self._children)
            self._gain[splits] = below - table[splits, SCORE]
        self._error[splits] += sum(side[:, ERROR] for side in self._children)
        self._least_gain = max(as_parsed(self._params["gamma"]), self._growth.least_gain)
        self.unjudged = ~np.isfinite(self._error)
        """The nodes that XGBoost may have split, or left, for another reason than their gain."""
        self._gain[self.unjudged] = 0
        self.excused: Contest | None = None
        """After `complaints`, the tree's contest if XGBoost's draws can account for its rivals."""

    def _node_table(self) -> F64:
        sums = self._case.shard.sums(self._tree, self._leaves, self._pair)
        return gains.node_table(sums, self._tree.left, self._directions, self._case.rules)

    def _values(self, step: np.float32) -> F32:
        """Return the values that the nodes have as leaves, as nodes by the tree's outputs."""
        return self._table[:, [WEIGHT]].astype(np.float32) * step

    def complaints(self) -> list[Complaint]:
        """Return what is wrong with the tree. This is collective."""
        # Bin codes cannot follow a threshold inside a bin, so nothing else is known of such a tree.
        return list(self._of_thresholds()) or [
            *self._of_leaves(),
            *self._of_limits(),
            *self._of_choices(),
            *self._of_statistics(),
        ]

    def _of_leaves(self) -> Iterator[Complaint]:
        tree, forest = self._tree, np.float32(self._params["num_parallel_tree"])
        with np.errstate(over="ignore", invalid="ignore"):
            proved = self._values(np.float32(as_parsed(self._case.eta)) / forest)
        wrong = self._differ(tree.values, proved)
        for node in _first(~tree.is_split & wrong.any(axis=1)):
            at = node, wrong[node].argmax()
            which = f" for output {at[1]}" if proved.shape[1] > 1 else ""
            detail = f"{tree.values[at]:.9g}{which}, but its rows give {proved[at]:.9g}"
            yield "leaf", node, f"is {detail}"

    def _differ(self, recorded: F32, proved: F32, rounding: float = 0) -> Mask:
        """Compare bit for bit, except for a GPU, which rounds the gradients once more."""
        same = (recorded == proved) | (np.isnan(recorded) & np.isnan(proved))
        if self._growth.gpu:
            rounding += gains.ROUNDING
        if rounding:
            same |= np.isclose(recorded, proved, rtol=rounding, atol=0)
        return np.asarray(~same)

    def _of_statistics(self) -> Iterator[Complaint]:
        """Check the numbers in the file that explanations, importances and pruning rest on."""
        tree = self._tree.tree
        cover, gain = tree.cover[tree.nodes], tree.gain[tree.nodes]
        with np.errstate(over="ignore"):
            hessian = self._table[:, HESSIAN].astype(np.float32)
        for node in _first(self._differ(cover, hessian, tree.cover_rounding)):
            detail = f"a cover of {cover[node]:.9g}, but its rows give {hessian[node]:.9g}"
            yield "statistics", node, f"records {detail}"
        near = np.abs(gain - self._gain) <= self._error
        for node in _first(self._tree.is_split & ~near & ~self.unjudged):
            detail = f"a gain of {gain[node]:.9g}, but its rows give {self._gain[node]:.9g}"
            yield "statistics", node, f"records {detail}"
        if tree.values.shape[1] == 1:  # XGBoost reads no weight of a leaf, or of a vector
            weight, proved = tree.weight[tree.nodes, 0], self._table[:, WEIGHT].astype(np.float32)
            for node in _first(self._tree.is_split & self._differ(weight, proved)):
                detail = f"a weight of {weight[node]:.9g}, but its rows give {proved[node]:.9g}"
                yield "statistics", node, f"records {detail}"

    def _of_limits(self) -> Iterator[Complaint]:
        tree, params, splits = self._tree, self._params, self._splits
        max_depth, max_leaves = params["max_depth"], params["max_leaves"]
        if 0 < max_depth < tree.depth:
            yield "too far", splits[splits >= tree.levels[max_depth]][0], "is split below max_depth"
        if 0 < max_leaves <= splits.size:
            yield "too far", 0, f"has {splits.size + 1} leaves, but max_leaves is {max_leaves}"
        for node in _first(tree.is_split & (self._gain + self._error < self._least_gain)):
            gained = f"{self._gain[node]:.6g}, where {self._least_gain:.6g} is needed"
            yield "too far", node, f"is split for a gain of {gained}"
        left, right = self._children
        lighter = np.minimum(left[:, HESSIAN], right[:, HESSIAN])
        for at in _first((lighter <= 0) | (lighter < self._case.rules.least_hessian)):
            detail = f"has a child with a hessian of {lighter[at]:.6g}"
            yield "constraint", splits[at], f"{detail}, which min_child_weight does not allow"
        rises, falls = right[:, WEIGHT] > left[:, WEIGHT], right[:, WEIGHT] < left[:, WEIGHT]
        direction = self._directions[splits]
        for node in splits[_first((rises & (direction < 0)) | (falls & (direction > 0)))]:
            yield "constraint", node, f"breaks the monotone constraint on {self._name_at(node)}"

    def _of_thresholds(self) -> Iterator[Complaint]:
        tree, cuts = self._tree, self._case.shard.cuts
        thresholds, by_subset = tree.tree.threshold[tree.tree.nodes], tree.table_at >= 0
        off_edge = ~cuts.is_edge(thresholds, tree.feature, self._growth) & ~by_subset
        wrong = off_edge | (by_subset != cuts.is_category[tree.feature])
        for node in _first(tree.is_split & wrong):
            yield "split", node, f"splits {self._name_at(node)} where its bins do not"

    def _of_choices(self) -> Iterator[Complaint]:
        """Check each split's feature, and look for better splits than those that were taken."""
        tree, draws = self._tree, self._case.draws
        for node in _first(tree.is_split & ~draws.pool[tree.feature]):
            yield "columns", node, f"splits on {self._name_at(node)}, which the round did not draw"
        for node, size in draws.overdrawn(tree):
            yield "columns", node, f"is in a level or tree that uses more than its {size} column(s)"
        ceilings = self._ceilings()
        for node in _first(tree.is_split & (self._gain - self._error > ceilings)):
            yield "split", node, "was split after a node that gains less"
        constraints = self._params.get("interaction_constraints") or []
        interactions = Interactions(constraints, tree, draws.pool.size)
        nodes, unoffered = self._nodes(ceilings), np.zeros(tree.left.size, np.bool_)
        scores, least = self._scores(nodes, unoffered), self._least_scores(nodes.bars)
        contest = Contest.of(scores, nodes.bars, least, draws.pool, interactions)
        for node in _first(unoffered):
            yield "split", node, f"divides {self._name_at(node)} in a way that XGBoost does not try"
        for node in interactions.broken(self._growth.early_gpu)[:1]:
            detail = f"splits on {self._name_at(node)}, against the interaction constraints"
            yield "constraint", node, detail
        rivals = draws.inexcusable(tree, contest.rivals)
        if not (draws.are_known or rivals.node.size):
            self.excused = contest
        is_better = rivals.score > nodes.bars[rivals.node]
        yield from self._of_rivals(rivals[is_better])
        beaten = unoffered[rivals.node] | np.isin(rivals.node, rivals.node[is_better])
        yield from self._of_ties(rivals[~beaten])

    def _of_rivals(self, rivals: Rivals) -> Iterator[Complaint]:
        at_split = self._tree.is_split[rivals.node]
        groups = rivals.node[at_split], rivals.node[~at_split]
        for node in [int(nodes.min()) for nodes in groups if nodes.size]:
            here = rivals[rivals.node == node]
            name = quoted(self._case.names[here.feature[here.score.argmax()]])
            better = f"a split on {name} gains {here.score.max() - self._table[node, SCORE]:.7g}"
            if self._tree.is_split[node]:
                taken = f"gains {self._gain[node]:.7g} on {self._name_at(node)}"
                yield "split", node, f"{taken}, but {better}"
            else:
                yield "early stop", node, f"is a leaf, but {better}"

    def _of_ties(self, rivals: Rivals) -> Iterator[Complaint]:
        for at in rivals.node.argsort(kind="stable")[:1]:
            node, name = int(rivals.node[at]), quoted(self._case.names[rivals.feature[at]])
            if rivals.feature[at] == self._tree.feature[node]:
                detail = f"sends values of {name} that its rows lack another way than XGBoost does"
            else:
                detail = f"splits on {self._name_at(node)}, but {name} does as well and comes first"
            yield "split", node, detail

    def _ceilings(self) -> F64:
        """Return the most that each node can gain, given that it was not split, or not sooner."""
        tree, splits, params = self._tree, self._splits, self._params
        ceilings = np.where(tree.is_split, np.inf, self._least_gain)
        is_full = splits.size + 1 >= params["max_leaves"] > 0
        if params["grow_policy"] == "depthwise":
            if is_full:  # the nodes are split in the order of their numbers
                ceilings[splits.max(initial=-1) + 1 :] = np.inf
            deepest = int(tree.levels[-2])
            full_batches = tree.depth and (tree.left.size - deepest) % (2 * BATCH) == 0
            if full_batches and self._growth.ends_at_empty_batch and params["gamma"]:
                refused = ~tree.is_split[tree.levels[-3] : deepest]
                if refused[-1] and tree.depth != params["max_depth"]:
                    ceilings[deepest:], self.unjudged[deepest:] = np.inf, True
        elif is_full:
            # The file numbers children as they were made, which gives the order of the splits.
            order = splits[np.argsort(tree.tree.left[tree.tree.nodes[splits]], kind="stable")]
            gained, born = (self._gain + self._error)[order], np.zeros(tree.left.size, np.int64)
            born[tree.left[order]] = born[tree.left[order] + 1] = np.arange(order.size) + 1
            since = np.minimum.accumulate(np.r_[gained, np.inf][::-1])[::-1]
            ceilings = np.maximum(ceilings, since[born])
            for turn, node in enumerate(order.tolist()):
                least = gained[born[node] : turn].min(initial=np.inf)
                ceilings[node] = least if born[node] <= turn else -np.inf
        return ceilings

    def _nodes(self, ceilings: F64) -> Nodes:
        tree, table = self._tree, self._table
        at_limit = 0 < self._params["max_depth"] <= tree.depth
        count = int(tree.levels[-2] if at_limit else tree.left.size)
        self.unjudged[count:] = False
        # A rival of a split is compared by the children's scores alone, as the node's own cancels.
        bars = table[:, SCORE] + table[:, ERROR] + ceilings
        near = bars.copy()
        with np.errstate(invalid="ignore"):
            bars[self._splits] = sum(side[:, SCORE] + side[:, ERROR] for side in self._children)
            near[self._splits] = sum(side[:, SCORE] - 2 * side[:, ERROR] for side in self._children)
        bars[self.unjudged] = near[self.unjudged] = np.inf
        # To judge XGBoost's draws, each node's best feature must be known whatever the tree did.
        floors = near if self._case.draws.are_known else np.full_like(near, -np.inf)
        # Each row is added once, at the lowest node that is searched. The rest are sums of those.
        lowest = (~tree.is_split | (tree.left >= count))[:count]
        slots = np.full(tree.left.size, -1, np.int32)
        slots[:count][lowest] = np.arange(lowest.sum())
        slots[count:] = slots[self._splits].repeat(2)[count - 1 :]
        splits = tree.left, tree.feature, tree.bins_left, tree.missing_left, tree.table_at
        mirrors = self._growth.mirrors(vectors=tree.values.shape[1] > 1)
        return Nodes(table, bars[:count], near, floors, slots, *splits, tree.tables, mirrors)

    def _least_scores(self, bars: F64) -> F64:
        """Return the score that surely earns a node a split. It is infinite if none could."""
        table, unjudged = self._table[: bars.size], self.unjudged[: bars.size]
        least = table[:, SCORE] + table[:, ERROR] + self._least_gain
        return np.where(np.isfinite(bars) | unjudged, least, np.inf)

    def _scores(self, nodes: Nodes, unoffered: Mask) -> Iterator[Scores]:
        case = self._case
        histograms = case.shard.histograms(nodes.slots, self._leaves, self._pair)
        return case.shard.search(nodes, histograms, case.directions, case.rules, unoffered)

    def _name_at(self, node: int) -> str:
        return quoted(self._case.names[self._tree.feature[node]])


def _first(wrong: Mask) -> list[int]:
    """Return the first index that is marked, if there is one. One flaw of a sort is enough."""
    return list(np.flatnonzero(wrong)[:1].tolist())
