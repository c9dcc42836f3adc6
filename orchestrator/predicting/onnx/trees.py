"""A forest as ONNX nodes.

An ensemble can only compare a feature with one value, so a set of categories is a chain of tests.
onnxruntime loads a tree by recursion, and a long chain overflows its stack. A large set is
therefore looked up in a table of bits beforehand, and its split tests the answer.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from orchestrator.model.forest import Forest, Tree
from orchestrator.predicting.onnx.graph import MOST_BYTES, Graph, refuse

_NODE = (
    *("treeids", "nodeids", "modes", "featureids", "values"),
    *("truenodeids", "falsenodeids", "missing_value_tracks_true"),
)
_TARGET = ("treeids", "nodeids", "ids", "weights")
_LONGEST_CHAIN = 64
_MOST_LEVELS = 2_000
_LOOKUPS_AT_ONCE = 512
"""Each answer takes four bytes a row, so the trees are shared out among several ensembles."""

Lookups = dict[tuple[int, int], int]
"""By the numbers of its tree and node, the column that says whether a split sends a row right."""


def summed_leaves(graph: Graph, forest: Forest, features: str, sizes: list[int], width: int) -> str:
    """Add the nodes that give rows by `width` outputs. `sizes` counts each feature's categories."""
    trees = list(chain.from_iterable(forest.rounds))
    large = list(map(_large_splits, trees))
    bits = sum(sizes[t.feature[n]] for t, nodes in zip(trees, large, strict=True) for n in nodes)
    if bits > 8 * MOST_BYTES:
        raise refuse("a model of over 2 GiB")
    totals = []
    for numbers in _groups(large):
        by_feature = defaultdict(list)
        for number in numbers:
            for node in large[number]:
                by_feature[int(trees[number].feature[node])].append((number, node))
        blocks, free = [features], len(sizes)
        lookups: Lookups = {}
        for feature, splits in by_feature.items():
            table = _table([(trees[number], node) for number, node in splits], sizes[feature])
            blocks.append(_looked_up(graph, graph.column(features, feature), table))
            lookups |= {split: column for column, split in enumerate(splits, free)}
            free += 8 * table.shape[1]
        matrix = graph.add("Concat", *blocks, axis=1) if lookups else features
        attributes = tree_ensemble({n: trees[n] for n in numbers}, forest.weights, lookups)
        totals.append(graph.add("TreeEnsembleRegressor", matrix, n_targets=width, **attributes))
    return graph.add("Sum", *totals) if len(totals) > 1 else totals[0]


def _large_splits(tree: Tree) -> list[int]:
    """Return the splits whose sets are too large for a chain, in a tree of this depth."""
    depth = len(tree.path(int(tree.nodes[-1])))
    if depth > _MOST_LEVELS:
        raise refuse(f"a tree of over {_MOST_LEVELS:,} levels")
    longest = min(_LONGEST_CHAIN, _MOST_LEVELS // max(depth, 1))
    splits = tree.nodes[tree.left[tree.nodes] >= 0].tolist()
    return [node for node in splits if len(tree.categories.get(node, ())) > longest]


def _groups(large: list[list[int]]) -> Iterator[range]:
    start = count = 0
    for stop, nodes in enumerate(large, 1):
        count += len(nodes)
        if count >= _LOOKUPS_AT_ONCE or stop == len(large):
            yield range(start, stop)
            start, count = stop, 0


def _table(splits: list[tuple[Tree, int]], size: int) -> Any:
    """Return a row of bytes for each category, and a last for missing, with a bit for a split."""
    table = np.zeros((size + 1, -(-len(splits) // 8)), np.uint8)
    for at, (tree, node) in enumerate(splits):
        right = tree.categories[node] if tree.missing_left[node] else [*tree.categories[node], size]
        table[right, at // 8] |= 128 >> at % 8
    return table


def _looked_up(graph: Graph, codes: str, table: Any) -> str:
    """Add the nodes that give each code's row of `table`, with a float for each bit."""
    known = graph.add("Where", graph.add("IsNaN", codes), graph.constant(len(table) - 1), codes)
    packed = graph.add("Gather", graph.constant(table, np.uint8), graph.cast(known, np.int32))
    bits = graph.constant(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1))
    return graph.add("Flatten", graph.add("Gather", bits, graph.cast(packed, np.int32)))


def tree_ensemble(trees: dict[int, Tree], weights: list[float], lookups: Lookups) -> dict[str, Any]:
    """Return the attributes of a node that adds up the leaves of these trees, given by number."""
    nodes, targets = [], []
    for at, (number, tree) in enumerate(trees.items()):
        columns = {n: lookups[number, n] for n in tree.categories if (number, n) in lookups}
        places = _places(tree, columns)
        nodes += [(at, *node) for node in _nodes(tree, places, columns)]
        weight = weights[number] if weights else 1.0
        for leaf in tree.leaves.tolist():
            for output, value in enumerate(tree.values[leaf].tolist(), tree.output):
                targets.append((at, places[leaf], output, weight * value))
    attributes: dict[str, Any] = {}
    for prefix, names, rows in (("nodes", _NODE, nodes), ("target", _TARGET, targets)):
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            attributes[f"{prefix}_{name}"] = list(column)
    return attributes


def _places(tree: Tree, columns: dict[int, int]) -> dict[int, int]:
    """Number the nodes afresh. A chain takes one number for each of its categories."""
    places, free = {}, 0
    for node in tree.nodes.tolist():
        places[node] = free
        is_chain = tree.left[node] >= 0 and node not in columns
        free += max(len(tree.categories.get(node, ())), 1) if is_chain else 1
    return places


def _nodes(
    tree: Tree, places: dict[int, int], columns: dict[int, int]
) -> Iterator[tuple[Any, ...]]:
    for node, at in places.items():
        if tree.left[node] < 0:
            yield at, "LEAF", 0, 0.0, 0, 0, 0
            continue
        left, right = places[int(tree.left[node])], places[int(tree.right[node])]
        feature, missing_left = int(tree.feature[node]), int(tree.missing_left[node])
        if node in columns:
            yield at, "BRANCH_LT", columns[node], 0.5, left, right, 0
            continue
        if node not in tree.categories:
            yield at, "BRANCH_LT", feature, float(tree.threshold[node]), left, right, missing_left
            continue
        # A chain of tests, each of which goes right or else to the next. No code is -1.
        codes = tree.categories[node].tolist() or [-1]
        for step, code in enumerate(codes, 1):
            onward = at + step if step < len(codes) else left
            yield at + step - 1, "BRANCH_EQ", feature, float(code), right, onward, 1 - missing_left
