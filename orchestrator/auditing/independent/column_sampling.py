"""Which features a node could choose from, under column sampling and interaction constraints.

A draw by XGBoost is not recorded, but its size is known. A feature that a tree splits on was in it,
and one that would have done better was not. The tree is wrong if no draw of that size fits both.
`Luck` then tests whether the draws that would excuse a run's trees can have been random.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from orchestrator.auditing.independent.bin_codes import Router
from orchestrator.auditing.independent.xgboost_growth import draw_weights, drawn
from orchestrator.compat.xgboost_booster import SEED_STRIDE
from orchestrator.errors import quoted
from orchestrator.exact.arrays import F64, I64, Mask
from orchestrator.exact.hashing import keyed_columns
from orchestrator.records.recipe import Recipe

FALSE_ALARM = 1e-9
"""The most probable that it is for an honest run to be refused."""
_BOLDNESS = np.tile([1 / 32, 1 / 8, 3 / 8, 3 / 4, 0.99], 2)
"""The shares of the stake that are put on each bet. Each is played without and with memory."""
_REMEMBERS = np.repeat([False, True], _BOLDNESS.size // 2)
_SLACK, _LEAST_CHANCE = 1.1, 1e-6
"""XGBoost's generators are not perfect, and give only 24 bits. So the odds are set a bit lower."""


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
        params = recipe.params
        share = params["colsample_bytree"]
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
                if features_used(tree, nodes).size > size:
                    yield int(nodes.start), size

    def inexcusable(self, tree: Router, rivals: Rivals) -> Rivals:
        """Return the rivals that cannot all have been left out of the draws."""
        if self.are_known or not rivals.node.size:
            return rivals
        # Nodes share a draw unless each has its own, and so do levels.
        if self._by_node < self._by_level:
            draw = rivals.node
        elif self._by_level < self._by_tree:
            draw = np.searchsorted(tree.levels, rivals.node, "right")
        else:
            draw = np.zeros_like(rivals.node)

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
            wrong |= too_many(inside & np.isin(rivals.feature, features_used(tree, nodes)), size)
        return rivals[wrong]


def features_used(tree: Router, nodes: slice) -> I64:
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
        entries = []
        nodes = np.arange(bars.size)
        best, highest = np.full(bars.size, -1), least
        for first, of_features, preferred in scores:
            features = slice(first, first + len(of_features))
            is_open = interactions.allowed(features, bars.size) & pool[features, None]
            of_features = np.where(is_open, of_features, -np.inf)
            feature, node = np.nonzero((of_features > bars) | (preferred & is_open))
            entries.append((node, feature + first, of_features[feature, node]))
            leader = of_features.argmax(axis=0)
            best = np.where(of_features[leader, nodes] > highest, leader + first, best)
            highest = np.maximum(highest, of_features[leader, nodes])
        rivals = Rivals(*map(np.concatenate, zip(*entries, strict=True)))
        return cls(rivals, best, np.isin(nodes, rivals.node[rivals.feature == best[rivals.node]]))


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
    """Tests whether chance explains how often a run's column draws left out the best feature.

    Think of a gambler who bets, before each draw, that a feature will be left out, at odds that are
    fair if the draws are random. The chance that the stake ever grows to x times its size is at
    most 1 / x (Ville's inequality), however the trees depend on earlier draws. There is a gambler
    for each feature, one for whichever feature is best, and one who bets that this will be drawn.
    Each plays with several degrees of boldness.

    A draw by tree or level serves many nodes, so it pays once: unless the feature was used, which
    shows that it was drawn, the bets on the draws within it can win no more than the bet on it
    would have.

    A bet whose outcome the tree does not show counts as lost. So a feature's gambler bets only
    where the feature is likely to matter, which must be decided by what was known before the draw.
    """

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
        self._has_objected = True
        at = winners[0]
        evidence = f"the best feature was passed over at {self}"
        if at < len(names):
            counts = self._counts(slice(at, at + 1))
            evidence = f"{quoted(names[at])} was best and was passed over at {counts}"
        return f"the column draws cannot have been random: up to here {evidence}"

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
            known = nodes[nodes == _visited_first(tree, start, stop)] if self._max_leaves else nodes
            placed = self._place(tree, level, contest.best[known], contest.best[nodes])
            levels += self._level.around(within, features_used(tree, slice(start, stop)), placed)
        placed = self._place(tree, None, contest.best[:1], contest.best)
        return self._tree.around(levels, features_used(tree, slice(None)), placed)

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
            fresh[_visited_first(tree, start, stop)] = True
        return fresh


def _visited_first(tree: Router, start: int, stop: int) -> int:
    """Return the one of these nodes that XGBoost came to first."""
    return int(start + tree.tree.nodes[start:stop].argmin())
