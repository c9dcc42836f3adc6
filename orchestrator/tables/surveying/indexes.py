"""Recognising the row index that a library saved with a table, by its name and its content."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import takewhile
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.records.workflow import Data, Reading
from orchestrator.tables.readers.formats import stored_batches
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.values import cells
from orchestrator.tables.values.distinct import Distinct, count_numbers

UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
"""The names that Arrow and Dask give an index, and that nothing else has."""
_ROW_NAMES = re.compile(r"(?i)unnamed[:_ ]+0([._]\d+)*(_[xy])?|\.\.\.1|row[._]?names|row_nr")
"""What pandas, R and Polars call row numbers that had no name."""
_INDEX = re.compile(r"(index|level_0)(_[xy])?")
_FIRST_COLUMN = re.compile(r"X(\.\d+)?|V1|_c0|column0+")
"""What R, Spark and DuckDB call a first column with no name, whatever it holds."""
_FRACTION = r"^\s*-?\d*[.,]\d*[1-9]\d*([eE]-\d+)?\s*$"
_SKETCH, _MANY = 2**10, 20


@dataclass
class SavedIndexes:
    """What one part of a training table tells about the columns that may be a row index."""

    marked: set[str] = field(default_factory=set)
    """The columns that pandas' metadata calls the index."""
    numbers: dict[str, Distinct | None] = field(default_factory=dict)
    """The values of the columns with an index's name. None, unless they could name rows."""

    def read(
        self, pieces: Iterable[Part], names: list[str], marked: set[str], reading: Reading
    ) -> None:
        """Take in a part whose other columns are surveyed by their metadata alone."""
        self.marked = marked
        wanted = _candidates(names, reading)
        for piece in pieces if wanted else ():
            for batch in stored_batches(piece, None, reading, wanted):
                self._count(batch.table, wanted)
                if all(numbers is None for numbers in self.numbers.values()):
                    return

    def observe(self, batch: Batch, reading: Reading) -> None:
        if isinstance(reading, Data):
            marked = (batch.table.schema.pandas_metadata or {}).get("index_columns", ())
            self.marked |= {name for name in marked if isinstance(name, str)}
            self._count(batch.table, _candidates(batch.table.column_names, reading))

    def _count(self, table: pa.Table, names: list[str]) -> None:
        for name in names:
            count = _row_names if _ROW_NAMES.fullmatch(name) else _row_numbers
            if name not in self.numbers:
                self.numbers[name] = count(table[name])
            elif self.numbers[name] is not None:
                self.numbers[name] = _total([self.numbers[name], count(table[name])])


def _candidates(names: list[str], reading: Reading) -> list[str]:
    """Return the columns with an index's name, if it matters: where features are still to find."""
    if not isinstance(reading, Data) or reading.features:
        return []
    named = [name for name in names if _ROW_NAMES.fullmatch(name) or _INDEX.fullmatch(name)]
    return [*named, *takewhile(_FIRST_COLUMN.fullmatch, (n for n in names if n not in named))]


def _row_names(column: pa.ChunkedArray) -> Distinct | None:
    """Count a few of the values, which may be words or dates too, unless one is a fraction."""
    try:
        values, counts = pc.value_counts(column.drop_null()).flatten()
        text = (values[:_MANY] if pa.types.is_integer(values.type) else values).cast(pa.string())
    except pa.ArrowException:
        return None
    if pc.match_substring_regex(text, _FRACTION).true_count:
        return None
    hashes = pd.util.hash_array(text[:_MANY].to_numpy(zero_copy_only=False))
    return Distinct.of(hashes, np.zeros(len(hashes)), counts[:_MANY].to_numpy(), _MANY)


def _row_numbers(column: pa.ChunkedArray) -> Distinct | None:
    """Count the values, unless one is not a whole number of 0 or more. R saves those as text."""
    if column.null_count == len(column):
        return Distinct.of_numbers(np.empty(0), np.empty(0, np.int64), _SKETCH)
    kind = cells.kind_of(column.type)
    if kind not in ("number", "category") or pa.types.is_duration(column.type):
        return None
    try:
        numbers = cells.parse(cells.clean(column, Reading()), "number", Reading())
    except cells.BadCell:
        return None
    for some in (numbers[:100], numbers):
        values, counts = count_numbers(some)
        if ((values < 0) | (np.floor(values) < values) | np.isinf(values)).any():
            return None
    return Distinct.of_numbers(values, counts, _SKETCH)


def _total(parts: Sequence[Distinct | None]) -> Distinct | None:
    counted = [numbers for numbers in parts if numbers is not None]
    return reduce(add, counted) if len(counted) == len(parts) else None


def index_columns(parts: Collection[SavedIndexes]) -> set[str]:
    """Return the columns of a whole table that are a saved row index."""
    found = {name for part in parts for name in part.marked}
    for name in {name for part in parts for name in part.numbers}:
        numbers = _total([part.numbers[name] for part in parts if name in part.numbers])
        if numbers and _numbers_rows(name, numbers):
            found.add(name)
    return found


def _numbers_rows(name: str, numbers: Distinct) -> bool:
    """Tell whether the content bears the name out. The commoner the name, the more it takes."""
    if _ROW_NAMES.fullmatch(name):
        return len(numbers) >= _MANY or numbers.rows <= 3 * len(numbers)
    order = np.argsort(numbers.values)
    values, counts = numbers.values[order], numbers.counts[order]
    if _FIRST_COLUMN.fullmatch(name):
        counted = values[0] <= 1 and values[-1] - values[0] + 1 == numbers.rows == len(numbers) > 2
        return bool(counted or (numbers.is_serial and numbers.step == 1 and not numbers.are_times))
    # A sample of the rows still starts near 0. Of stacked tables, fewer reach each higher number.
    near_zero = values[0] * len(values) <= 10 * (values[-1] - values[0])
    stacked = len(numbers) >= _MANY and (np.diff(counts) <= 0).all()
    return bool(numbers.is_serial or (near_zero and (stacked or numbers.rows == len(numbers))))
