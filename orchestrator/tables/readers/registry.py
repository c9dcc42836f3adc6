"""The rows of a part, whatever its format."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from orchestrator.records.workflow import Reading
from orchestrator.tables.readers import arrow_ipc, delimited, libsvm, parquet
from orchestrator.tables.readers.parts import Batch, Part


def stored(
    part: Part, table: pa.Table | None, reading: Reading, names: list[str]
) -> Iterator[Batch]:
    """What the file or table itself holds, with at least those of `names` that it has."""
    if table is not None:
        return iter([Batch(part, table, part.first_row)])
    if part.format == "parquet":
        return parquet.batches(part, names)
    if part.format == "arrow":
        return arrow_ipc.batches(part)
    if part.format == "libsvm":
        return libsvm.batches(part, reading)
    return delimited.batches(part, reading)


def read(part: Part, table: pa.Table | None, reading: Reading, names: list[str]) -> Iterator[Batch]:
    """The rows with at least the columns `names`, also those that are spelled in folder names."""
    for batch in stored(part, table, reading, names):
        rows = batch.table
        for name, value in part.keys:
            if name in names and name not in rows.column_names:
                column = pa.repeat(pa.scalar(value, pa.large_string()), rows.num_rows)
                rows = rows.append_column(name, column)
        yield replace(batch, table=rows)
