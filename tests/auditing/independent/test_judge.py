"""Trees that stock XGBoost grew under one recipe, judged as if they came from another."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from orchestrator.auditing.independent import shard, vector_leaves
from orchestrator.auditing.independent.bin_codes import Cuts, Page, Router
from orchestrator.compat.xgboost_versions import INSTALLED
from tests.auditing.independent.bench import Bench

pytestmark = pytest.mark.thorough

LOSSGUIDE = {"grow_policy": "lossguide", "max_leaves": 9}


@pytest.fixture(scope="module")
def bench():
    random = np.random.default_rng(0)
    features = np.c_[random.normal(size=(3_000, 5)), random.integers(0, 12, 3_000)]
    signal = np.sin(2 * features) @ [1, 0.9, 0.8, 0.7, 0.6, 1] + np.exp(features[:, 0])
    features[random.random(features.shape) < 0.1] = np.nan
    return Bench(features, [0, 0, 0, 0, 0, 12], signal.mean() - signal, np.ones(3_000))


def kinds(judge):
    return {kind for kind, _, _ in judge.complaints()}


@pytest.mark.parametrize(
    ("grown", "claimed", "kind"),
    [
        ({"max_depth": 3}, {"max_depth": 4}, "early stop"),
        ({"max_depth": 4}, {"max_depth": 3}, "too far"),
        ({"gamma": 30}, {}, "early stop"),
        ({}, {"gamma": 30}, "too far"),
        ({"max_leaves": 9}, {"max_leaves": 10}, "early stop"),
        ({"max_leaves": 10}, {"max_leaves": 9}, "too far"),
        (LOSSGUIDE, {"max_leaves": 9}, "early stop"),
        ({"max_leaves": 9}, LOSSGUIDE, "early stop"),
        ({}, {"min_child_weight": 50}, "constraint"),
        ({"min_child_weight": 50}, {}, "split"),
        ({}, {"alpha": 0.01}, "leaf"),
        ({}, {"max_delta_step": 1}, "leaf"),
        ({"monotone_constraints": [0, 1, 0, 0, 0, 0]}, {}, "split"),
        ({"interaction_constraints": [[0, 1]]}, {}, "split"),
        ({"max_cat_to_onehot": 99}, {}, "split"),
        ({}, {"max_cat_to_onehot": 99}, "split"),
        ({}, {"max_cat_threshold": 2}, "split"),
        ({}, {"colsample_bytree": 0.5}, "columns"),
        ({}, {"colsample_bylevel": 0.5}, "columns"),
        ({"colsample_bytree": 0.2}, {"colsample_bytree": 0.9}, "split"),
        ({"colsample_bylevel": 0.2}, {"colsample_bylevel": 0.9}, "split"),
        ({"colsample_bynode": 0.2}, {"colsample_bynode": 0.9}, "split"),
    ],
    ids=str,
)
def test_a_tree_fits_its_own_recipe_and_not_another(bench, grown, claimed, kind):
    tree = bench.grow(**grown)
    assert not kinds(bench.judge(tree, **grown))
    assert kind in kinds(bench.judge(tree, **claimed))


@pytest.fixture(scope="module")
def vectors(bench):
    """Three outputs. Vector leaves divide categories into subsets from XGBoost 3.4."""
    gradient = np.c_[bench.pair[0], np.cos(np.nan_to_num(bench.features[:, [1, 5]]))]
    kinds = [0, 0, 0, 0, 0, 12 * (INSTALLED >= (3, 4))]
    return Bench(bench.features, kinds, gradient, np.ones_like(gradient))


FROM_3_4 = pytest.mark.skipif(INSTALLED < (3, 4), reason="its vector leaves lack this")


@pytest.mark.parametrize(
    ("grown", "claimed", "kind"),
    [
        ({"max_depth": 3}, {"max_depth": 4}, "early stop"),
        ({}, {"gamma": 30}, "too far"),
        ({}, {"alpha": 0.01}, "leaf"),
        ({"colsample_bytree": 0.2}, {"colsample_bytree": 0.9}, "split"),
        pytest.param({}, {"min_child_weight": 50}, "constraint", marks=FROM_3_4),
        pytest.param({"min_child_weight": 50}, {}, "split", marks=FROM_3_4),
        pytest.param({}, {"monotone_constraints": [0, 1, 0, 0, 0, 0]}, "leaf", marks=FROM_3_4),
        pytest.param({"max_cat_to_onehot": 99}, {}, "split", marks=FROM_3_4),
        pytest.param({}, {"max_cat_to_onehot": 99}, "split", marks=FROM_3_4),
        pytest.param({}, {"max_cat_threshold": 2}, "split", marks=FROM_3_4),
    ],
    ids=str,
)
def test_so_does_a_tree_with_vector_leaves(vectors, grown, claimed, kind, monkeypatch):
    monkeypatch.setattr(shard, "WAVE_BINS", 10_000)
    monkeypatch.setattr(vector_leaves, "_CELLS", 2_000)
    test_a_tree_fits_its_own_recipe_and_not_another(vectors, grown, claimed, kind)


def test_each_value_of_a_vector_leaf_must_be_right_to_the_last_bit(vectors):
    values = (tree := vectors.grow()).values.copy()
    values[tree.leaves[3], 2] = np.nextafter(values[tree.leaves[3], 2], np.float32(9))
    [(kind, _, detail)] = vectors.judge(replace(tree, values=values)).complaints()
    assert (kind, "for output 2" in detail) == ("leaf", True)


def test_a_small_cache_of_histograms_changes_no_vector_leaf(vectors):
    assert vectors.grow(max_cached_hist_node=2).meaning() == vectors.grow().meaning()


@pytest.mark.parametrize("field", ["cover", "gain"])
@pytest.mark.parametrize("leaves", ["bench", "vectors"])
def test_the_statistics_in_the_file_are_checked(leaves, field, request):
    tree = (bench := request.getfixturevalue(leaves)).grow()
    forged = replace(tree, **{field: getattr(tree, field) * np.float32(1.001)})
    assert kinds(bench.judge(forged)) == {"statistics"}


def test_so_is_the_weight_that_a_split_would_be_pruned_to(bench):
    tree = bench.grow()
    assert kinds(bench.judge(replace(tree, weight=tree.weight * 1.001))) == {"statistics"}


def test_a_leaf_must_be_right_to_the_last_bit_except_on_a_gpu(bench):
    tree = bench.grow(max_depth=2)  # with no ties, which a GPU would break otherwise
    nudged = replace(tree, values=np.nextafter(tree.values, np.float32(9)))
    assert kinds(bench.judge(nudged, max_depth=2)) == {"leaf"}
    assert not kinds(bench.judge(nudged, device="cuda", max_depth=2))
    assert kinds(bench.judge(tree.scaled(1.0001), device="cuda", max_depth=2)) == {"leaf"}


def test_an_early_gpu_may_join_interaction_constraints_that_overlap(bench):
    tree = bench.grow(interaction_constraints=[[0, 1, 2]], max_depth=4)
    claimed = {"max_depth": 4, "interaction_constraints": [[0, 1], [0, 2]]}
    assert kinds(bench.judge(tree, **claimed)) == {"constraint"}
    assert kinds(bench.judge(tree, "3.5.0", "cuda", **claimed)) == {"constraint"}
    assert not kinds(bench.judge(tree, "3.4.1", "cuda", **claimed))


def test_histograms_in_many_waves_give_the_same_complaints(bench, monkeypatch):
    tree = bench.grow(min_child_weight=50)
    whole = bench.judge(tree).complaints()
    monkeypatch.setattr(shard, "WAVE_BINS", 100)
    assert bench.judge(tree).complaints() == whole != []


def test_a_level_that_fills_xgboosts_batch_may_end_the_tree():
    """Of 512 nodes the first 256 are split and the rest refused. Before 3.5, growth ends there."""
    bits = (np.arange(2**12)[:, None] >> np.arange(12)) & 1
    sizes = np.r_[2.0 ** np.arange(12, 3, -1), 4, 2, 1]
    fading = np.where((np.arange(12) > 8) & (bits[:, :1] == 1), 0.05, 1)
    signal = ((bits - 0.5) * sizes * fading).sum(axis=1)
    wide = Bench(bits, [0] * 12, signal, np.ones(len(bits)))
    params = {"max_depth": 12, "gamma": 1, "lambda": 0}
    tree = wide.grow(**params)
    judge = wide.judge(tree, **params)
    assert not kinds(judge)
    # Each of the 256 has two more bits that gain over gamma, of which an early end takes one.
    expected = (256 + 256 * 2, 512) if INSTALLED < (3, 5) else (256 + 256 * 4, 0)
    assert (tree.leaves.size, judge.unjudged.sum()) == expected


@pytest.mark.parametrize("sparse", [False, True])
def test_rows_go_where_the_tree_sends_their_values(bench, sparse):
    tree, features = bench.grow(max_depth=8), bench.features.copy()
    features[::3, :5] *= 1e6
    cuts, held = Cuts.of_trees([tree], bench.bins.categories), features
    if sparse:
        present = np.nonzero(~np.isnan(features))
        held = scipy.sparse.csr_matrix((features[present], present), features.shape)
    leaves = Router(tree, cuts).leaves(Page.of(held, cuts, 0))
    assert np.array_equal(tree.nodes[leaves], tree.route(features))
