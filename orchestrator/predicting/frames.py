"""Predictions as a pandas frame that lines up with the input."""

from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.tables.readers.frames import Joined


def as_pandas(table: pa.Table, given: Any, ids: list[str]) -> pd.DataFrame:
    """Convert predictions. If `given` is a pandas frame, they get its index and its id columns."""
    given = given.features if isinstance(given, Joined) else given
    index = given.index if isinstance(given, pd.DataFrame) else None
    columns = dict(zip(table.column_names, map(_values, table.columns), strict=True))
    if ids and index is not None:
        columns |= {str(name): given[name].array for name in given if str(name) in ids}
    return pd.DataFrame(columns, index)


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_floating(column.type):  # the usual case, and many times faster
        return column.to_numpy()
    return column.to_pandas(integer_object_nulls=True).array
