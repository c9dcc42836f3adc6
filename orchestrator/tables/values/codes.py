"""Finding the category that a cell stands for, where its table spells it otherwise.

A file format or a library can drop a code's zeros, widen a float, or rewrite a date.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import quoted
from orchestrator.records.column_types import ColumnType, Holds
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import cells, dates, durations
from orchestrator.tables.values.categories import respelled

Family = Literal["number", "time", "duration", "text"]
"""Values of one family can be compared. True and false are the numbers 1 and 0."""
Problem = tuple[list[str], str]
"""Some words, and what is wrong with one of them, for which {} stands."""

_NOUNS = {"number": "a number", "time": "a date or a time", "duration": "a duration"}
_FAMILIES: dict[Holds, Family] = {
    **dict.fromkeys(("number", "boolean", "integer code", "decimal code"), "number"),
    **dict.fromkeys(("date", "time", "zoned time"), "time"),
    "duration": "duration",
}
_PADDED = r"^0\d+$"
_WHOLE = re.compile(r"(-?)0*([0-9]+)(\.0+)?")
_TRUTH = {"true": "1", "false": "0"}
_JSON_ROUNDING = 5.1e-11
"""pandas' `to_json` keeps ten decimals."""


def family_held(type: ColumnType) -> Family:
    return _FAMILIES.get(type.holds, "text")


@lru_cache(64)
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
    text = _text(words)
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


def _comparable(words: Sequence[str], family: Family, reading: Reading) -> list[str | None]:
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
        return any(re.match(_PADDED, word) for word in self._digits)

    @cached_property
    def has_idle_zeros(self) -> bool:
        """Whether some word has zeros that a number would lose, as "007" and "1.10" do."""
        return bool(cells.matching(_text(self.words), rf"{_PADDED}|^-?\d+\.\d*[1-9]0+$").any())

    @cached_property
    def width(self) -> int | None:
        """The length that zeros bring every code of digits to, if there is one."""
        widths = set(map(len, self._digits))
        return widths.pop() if self.is_padded and len(widths) == 1 else None

    def by_value(self, family: Family, reading: Reading) -> dict[str, list[str]]:
        """Return the words that have each value. `reading` is for those that are not plain."""
        key = (family, reading.decimal, reading.date_format)
        if key not in self._by_value:
            own, plain = (_comparable(self.words, family, each) for each in (reading, Reading()))
            values = [one or other for one, other in zip(own, plain, strict=True)]
            found: dict[str, list[str]] = {}
            for word, value in zip(self.words, values, strict=True):
                if value is not None:
                    found.setdefault(value, []).append(word)
            self._by_value[key] = found
        return self._by_value[key]


