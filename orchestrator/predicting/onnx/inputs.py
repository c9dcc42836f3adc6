"""The inputs of an ONNX model, and the nodes that encode them as `predict` would."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from orchestrator.errors import quoted
from orchestrator.predicting.onnx import spellings
from orchestrator.predicting.onnx.graph import Graph
from orchestrator.records.column_types import ColumnType, Holds
from orchestrator.records.schema import Column
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import cells, codes, dates
from orchestrator.tables.values.categories import recode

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
NUMBERED: tuple[Holds, ...] = ("boolean", "integer code", "decimal code")
_UNITS: dict[Holds, str] = {
    "date": "microseconds from 1970 to the date's midnight",
    "time": "microseconds since 1970 on the local clock, not converted to UTC",
    "zoned time": "microseconds since 1970 in UTC",
    "duration": "days",
}
_LISTED = 2**19
"""About how many spellings a column lists. Words with more than their share go by a pattern."""
_PATTERN_LENGTH = 50_000
"""Far more than this would pass the memory that RE2 allows one expression."""


@dataclass(frozen=True)
class Input:
    name: str
    form: Form
    words: list[str]
    """The categories, in the order of their codes."""
    type: ColumnType | None
    """What the column held in training, if the manifest says."""

    @classmethod
    def of(cls, column: Column, words: list[str], type: ColumnType | None) -> "Input":
        if column.kind != "category":
            return cls(column.name, column.kind, [], type)
        whole = words and all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", word) for word in words)
        return cls(column.name, "whole" if whole else "text", words, type)

    @property
    def meaning(self) -> dict[str, str]:
        """What the column held, and the unit or the spelling in which to give it."""
        if self.type is None:
            return {}
        holds = self.type.holds
        if self.form == "text" and self.words and holds != "text":
            return {"type": holds, "unit": f"text such as {quoted(self.words[0])}"}
        return {"type": holds, "unit": _UNITS[holds]} if holds in _UNITS else {"type": holds}

    @property
    def description(self) -> str:
        parts = [f"{key.title()}: {text}." for key, text in self.meaning.items()]
        return " ".join([TYPES[self.form][1], *parts])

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
        keys, places = list(map(int, self.words)), list(map(float, range(len(self.words))))
        code = graph.add(
            "LabelEncoder", whole, keys_int64s=keys, values_floats=places, default_float=np.nan
        )
        is_whole = graph.add("Equal", graph.cast(whole, np.float64), value)
        code = graph.add("Where", is_whole, code, graph.constant(np.nan))
        return _missing_at(graph, value, both, np.float64, code)

    def aliases(self, reading: Reading) -> dict[str, str]:
        """Return the word for each usual way to write a value, in a column of codes or times."""
        if self.type is None or self.type.holds == "duration":
            return {}
        holds, vocabulary = self.type.holds, codes.Vocabulary(self.words)
        if holds == "text":  # a number has lost the zeros of its code
            bare = [word.lstrip("0") or "0" for word in self.words if word.startswith("0")]
            match = codes.Match(bare, pa.string(), reading, frozenset(), self.type, vocabulary)
            by_value = {value: [word] for value, word in match.spellings().items()}
        else:
            by_value = vocabulary.by_value(codes.family_held(self.type), self.type.reading(reading))
        written = _written_times if codes.family_held(self.type) == "time" else _written_numbers
        taken = {*self.words, *self.markers(reading)}
        return {
            alias: word
            for value, (word, *rivals) in by_value.items()
            for alias in written(value, holds)
            if not rivals and alias not in taken
        }

    def _codes_of_text(self, graph: Graph, reading: Reading) -> str:
        """Each spelling is listed with the encoder's code, unless a word has too many."""
        listed = {word: word for word in ("", *self.words)}
        patterns = {}
        share = min(max(_LISTED // len(listed), 32), 1024)
        for word in self.words:
            letters = spellings.by_letter(word)
            if word.lower() in ("true", "false"):
                letters = list(zip(word.lower(), word.upper(), strict=True))
            elif re.fullmatch(cells.WHOLE, word):
                letters = [(word.partition(".")[0],), ("", ".0", ".00")]
            if math.prod(map(len, letters)) > share:
                patterns[word] = spellings.pattern(letters)
            else:
                listed |= {text: text for text in map("".join, product(*letters))}
        listed |= self.aliases(reading)
        text = cells.clean(pa.array([*listed.values(), *patterns], pa.large_string()), reading)
        found = recode(text, pa.array(self.words, pa.large_string())).tolist()
        keys, values = list(listed), found[: len(listed)]
        code = graph.add(
            "LabelEncoder", self.name, keys_strings=keys, values_floats=values, default_float=np.nan
        )
        for block in _blocks(dict(zip(patterns.values(), found[len(listed) :], strict=True))):
            code = graph.add(
                "Where", graph.add("IsNaN", code), _matched(graph, self.name, block), code
            )
        return code


def _written_numbers(value: str, holds: Holds) -> list[str]:
    whole, _, fraction = value.partition(".")
    if not re.fullmatch(r"-?\d+(\.\d+)?", value):
        return [value]
    if holds != "decimal code":
        return [value, f"{value}.0"]
    wide = repr(float(np.float32(value))) if fraction else value
    widened = [wide] if fraction and codes.narrowed([wide]) == [value] else []
    return [value, *widened, *(f"{whole}.{fraction:0<{places}}" for places in range(1, 7))]


def _written_times(value: str, holds: Holds) -> list[str]:
    day, _, clock = value.partition(" ")
    zones = ("Z", "+00:00") if holds == "zoned time" else ("",)
    return [value, *(f"{day}{t}{clock or '00:00:00'}{zone}" for t in " T" for zone in zones)]


def _blocks(patterns: dict[str, float]) -> Iterator[dict[str, float]]:
    block, length = {}, 0
    for pattern, code in patterns.items():
        block[pattern] = code
        length += len(pattern)
        if length > _PATTERN_LENGTH:
            yield block
            block, length = {}, 0
    if block:
        yield block


def _matched(graph: Graph, text: str, block: dict[str, float]) -> str:
    """Add the nodes that give the code of the pattern that `text` fits, or else NaN.

    The patterns are numbered from 1, and one expression finds each binary digit of that number.
    """
    digits = []
    for digit in (2**power for power in range(len(block).bit_length())):
        either = "|".join(pattern for at, pattern in enumerate(block, 1) if at & digit)
        fits = graph.add("RegexFullMatch", text, pattern=either)
        digits.append(graph.add("Where", fits, graph.constant(digit), graph.constant(0)))
    number = graph.cast(graph.add("Sum", *digits), np.int32)
    return graph.add("Gather", graph.constant([np.nan, *block.values()]), number)


def _missing_at(graph: Graph, raw: str, markers: list[Any], type: type, value: str) -> str:
    """Return `value` as float32, with NaN where `raw` is one of the markers."""
    value = graph.cast(value, np.float32)
    for marker in dict.fromkeys(markers):
        is_marker = graph.add("Equal", raw, graph.constant(marker, type))
        value = graph.add("Where", is_marker, graph.constant(np.nan), value)
    return value
