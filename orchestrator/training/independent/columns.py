"""Which features a node could choose from, under column sampling and interaction constraints.

A draw by XGBoost is not recorded, but its size is known. A feature that a tree splits on was in it,
and one that would have done better was not. The tree is wrong if no draw of that size fits both.
"""

from collections.abc import Iterator

import numpy as np

from orchestrator.compat.xgboost_growth import drawn
from orchestrator.exact.arrays import I64, Mask
from orchestrator.exact.columns import keyed_columns
from orchestrator.records.recipe import Recipe
from orchestrator.training.independent.routing import Router
from orchestrator.training.independent.shard import Rivals


class Draws:
    """The sizes of a round's column draws, and what is known of their members."""

    def __init__(self, recipe: Recipe, features: int, round: int) -> None:
        params, share = recipe.params, recipe.params["colsample_bytree"]
        self.pool: Mask = np.ones(features, np.bool_)
        """The features that the round's trees can have had."""
        self._by_tree = drawn(share, features)
        if recipe.column_sampling == "keyed":
            keyed = keyed_columns(params["seed"], round, features, share, recipe.feature_weights)
            self.pool, self._by_tree = np.isin(np.arange(features), keyed), keyed.size
        self._by_level = drawn(params["colsample_bylevel"], self._by_tree)
        self._by_node = drawn(params["colsample_bynode"], self._by_level)

    @property
    def are_known(self) -> bool:
        return self._by_node == int(self.pool.sum())

    def _scopes(self, tree: Router) -> Iterator[tuple[slice, int]]:
        """Yield the nodes of the tree and of each level, with the size of their draw."""
        yield slice(0, tree.left.size), self._by_tree
        for level in range(tree.depth + 1):
            yield slice(*tree.levels[level : level + 2]), self._by_level

    def overdrawn(self, tree: Router) -> Iterator[tuple[int, int]]:
        """Yield the first node and the draw's size, wherever more features are used than drawn."""
        if not self.are_known:
            for nodes, size in self._scopes(tree):
                if _used(tree, nodes).size > size:
                    yield int(nodes.start), size

    def inexcusable(self, tree: Router, rivals: Rivals) -> Rivals:
        """Return the rivals that cannot all have been left out of the draws."""
        rivals = rivals[self.pool[rivals.feature]]
        if self.are_known or not rivals.node.size:
            return rivals
        # Nodes share a draw unless each has its own, and so do levels.
        if self._by_node < self._by_level:
            draw = rivals.node
        else:
            level = np.searchsorted(tree.levels, rivals.node, "right")
            draw = level * (self._by_level < self._by_tree)

        def too_many(among: Mask, size: int) -> Mask:
            """Mark the rivals `among` a set of `size`, where a draw from it cannot avoid them."""
            distinct = np.unique(draw[among] * self.pool.size + rivals.feature[among])
            counts = np.bincount(distinct // self.pool.size, minlength=tree.left.size + 1)
            marked: Mask = among & (counts[draw] > size - self._by_node)
            return marked

        wrong = tree.is_split[rivals.node] & (tree.feature[rivals.node] == rivals.feature)
        wrong |= too_many(np.ones_like(wrong), int(self.pool.sum()))
        for nodes, size in self._scopes(tree):
            inside = (rivals.node >= nodes.start) & (rivals.node < nodes.stop)
            wrong |= too_many(inside & np.isin(rivals.feature, _used(tree, nodes)), size)
        return rivals[wrong]


def _used(tree: Router, nodes: slice) -> I64:
    return np.unique(tree.feature[nodes][tree.is_split[nodes]]).astype(np.int64)


class Interactions:
    """The features that interaction constraints allow at each node of one tree."""

    def __init__(self, constraints: list[list[int]], tree: Router) -> None:
        self._sets, self._tree = list(map(frozenset, constraints)), tree
        self._above = [frozenset[int]()] * tree.left.size
        for node in np.flatnonzero(tree.is_split).tolist():
            child, path = tree.left[node], self._above[node] | {int(tree.feature[node])}
            self._above[child] = self._above[child + 1] = path

    def _allow(self, node: int, feature: int, loosely: bool = False) -> bool:
        above = self._above[node]
        fitting = (each for each in self._sets if (above & each if loosely else above <= each))
        return not above or feature in above or any(feature in each for each in fitting)

    def broken(self, loosely: bool) -> list[int]:
        """Return the splits on a feature that is not allowed. `loosely` is the rule of a GPU."""
        splits, features = np.flatnonzero(self._tree.is_split).tolist(), self._tree.feature.tolist()
        return [node for node in splits if not self._allow(node, features[node], loosely)]

    def allowed(self, rivals: Rivals) -> Rivals:
        pairs = rivals.node.tolist(), rivals.feature.tolist()
        return rivals[np.array(list(map(self._allow, *pairs)), np.bool_)]
