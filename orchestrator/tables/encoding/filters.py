"""Row filters, written as pyarrow's (column, operator, value) triples."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError, quoted
from orchestrator.exact.arrays import Mask
from orchestrator.records.column_types import ColumnType
from orchestrator.records.schema import Kind, Schema
from orchestrator.records.workflow import Condition, Reading, Source
from orchestrator.tables.encoding.checks import located
from orchestrator.tables.readers.parts import Batch
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.spelling import TEXT, kind_of_values, type_of_literal
from orchestrator.tables.surveying.survey import Evidence
from orchestrator.tables.surveying.tally import Tally
from orchestrator.tables.types.literals import (
    YEAR_OR_MONTH,
    Value,
    check_alphabet,
    plain_value,
)
from orchestrator.tables.types.recorded import Known
from orchestrator.tables.values import cells, dates

_COMPARISONS = {
    "=": pc.equal,
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_ORDERINGS = ("<", "<=", ">", ">=")


@dataclass(frozen=True)
class _Test:
    """A condition whose values are plainly spelled, and how its column is read for it."""

    condition: Condition
    kind: Kind
    reading: Reading
    whole: bool = False
    """Whether 3.0 in delimited text is the code 3."""
    digits: bool = False
    """Whether whole numbers are compared as their digits: none is rounded, and 007 is 7."""
    alphabetical: bool = False
    """Whether to refuse text that the alphabet may put in the wrong order."""

    def values(self, batch: Batch, column: pa.ChunkedArray) -> pa.Array:
        values = cells.clean(column, self.reading)
        if batch.part.is_untyped and self.whole:
            values = cells.clean(cells.without_point_zero(values), self.reading)
        if self.alphabetical:
            check_alphabet(cells.as_text(values), str(self.condition[2]))
        if self.digits and batch.part.is_untyped and self.kind == "number":
            values = cells.without_usually_missing(values)
        return _digits(values) if self.digits else cells.parse(values, self.kind, self.reading)


@dataclass(frozen=True)
class RowFilter:
    """A source's filter: a row passes if it meets every test of one of the alternatives."""

    alternatives: list[list[_Test]]

    @classmethod
    def of(cls, source: Source, schema: Schema, columns: Columns, known: Known) -> "RowFilter":
        alternatives = source.filter or []
        columns.require([name for some in alternatives for name, _, _ in some], "data.filter")
        make = _test_as_released if known.as_released else partial(_test, known=known)
        return cls([[make(c, source, schema, columns) for c in some] for some in alternatives])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(test.condition[0] for some in self.alternatives for test in some))

    def passing(self, batch: Batch, table: pa.Table) -> Mask:
        rows = np.arange(batch.first_row, batch.first_row + table.num_rows)
        values: dict[object, pa.Array] = {}

        def met(test: _Test) -> Mask:
            name, _, operand = test.condition
            way = (name, test.kind, test.digits, str(operand) if test.alphabetical else None)
            if way not in values:
                with located(batch, rows, name):
                    values[way] = test.values(batch, table[name])
            kind = "category" if test.digits else test.kind
            return meets(values[way], kind, test.condition, "data.filter")

        each = [np.logical_and.reduce([*map(met, some)]) for some in self.alternatives]
        return np.asarray(np.logical_or.reduce(each))


def _trained_kind(name: str, schema: Schema) -> Kind | None:
    return next((c.kind for c in schema.only("feature", "label").columns if c.name == name), None)


def _is_stored_as_text(name: str, schema: Schema) -> bool:
    return any(column.name == name and column.is_text for column in schema.columns)


def _test_as_released(
    condition: Condition, source: Source, schema: Schema, columns: Columns
) -> _Test:
    """Choose the rows of a manifest that has no types. Text went by the alphabet there."""
    name = condition[0]
    kind = _trained_kind(name, schema) or columns.kind(name, strict=False)
    return _Test(
        condition, kind, source, _is_stored_as_text(name, schema) and columns.is_whole(name)
    )


def _test(
    condition: Condition, source: Source, schema: Schema, columns: Columns, known: Known
) -> _Test:
    name, operator, operand = condition
    values = operand if isinstance(operand, list) else [] if operand is None else [operand]
    theirs = None if known.type(name) == TEXT else known.type(name)
    tally, seen, is_ordering = columns.tally(name), columns.seen(name), operator in _ORDERINGS
    is_listed = name in (getattr(source, "categorical", None) or ())
    is_code = not is_ordering and (
        seen.has_typed_text or is_listed or _is_stored_as_text(name, schema)
    )
    doubt = columns.doubt(name, theirs)
    if doubt and (not is_code or _is_misspelt(values, tally)):
        raise doubt

    type = columns.type(name, theirs).model_copy(update={"local": not columns.is_utc(name) or None})
    is_feature = any(feature.name == name for feature in schema.scalar_features)
    options = source.for_role("feature" if is_feature else "keep")
    kind, reading = kind_of_values(type), type.reading(options)
    if not values:
        is_category = _trained_kind(name, schema) == "category"
        return _Test(condition, "category" if is_category else kind, reading)
    if kind == "category" and not tally.counts["boolean"] and isinstance(values[0], bool):
        raise InputError(f"data.filter: column {quoted(name)} is text, and never true or false.")
    if (
        is_code
        and kind != "category"
        and _are_sought_as_written(values, type, options, tally, seen)
    ):
        kind = "category"
    if not is_ordering and _are_sought_as_digits(values, kind, tally, seen):
        digits = _digits(pa.array(list(map(str, values)), pa.large_string())).to_pylist()
        return _Test(_with_values(condition, digits), kind, reading, digits=True)
    if kind == "category":
        return _Test(condition, kind, reading, alphabetical=is_ordering)
    try:
        plain = [plain_value(value, type, options) for value in values]
    except cells.BadCell as error:
        raise _incomparable("data.filter", name, error) from None
    return _Test(_with_values(condition, plain), kind, reading)


