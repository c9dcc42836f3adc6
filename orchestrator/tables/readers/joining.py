"""Joining the batches of small files, since each column of a batch has a cost of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from orchestrator.tables.readers.parts import Batch

_SMALL_BYTES, _JOINED_BYTES = 2**20, 2**23


def runs_of(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Group consecutive batches that can be joined. Any other is alone in its group."""
    run: list[Batch] = []
    size = 0
    for batch in batches:
        can_join = _can_join(batch)
        if run and not (can_join and size < _JOINED_BYTES and _are_alike(run[-1], batch)):
            yield run
            run, size = [], 0
        if can_join:
            run.append(batch)
            size += batch.table.get_total_buffer_size()
        else:
            yield [batch]
        del batch
    if run:
        yield run


def _can_join(batch: Batch) -> bool:
    part, table = batch.part, batch.table
    if part.files == 1 or part.totals or not table.num_rows:
        return False
    # Lists spread into many cells, and each file has its own dictionaries.
    is_flat = not any(t.num_fields or pa.types.is_dictionary(t) for t in table.schema.types)
    return is_flat and table.get_total_buffer_size() < _SMALL_BYTES


def _are_alike(one: Batch, other: Batch) -> bool:
    return one.part.format == other.part.format and one.table.schema == other.table.schema


def joined(run: list[Batch]) -> Batch:
    """Return one batch, whose part still names the file and the row that each row comes from."""
    if len(run) == 1:
        return run[0]
    spans = tuple((batch.part, batch.first_row, batch.table.num_rows) for batch in run)
    table = pa.concat_tables(batch.table for batch in run).combine_chunks()
    return Batch(replace(run[0].part, first_row=0, spans=spans), table, 0)
