"""Whether chance explains how often XGBoost's column draws left out the best feature.

Think of a gambler who bets, before each draw, that a feature will be left out, at odds that are
fair if the draws are random. The chance that the stake ever grows to x times its size is at most
1 / x (Ville's inequality), however the trees depend on earlier draws. There is a gambler for each
feature, one for whichever feature is best, and one who bets that this will be drawn. Each plays
with several degrees of boldness.

A draw by tree or level serves many nodes, so it pays once: unless the feature was used, which shows
that it was drawn, the bets on the draws within it can win no more than the bet on it would have.

A bet whose outcome the tree does not show counts as lost. So a feature's gambler bets only where
the feature is likely to matter, which must be decided by what was known before the draw.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from orchestrator.auditing.independent.allowed_features import Contest, Draws, used
from orchestrator.auditing.independent.routing import Router
from orchestrator.auditing.independent.xgboost_growth import draw_weights
from orchestrator.compat.xgboost_booster import SEED_STRIDE
from orchestrator.errors import quoted
from orchestrator.exact.arrays import F64, I64, Mask
from orchestrator.records.recipe import Recipe

FALSE_ALARM = 1e-9
"""The most probable that it is for an honest run to be refused."""
_BOLDNESS = np.tile([1 / 32, 1 / 8, 3 / 8, 3 / 4, 0.99], 2)
"""The shares of the stake that are put on each bet. Each is played without and with memory."""
_REMEMBERS = np.repeat([False, True], _BOLDNESS.size // 2)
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

    def around(self, within: F64, drawn: I64, is_placed: Mask) -> F64:
        """Return the outcome, given that of the bets `within` the draw and what it surely had."""
        if not self.is_random:
            return within
        outcome = within + self.lost * is_placed
        most = self.won * is_placed
        most[drawn] = np.inf
        return np.minimum(outcome, most)


class Luck:
    """The tally of the nodes whose best feature was passed over, through the trees of a run."""

    def __init__(self, recipe: Recipe, draws: Draws, inherited_rounds: int = 0) -> None:
        features = draws.pool.size
        weights = draw_weights(recipe.feature_weights or [1.0] * features, draws.is_keyed)
        chances = np.array([chance_left_out(weights, *sizes) for sizes in pairwise(draws.sizes)])
        self._tree, self._level, self._node = map(_Bet, chances[:, 1])
        least, most = 1 - np.prod(1 - chances, axis=0)  # to be missing from a node's draw
        self._left_out, self._drawn = _Bet(most), _Bet(1 - least)
        # The stakes' logarithms: of each feature's gambler, and then of the two others.
        self._stakes = np.zeros((features + 2, _BOLDNESS.size))
        self._limit = math.log(self._stakes.size / FALSE_ALARM)
        self._best_at, self._excused_at = np.zeros((2, features), np.int64)
        self._were_best: dict[tuple[int, int | None], I64] = {}
        """The best features of each output's last tree, by level and (under None) in all."""
        self._inherited_rounds, self._max_leaves = inherited_rounds, recipe.params["max_leaves"]
        self._has_objected = False

    def __str__(self) -> str:
        return self._counts(slice(None))

    def _counts(self, features: slice) -> str:
        return f"{self._excused_at[features].sum():,} of {self._best_at[features].sum():,} nodes"

    def bets_on(self, round: int) -> bool:
        """Tell whether no ancestor, whatever its seed, can have had this round's draws.

        If one had, the gradients depend on them. Each run counts its rounds from 0, and another
        seed shifts the draws by a multiple of the stride.
        """
        return round % SEED_STRIDE >= self._inherited_rounds

    def add(
        self, round: int, tree: Router, contest: Contest, pool: Mask, names: Sequence[str]
    ) -> str | None:
        """Count a tree in. Return an objection at the first tree that is too much for chance."""
        nodes = np.flatnonzero(contest.best >= 0)
        np.add.at(self._best_at, contest.best[nodes], 1)
        np.add.at(self._excused_at, contest.best[nodes], contest.passed_over[nodes])
        if not (nodes.size and self.bets_on(round)):
            return None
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
        for level, (start, stop) in enumerate(pairwise(tree.levels)):
            nodes = start + np.flatnonzero(contest.best[start:stop] >= 0)
            if not nodes.size:
                continue
            within = np.zeros_like(levels)
            if self._node.is_random:
                # A leaf that gains too little for `max_leaves` stays one whatever its own draw is.
                shown = nodes[tree.is_split[nodes] | contest.passed_over[nodes]]
                best = contest.best[shown]
                np.add.at(within, best, self._node.on(best, contest.passed_over[shown]))
            else:  # every rival is then known to be missing from the level's draw
                within[contest.rivals.feature[np.isin(contest.rivals.node, nodes)]] = np.inf
            # Under `max_leaves`, a level's draw has a say in which further nodes it gets.
            known = nodes[nodes == _first(tree, start, stop)] if self._max_leaves else nodes
            placed = self._place(tree, level, contest.best[known], contest.best[nodes])
            levels += self._level.around(within, used(tree, slice(start, stop)), placed)
        placed = self._place(tree, None, contest.best[:1], contest.best)
        return self._tree.around(levels, used(tree, slice(None)), placed)

    def _place(self, tree: Router, level: int | None, known: I64, best: I64) -> Mask:
        """Mark the bets on the draw for a level or tree, and remember its `best` features.

        They are on the features `known` to be best before it, and with memory on the last tree's.
        """
        placed, scope = np.zeros_like(self._stakes[:-2], np.bool_), (tree.tree.output, level)
        placed[self._were_best.get(scope, [])] = _REMEMBERS
        placed[known[known >= 0]] = True
        self._were_best[scope] = np.unique(best[best >= 0])
        return placed

    def _draws_anew(self, tree: Router) -> Mask:
        """Mark the nodes that share no draw with a node that XGBoost came to before."""
        fresh = np.full(tree.left.size, not (self._tree.is_random or self._level.is_random))
        for start, stop in pairwise(tree.levels[:2] if self._tree.is_random else tree.levels):
            fresh[_first(tree, start, stop)] = True
        return fresh


def _first(tree: Router, start: int, stop: int) -> int:
    """Return the one of these nodes that XGBoost came to first."""
    return int(start + tree.tree.nodes[start:stop].argmin())
