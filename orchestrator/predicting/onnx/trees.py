"""A model's trees as the attributes of ONNX's TreeEnsembleRegressor."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from orchestrator.model.forest import Forest
from orchestrator.model.tree import Tree

_NODE = (
    *("treeids", "nodeids", "modes", "featureids", "values"),
    *("truenodeids", "falsenodeids", "missing_value_tracks_true"),
)
_TARGET = ("treeids", "nodeids", "ids", "weights")


def ensemble(forest: Forest, outputs: int) -> dict[str, Any]:
    """Return the attributes of a node that adds up the leaves, as rows by outputs."""
    nodes, targets = [], []
    for number, tree in enumerate(chain.from_iterable(forest.rounds)):
        places = _places(tree)
        nodes += [(number, *node) for node in _nodes(tree, places)]
        weight = forest.weights[number] if forest.weights else 1.0
        for leaf in tree.leaves.tolist():
            for output, value in enumerate(tree.values[leaf].tolist(), tree.output):
                targets.append((number, places[leaf], output, weight * value))
    attributes: dict[str, Any] = {"n_targets": outputs}
    for prefix, names, rows in (("nodes", _NODE, nodes), ("target", _TARGET, targets)):
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            attributes[f"{prefix}_{name}"] = list(column)
    return attributes


def _places(tree: Tree) -> dict[int, int]:
    """Number the nodes afresh. A categorical split takes one number for each of its categories."""
    places, free = {}, 0
    for node in tree.nodes.tolist():
        places[node] = free
        free += max(len(tree.categories.get(node, ())), 1) if tree.left[node] >= 0 else 1
    return places


def _nodes(tree: Tree, places: dict[int, int]) -> Iterator[tuple[Any, ...]]:
    for node, at in places.items():
        if tree.left[node] < 0:
            yield at, "LEAF", 0, 0.0, 0, 0, 0
            continue
        left, right = places[int(tree.left[node])], places[int(tree.right[node])]
        feature, missing_left = int(tree.feature[node]), int(tree.missing_left[node])
        if node not in tree.categories:
            yield at, "BRANCH_LT", feature, float(tree.threshold[node]), left, right, missing_left
            continue
        # A chain of tests, each of which goes right or else to the next. No code is -1.
        codes = tree.categories[node] or [-1]
        for step, code in enumerate(codes, 1):
            onward = at + step if step < len(codes) else left
            yield at + step - 1, "BRANCH_EQ", feature, float(code), right, onward, 1 - missing_left
