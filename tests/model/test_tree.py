import json

import numpy as np
import pytest
import xgboost

from orchestrator.model.forest import Forest
from orchestrator.model.tree import Tree

pytestmark = pytest.mark.exactness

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
