"""A run's model as an ONNX graph: raw columns, then trees, then the columns of `predict`."""

import json

import numpy as np
import pyarrow as pa
from onnx import ModelProto

from orchestrator.errors import quoted
from orchestrator.exact.links import EXPECTILE_GAP
from orchestrator.model.forest import Forest
from orchestrator.predicting.onnx.calibration import calibrated
from orchestrator.predicting.onnx.graph import Graph, refuse
from orchestrator.predicting.onnx.inputs import TYPES, Input
from orchestrator.predicting.onnx.trees import summed_leaves
from orchestrator.records.column_types import Types
from orchestrator.records.manifest import Manifest
from orchestrator.records.objectives import LinkName
from orchestrator.records.schema import Role, Schema


def inputs_of(schema: Schema, categories: list[list[str]], types: Types) -> dict[str, Input]:
    """Return the inputs by name: the features in their order, and then the offsets."""
    if schema.vector:
        raise refuse(f"the sparse vectors of column {quoted(schema.vector.name)}")
    if schema.sparse:
        raise refuse("sparse features, in which an absent entry is a missing value")
    features = zip(schema.features, categories, strict=True)
    inputs = {f.name: Input.of(f, words, types.get(f.name)) for f, words in features}
    for column in schema.only("base_margin", "exposure").columns:
        offset = inputs.setdefault(column.name, Input.of(column, [], types.get(column.name)))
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
    link = objective.link
    if link == "sorted" and result.inputs.dataset.table_schema.targets:
        link = "identity"  # each output has a label of its own
    values = _linked(graph, _margins(graph, manifest, forest, inputs, width), link, width)
    if result.model.calibration:
        values = calibrated(graph, values, result.model.calibration, link == "softmax")
    names = list(outputs)

    def is_positive(at: int) -> str:
        threshold = graph.constant(result.inputs.recipe.threshold or 0.5)
        return graph.add("Greater", graph.column(values, at), threshold)

    if classes:
        if width == 1:
            best = graph.cast(is_positive(0), np.int64)
            other = graph.add("Sub", graph.constant(1), values)
            values = graph.add("Concat", other, values, axis=1)
        else:
            best = graph.add("ArgMax", values, axis=1, keepdims=0)
        name = names.pop(0)
        type = outputs[name].to_numpy(zero_copy_only=False).dtype
        graph.output(name, graph.add("Gather", graph.constant(classes, type), best), type)
    elif objective.classifies:  # several labels, each of which may apply
        for at in range(width):
            name = names.pop(0)
            type = outputs[name].to_numpy(zero_copy_only=False).dtype
            graph.output(name, graph.cast(is_positive(at), type), type)
    for at, name in enumerate(names):
        graph.output(name, graph.column(values, at), np.float32)
    facts = {"model": result.model.digest, "manifest": manifest.digest}
    if manifest.provenance.types:
        facts["inputs"] = json.dumps({name: column.meaning for name, column in inputs.items()})
    return graph.model({f"orchestrator.{name}": text for name, text in facts.items()})


def _margins(
    graph: Graph, manifest: Manifest, forest: Forest, inputs: dict[str, Input], width: int
) -> str:
    schema, start = manifest.result.inputs.dataset.table_schema, manifest.result.model.start_margin
    for name, column in inputs.items():
        graph.input(name, TYPES[column.form][0], column.description)

    def encoded(role: Role) -> str:
        reading = manifest.provenance.workflow.data.for_role(role)
        names = schema.names(role)
        return graph.side_by_side(inputs[name].encoded(graph, reading) for name in names)

    sizes = [len(inputs[name].words) for name in schema.names("feature")]
    total = summed_leaves(graph, forest, encoded("feature"), sizes, width)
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
            return graph.add("TopK", margins, graph.constant([width], np.int64), largest=0, more=1)
        case "increments":
            steps = graph.add("Add", graph.add("Softplus", margins), graph.constant(EXPECTILE_GAP))
            first = graph.constant(np.arange(width) == 0, np.bool_)
            terms = graph.add("Where", first, margins, steps)
            return graph.add("CumSum", terms, graph.constant(1, np.int64))
