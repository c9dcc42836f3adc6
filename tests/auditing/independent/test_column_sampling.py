"""Trees that XGBoost grew from fair draws of columns, and from rigged ones."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from orchestrator.auditing.independent.bin_codes import Router
from orchestrator.auditing.independent.column_sampling import Draws, Luck, chance_left_out
from orchestrator.records.recipe import Recipe
from tests.auditing.independent.bench import DEFAULTS, Bench

NAMES = list("abcdef")
POOL = np.ones(6, np.bool_)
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


def tally(weights=None, inherited_rounds=0, **params):
    recipe = Recipe(params=DEFAULTS | params, rounds=1, guard="off", feature_weights=weights)
    return Luck(recipe, Draws(recipe, 6, 0), inherited_rounds)


def judged(bench, seed, weights=None, output=0, **params):
    """Return a tree and its contest."""
    tree = bench.grow(weights, seed=seed, **params)
    judge = bench.judge(tree, **params)
    assert judge.complaints() == []
    return Router(replace(tree, output=output), bench.cuts), judge.excused


def objection(bench, trees, grown_with=None, weights=None, **params):
    """Return the first objection to so many trees, each from another seed, and the tally."""
    params = {"max_depth": 3} | params
    luck = tally(weights, **params)
    for seed in range(trees):
        tree = judged(bench, seed, grown_with or weights, **params)
        if found := luck.add(seed, *tree, POOL, NAMES):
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


def bench_for(target):
    features = np.random.default_rng(0).normal(size=(400, 6))
    return Bench(features, [0] * 6, target(*features.T), np.ones(400), 16)


@pytest.mark.thorough
@pytest.mark.parametrize("draw", ["bytree", "bylevel"])
@pytest.mark.parametrize("where", ["at the root", "below it"])
def test_trees_that_have_no_use_for_a_feature_do_not_hide_that_it_is_never_drawn(draw, where):
    def target(a, b, *_):
        return a if where == "at the root" else 4 * np.sign(b) + a

    benches = [bench_for(target), *[bench_for(lambda a, b, c, d, e, f: c + d + e + f)] * 4]
    params = {"max_depth": 2, f"colsample_{draw}": 0.9}
    luck = tally(**params)
    found = [
        luck.add(round, *judged(each, 5 * round + at, NEVER_A, at, **params), POOL, NAMES)
        for round in range(20)
        for at, each in enumerate(benches)
    ]
    assert '"a" was best' in "".join(filter(None, found))


@pytest.mark.thorough
def test_nor_do_levels_that_forbid_it():
    bench = bench_for(lambda a, b, c, d, e, f: 9 * a + c + d + e + f)
    constraints = {"interaction_constraints": [[0], [1, 2, 3, 4, 5]], "max_depth": 5}
    assert '"a" was best' in objection(bench, 45, NEVER_A, colsample_bylevel=0.5, **constraints)[0]


@pytest.mark.thorough
def test_nor_do_the_leaves_that_max_leaves_left_unsplit():
    bench = bench_for(lambda a, b, c, d, e, f: 0.9 * a + b + c + d + e + f)
    params = LOSSGUIDE | {"max_leaves": 4, "colsample_bynode": 0.5}
    assert '"a" was best' in objection(bench, 60, NEVER_A, **params)[0]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "params",
    [
        {"colsample_bytree": 0.7, "colsample_bylevel": 0.75},
        {"colsample_bytree": 0.7, "colsample_bynode": 0.75},
        {"colsample_bylevel": 0.7, "colsample_bynode": 0.75, "max_leaves": 6},
        {"colsample_bytree": 0.9, "colsample_bylevel": 0.6} | LOSSGUIDE,
        {"colsample_bynode": 0.5} | LOSSGUIDE,
    ],
    ids=str,
)
def test_no_features_gambler_gains_on_average_from_fair_draws(params):
    bench = bench_for(lambda a, b, c, d, e, f: 2 * np.sign(a) + b + c * (a > 0) + d / 2)
    params = {"max_depth": 3} | params
    luck = tally(**params)
    gains = np.exp([luck._on_features(*judged(bench, seed, **params)) for seed in range(200)])
    assert gains.max() > 1.5
    assert (gains.mean(axis=0) <= 1 + 3 * gains.std(axis=0) / np.sqrt(len(gains))).all()


def test_no_bet_is_placed_on_a_round_that_an_ancestor_had_under_any_seed():
    bets_on = tally(inherited_rounds=2, colsample_bytree=0.5).bets_on
    assert [round for round in range(200) if not bets_on(round)] == [0, 1, 127, 128]
    assert all(map(tally(colsample_bytree=0.5).bets_on, range(200)))
