"""Reading Arrow IPC: Feather files, and streams."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from orchestrator.tables.readers.parts import BATCH_CELLS, Batch, Part, check_distinct
from orchestrator.tables.values import lists


def _reader(file: IO[bytes]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    try:
        indexed = pa.ipc.open_file(file)
    except pa.ArrowInvalid:  # both of Arrow's framings go by the name .arrow
        file.seek(0)
        stream = pa.ipc.open_stream(file)
        return stream.schema, iter(stream)
    return indexed.schema, map(indexed.get_batch, range(indexed.num_record_batches))


def batches(part: Part, *unused: object) -> Iterator[Batch]:
    """Yield at least one batch, so that a file with no rows still tells its columns."""
    with part.open() as file:
        schema, pending = _reader(file)
        check_distinct(schema.names, part.name)
        row, held = 0, schema.empty_table()
        for batch in pending:
            batch.validate(full=True)
            size = max(BATCH_CELLS // lists.row_cells(batch), 1)
            held = pa.concat_tables([held, pa.Table.from_batches([batch])])
            while held.num_rows > size:
                yield Batch(part, held[:size], row)
                row, held = row + size, held[size:]
        yield Batch(part, held, row)
