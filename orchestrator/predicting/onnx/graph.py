"""Building an ONNX graph one node at a time, and the nodes that encode its raw inputs."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from onnx import ModelProto, helper, numpy_helper

from orchestrator.records.schema import Column
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import cells, dates
from orchestrator.tables.values.categories import recode

_ML = "ai.onnx.ml"
_OPSETS = {"": 17, _ML: 3}
_IR_VERSION = 8
_IN_ML = ("LabelEncoder", "TreeEnsembleRegressor")
Form = Literal["number", "boolean", "time", "whole", "text"]
"""`whole` is a category whose values are all whole numbers, and `text` any other."""
NO_TIME = np.iinfo(np.int64).min
TYPES: dict[Form, tuple[type, str]] = {
    "number": (np.float64, "A number, or NaN if it is missing."),
    "boolean": (np.float64, "1 for true and 0 for false, or NaN if it is missing."),
    "time": (np.int64, "Microseconds since 1970, or the lowest int64 if it is missing."),
    "whole": (np.float64, "A category that is a whole number, or NaN if it is missing."),
    "text": (np.object_, "A category, or the empty string if it is missing."),
}
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")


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
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="orchestrator"
        )
        helper.set_model_props(model, properties)
        return model


@dataclass(frozen=True)
class Input:
    name: str
    form: Form
    words: list[str]
    """The categories, in the order of their codes."""

    @classmethod
    def of(cls, column: Column, words: list[str]) -> "Input":
        if column.kind != "category":
            return cls(column.name, column.kind, [])
        whole = words and all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", word) for word in words)
        return cls(column.name, "whole" if whole else "text", words)

    def markers(self, reading: Reading) -> list[float] | list[int] | list[str]:
        """Return the values of `data.missing` that this input can hold."""
        words = cells.missing_words(reading)
        if self.form == "text":
            return list(words.to_pylist())
        if self.form == "time":
            times = dates.parse(words, reading.date_format).drop_null()
            return list(times.cast(pa.int64()).to_pylist())
        return [] if self.form == "boolean" else list(cells.missing_numbers(reading).to_pylist())

    def encoded(self, graph: Graph, reading: Reading) -> str:
        """Add the nodes that give the feature as float32, with NaN for what is missing."""
        if self.form == "text":
            return self._codes_of_text(graph, reading)
        value, markers = self.name, self.markers(reading)
        if self.form == "time":
            days = graph.add("Div", graph.cast(value, float), graph.constant(dates.DAY, float))
            return _missing_at(graph, value, [NO_TIME, *markers], np.int64, days)
        # A marker such as -999.9 is another number once it has been in a float32 column.
        inexact = [m for m in map(float, markers) if not m.is_integer() or abs(m) > 2**53]
        with np.errstate(over="ignore"):
            both = [*markers, *np.array(inexact, np.float32).tolist()]
        if self.form != "whole":
            return _missing_at(graph, value, both, np.float64, value)
        whole = graph.cast(value, np.int64)
        keys, codes = list(map(int, self.words)), list(map(float, range(len(self.words))))
        code = graph.add(
            "LabelEncoder", whole, keys_int64s=keys, values_floats=codes, default_float=np.nan
        )
        is_whole = graph.add("Equal", graph.cast(whole, np.float64), value)
        code = graph.add("Where", is_whole, code, graph.constant(np.nan))
        return _missing_at(graph, value, both, np.float64, code)

    def _codes_of_text(self, graph: Graph, reading: Reading) -> str:
        """ONNX cannot normalise text, so each usual spelling is listed with the encoder's code."""
        spellings = {"": None}
        for word in self.words:
            spellings |= dict.fromkeys([word, *(unicodedata.normalize(f, word) for f in _FORMS)])
            if word.lower() in ("true", "false"):
                spellings |= dict.fromkeys([word.lower(), word.upper(), word.title()])
            elif re.fullmatch(cells.WHOLE, word):
                digits = word.partition(".")[0]
                spellings |= dict.fromkeys([digits, f"{digits}.0"])
        text = cells.clean(pa.array(list(spellings), pa.large_string()), reading)
        codes = recode(text, pa.array(self.words, pa.large_string())).tolist()
        keys = list(spellings)
        return graph.add(
            "LabelEncoder", self.name, keys_strings=keys, values_floats=codes, default_float=np.nan
        )


def _missing_at(graph: Graph, raw: str, markers: list[Any], type: type, value: str) -> str:
    """Return `value` as float32, with NaN where `raw` is one of the markers."""
    value = graph.cast(value, np.float32)
    for marker in dict.fromkeys(markers):
        is_marker = graph.add("Equal", raw, graph.constant(marker, type))
        value = graph.add("Where", is_marker, graph.constant(np.nan), value)
    return value
