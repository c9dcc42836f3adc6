import json
from dataclasses import replace

import numpy as np
import pytest
import xgboost

from orchestrator.model import model_file
from orchestrator.model.forest import Forest, Tree
from orchestrator.records.schema import Column, Schema

pytestmark = pytest.mark.exactness

START = "00" * 32
FEATURES = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)
CLASSES = {"objective": "multi:softprob", "num_class": 3}
NAN = float("nan")
BY_NODE = {
    "left_children": [1, 3, -1, -1, -1],
    "right_children": [2, 4, -1, -1, -1],
    "split_indices": [0, 1, 0, 0, 0],
    "split_conditions": [0.5, NAN, 1.0, -3.0, 0.0],
    "default_left": [1, 0, 0, 0, 0],
    "sum_hessian": [9.0, 5.0, 4.0, 3.0, 2.0],
    "loss_changes": [9.0, 5.0, 4.0, 3.0, 2.0],
}
REST = {
    "categories_nodes": [1],
    "categories_segments": [0],
    "categories_sizes": [2],
    "categories": [0, 2],
    "tree_param": {"size_leaf_vector": "1"},
}


def grown(rounds=3, **params):
    matrix = xgboost.DMatrix(FEATURES, np.digitize(FEATURES.sum(axis=1), [-1, 1]))
    with xgboost.config_context(verbosity=0):
        return xgboost.train({"max_depth": 2, "nthread": 1} | params, matrix, rounds)


@pytest.mark.parametrize(
    "params",
    [{}, CLASSES | {"num_parallel_tree": 2}, CLASSES | {"multi_strategy": "multi_output_tree"}],
    ids=["plain", "forest", "vector leaves"],
)
def test_the_trees_that_are_read_give_xgboosts_margins(params):
    booster = grown(**params)
    forest = Forest.of(booster)
    margin = np.tile(forest.base_score, (len(FEATURES), 1))
    for tree in (tree for trees in forest.rounds for tree in trees):
        outputs = slice(tree.output, tree.output + tree.values.shape[1])
        margin[:, outputs] += tree.values[tree.route(FEATURES)]
    wanted = booster.inplace_predict(FEATURES, predict_type="margin", strict_shape=True)
    np.testing.assert_allclose(margin, wanted, atol=1e-6)


def test_digests_chain_round_by_round_and_survive_saving():
    booster = grown(**CLASSES)
    whole, chain = Forest.of(booster).digests(START), [START]
    for round in range(3):
        chain += Forest.of_round(booster, round).digests(chain[-1])
    assert chain[1:] == whole
    assert len(set(chain)) == 4
    assert Forest.of(model_file.load(booster.save_raw("ubj"))).digests(START) == whole
    assert not set(Forest.of(booster).digests("11" * 32)) & set(whole)


def test_the_origin_covers_what_features_codes_and_outputs_stand_for():
    def schema(name):
        return Schema(columns=[Column(name=name, role="feature", kind="category")])

    forest = Forest.of(grown(1))
    origins = [
        forest.origin(schema("a"), [["x", "y"]], [0, 1]),
        forest.origin(schema("b"), [["x", "y"]], [0, 1]),
        forest.origin(schema("a"), [["x", "z"]], [0, 1]),
        forest.origin(schema("a"), [["x", "y"]], [1, 0]),
        replace(forest, base_score=[0.25]).origin(schema("a"), [["x", "y"]], [0, 1]),
        replace(forest, objective="reg:gamma").origin(schema("a"), [["x", "y"]], [0, 1]),
    ]
    assert len(set(origins)) == len(origins)


def test_the_model_digest_covers_the_weights_of_dart():
    assert Forest.of(grown()).model_digest(START) == START
    forest = Forest.of(grown(booster="dart", rate_drop=1))
    assert len(forest.weights) == 3
    reweighed = replace(forest, weights=[*forest.weights[:2], 0.125])
    assert len({START, forest.model_digest(START), reweighed.model_digest(START)}) == 3


def tree(output=0, **edits):
    """A split on a number, and left of it one on categories. An edit maps positions to values."""
    fields = json.loads(json.dumps(BY_NODE | REST))
    for name, changes in edits.items():
        for at, value in changes.items():
            fields[name][at] = value
    return Tree.from_json(fields, output)


