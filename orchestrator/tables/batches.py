"""Reading a part into batches, whatever its format."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.parts import BATCH_CELLS, Batch, Part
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
        yield from _small_enough(replace(batch, table=rows), names)


def _small_enough(batch: Batch, names: list[str]) -> Iterator[Batch]:
    """Cut a batch whose lists will spread into many cells: `names` includes their positions."""
    table, size = batch.table, max(BATCH_CELLS // len(names), 1)
    if table.num_rows <= size or set(names) <= set(table.column_names):
        yield batch
        return
    for start in range(0, table.num_rows, size):
        yield Batch(batch.part, table.slice(start, size), batch.first_row + start)
