"""Reading the rows of a request: a mapping, a list of mappings, or the JSON of either."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_matrix

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.records.schema import sparse_name
from orchestrator.tables.readers import frames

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


def to_arrow(given: Records, wanted: Collection[str], nested: Collection[str]) -> pa.Table:
    """Convert to Arrow. The `nested` columns hold lists. Those not `wanted` are left empty."""
    if isinstance(given, Mapping) and _holds_columns(given, wanted, nested):
        columns = {str(name): values for name, values in given.items()}
        lengths = {len(values): name for name, values in columns.items() if name in wanted}
        if len(lengths) > 1:
            sizes = " and ".join(f"{quoted(n)} has {size:,}" for size, n in lengths.items())
            raise InputError(f"In {NAME}, the columns differ in length: {sizes} value(s).")
        count = next(iter(lengths), 0)
    else:
        rows = _rows(given)
        names, count = {name: None for row in rows for name in row}, len(rows)
        columns = {str(name): [row.get(name) for row in rows] for name in names}
        columns = columns if rows else dict.fromkeys(wanted, ())
    unused = pa.nulls(count)
    arrays = [_array(values) if name in wanted else unused for name, values in columns.items()]
    return pa.Table.from_arrays(arrays, list(columns))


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
    used = {str(name): value for name, value in given.items() if str(name) in wanted}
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
        return frames.array_of(pd.Series(list(values)))
