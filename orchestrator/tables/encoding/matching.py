"""Giving each category one spelling: the training table's, or that of a source's typed parts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import quoted
from orchestrator.records.column_types import ColumnType
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import cells, codes
from orchestrator.tables.values.categories import respelled
from orchestrator.tables.values.codes import NOUNS, Family, Vocabulary, family_held, family_of

Problem = tuple[list[str], str]
"""Some words, and what is wrong with one of them, for which {} stands."""


@dataclass(frozen=True)
class Match:
    """The distinct words of a later table's cells, beside the categories that training saw."""

    words: list[str]
    given: pa.DataType
    """The cells' Arrow type."""
    reading: Reading
    written: Family | None
    """The family that all of the column's text is known to be of."""
    type: ColumnType
    """The training table's type."""
    vocabulary: Vocabulary

    @property
    def _is_typed(self) -> bool:
        return family_of(self.given) != "text"

    @cached_property
    def _family(self) -> Family:
        """What the words are compared as. Text that stands for text is compared as it is."""
        if self._is_typed:
            return family_of(self.given)
        return (self.written or "text") if self.type.holds == "text" else family_held(self.type)

    @cached_property
    def _values(self) -> dict[str, str | None]:
        reading = Reading() if self._is_typed else self.reading
        return dict(
            zip(self.words, codes.comparable(self.words, self._family, reading), strict=True)
        )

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
        if 2 * len(self._by_value) < len(self.vocabulary.words):
            example = quoted(self.vocabulary.words[-1]).replace("{", "{{").replace("}", "}}")
            yield (
                [word for word in words if self._values[word] and not self._found(word)],
                f"{{}} is {NOUNS[family]}, but the training data's categories are other text. "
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
        elif self.written not in (None, family) and not self.vocabulary.is_padded:
            missing = cells.USUALLY_MISSING.to_pylist()
            yield (
                [
                    w
                    for w in words
                    if not (self._values[w] or w in missing or w in self.vocabulary.spelled)
                ],
                f"{{}} is not {NOUNS[family]}, but each of the training data's categories is. "
                "Give it as they are written, or list it under missing",
            )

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
        values = codes.values_of(words, "number", reading if is_text else Reading())
        values = codes.narrowed(values) if is_widened else values
        padded = [word for word in words if re.match(codes.PADDED, word)]
    elif is_text and "time" in map(family_of, parts):
        words, padded = distinct(text), []
        values = codes.values_of(words, "time", reading)
    else:
        return {}, []
    problem = (
        "{} has leading zeros, but elsewhere the column holds numbers, which have lost theirs. "
        "Write it as text in every file"
    )
    return {w: value for w, value in zip(words, values, strict=True) if value}, [(padded, problem)]


def distinct(text: pa.Array) -> list[str]:
    return list(pc.unique(text).drop_null().to_pylist())


def replaced(text: pa.Array, spellings: dict[str, str]) -> pa.Array:
    if not spellings:
        return text
    places = pc.index_in(text, _text([*spellings]))
    return pc.coalesce(_text([*spellings.values()]).take(places), text)


def _are_apart(words: list[str]) -> bool:
    """Tell whether words of one value are several categories, and not 3 and 3.0."""
    return len(words) > 1 and len(pc.unique(respelled(_text(words)))) > 1


def _text(words: list[str]) -> pa.Array:
    return pa.array(words, pa.large_string())
