"""The interface of a reader, and the reader of each format. `__init__.py` says how to add one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.records.workflow import Reading
from orchestrator.tables.readers import arrow_ipc, delimited, libsvm, parquet, table_files
from orchestrator.tables.readers.parts import Batch, Description, Format, Part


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
    "delta": Reader((), table_files.batches, table_files.describe),
    "iceberg": Reader((), table_files.batches, table_files.describe),
}
