"""Writing predictions, or a run's rows, to a Parquet or CSV file."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from orchestrator.errors import InputError, quoted
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.frames import is_unreadable, type_problem
from orchestrator.tables.values.cells import kind_of

_NUMBER = r"^[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?%?$"


def write_predictions(tables: Iterator[pa.Table], out: Location, digest: str) -> int:
    """Write the tables as one file, which appears whole or not at all. Return the row count."""
    path = absolute(out)
    leaf = path.rpartition("/")[2]
    if not leaf.lower().endswith((".parquet", ".csv")):
        raise InputError(f"{public(path)}: the output's name should end in .parquet or .csv.")
    return write_tables(tables, Folder(parent(path)), leaf, digest)


def write_tables(tables: Iterator[pa.Table], folder: Folder, name: str, digest: str) -> int:
    """Write CSV if the name says so, and else Parquet with the model's `digest` in its metadata."""
    as_csv = name.lower().endswith(".csv")
    tables = map(_for_csv if as_csv else _readable, tables)
    first, rows = next(tables), 0
    schema = first.schema.with_metadata({"orchestrator.model": digest})
    writer_of = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    with folder.create(name, private=True) as file, writer_of(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            rows += table.num_rows
    return rows


def _readable(table: pa.Table) -> pa.Table:
    for field in table.schema:
        if is_unreadable(field.type):
            raise InputError(f"The carried {type_problem(field.name, field.type)}. Convert it.")
    return table


def _for_csv(table: pa.Table) -> pa.Table:
    columns = map(_cells, table.column_names, _readable(table).columns)
    return pa.table(list(columns), _without_formulas(pa.array(table.column_names)).to_pylist())


def _cells(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_duration(column.type):  # Arrow would write a number with no unit
        return pa.array(column.to_pandas().astype("string"))
    if kind_of(column.type) in ("number", "boolean", "time"):
        return column
    try:
        return _without_formulas(column.cast(pa.large_string()))
    except pa.ArrowException:
        raise InputError(
            f"Column {quoted(name)} holds lists, records or bytes, which CSV cannot. Write Parquet."
        ) from None


def _without_formulas(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not any(pc.any(pc.starts_with(text, sign)).as_py() for sign in "-+=@\t\r"):
        return text  # which takes a tenth of the time to tell
    is_number = pc.match_substring_regex(text, _NUMBER)
    return pc.if_else(is_number, text, pc.replace_substring_regex(text, r"^([-+=@\t\r])", r"'\1"))
