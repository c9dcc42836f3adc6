"""Which features a node could choose from, under column sampling and interaction constraints.

A draw by XGBoost is not recorded, but its size is known. A feature that a tree splits on was in it,
and one that would have done better was not. The tree is wrong if no draw of that size fits both.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orchestrator.auditing.independent.routing import Router
from orchestrator.auditing.independent.xgboost_growth import drawn
from orchestrator.exact.arrays import F64, I64, Mask
from orchestrator.exact.column_draws import keyed_columns
from orchestrator.records.recipe import Recipe


class Scores(NamedTuple):
    """What some consecutive features offer, as features by nodes."""

    first: int
    best: F64
    """The highest score, less its error."""
    preferred: Mask
    """Where the feature has a split that equals the recorded one, and that XGBoost tries sooner."""


@dataclass(frozen=True)
class Rivals:
    """The features that XGBoost would surely have preferred at a node, one to an entry."""

    node: I64
    feature: I64
    score: F64

    def __getitem__(self, which: Mask) -> "Rivals":
        return Rivals(self.node[which], self.feature[which], self.score[which])


class Draws:
    """The sizes of a round's column draws, and what is known of their members."""

    def __init__(self, recipe: Recipe, features: int, round: int) -> None:
        params, share = recipe.params, recipe.params["colsample_bytree"]
        self.pool: Mask = np.ones(features, np.bool_)
        """The features that the round's trees can have had."""
        self._by_tree = drawn(share, features)
        self.is_keyed = recipe.column_sampling == "keyed"
        if self.is_keyed:
            keyed = keyed_columns(params["seed"], round, features, share, recipe.feature_weights)
            self.pool, self._by_tree = np.isin(np.arange(features), keyed), keyed.size
        self._by_level = drawn(params["colsample_bylevel"], self._by_tree)
        self._by_node = drawn(params["colsample_bynode"], self._by_level)
        self.sizes = int(self.pool.sum()), self._by_tree, self._by_level, self._by_node

    @property
    def are_known(self) -> bool:
        return self._by_node == self.sizes[0]

    def _scopes(self, tree: Router) -> Iterator[tuple[slice, int]]:
        """Yield the nodes of the tree and of each level, with the size of their draw."""
        yield slice(0, tree.left.size), self._by_tree
        for level in range(tree.depth + 1):
            yield slice(*tree.levels[level : level + 2]), self._by_level

    def overdrawn(self, tree: Router) -> Iterator[tuple[int, int]]:
        """Yield the first node and the draw's size, wherever more features are used than drawn."""
        if not self.are_known:
            for nodes, size in self._scopes(tree):
                if used(tree, nodes).size > size:
                    yield int(nodes.start), size

    def inexcusable(self, tree: Router, rivals: Rivals) -> Rivals:
        """Return the rivals that cannot all have been left out of the draws."""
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
        wrong |= too_many(np.ones_like(wrong), self.sizes[0])
        for nodes, size in self._scopes(tree):
            inside = (rivals.node >= nodes.start) & (rivals.node < nodes.stop)
            wrong |= too_many(inside & np.isin(rivals.feature, used(tree, nodes)), size)
        return rivals[wrong]


def used(tree: Router, nodes: slice) -> I64:
    return np.unique(tree.feature[nodes][tree.is_split[nodes]]).astype(np.int64)


class Interactions:
    """The features that interaction constraints allow at each node of one tree."""

    def __init__(self, constraints: list[list[int]], tree: Router, features: int) -> None:
        self._tree, self._members = tree, np.zeros((features, len(constraints)), np.bool_)
        for at, members in enumerate(constraints):
            self._members[members, at] = True
        # As nodes by constraints: which have all the features above the node, and which have any.
        self._all = np.ones((tree.left.size, len(constraints)), np.bool_)
        self._any = np.zeros_like(self._all)
        above: list[list[int]] = [[]] * tree.left.size
        for node in np.flatnonzero(tree.is_split).tolist() if constraints else ():
            children, feature = slice(tree.left[node], tree.left[node] + 2), int(tree.feature[node])
            self._all[children] = self._all[node] & self._members[feature]
            self._any[children] = self._any[node] | self._members[feature]
            above[children] = [[*above[node], feature]] * 2
        self._above = above

    def broken(self, loosely: bool) -> list[int]:
        """Return the splits on a feature that is not allowed. An early GPU checks `loosely`."""
        tree, fitting = self._tree, self._any if loosely else self._all
        outside = tree.is_split & ~(fitting & self._members[tree.feature]).any(axis=1)
        return [
            node
            for node in np.flatnonzero(outside).tolist()
            if self._above[node] and tree.feature[node] not in self._above[node]
        ]

    def allowed(self, features: slice, nodes: int) -> Mask:
        """Return, as features by the first `nodes`, where a split is allowed."""
        members = self._members[features]
        if not members.shape[1]:
            return np.ones((len(members), nodes), np.bool_)
        allowed: Mask = members @ self._all[:nodes].T
        allowed[:, :1] = True
        for node, above in enumerate(self._above[:nodes]):
            inside = [at - features.start for at in above if features.start <= at < features.stop]
            allowed[inside, node] = True
        return allowed


@dataclass(frozen=True)
class Contest:
    """How the features that were open to each node compare with what the tree did there."""

    rivals: Rivals
    best: I64
    """The feature with the best split, whatever was drawn, or -1 if none has one to speak of."""
    passed_over: Mask
    """Whether that feature is a rival."""

    @classmethod
    def of(
        cls, scores: Iterable[Scores], bars: F64, least: F64, pool: Mask, interactions: Interactions
    ) -> "Contest":
        """A rival's score exceeds the node's bar, and that of the best feature exceeds `least`."""
        found, nodes = [], np.arange(bars.size)
        best, highest = np.full(bars.size, -1), least
        for first, of_features, preferred in scores:
            features = slice(first, first + len(of_features))
            is_open = interactions.allowed(features, bars.size) & pool[features, None]
            of_features = np.where(is_open, of_features, -np.inf)
            feature, node = np.nonzero((of_features > bars) | (preferred & is_open))
            found.append((node, feature + first, of_features[feature, node]))
            leader = of_features.argmax(axis=0)
            best = np.where(of_features[leader, nodes] > highest, leader + first, best)
            highest = np.maximum(highest, of_features[leader, nodes])
        rivals = Rivals(*map(np.concatenate, zip(*found, strict=True)))
        return cls(rivals, best, np.isin(nodes, rivals.node[rivals.feature == best[rivals.node]]))
