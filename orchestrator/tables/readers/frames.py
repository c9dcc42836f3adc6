"""Reading tables and arrays that are already in memory, or that Dask will compute."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from orchestrator.compat.dask_graphs import unordered_steps
from orchestrator.errors import InputError, first_line, quoted
from orchestrator.exact.arrays import Array
from orchestrator.tables.readers.parts import BATCH_CELLS, Part, check_column_count, check_distinct
from orchestrator.tables.values import lists, sparse

DASK_FRAME = "the Dask frame"
ALIGN = "Align them with .loc, or pass .to_numpy() if the rows do match by position."
FROM_ONE = "Split or sample one Dask frame, persist() it if it was shuffled, then select both."
_TILE_CELLS = 2**15
_ONE_EACH = "It needs one value for each row."
_UNREADABLE = pa.struct([])
"""The stand-in type of a column that Arrow cannot hold, which matters only if it is used."""


@dataclass(frozen=True)
class Joined:
    """A table or array, with more columns that were given beside it, such as the labels."""

    features: Any
    columns: dict[str, Any]
    shuffled_apart: Sequence[str] = ()
    """The columns that Dask did not shuffle along with the features."""
    of_dask: bool = False
    """Whether this is one block of a Dask table."""


def is_dask(frame: Any) -> bool:
    frame = frame.features if isinstance(frame, Joined) else frame
    return hasattr(frame, "to_delayed") and getattr(frame, "ndim", 0) == 2


def columns_of(frame: Any) -> list[str]:
    """Return the names of a table's columns. An array has none, unless it is of records."""
    if isinstance(frame, np.ndarray):
        return list(frame.dtype.names or ())
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    return list(map(str, frame.column_names if is_arrow else getattr(frame, "columns", ())))


def frame_name(frame: Any) -> str:
    if isinstance(frame, Joined):
        return frame_name(frame.features)
    if isinstance(frame, pd.DataFrame):
        return "the pandas frame"
    if is_dask(frame):
        return DASK_FRAME if hasattr(frame, "columns") else "the Dask array"
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return "the Arrow table"
    if scipy.sparse.issparse(frame) and frame.ndim == 2:
        return "the sparse matrix"
    if isinstance(frame, np.ndarray) and frame.ndim == (1 if frame.dtype.names else 2):
        return "the array"
    kind = type(frame)
    if kind.__module__.startswith("polars") and kind.__name__ == "DataFrame":
        return "the Polars frame"
    shape = f" of {frame.ndim} dimension(s)" if hasattr(frame, "ndim") else ""
    raise InputError(
        "Data should be a path, a list of paths, a pandas, Polars, Dask or Arrow table, or a "
        f"two-dimensional NumPy, SciPy or Dask array, not a {kind.__name__}{shape}."
    )


def to_arrow(frame: Any, name: str) -> pa.Table:
    """Convert to Arrow, leaving out a pandas index. An array's columns become f0, f1 and so on."""
    if isinstance(frame, Joined):
        return _joined(frame, name)
    if scipy.sparse.issparse(frame):
        sparse.check_width(frame.shape[1], name)
        if frame.dtype.kind == "c":
            raise InputError(f"{name} holds complex numbers.")
        matrix = scipy.sparse.csr_matrix(frame)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return sparse.table_of(matrix)
    if type(frame) is np.ndarray and _is_plain(frame.dtype):
        check_column_count(frame.shape[1], name)
        arrays = [pa.array(column, from_pandas=True) for column in _transposed(frame)]
        return pa.Table.from_arrays(arrays, [f"f{at}" for at in range(len(arrays))])
    if isinstance(frame, np.ndarray):
        frame = frame_of(frame)
    if not isinstance(frame, pd.DataFrame):
        check_distinct(frame.schema.names if hasattr(frame, "num_rows") else frame.columns, name)
        return pa.table(frame)
    names = [str(column) for column in frame.columns]
    check_distinct(names, name)
    return pa.Table.from_arrays([array_of(series) for _, series in frame.items()], names)


def _is_plain(type: Any) -> bool:
    return isinstance(type, np.dtype) and type.char in "?bBhHiIlLqQfd" and type.isnative


