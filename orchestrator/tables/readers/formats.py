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
        return kept.batches(part, names)
    return READERS[part.format].batches(part, reading, names)


def read(part: Part, table: pa.Table | None, reading: Reading, names: list[str]) -> Iterator[Batch]:
    """Yield the part's rows with at least the columns `names`, also those from folder names."""
    keys = in_other_case([name for name, _ in part.keys], names) if part.keys else {}
    for batch in stored_batches(part, table, reading, names):
        rows = batch.table
        renamed = in_other_case(rows.column_names, names)
        if renamed:
            rows = rows.rename_columns(renamed)
        for key, value in part.keys:
            name = keys.get(key, key)
            if name in names and name not in rows.column_names:
                column = pa.repeat(pa.scalar(value, pa.large_string()), rows.num_rows)
                rows = rows.append_column(name, column)
        yield from _small_enough(replace(batch, table=rows), names)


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
