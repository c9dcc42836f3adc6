"""An ONNX model's inputs, and the nodes that encode each as the encoder does."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from orchestrator.predicting.onnx.graph import Graph
from orchestrator.records.schema import Column
from orchestrator.records.workflow import Reading
from orchestrator.tables.encoding import cells, dates
from orchestrator.tables.encoding.categories import recode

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
                spellings |= dict.fromkeys([digits := word.partition(".")[0], f"{digits}.0"])
        text = cells.clean(pa.array(list(spellings), pa.large_string()), reading)
        codes = recode(text, pa.array(self.words, pa.large_string())).tolist()
        keys = list(spellings)
        return graph.add(
            "LabelEncoder", self.name, keys_strings=keys, values_floats=codes, default_float=np.nan
        )


_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")


def _missing_at(graph: Graph, raw: str, markers: list[Any], type: type, value: str) -> str:
    """Return `value` as float32, with NaN where `raw` is one of the markers."""
    value = graph.cast(value, np.float32)
    for marker in dict.fromkeys(markers):
        is_marker = graph.add("Equal", raw, graph.constant(marker, type))
        value = graph.add("Where", is_marker, graph.constant(np.nan), value)
    return value
