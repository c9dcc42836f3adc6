"""Trees that XGBoost grew from fair draws of columns, and from rigged ones."""

from itertools import permutations

import numpy as np
import pytest

from orchestrator.records.recipe import Recipe
from orchestrator.training.independent.columns import Draws
from orchestrator.training.independent.luck import Luck, chance_left_out
from orchestrator.training.independent.routing import Router
from tests.training.independent.bench import DEFAULTS, Bench

NAMES = list("abcdef")
NEVER_A = [1e-6, 1, 1, 1, 1, 1]
LOSSGUIDE = {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0}


def exact_chance(weights, size, feature):
    total = 0
    for order in permutations(set(range(len(weights))) - {feature}, size):
        drawn = weights[list(order)]
        total += np.prod(drawn / (weights.sum() - drawn.cumsum() + drawn))
    return total


@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_chance_to_be_left_out_is_exact_for_equal_weights_and_else_a_bound(size):
    assert chance_left_out(np.ones(9), 5, size) == pytest.approx(np.full((2, 9), 1 - size / 5))
    weights = np.array([5, 0.1, 1, 1, 2, 0.3])
    least, most = chance_left_out(weights, 5, size)
    for absent in range(6):
        pool = np.delete(np.arange(6), absent)
        exact = np.array([exact_chance(weights[pool], size, at) for at in range(5)])
        assert exact == pytest.approx(exact.clip(least[pool], most[pool]))
    assert most[0] < 1 - size / 5 < least[1]


@pytest.fixture(scope="module")
def bench():
    features = np.random.default_rng(0).normal(size=(400, 6))
    return Bench(features, [0] * 6, features @ [4, 1, 1, 0.5, 0.5, 0], np.ones(400), 16)


def objection(bench, trees, grown_with=None, weights=None, **params):
    """Return the first objection to so many trees, each from another seed, and the tally."""
    params = {"max_depth": 3} | params
    recipe = Recipe(params=DEFAULTS | params, rounds=1, guard="off", feature_weights=weights)
    draws = Draws(recipe, 6, 0)
    luck = Luck(recipe, draws)
    for seed in range(trees):
        tree = bench.grow(grown_with or weights, seed=seed, **params)
        judge = bench.judge(tree, **params)
        assert judge.complaints() == []
        if found := luck.add(Router(tree, bench.cuts), judge.excused, draws.pool, NAMES):
            return found, luck
    return None, luck


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("params", "trees"),
    [
        ({"colsample_bynode": 0.99}, 4),
        ({"colsample_bynode": 0.5}, 8),
        ({"colsample_bylevel": 0.8}, 10),
        ({"colsample_bytree": 0.99}, 16),
        ({"colsample_bytree": 0.5}, 45),
        ({"colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}, 70),
        ({"colsample_bylevel": 0.5} | LOSSGUIDE, 16),
        ({"colsample_bynode": 0.8, "interaction_constraints": [[0, 1, 2], [0, 3, 4, 5]]}, 8),
    ],
    ids=str,
)
def test_a_feature_that_is_never_drawn_is_noticed_and_fair_draws_pass(bench, params, trees):
    assert "cannot have been random" in objection(bench, trees, NEVER_A, **params)[0]
    assert objection(bench, max(trees, 40), **params)[0] is None


@pytest.mark.thorough
@pytest.mark.parametrize("draw", ["bytree", "bylevel", "bynode"])
def test_so_is_a_best_feature_that_is_always_drawn(bench, draw):
    found, _ = objection(bench, 45, [1e6, 1, 1, 1, 1, 1], **{f"colsample_{draw}": 0.5})
    assert "the best feature was passed over at" in found


@pytest.mark.thorough
def test_nodes_that_share_a_draw_count_once(bench):
    """Five unlucky trees in a row come once in 7,776 runs, however many nodes they have."""
    found, luck = objection(bench, 5, NEVER_A, colsample_bytree=0.99, max_depth=5)
    assert found is None
    assert int(str(luck).split()[0]) > 100


@pytest.mark.thorough
def test_the_recipes_own_weights_set_the_odds(bench):
    assert objection(bench, 20, weights=NEVER_A, colsample_bynode=0.5)[0] is None
    favoured = [30, 1, 1, 1, 1, 1]
    assert '"a" was best' in objection(bench, 20, [1] * 6, favoured, colsample_bynode=0.5)[0]
