"""Reading the rows of a request: a mapping, a list of mappings, or the JSON of either."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_matrix

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.records.schema import sparse_name
from orchestrator.tables.readers import frames
from orchestrator.tables.readers.parts import in_other_case

NAME = "the request"
Records = Mapping[Any, Any] | Sequence[Any]


def from_json(text: str | bytes) -> Records:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{NAME} is not JSON: {first_line(error)}. For files, use run.predict."
        ) from None
    if not isinstance(found, dict | list):
        raise InputError(f"{NAME} should be a JSON object, or a list of them.")
    return found


def to_arrow(given: Records, wanted: Collection[str], nested: Collection[str]) -> list[pa.Table]:
    """Convert to Arrow. The `nested` columns hold lists. Those not `wanted` are left empty.

    Arrow would convert a column's cells to one type. So where a cell has another than those above
    it, a new table starts, and each row is read as it would be alone.
    """
    given = _by_wanted_name(given, wanted) if isinstance(given, Mapping) else given
    if isinstance(given, Mapping) and _holds_columns(given, wanted, nested):
        columns = dict(given)
        lengths = {len(values): name for name, values in columns.items() if name in wanted}
        if len(lengths) > 1:
            sizes = " and ".join(f"{quoted(n)} has {size:,}" for size, n in lengths.items())
            raise InputError(f"In {NAME}, the columns differ in length: {sizes} value(s).")
        count = next(iter(lengths), 0)
    else:
        rows = _rows(given)
        names, count = {name: None for row in rows for name in row}, len(rows)
        spare = {str(name).casefold() for name in names if name not in wanted}
        if spare and not spare.isdisjoint(map(str.casefold, wanted)):
            rows = [_by_wanted_name(row, wanted) for row in rows]
            names = {name: None for row in rows for name in row}
        columns = {str(name): [row.get(name) for row in rows] for name in names}
        columns = columns if rows else dict.fromkeys(wanted, ())
    used = (values for name, values in columns.items() if name in wanted and count > 1)
    starts = sorted({at for values in used for at in _changes_of_type(values)})
    tables = []
    for start, stop in pairwise([0, *starts, count]):
        unused = pa.nulls(stop - start)
        arrays = [
            _array(values[start:stop] if starts else values) if name in wanted else unused
            for name, values in columns.items()
        ]
        tables.append(pa.Table.from_arrays(arrays, list(columns)))
    return tables


def _by_wanted_name(columns: Mapping[Any, Any], wanted: Collection[str]) -> dict[str, Any]:
    named = {str(name): values for name, values in columns.items()}
    renamed = in_other_case(named, wanted)
    return {renamed.get(name, name): each for name, each in named.items()} if renamed else named


def _changes_of_type(values: Any) -> Iterator[int]:
    """Yield the position of each cell that cannot share an array with those before it."""
    if not isinstance(values, list | tuple) and getattr(values, "dtype", None) != np.dtype(object):
        return
    types = set(map(type, values)) - {NoneType}
    if len(types) == 1 and types <= {str, int, float, bool}:
        return
    if types == {str, float} and all(cell != cell for cell in values if type(cell) is float):
        return  # pandas has NaN for missing text
    earlier = None
    for at, kind in enumerate(map(_kind_of, values)):
        if kind is not None:
            if earlier is not None and kind != earlier:
                yield at
            earlier = kind


def _kind_of(cell: Any) -> object:
    """Return a value that is equal for cells that can share an array, or None for a missing one."""
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0:
        return list
    if pd.isna(cell):
        return None
    if isinstance(cell, float) or (type(cell) is int and abs(cell) <= 2**53):
        return float
    if isinstance(cell, datetime):
        return datetime, cell.tzinfo is None
    return type(cell), str(getattr(cell, "dtype", ""))


def to_sparse(given: Records, width: int) -> csr_matrix:
    """Convert rows such as {"f3": 1.5}, in which an absent feature is missing."""
    values, indices, starts = [], [], [0]
    for number, row in enumerate(_rows(given), 1):
        for name, value in row.items():
            digits = str(name)[1:20]
            place = f"{NAME}, row {number}, column {quoted(name)}"
            if not digits.isdecimal() or name != sparse_name(int(digits)) or int(digits) >= width:
                raise InputError(f"{place}: the features are f0 to {sparse_name(width - 1)}.")
            if value is not None:
                try:
                    values.append(float(value))
                except (TypeError, ValueError, OverflowError):
                    raise InputError(f"{place}: {quoted(value)} is not a number.") from None
                indices.append(int(digits))
        starts.append(len(values))
    return csr_matrix((values, indices, starts), (len(starts) - 1, width), dtype=float)


def _rows(given: Records) -> Sequence[Mapping[Any, Any]]:
    rows = [given] if isinstance(given, Mapping) else given
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"{NAME}, row {number}: a row should map column names to values, and not be a "
                f"{type(row).__name__}."
            )
    return rows


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range | pa.Array) or getattr(value, "ndim", 0) > 0


def _holds_columns(
    given: Mapping[Any, Any], wanted: Collection[str], nested: Collection[str]
) -> bool:
    """Return whether a mapping holds whole columns, and not the cells of one row."""
    used = {name: value for name, value in given.items() if name in wanted}
    if not used or not all(map(_is_sequence, used.values())):
        return False
    if any(name not in nested for name in used):
        return True
    cells = (cell for values in used.values() for cell in values)
    return any(_is_sequence(cell) or isinstance(cell, Mapping) for cell in cells)


def _array(values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, pd.Series):
        return frames.array_of(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            if any(isinstance(cell, int) for cell in values):  # beside a null, pandas would round
                return pa.array(values, pa.uint64(), from_pandas=True)
        return frames.array_of(pd.Series(list(values)))