@dataclass(frozen=True)
class Match:
    """The distinct words of a later table's cells, beside the categories that training saw."""

    words: list[str]
    given: pa.DataType
    """The cells' Arrow type."""
    reading: Reading
    written: frozenset[Family]
    """The families in all of the column's text, unless it is typed as text, as training's was."""
    type: ColumnType
    """The training table's type."""
    vocabulary: Vocabulary

    @cached_property
    def _is_typed(self) -> bool:
        return family_of(self.given) != "text"

    @cached_property
    def _family(self) -> Family:
        """What the words are compared as. Text that stands for text is compared as it is."""
        if self._is_typed:
            return family_of(self.given)
        if self.type.holds == "text" and len(self.written) == 1:
            return next(iter(self.written))
        return family_held(self.type)

    @cached_property
    def _values(self) -> dict[str, str | None]:
        reading = Reading() if self._is_typed else self.reading
        values = _comparable([word.strip() for word in self.words], self._family, reading)
        return dict(zip(self.words, values, strict=True))

    @cached_property
    def _by_value(self) -> dict[str, list[str]]:
        return self.vocabulary.by_value(self._family, self.type.reading(self.reading))

    def _found(self, word: str) -> list[str]:
        return self._by_value.get(self._values[word] or "", [])

    def problems(self) -> Iterator[Problem]:
        """Yield the words that are no new categories, but values of another type."""
        family, words = self._family, self.words
        if family == "text":
            return
        # Delimited text cannot say that a code is text, so there one like it in training will do.
        fewest = len(self.vocabulary.words) / 2 if self._is_typed else 1
        if len(self._by_value) < fewest:
            example = quoted(self.vocabulary.words[-1]).replace("{", "{{").replace("}", "}}")
            yield (
                [word for word in words if self._values[word] and not self._found(word)],
                f"{{}} is {_NOUNS[family]}, but the training data's categories are other text. "
                f"Give it as they are written, such as {example}",
            )
        if self._is_typed:
            yield (
                [word for word in words if _are_apart(self._found(word))],
                "{} could stand for several of the training data's categories. Give it as text",
            )
            if pa.types.is_floating(self.given) and self.type.holds != "decimal code":
                exact = 2 ** (np.finfo(self.given.to_pandas_dtype()).nmant + 1)
                yield (
                    [word for word in words if abs(float(word)) > exact],
                    "the code {} is a float, which may have rounded it. Give it as an integer",
                )
        elif not (self.written > {family} or self.vocabulary.is_padded):
            yield (
                list(filter(self._may_name_a_code, words)),
                f"{{}} is not {_NOUNS[family]}, but each of the training data's categories is. "
                "Give it as they are written, or as missing",
            )

    def _may_name_a_code(self, word: str) -> bool:
        """Tell whether a word may stand for a known code, as "red" and "store 7" may for 7."""
        if self._values[word] or word in self.vocabulary.spelled or word in cells.NA_WORDS:
            return False
        digits = re.sub(r"[^0-9]", "", word)
        is_code = digits and self._family == "number" and self.written == {"text"}
        return not is_code or (digits.lstrip("0") or "0") in self._by_value

    def spellings(self) -> dict[str, str]:
        """Return how training spelled each word, or would have: a new code gets its zeros too."""
        width, spellings = self.vocabulary.width, {}
        is_plain = self.type.holds == "integer code" and not self.vocabulary.is_padded
        for word in self.words:
            if word in self.vocabulary.spelled:
                continue
            digits = re.fullmatch(r"(0*)([0-9]+)(\.0+)?", word)
            if len(self._found(word)) == 1:
                spellings[word] = self._found(word)[0]
            elif digits and width and len(digits[1] + digits[2]) <= width:
                spellings[word] = digits[2].zfill(width)
            elif digits and is_plain and digits[1]:
                spellings[word] = digits[2]
        return spellings


def beyond_recoding(spellings: dict[str, str]) -> dict[str, str]:
    """Leave out what `recode` sees through, so that a scored table that has it keeps its id."""
    ours, theirs = (respelled(_text([*each])) for each in (spellings, spellings.values()))
    alike = pc.equal(ours, theirs).to_pylist()
    return {w: new for (w, new), same in zip(spellings.items(), alike, strict=True) if not same}


def as_other_parts(
    text: pa.Array, given: pa.DataType, parts: Sequence[pa.DataType], reading: Reading
) -> tuple[dict[str, str], list[Problem]]:
    """Spell cells as the typed `parts` of their source would, where those are of another type."""
    is_text = family_of(given) == "text"
    has_numbers = any(cells.kind_of(type) == "number" for type in parts)
    is_widened = pa.float32() in parts and given != pa.float32()
    if has_numbers and (is_text or is_widened or pa.types.is_boolean(given)):
        words = distinct(text)
        values = values_of(words, "number", reading if is_text else Reading())
        values = narrowed(values) if is_widened else values
        padded = [word for word in words if re.match(_PADDED, word)]
    elif is_text and "time" in map(family_of, parts):
        words, padded = distinct(text), []
        values = values_of(words, "time", reading)
    else:
        return {}, []
    problem = (
        "{} has leading zeros, but elsewhere the column holds numbers, which have lost theirs. "
        "Write it as text in every file"
    )
    return {w: value for w, value in zip(words, values, strict=True) if value}, [(padded, problem)]


def distinct(text: pa.Array) -> list[str]:
    words = text if len(text) == 1 else pc.unique(text)
    return [word for word in words.to_pylist() if word is not None]


def replaced(text: pa.Array, spellings: dict[str, str]) -> pa.Array:
    if not spellings:
        return text
    places = pc.index_in(text, _text([*spellings]))
    return pc.coalesce(_text([*spellings.values()]).take(places), text)


def _are_apart(words: list[str]) -> bool:
    """Tell whether words of one value are several categories, and not 3 and 3.0."""
    return len(words) > 1 and len(pc.unique(respelled(_text(words)))) > 1


def _text(words: Sequence[str]) -> pa.Array:
    return pa.array(words, pa.large_string())
