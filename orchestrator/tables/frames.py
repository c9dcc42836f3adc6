"""Tables that are already in memory."""

from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.tables.parts import BATCH_CELLS, Part, check_distinct

_UNREADABLE = pa.struct([])
"""Stands in for a column that Arrow cannot hold, which only matters if the column is used."""


def is_dask(frame: Any) -> bool:
    return hasattr(frame, "to_delayed") and hasattr(frame, "columns")


def frame_name(frame: Any) -> str:
    if isinstance(frame, pd.DataFrame):
        return "the pandas frame"
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return "the Arrow table"
    if is_dask(frame):
        return "the Dask frame"
    raise InputError(
        "Data should be a path, a list of paths, or a pandas, Dask or Arrow table, "
        f"not a {type(frame).__name__}."
    )


def to_arrow(frame: Any, name: str) -> pa.Table:
    """A pandas or Arrow table as an Arrow table. A pandas index is not a column."""
    if not isinstance(frame, pd.DataFrame):
        check_distinct(frame.schema.names, name)
        return pa.table(frame)
    names = [str(column) for column in frame.columns]
    check_distinct(names, name)
    return pa.table({column: _array(frame.iloc[:, at]) for at, column in enumerate(names)})


def _array(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    values = series.cat.categories if isinstance(series.dtype, pd.CategoricalDtype) else series
    if isinstance(values.dtype, pd.IntervalDtype | pd.PeriodDtype):  # such as pandas.cut gives
        series = series.astype("category").cat.rename_categories(str)
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        reason = pa.field(first_line(error), _UNREADABLE)
        return pa.array([{}] * len(series), pa.struct([reason]))


def type_problem(name: str, type: pa.DataType) -> str:
    """Why a column of this type is of no use."""
    if pa.types.is_struct(type) and type.num_fields == 1 and type[0].type == _UNREADABLE:
        return f"column {quoted(name)} holds values of no single type ({type[0].name})"
    return f"column {quoted(name)} is of type {type}, which is not a number, a time or text"


def slices(table: pa.Table, name: str) -> list[tuple[Part, pa.Table]]:
    size = max(BATCH_CELLS // max(table.num_columns, 1), 1)
    return [
        (Part(name, "memory", start), table.slice(start, size))
        for start in range(0, max(table.num_rows, 1), size)
    ]
