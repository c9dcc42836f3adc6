"""Row filters, written as pyarrow's (column, operator, value) triples."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError, quoted
from orchestrator.exact.arrays import Mask
from orchestrator.records.schema import Kind, Schema
from orchestrator.records.workflow import Condition, Reading, Source
from orchestrator.tables.columns import Columns
from orchestrator.tables.encoding.checks import located
from orchestrator.tables.encoding.holding import Known
from orchestrator.tables.readers.parts import Batch
from orchestrator.tables.values import cells

_COMPARISONS = {
    "=": pc.equal,
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}


@dataclass(frozen=True)
class RowFilter:
    """A source's filter, with the kind that each of its columns is compared as."""

    source: Source
    kinds: dict[str, Kind]
    whole: frozenset[str]

    @classmethod
    def of(
        cls,
        source: Source,
        schema: Schema,
        columns: Columns,
        known: Known | None = None,
    ) -> "RowFilter":
        """`known` tells of the training data, if this is a later table."""
        names = [name for conditions in source.filter or [] for name, _, _ in conditions]
        columns.require(names, "data.filter")
        stored = {column.name: column.kind for column in schema.only("feature", "label").columns}
        texts = [column.name for column in schema.columns if column.is_text]
        unsure = {*texts, *(getattr(source, "categorical", None) or [])}
        kinds = {n: stored.get(n) or columns.kind(n, strict=n not in unsure) for n in names}
        return cls(source, kinds, frozenset(n for n in names if n in texts and columns.is_whole(n)))

    def passing(self, batch: Batch, table: pa.Table) -> Mask:
        """Return which rows meet every condition of some alternative."""
        rows = np.arange(batch.first_row, batch.first_row + table.num_rows)

        def met(condition: Condition) -> Mask:
            name = condition[0]
            with located(batch, rows, name):
                values = cells.clean(table[name], self.source)
                if batch.part.is_untyped and name in self.whole:
                    values = cells.clean(cells.without_point_zero(values), self.source)
                values = cells.parse(values, self.kinds[name], self.source)
            return meets(values, self.kinds[name], condition, "data.filter")

        each = [np.logical_and.reduce([*map(met, some)]) for some in self.source.filter or []]
        return np.asarray(np.logical_or.reduce(each))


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
    if isinstance(operand, list):
        found = np.zeros(len(values), np.bool_)
        for item in operand:
            found |= meets(values, kind, (name, "==", item), key)
        return found if operator == "in" else ~found
    try:
        left, right = _comparable(values, kind, operand)
    except cells.BadCell as error:
        raise InputError(
            f"{key}: {error.problem}, so it cannot be compared with column {quoted(name)}."
        ) from None
    return present & cells.mask_of(_COMPARISONS[operator](left, right))


def _comparable(values: pa.Array, kind: Kind, operand: Any) -> tuple[pa.Array, pa.Scalar]:
    if kind == "category":
        return values, pc.utf8_normalize(cells.as_text(pa.array([operand])), "NFC")[0]
    text = str(operand)
    if kind == "time" and re.fullmatch(r"\d{4}([-/]\d\d)?", text):  # stands for its first day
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