def _transposed(rows: Array) -> Array:
    """Return contiguous columns. Taken one by one, each would read all of the array's memory."""
    if rows.flags.f_contiguous:
        return rows.T
    columns = np.empty(rows.shape[::-1], rows.dtype)
    step = max(_TILE_CELLS // max(len(columns), 1), 64)
    for start in range(0, len(rows), step):
        columns[:, start : start + step] = rows[start : start + step].T
    return columns


def unmasked(values: Any) -> Any:
    """Return a masked array with missing values in its masked cells, and a matrix as an array."""
    if not isinstance(values, np.ma.MaskedArray | np.matrix) or values.dtype.names:
        return values
    plain = np.asarray(values)
    if not np.ma.is_masked(values):
        return plain
    missing: Any = np.nan if plain.dtype.kind in ("f" if plain.ndim == 1 else "fiu") else None
    if plain.dtype.kind in "mM":
        missing = np.array("NaT", plain.dtype)
    return np.where(np.ma.getmaskarray(values), missing, plain)


def frame_of(array: Any) -> pd.DataFrame:
    """Return an array as a frame, whose columns are its fields, or else f0, f1 and so on."""
    if not array.dtype.names:
        return pd.DataFrame(unmasked(array), copy=False).add_prefix("f")
    fields = {name: unmasked(array[name]) for name in array.dtype.names}
    return pd.DataFrame({name: v if v.ndim == 1 else v.tolist() for name, v in fields.items()})


def _joined(frame: Joined, name: str) -> pa.Table:
    table = to_arrow(frame.features, name)
    check_distinct([*table.column_names, *frame.columns], f"{name}, with the arrays beside it,")
    for column, values in frame.columns.items():
        apart = column in frame.shuffled_apart or bool(unordered_steps(values))
        values = values.compute() if hasattr(values, "to_delayed") else values
        _check_rows_match(frame, values, f"{name} and {quoted(column)}", apart)
        if not isinstance(values, pd.Series | pd.DataFrame):
            values = unmasked(np.asanyarray(values))
            values = frame_of(values) if values.dtype.names and values.ndim == 1 else values
        if values.shape not in ((table.num_rows,), (table.num_rows, 1)):
            raise InputError(
                f"{name} has {table.num_rows:,} rows, but {quoted(column)} has the shape "
                f"{values.shape}. {FROM_ONE if frame.of_dask and values.ndim == 1 else _ONE_EACH}"
            )
        series = values if isinstance(values, pd.Series) else pd.DataFrame(values).iloc[:, 0]
        table = table.append_column(column, array_of(series))
    return table


def _check_rows_match(frame: Joined, values: Any, both: str, apart: bool) -> None:
    """Refuse a column whose index is not the features', or whose order nothing vouches for."""
    features = frame.features
    indexed = isinstance(values, pd.Series | pd.DataFrame) and isinstance(features, pd.DataFrame)
    vouches = indexed and values.index.is_unique and not isinstance(values.index, pd.RangeIndex)
    if apart and len(values) > 1 and not vouches:
        raise InputError(f"Dask shuffles {both} apart, so their rows need not match. {FROM_ONE}")
    if indexed and not same_index(values.index, features.index):
        raise InputError(f"{both} have different indexes. {FROM_ONE if frame.of_dask else ALIGN}")


def same_index(ours: "pd.Index[Any]", theirs: "pd.Index[Any]") -> bool:
    """Compare by value. To `equals`, Int64 is not int64, and a time differs in another zone."""
    if ours.equals(theirs):
        return True
    return bool(ours.dtype != theirs.dtype and ours.astype(object).equals(theirs.astype(object)))


def array_of(series: pd.Series) -> pa.Array:
    if _is_plain(series.dtype):
        return pa.array(series.values, from_pandas=True)  # for one row, several times faster
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    values = series.cat.categories if isinstance(series.dtype, pd.CategoricalDtype) else series
    if isinstance(values.dtype, pd.IntervalDtype | pd.PeriodDtype):  # such as pandas.cut gives
        series = series.astype("category").cat.rename_categories(str)
    try:
        return pa.array(_as_one_type(series), from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        reason = pa.field(first_line(error), _UNREADABLE)
        return pa.array([{}] * len(series), pa.struct([reason]))


def _as_one_type(series: pd.Series) -> pd.Series:
    """Mend Python's dates and times, which Arrow would all convert to the type of the first."""
    if series.dtype != object or pd.api.types.infer_dtype(series) not in ("date", "datetime"):
        return series
    values = series.dropna().to_numpy()
    types = set(map(type, values))
    if types == {date}:
        return series
    if len({getattr(value, "tzinfo", None) is None for value in values}) > 1:
        raise TypeError("some times have a zone, and others have none")
    return pd.to_datetime(series) if date in types else series


def is_unreadable(type: pa.DataType) -> bool:
    """Tell whether this is the type that stands in for a column that Arrow cannot hold."""
    return bool(pa.types.is_struct(type) and type.num_fields == 1 and type[0].type == _UNREADABLE)


def type_problem(name: str, type: pa.DataType) -> str:
    """Explain why a column of this type cannot be used."""
    if is_unreadable(type):
        return f"column {quoted(name)} holds values of no single type ({type[0].name})"
    return f"column {quoted(name)} is of type {type}, which is not a number, a time or text"


def slices(table: pa.Table, name: str) -> list[tuple[Part, pa.Table]]:
    cells = lists.row_cells(table)
    if sparse.width_of(table.schema) is not None and table.num_rows:
        cells += 2 * sparse.count_entries(table[sparse.COLUMN]) // table.num_rows
    doublings = (max(table.num_rows - 1, 0) // max(BATCH_CELLS // cells, 1)).bit_length()
    size = max(-(-table.num_rows // 2**doublings), 1)  # threads then get equal shares
    return [
        (Part(name, "memory", start), table.slice(start, size))
        for start in range(0, max(table.num_rows, 1), size)
    ]
