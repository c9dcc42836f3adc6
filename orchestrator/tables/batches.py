"""Reading a part into batches, whatever its format."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.readers.registry import READERS


def stored(
    part: Part, table: pa.Table | None, reading: Reading, names: list[str]
) -> Iterator[Batch]:
    """Yield what the file itself holds, or else `table` if the part is in memory."""
    if table is not None:
        return iter([Batch(part, table, part.first_row)])
    return READERS[part.format].batches(part, reading, names)


def read(part: Part, table: pa.Table | None, reading: Reading, names: list[str]) -> Iterator[Batch]:
    """Yield the part's rows with at least the columns `names`, also those from folder names."""
    for batch in stored(part, table, reading, names):
        rows = batch.table
        for name, value in part.keys:
            if name in names and name not in rows.column_names:
                column = pa.repeat(pa.scalar(value, pa.large_string()), rows.num_rows)
                rows = rows.append_column(name, column)
        yield replace(batch, table=rows)
