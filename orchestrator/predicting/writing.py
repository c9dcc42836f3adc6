"""Writing predictions, or a run's rows, to a Parquet or CSV file."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from orchestrator.errors import InputError
from orchestrator.records.locations import Location, absolute, parent, public
from orchestrator.store.folder import Folder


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
        if not any(pc.any(pc.starts_with(text, sign)).as_py() for sign in "-+=@\t\r"):
            return text  # which takes a tenth of the time to tell
        number = pc.match_substring_regex(text, r"^[-+]?\d+(\.\d+)?$")
        return pc.if_else(number, text, pc.replace_substring_regex(text, r"^([-+=@\t\r])", r"'\1"))

    columns = [
        guarded(column) if str(column.type).endswith("string") else column
        for column in table.columns
    ]
    return pa.table(columns, guarded(pa.array(table.column_names)).to_pylist())
