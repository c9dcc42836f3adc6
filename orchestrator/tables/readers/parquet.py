"""Reading Parquet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.parts import (
    BATCH_CELLS,
    Batch,
    Description,
    Part,
    check_distinct,
    in_other_case,
)

_PART_CELLS = BATCH_CELLS // 2


def _reader(file: IO[bytes]) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        # In nanoseconds, which is the default, a date such as 9999-12-31 silently wraps around.
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        # Or all of a part's row groups would be held at once, however large they are.
        pre_buffer=False,
        buffer_size=2**16,
    )


def _in_lists(metadata: pq.FileMetaData, schema: pa.Schema, names: Sequence[str]) -> int:
    """Return the number of values that the named list columns hold in an average row."""
    nested = tuple(f"{f.name}." for f in schema if f.type.num_fields and f.name in names)
    paths = (metadata.schema.column(at).path for at in range(metadata.num_columns) if nested)
    leaves = [at for at, path in enumerate(paths) if path.startswith(nested)]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    values = sum(group.column(at).num_values for group in groups for at in leaves)
    return int(values // max(metadata.num_rows, 1))


def key_values(part: Part) -> dict[bytes, bytes] | None:
    """Return the metadata that the file's writer added."""
    with part.open() as file:
        found: dict[bytes, bytes] | None = _reader(file).metadata.metadata
    return found


def describe(part: Part) -> Description:
    with part.open() as file:
        reader = _reader(file)
        schema, metadata = reader.schema_arrow, reader.metadata
        index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
    check_distinct(schema.names, part.name)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    filled = {
        column.path_in_schema
        for group in groups
        for column in map(group.column, range(group.num_columns))
        if not (column.is_stats_set and column.statistics.null_count == group.num_rows)
    }
    types = {
        field.name: field.type if field.name in filled or field.type.num_fields else pa.null()
        for field in schema
    }
    parts: list[Part] = []
    row, cells = 0, len(types) + _in_lists(metadata, schema, schema.names)
    for index, group in enumerate(groups):
        if not parts or (row - parts[-1].first_row) * cells >= _PART_CELLS:
            parts.append(replace(part, first_row=row))
        parts[-1] = replace(parts[-1], row_groups=(*(parts[-1].row_groups or ()), index))
        row += group.num_rows
    return Description(types, row, parts, {n for n in index_columns if isinstance(n, str)})


def batches(part: Part, reading: Reading, names: Sequence[str]) -> Iterator[Batch]:
    row = part.first_row
    with part.open() as file:
        reader = _reader(file)
        schema = reader.schema_arrow
        names = [*names, *in_other_case(schema.names, names)]
        cells = len(names) + _in_lists(reader.metadata, schema, names)
        size = max(BATCH_CELLS // 2 // cells, 1)  # the reader holds about as much again in pages
        held = set(schema.names)
        for batch in reader.iter_batches(size, part.row_groups, [n for n in names if n in held]):
            yield Batch(part, pa.Table.from_batches([batch]), row)
            row += batch.num_rows
