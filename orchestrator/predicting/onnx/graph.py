"""Building an ONNX graph one node at a time."""

from collections.abc import Iterable
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, helper, numpy_helper

from orchestrator.errors import InputError

MOST_BYTES = 2**31 - 1
_ML = "ai.onnx.ml"
_IN_ML = ("LabelEncoder", "TreeEnsembleRegressor")


def refuse(what: str) -> InputError:
    return InputError(f"ONNX cannot express {what}. Serve this model with orchestrator.Predictor.")


def _type_code(type: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(type)))


class Graph:
    """A graph whose inputs and outputs each hold one value for each row."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        reserved = set(taken)
        self._names = (name for at in count() if (name := f"_{at}") not in reserved)

    def input(self, name: str, type: DTypeLike, description: str) -> None:
        code = _type_code(type)
        self._inputs.append(helper.make_tensor_value_info(name, code, ["rows"], description))

    def output(self, name: str, value: str, type: DTypeLike) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _type_code(type), ["rows"]))

    def constant(self, value: Any, type: DTypeLike = np.float32) -> str:
        name = next(self._names)
        self._constants.append(numpy_helper.from_array(np.array(value, type), name))
        return name

    def add(self, operator: str, *inputs: str, more: int = 0, **attributes: Any) -> str:
        """Add a node, and return the name of its result. It has `more` that are not used."""
        results, domain = list(islice(self._names, 1 + more)), _ML if operator in _IN_ML else ""
        self._nodes.append(helper.make_node(operator, inputs, results, domain=domain, **attributes))
        return results[0]

    def cast(self, value: str, type: DTypeLike) -> str:
        return self.add("Cast", value, to=_type_code(type))

    def side_by_side(self, columns: Iterable[str]) -> str:
        axis = self.constant([1], np.int64)
        return self.add("Concat", *(self.add("Unsqueeze", c, axis) for c in columns), axis=1)

    def column(self, matrix: str, at: int) -> str:
        return self.add("Gather", matrix, self.constant(at, np.int64), axis=1)

    def model(self, properties: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(
            self._nodes, "model", self._inputs, self._outputs, self._constants
        )
        has_patterns = any(node.op_type == "RegexFullMatch" for node in self._nodes)
        opset, version = (20, 9) if has_patterns else (17, 8)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(_ML, 3)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="orchestrator"
        )
        helper.set_model_props(model, properties)
        return model
