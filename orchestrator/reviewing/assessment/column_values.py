"""A stored column's values by name, and the ranges that they are sorted into."""

from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

import numpy as np
import pyarrow as pa

from orchestrator.exact.arrays import F64, Array
from orchestrator.records.schema import Column, Kind, Schema
from orchestrator.records.workflow import Reading
from orchestrator.store.chunks import Chunk
from orchestrator.tables.encoding import cells
from orchestrator.tables.encoding.categories import respelled
from orchestrator.tables.encoding.dates import DAY

MISSING, OTHER = "(missing)", "(other)"
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Words:
    """The values of a category: positions in `vocabulary`, with -1 for missing."""

    vocabulary: pa.Array
    codes: Array

    def __getitem__(self, which: slice | Array) -> "Words":
        return Words(self.vocabulary, self.codes[which])


def values_in(chunk: Chunk, schema: Schema, column: Column) -> F64 | Words:
    """Return a category's words, or numbers with NaN for missing. Times are days since 1970."""
    if column not in schema.columns:
        entries = chunk.features[:, schema.features.index(column)].tocoo()
        numbers = np.full(len(chunk.key), np.nan)
        numbers[entries.row] = entries.data
        return numbers
    at = schema.columns.index(column)
    if not column.is_text:
        stored = chunk.others[at] if at in chunk.others else chunk.features[:, at]
        return stored.astype(np.float64)
    if column.kind == "category":
        return Words(respelled(chunk.vocabularies[at]), chunk.codes(at))
    parsed = cells.parse(chunk.vocabularies[at], column.kind, Reading())
    exact = parsed.cast(pa.int64()) if column.kind == "time" else parsed
    numbers = exact.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.append(numbers / (DAY if column.kind == "time" else 1), np.nan)[chunk.codes(at)]


def day_of(days: float) -> date:
    """Return a time's date. Rounding to float32 may have taken it just past the years 1 to 9999."""
    return _EPOCH + timedelta(min(max(int(days // 1), -719_162), 2_932_896))


def spelled(value: float, kind: Kind) -> str:
    """Write a number as briefly as tells it from its float32 neighbours, and a time as its date."""
    if kind == "time":
        return day_of(value).isoformat()
    if kind == "boolean" and value in (0, 1):
        return str(bool(value)).lower()
    if value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    with np.errstate(over="ignore"):
        return str(np.float32(value)) if float(np.float32(value)) == value else repr(value)


def range_names(cuts: list[float], kind: Kind) -> list[str]:
    """Name the ranges that start at `cuts`, and before them the one that ends at the first."""
    names = [spelled(cut, kind) for cut in cuts]
    if kind == "number":  # four digits will do, where they tell all the cuts apart
        short = [
            name if len(name) < 7 else f"{cut:.4g}" for name, cut in zip(names, cuts, strict=True)
        ]
        names = short if len(set(short)) == len(cuts) and "e+" not in "".join(short) else names
    if not names:
        return ["any value"]
    between = [f"{low} to < {high}" for low, high in pairwise(names)]
    return [f"< {names[0]}", *between, f"≥ {names[-1]}"]