def digest(*trees):
    return Forest("reg:squarederror", [0.0], [list(trees)], []).digests("00" * 32)[0]


def next_float(value):
    return float(np.nextafter(np.float32(value), np.float32("inf")))


def test_the_digest_changes_with_all_that_decides_a_prediction():
    variants = [
        tree(),
        tree(split_conditions={0: next_float(0.5)}),
        tree(split_conditions={3: next_float(-3)}),
        tree(split_conditions={3: 0.0, 4: -3.0}),
        tree(split_conditions={3: NAN}),
        tree(default_left={0: 0}),
        tree(default_left={1: 1}),
        tree(categories={1: 3}),
        tree(categories_sizes={0: 1}),
        tree(split_indices={0: 2}),
        tree(left_children={0: 2}, right_children={0: 1}),
        tree(left_children={1: -1}, right_children={1: -1}),
        tree(output=1),
    ]
    assert len(set(map(digest, variants))) == len(variants)


def test_the_digest_ignores_what_decides_nothing():
    variants = [
        tree(categories={0: 2, 1: 0}),
        tree(split_conditions={1: 7.0}),  # a categorical split has no threshold
        tree(split_conditions={4: -0.0}),
        tree(split_indices={2: 1}, default_left={2: 1}),  # a leaf has neither
        tree(sum_hessian={0: 10.0}),
    ]
    assert set(map(digest, variants)) == {digest(tree())}


def test_all_nans_are_one_leaf_value():
    plain, signed = tree(split_conditions={3: NAN}), tree(split_conditions={3: NAN})
    signed.values[3] = -signed.values[3]
    assert plain.values.tobytes() != signed.values.tobytes()
    assert digest(plain) == digest(signed)


@pytest.mark.parametrize("numbers", [[0, 2, 1, 4, 3], [0, 4, 3, 1, 2], [0, 6, 1, 5, 3]])
def test_the_digest_ignores_node_numbers_and_deleted_nodes(numbers):
    fields = {name: [-1] * (max(numbers) + 1) for name in BY_NODE}
    for name, values in BY_NODE.items():
        for number, value in zip(numbers, values, strict=True):
            fields[name][number] = numbers[value] if "children" in name and value >= 0 else value
    renumbered = Tree.from_json(fields | REST | {"categories_nodes": [numbers[1]]}, 0)
    assert digest(renumbered) == digest(tree())
    assert renumbered.worst_leaf == (numbers[3], 3)


def test_the_worst_leaf_is_the_largest_in_size_or_nan():
    assert tree().worst_leaf == (3, 3)
    assert tree(split_conditions={0: 99.0}).worst_leaf == (3, 3)
    leaf, size = tree(split_conditions={2: float("inf"), 4: NAN}).worst_leaf
    assert leaf == 4
    assert np.isnan(size)


def test_a_path_is_told_in_the_users_words():
    words = (["age", "tree"], [[], ["ash", "birch", "cedar"]])
    assert [tree().describe_path(leaf, *words) for leaf in (0, 2, 3, 4)] == [
        "the root",
        '"age" >= 0.5',
        '"age" < 0.5 or missing, "tree" not in {"ash", "cedar"}',
        '"age" < 0.5 or missing, "tree" in {"ash", "cedar"} or missing',
    ]


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="cycle"):
        tree(left_children={1: 0}, right_children={1: 0}).meaning()


@pytest.mark.parametrize(
    "params",
    [
        {"max_cat_to_onehot": 1},
        {"max_cat_to_onehot": 99},
        {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0},
    ],
    ids=str,
)
def test_rows_are_routed_as_xgboost_routes_them(params):
    random = np.random.default_rng(0)
    features = random.integers(0, 12, (2_000, 3)).astype(np.float32)
    label = np.sin(features).sum(axis=1)
    features[random.random(features.shape) < 0.2] = np.nan
    matrix = xgboost.DMatrix(
        features, label, feature_types=["float", "c", "float"], enable_categorical=True
    )
    booster = xgboost.train(params | {"nthread": 1}, matrix, 4)
    trees = [grown for (grown,) in Forest.of(booster).rounds]
    assert any(grown.categories for grown in trees)
    found = np.stack([grown.route(features) for grown in trees], axis=1)
    np.testing.assert_array_equal(found, booster.predict(matrix, pred_leaf=True))
