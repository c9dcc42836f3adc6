"""Predictions as a pandas frame that lines up with the input, or as a Parquet or CSV file."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from orchestrator.errors import InputError
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.frames import Joined


def as_pandas(table: pa.Table, rows: Any, ids: list[str]) -> pd.DataFrame:
    """Convert predictions. If `rows` is a pandas frame, they get its index and its id columns."""
    rows = rows.features if isinstance(rows, Joined) else rows
    index = rows.index if isinstance(rows, pd.DataFrame) else None
    columns = dict(zip(table.column_names, map(_values, table.columns), strict=True))
    if ids and index is not None:
        columns |= {str(name): rows[name].array for name in rows if str(name) in ids}
    return pd.DataFrame(columns, index)


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_floating(column.type):  # the usual case, and many times faster
        return column.to_numpy()
    return column.to_pandas(integer_object_nulls=True).array


def write_predictions(tables: Iterator[pa.Table], out: Location, digest: str) -> int:
    """Write the tables as one file, which appears whole or not at all. Return the row count.

    A Parquet file has the model's `digest` in its metadata.
    """
    path = absolute(out)
    leaf = path.rpartition("/")[2]
    if not leaf.lower().endswith((".parquet", ".csv")):
        raise InputError(f"{public(path)}: the output's name should end in .parquet or .csv.")
    as_csv = leaf.lower().endswith(".csv")
    tables = map(_escape_formulas, tables) if as_csv else tables
    first, rows = next(tables), 0
    schema = first.schema.with_metadata({"orchestrator.model": digest})
    writer_of = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    folder = Folder(parent(path))
    with folder.create(leaf, private=True) as file, writer_of(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            rows += table.num_rows
    return rows


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guarded(text: pa.Array) -> pa.Array:
        number = pc.match_substring_regex(text, r"^[-+]?\d+(\.\d+)?$")
        return pc.if_else(number, text, pc.replace_substring_regex(text, r"^([-+=@\t\r])", r"'\1"))

    columns = [
        guarded(column) if str(column.type).endswith("string") else column
        for column in table.columns
    ]
    return pa.table(columns, guarded(pa.array(table.column_names)).to_pylist())
