"""The reader of each format, and reading a part with it. `__init__.py` says how to add one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from orchestrator.records.workflow import Reading
from orchestrator.tables.readers import (
    arrow_ipc,
    delimited,
    json_lines,
    kept,
    lakes,
    libsvm,
    parquet,
)
from orchestrator.tables.readers.joining import joined, runs_of
from orchestrator.tables.readers.parts import (
    BATCH_CELLS,
    Batch,
    Description,
    Format,
    Part,
    in_other_case,
)
from orchestrator.tables.readers.plain_csv import trimmed


@dataclass(frozen=True)
class Reader:
    """A reader says how the files of one format are recognised, described and read."""

    extensions: tuple[str, ...]
    batches: Callable[[Part, Reading, Sequence[str]], Iterator[Batch]]
    """Yields a part's rows in order, with at least those of the named columns that it has.

    It opens the file with `Part.open` or `Part.lines`, which turn failures into our errors.
    """
    describe: Callable[[Part], Description] | None = None
    """Tells what a file holds from its metadata. Without it, `batches` must yield every column."""
    companion: str | None = None
    """The suffix of a file beside each part that belongs to it."""


READERS: dict[Format, Reader] = {
    "parquet": Reader(("parquet", "parq", "pq"), parquet.batches, parquet.describe),
    "csv": Reader(("csv", "tsv"), delimited.batches),
    "arrow": Reader(("arrow", "arrows", "feather", "ipc"), arrow_ipc.batches),
    "libsvm": Reader(("libsvm", "svm", "svmlight"), libsvm.batches, companion=".query"),
    "jsonl": Reader(("jsonl", "ndjson"), json_lines.batches),
    "delta": Reader((), lakes.batches, lakes.describe),
    "iceberg": Reader((), lakes.batches, lakes.describe),
}


def stored_batches(
    part: Part, table: pa.Table | None, reading: Reading, names: list[str]
) -> Iterator[Batch]:
    """Yield what the file itself holds, or else `table` if the part is in memory."""
    if table is not None:
        return iter([Batch(part, table, part.first_row)])
    if part.kept:
        batches = kept.batches(part, names)
    else:
        batches = READERS[part.format].batches(part, reading, names)
    if reading.use.carrying and part.is_untyped:
        return (replace(b, table=trimmed(b.table), padded=b.table) for b in batches)
    return batches


def read(part: Part, table: pa.Table | None, reading: Reading, names: list[str]) -> Iterator[Batch]:
    """Yield the part's rows with at least the columns `names`, also those from folder names."""
    keys = in_other_case([name for name, _ in part.keys], names) if part.keys else {}
    for batch in stored_batches(part, table, reading, names):
        rows = batch.table
        renamed = in_other_case(rows.column_names, names)
        if renamed:
            rows = rows.rename_columns(renamed)
        if batch.padded:
            both = [*rows.column_names, *map(padded_name, rows.column_names)]
            rows = pa.table([*rows.columns, *batch.padded.columns], both)
        for key, value in part.keys:
            name = keys.get(key, key)
            if name in names and name not in rows.column_names:
                cell = None if reading.use.predicting and not value else value
                column = pa.repeat(pa.scalar(cell, pa.large_string()), rows.num_rows)
                rows = rows.append_column(name, column)
        yield from _small_enough(Batch(batch.part, rows, batch.first_row), names)


def padded_name(name: str) -> str:
    """Return the name under which `read` gives a column untrimmed. No header can have it."""
    return f" {name}\0"


def read_each(
    pieces: Iterable[tuple[Part, pa.Table | None]], reading: Reading, names: list[str]
) -> Iterator[Batch]:
    """Read the pieces in turn, and join the batches of small files."""
    batches = (batch for part, table in pieces for batch in read(part, table, reading, names))
    return map(joined, runs_of(batches))


def _small_enough(batch: Batch, names: list[str]) -> Iterator[Batch]:
    """Cut a batch whose lists will spread into many cells: `names` includes their positions."""
    table, size = batch.table, max(BATCH_CELLS // len(names), 1)
    if table.num_rows <= size or set(names) <= set(table.column_names):
        yield batch
        return
    for start in range(0, table.num_rows, size):
        yield Batch(batch.part, table.slice(start, size), batch.first_row + start)
