"""Finding the category that a cell stands for, where its table spells it otherwise.

A file format or a library can drop a code's zeros, widen a float, or rewrite a date.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.records.column_types import ColumnType, Holds
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import cells, dates, durations

Family = Literal["number", "time", "duration", "text"]
"""Values of one family can be compared. True and false are the numbers 1 and 0."""

NOUNS = {"number": "a number", "time": "a date or a time", "duration": "a duration"}
_FAMILIES: dict[Holds, Family] = {
    **dict.fromkeys(("number", "boolean", "integer code", "decimal code"), "number"),
    **dict.fromkeys(("date", "time", "zoned time"), "time"),
    "duration": "duration",
}
PADDED = r"^0\d+$"
_WHOLE = re.compile(r"(-?)0*([0-9]+)(\.0+)?")
_TRUTH = {"true": "1", "false": "0"}
_JSON_ROUNDING = 5.1e-11
"""pandas' `to_json` keeps ten decimals."""


def family_held(type: ColumnType) -> Family:
    return _FAMILIES.get(type.holds, "text")


def family_of(type: pa.DataType) -> Family:
    type = type.value_type if pa.types.is_dictionary(type) else type
    if pa.types.is_duration(type):
        return "duration"
    kind = cells.kind_of(type)
    return "time" if kind == "time" else "number" if kind in ("number", "boolean") else "text"


def values_of(words: Sequence[str], family: Family, reading: Reading) -> list[str | None]:
    """Return the one spelling of each word's value, or None for a word of another family."""
    if family == "text":
        return [None] * len(words)
    text = pa.array(words, pa.large_string())
    if family == "time":
        return list(cells.as_text(dates.parse(text, reading.date_format)).to_pylist())
    numeric = cells.spellings(text, reading)["number"]
    if family == "duration":  # a typed one is stored as a number of days
        days = cells.as_text(cells.clean(durations.parse(text), Reading()))
        return list(pc.if_else(numeric, text, days).to_pylist())
    parsed = cells.parse(pc.if_else(numeric, text, None), "number", reading)
    found = cells.as_text(parsed).to_pylist()
    for at, word in enumerate(words):
        whole = _WHOLE.fullmatch(word)  # these stay apart, however long they are
        if whole and not (whole[3] and reading.decimal == ","):
            found[at] = whole[1] + whole[2]
        found[at] = _TRUTH.get(word.lower(), found[at])
    return list(found)


def narrowed(values: Sequence[str | None]) -> list[str | None]:
    """Respell each fraction that is a widened float32 as that float32: 0.10000000149 as 0.1."""
    wide = np.array([value or "nan" for value in values], np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = wide.astype(np.float32)
        same = np.isclose(narrow, wide, rtol=1e-14, atol=_JSON_ROUNDING) & (wide != np.floor(wide))
    short = cells.as_text(pa.array(narrow)).to_pylist()
    return [new if fits else old for old, new, fits in zip(values, short, same, strict=True)]


def comparable(words: Sequence[str], family: Family, reading: Reading) -> list[str | None]:
    """Return values that are equal where the words stand for one category."""
    values = values_of(words, family, reading)
    return narrowed(values) if family == "number" else values


class Vocabulary:
    """The categories that training saw in one column."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self._by_value: dict[object, dict[str, list[str]]] = {}

    def __reduce__(self) -> tuple[type, tuple[Sequence[str]]]:
        return Vocabulary, (self.words,)

    @cached_property
    def spelled(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def _digits(self) -> list[str]:
        return [word for word in self.words if word.isascii() and word.isdigit()]

    @cached_property
    def is_padded(self) -> bool:
        return any(re.match(PADDED, word) for word in self._digits)

    @cached_property
    def has_idle_zeros(self) -> bool:
        """Whether some word has zeros that a number would lose, as "007" and "1.10" do."""
        text = pa.array(self.words, pa.large_string())
        return bool(pc.match_substring_regex(text, r"^0\d+$|^-?\d+\.\d*[1-9]0+$").true_count)

    @cached_property
    def width(self) -> int | None:
        """The length that zeros bring every code of digits to, if there is one."""
        widths = set(map(len, self._digits))
        return widths.pop() if self.is_padded and len(widths) == 1 else None

    def by_value(self, family: Family, reading: Reading) -> dict[str, list[str]]:
        """Return the words that have each value. `reading` is for those that are not plain."""
        key = (family, reading.decimal, reading.date_format)
        if key not in self._by_value:
            own, plain = (comparable(self.words, family, each) for each in (reading, Reading()))
            values = [one or other for one, other in zip(own, plain, strict=True)]
            found: dict[str, list[str]] = {}
            for word, value in zip(self.words, values, strict=True):
                if value is not None:
                    found.setdefault(value, []).append(word)
            self._by_value[key] = found
        return self._by_value[key]