def _with_values(condition: Condition, values: list[Value]) -> Condition:
    name, operator, operand = condition
    return name, operator, values if isinstance(operand, list) else values[0]


def _is_misspelt(values: list[Value], tally: Tally) -> bool:
    """Return whether a date is sought among dates that are written in some other way."""
    return bool(tally.counts["date"]) and any(re.match(dates.ISO, str(v)) for v in values)


def _are_sought_as_written(
    values: list[Value], type: ColumnType, options: Reading, tally: Tally, seen: Evidence
) -> bool:
    """Return whether a word is sought, or text where two codes may be one number: 0123 and 123."""
    texts = [value for value in values if isinstance(value, str)]
    if any(type_of_literal(text, options, type) == TEXT for text in texts):
        return True
    if "fraction" in tally.traits:  # 1.10 and 1.1
        return texts == values and seen.has_typed_text
    return texts == values and "padded" in tally.traits and len(tally.lengths) > 1


def _are_sought_as_digits(values: list[Value], kind: Kind, tally: Tally, seen: Evidence) -> bool:
    """Return whether numbers are sought among text, or among ones that no 64-bit type holds."""
    if kind == "category":
        return not all(isinstance(value, str | bool) for value in values)
    if kind != "number" or not all(re.match(cells.WHOLE, str(value)) for value in values):
        return False
    is_long = max(tally.lengths, default=0) > 18 and not tally.counts["numeral"]
    return (is_long and "fraction" not in tally.traits) or any(map(pa.types.is_decimal, seen.types))


def _digits(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells.as_text(values), r"^(-?)0*(\d+)(\.0+)?$", r"\1\2")


def _incomparable(key: str, name: str, error: cells.BadCell) -> InputError:
    return InputError(f"{key}, for column {quoted(name)}: {error.problem}.")


def meets(values: pa.Array, kind: Kind, condition: Condition, key: str) -> Mask:
    """Return which values meet the condition. A missing one meets only `== null` and `not in`."""
    name, operator, operand = condition
    values = cells.as_text(values) if kind == "category" else values
    if isinstance(operand, list) != (operator in ("in", "not in")):
        raise InputError(f"{key}: on {quoted(name)}, a list goes with in and not in, and only so.")
    present = ~cells.mask_of(pc.is_null(values, nan_is_null=True))
    if operand is None:
        if operator not in ("=", "==", "!="):
            raise InputError(f"{key}: on {quoted(name)}, null goes with == and != only.")
        return present if operator == "!=" else ~present
    if isinstance(operand, list) and kind == "category":
        wanted = [_comparable(values, kind, item)[1] for item in operand]
        found = cells.mask_of(pc.is_in(values, pa.array(wanted, pa.large_string())))
        return found if operator == "in" else ~found
    if isinstance(operand, list):
        found = np.zeros(len(values), np.bool_)
        for item in operand:
            found |= meets(values, kind, (name, "==", item), key)
        return found if operator == "in" else ~found
    try:
        left, right = _comparable(values, kind, operand)
    except cells.BadCell as error:
        raise _incomparable(key, name, error) from None
    return present & cells.mask_of(_COMPARISONS[operator](left, right))


def _comparable(values: pa.Array, kind: Kind, operand: Any) -> tuple[pa.Array, pa.Scalar]:
    if kind == "category":
        return values, pc.utf8_normalize(cells.as_text(pa.array([operand])), "NFC")[0]
    text = str(operand)
    if kind == "time" and YEAR_OR_MONTH.fullmatch(text):
        text = text.replace("/", "-") + "-01-01"[: 10 - len(text)]
    right = cells.parse(pa.array([text], pa.large_string()), kind, Reading())
    if kind == "time":
        return values, right[0]
    if pa.types.is_integer(values.type) and pa.types.is_integer(right.type):
        exact = pa.decimal128(20) if pa.uint64() in (values.type, right.type) else pa.int64()
        return values.cast(exact), right.cast(exact)[0]
    # A float32 column is compared in float32, so that 0.1 in it equals the filter's 0.1.
    width = pa.float32() if values.type == pa.float32() else pa.float64()
    return values.cast(width, safe=False), right.cast(width, safe=False)[0]
