"""Whether chance explains how often XGBoost's column draws left out the best feature.

Think of a gambler who bets, before each draw, that a feature will be left out, at odds that are
fair if the draws are random. The chance that the stake ever grows to x times its size is at most
1 / x (Ville's inequality), however the trees depend on earlier draws. There is a gambler for each
feature, one for whichever feature is best, and one who bets that this will be drawn. Each plays
with several degrees of boldness.

A draw by tree or level serves many nodes, so it pays once: unless the feature was used, which shows
that it was drawn, the bets on the draws within it can win no more than the bet on it would have.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from orchestrator.compat.xgboost_growth import draw_weights
from orchestrator.errors import quoted
from orchestrator.exact.arrays import F64, I64, Mask
from orchestrator.records.recipe import Recipe
from orchestrator.training.independent.columns import Contest, Draws, used
from orchestrator.training.independent.routing import Router

FALSE_ALARM = 1e-9
"""The most probable that it is for an honest run to be refused."""
_BOLDNESS = np.array([1 / 32, 1 / 8, 3 / 8, 3 / 4, 0.99])
"""The shares of the stake that are put on each bet."""
_SLACK, _LEAST_CHANCE = 1.1, 1e-6
"""XGBoost's generators are not perfect, and give only 24 bits. So the odds are set a bit lower."""


def chance_left_out(weights: F64, among: int, size: int) -> F64:
    """Return two bounds on each feature's chance to be left out, when `size` of `among` are drawn.

    It is least if the lightest features are the ones that wait with it, and most if the heaviest
    are. With equal weights both are exact.
    """
    if size >= among:
        return np.zeros((2, weights.size))
    lightest, heaviest = (np.r_[0, np.cumsum(np.sort(weights)[::step])] for step in (1, -1))
    waiting = np.arange(among, among - size, -1)

    def bounds(own: float) -> F64:
        least = np.maximum(lightest[waiting], lightest[waiting - 1] + own)
        most = np.minimum(heaviest[waiting], heaviest[waiting - 1] + own)
        return np.asarray(np.prod(1 - own / np.array([least, most]), axis=1))

    distinct, which = np.unique(weights, return_inverse=True)
    least, most = np.array(list(map(bounds, distinct)))[which].T
    return np.array([np.minimum(least, 1 - _LEAST_CHANCE), np.maximum(most, _LEAST_CHANCE)])


class _Bet:
    """The logarithms of what a bet on one kind of draw does to a stake, as features by boldness."""

    def __init__(self, chance: F64) -> None:
        self.is_random = bool(chance.any())
        allowed = (_SLACK * chance / (1 + (_SLACK - 1) * chance))[:, None]
        with np.errstate(divide="ignore"):
            self.won: F64 = np.log1p(_BOLDNESS * (1 - allowed) / allowed)
        self.lost: F64 = np.log1p(-_BOLDNESS * self.is_random)

    def on(self, features: I64, is_won: Mask) -> F64:
        """Return the outcomes of bets on these features, each at a draw of its own."""
        return np.where(is_won[:, None], self.won[features], self.lost)

    def around(self, within: F64, drawn: I64) -> F64:
        """Return the outcome, given that of the bets `within` the draw and what it surely had."""
        outcome = np.minimum(within + self.lost, self.won)
        outcome[drawn] = within[drawn] + self.lost
        return outcome


class Luck:
    """The tally of the nodes whose best feature was passed over, through the trees of a run."""

    def __init__(self, recipe: Recipe, draws: Draws) -> None:
        features = draws.pool.size
        weights = draw_weights(recipe.feature_weights or [1.0] * features, draws.is_keyed)
        chances = np.array([chance_left_out(weights, *sizes) for sizes in pairwise(draws.sizes)])
        self._tree, self._level, self._node = map(_Bet, chances[:, 1])
        self._chances: F64 = 1 - np.prod(1 - chances, axis=0)
        """The bounds on each feature's chance to be missing from a node's draw."""
        self._left_out, self._drawn = _Bet(self._chances[1]), _Bet(1 - self._chances[0])
        # The stakes' logarithms: of each feature's gambler, and then of the two others.
        self._stakes = np.zeros((features + 2, _BOLDNESS.size))
        self._limit = math.log(self._stakes.size / FALSE_ALARM)
        self._best_at, self._excused_at = np.zeros((2, features), np.int64)
        self._has_objected = False

    def __str__(self) -> str:
        return self._counts(slice(None))

    def _counts(self, features: slice) -> str:
        nodes, excused = self._best_at[features], self._excused_at[features].sum()
        bounds = dict.fromkeys(f"{count:,.0f}" for count in self._chances[:, features] @ nodes)
        return (
            f"{excused:,} of {nodes.sum():,} nodes, where chance gives about {' to '.join(bounds)}"
        )

    def add(self, tree: Router, contest: Contest, pool: Mask, names: Sequence[str]) -> str | None:
        """Count a tree in. Return an objection at the first tree that is too much for chance."""
        nodes = np.flatnonzero(contest.best >= 0)
        if not nodes.size:
            return None
        np.add.at(self._best_at, contest.best[nodes], 1)
        np.add.at(self._excused_at, contest.best[nodes], contest.passed_over[nodes])
        self._stakes[:-2][pool] += self._on_features(tree, contest)[pool]
        fresh = nodes[self._draws_anew(tree)[nodes]]
        best = contest.best[fresh]
        is_taken = tree.is_split[fresh] & (tree.feature[fresh] == best)
        self._stakes[-2] += self._left_out.on(best, contest.passed_over[fresh]).sum(axis=0)
        self._stakes[-1] += self._drawn.on(best, is_taken).sum(axis=0)
        winners = np.flatnonzero(self._stakes.max(axis=1) >= self._limit).tolist()
        if self._has_objected or not winners:
            return None
        self._has_objected, at = True, winners[0]
        found = f"the best feature was passed over at {self}"
        if at < len(names):
            counts = self._counts(slice(at, at + 1))
            found = f"{quoted(names[at])} was best and was passed over at {counts}"
        return f"the column draws cannot have been random: up to here {found}"

    def _on_features(self, tree: Router, contest: Contest) -> F64:
        """Return the outcome of each feature's bets on one tree."""
        levels = np.zeros_like(self._stakes[:-2])
        for start, stop in pairwise(tree.levels):
            nodes = start + np.flatnonzero(contest.best[start:stop] >= 0)
            if not nodes.size:
                continue
            within, best = np.zeros_like(levels), contest.best[nodes]
            if self._node.is_random:
                np.add.at(within, best, self._node.on(best, contest.passed_over[nodes]))
            else:  # every rival is then known to be missing from the level's draw
                within[contest.rivals.feature[np.isin(contest.rivals.node, nodes)]] = np.inf
            levels += self._level.around(within, used(tree, slice(start, stop)))
        return self._tree.around(levels, used(tree, slice(None)))

    def _draws_anew(self, tree: Router) -> Mask:
        """Mark the nodes that share no draw with a node that XGBoost came to before."""
        fresh = np.full(tree.left.size, not (self._tree.is_random or self._level.is_random))
        for start, stop in pairwise(tree.levels[:2] if self._tree.is_random else tree.levels):
            fresh[start + tree.tree.nodes[start:stop].argmin()] = True
        return fresh
