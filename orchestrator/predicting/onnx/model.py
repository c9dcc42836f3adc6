"""A run's model as an ONNX graph: raw columns, then trees, then the columns of `predict`."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from onnx import ModelProto

from orchestrator.compat.xgboost_versions import SORTS_QUANTILES
from orchestrator.errors import InputError, quoted
from orchestrator.exact.links import EXPECTILE_GAP
from orchestrator.model.forest import Forest, Tree
from orchestrator.predicting.onnx.graph import TYPES, Graph, Input
from orchestrator.records.manifest import Manifest
from orchestrator.records.objectives import LinkName
from orchestrator.records.schema import Role, Schema

_NODE = (
    *("treeids", "nodeids", "modes", "featureids", "values"),
    *("truenodeids", "falsenodeids", "missing_value_tracks_true"),
)
_TARGET = ("treeids", "nodeids", "ids", "weights")


def refuse(what: str) -> InputError:
    return InputError(f"ONNX cannot express {what}. Serve this model with orchestrator.Predictor.")


def inputs_of(schema: Schema, categories: list[list[str]]) -> dict[str, Input]:
    """Return the inputs by name: the features in their order, and then the offsets."""
    if schema.vector:
        raise refuse(f"the sparse vectors of column {quoted(schema.vector.name)}")
    if schema.sparse:
        raise refuse("sparse features, in which an absent entry is a missing value")
    inputs = {feature.name: feature for feature in map(Input.of, schema.features, categories)}
    for column in schema.only("base_margin", "exposure").columns:
        offset = inputs.setdefault(column.name, Input.of(column, []))
        if offset.form not in ("number", "boolean"):
            raise refuse(f"column {quoted(column.name)} as both a category and an offset")
    if "" in inputs:
        raise refuse("a column with no name")
    return inputs


def convert(
    manifest: Manifest, forest: Forest, inputs: dict[str, Input], outputs: dict[str, pa.Array]
) -> ModelProto:
    """Return a model that gives columns with the names and the types of `outputs`."""
    result = manifest.result
    objective = result.inputs.recipe.objective
    clashes = inputs.keys() & outputs.keys()
    if clashes:
        raise refuse(f"column {quoted(min(clashes))}, which has the name of an output")
    graph = Graph([*inputs, *outputs])
    classes = result.model.classes
    width = len(result.model.start_margin)
    values = _linked(graph, _margins(graph, manifest, forest, inputs, width), objective.link, width)
    names = list(outputs)
    if classes:
        if width == 1:
            other = graph.add("Sub", graph.constant(1), values)
            values = graph.add("Concat", other, values, axis=1)
        name = names.pop(0)
        type = outputs[name].to_numpy(zero_copy_only=False).dtype
        best = graph.add("ArgMax", values, axis=1, keepdims=0)
        graph.output(name, graph.add("Gather", graph.constant(classes, type), best), type)
    elif objective.classifies:  # several labels, each of which may apply
        for at in range(width):
            name = names.pop(0)
            type = outputs[name].to_numpy(zero_copy_only=False).dtype
            applies = graph.add("Greater", graph.column(values, at), graph.constant(0.5))
            graph.output(name, graph.cast(applies, type), type)
    for at, name in enumerate(names):
        graph.output(name, graph.column(values, at), np.float32)
    ids = {"model": result.model.digest, "manifest": manifest.digest}
    return graph.model({f"orchestrator.{name}": digest for name, digest in ids.items()})


def _margins(
    graph: Graph, manifest: Manifest, forest: Forest, inputs: dict[str, Input], width: int
) -> str:
    schema, start = manifest.result.inputs.dataset.table_schema, manifest.result.model.start_margin
    for name, column in inputs.items():
        graph.input(name, *TYPES[column.form])

    def encoded(role: Role) -> str:
        reading = manifest.provenance.workflow.data.for_role(role)
        names = schema.names(role)
        return graph.side_by_side(inputs[name].encoded(graph, reading) for name in names)

    total = graph.add("TreeEnsembleRegressor", encoded("feature"), **tree_ensemble(forest, width))
    if schema.names("exposure"):
        offset = graph.add("Add", graph.constant(start), graph.add("Log", encoded("exposure")))
    elif schema.names("base_margin"):
        offset = encoded("base_margin")
    else:
        offset = graph.constant(start)
    return graph.add("Add", total, offset)


def _linked(graph: Graph, margins: str, link: LinkName, width: int) -> str:
    """Add the inverse of the link, as ONNX nodes."""
    match link:
        case "identity":
            return margins
        case "logit" | "raw logit":
            # onnxruntime's own Sigmoid is an approximation, which rounds small chances to 0.
            odds = graph.add("Exp", graph.add("Neg", margins))
            return graph.add("Reciprocal", graph.add("Add", graph.constant(1), odds))
        case "softmax":
            return graph.add("Softmax", margins)
        case "log":
            return graph.add("Exp", margins)
        case "step":
            return graph.cast(graph.add("Greater", margins, graph.constant(0)), np.float32)
        case "log1p":
            power = graph.add("Exp", graph.cast(margins, np.float64))
            return graph.cast(graph.add("Sub", power, graph.constant(1, np.float64)), np.float32)
        case "sorted":
            if not SORTS_QUANTILES:
                return margins
            return graph.add("TopK", margins, graph.constant([width], np.int64), largest=0, more=1)
        case "increments":
            steps = graph.add("Add", graph.add("Softplus", margins), graph.constant(EXPECTILE_GAP))
            first = graph.constant(np.arange(width) == 0, np.bool_)
            terms = graph.add("Where", first, margins, steps)
            return graph.add("CumSum", terms, graph.constant(1, np.int64))


def tree_ensemble(forest: Forest, outputs: int) -> dict[str, Any]:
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
