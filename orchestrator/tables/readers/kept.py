"""Keeping batches as Arrow IPC, so that a large text file is parsed once and a frame is not sent.

Each kept batch is a piece that any worker on this machine can read. It holds the rows that are
filtered out, and a file's dropped columns, so it must never reach a store.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from orchestrator.errors import DamagedError, StoreError
from orchestrator.tables.readers.parts import (
    Batch,
    Part,
    Shelf,
    explaining_failure,
    parsed_name,
    with_nulls,
)
from orchestrator.tables.scratch import scratch_folder

_TEXT = ("csv", "jsonl", "libsvm")
_MOST_THREADS = 8
"""Each holds a batch, and one thread reads the text for all of them."""
_MOST_FILES = 64
"""More files than this keep all workers busy as they are."""
_LEAST_BYTES = 2**20
"""A smaller file is parsed again as fast as it is fetched."""
_WRITTEN_AT_ONCE = 2**18
_SHARE_OF_ROOM = 1 / 8
"""Of the temporary folder's free space, which may be memory, or be needed for the sort."""


def on_threads(parts: Sequence[Part], threads: int) -> list[Part]:
    """Return the parts, each to be read on up to `threads` threads."""
    return [replace(part, threads=min(threads, _MOST_THREADS)) for part in parts]


@contextmanager
def new_shelf(wanted: bool) -> Iterator[Shelf | None]:
    """Yield private scratch for batches, if it is wanted and there is any."""
    with ExitStack() as stack:
        shelf = None
        if wanted:
            with suppress(OSError, StoreError):
                folder = stack.enter_context(scratch_folder())
                shelf = Shelf(folder, int(shutil.disk_usage(folder).free * (1 - _SHARE_OF_ROOM)))
        yield shelf


@contextmanager
def shelved(parts: list[Part]) -> Iterator[list[Part]]:
    """Yield the parts, with a shelf for their batches if that pays."""
    with new_shelf(len(parts) <= _MOST_FILES and any(p.format in _TEXT for p in parts)) as shelf:
        yield [replace(part, shelf=shelf) if part.format in _TEXT else part for part in parts]


def keep(batch: Batch, parsed: Mapping[str, pa.Array] | None = None) -> Part:
    """Return the piece that holds the batch, which is its whole part unless it could be kept.

    The columns that the survey has `parsed` are kept beside their text, for the encoder.
    """
    part, table = batch.part, batch.padded or batch.table
    if not part.shelf or (not batch.first_row and table.get_total_buffer_size() < _LEAST_BYTES):
        return part
    if parsed and not batch.padded:
        names = [*table.column_names, *map(parsed_name, parsed)]
        table = pa.table([*table.columns, *parsed.values()], names)
    path = os.path.join(part.shelf.folder, f"{part.number}-{batch.first_row}-{table.num_rows}")
    with suppress(OSError):
        size = _write(table, pa.MockOutputStream())
        if shutil.disk_usage(part.shelf.folder).free - size >= part.shelf.least_free:
            _write(table, pa.output_stream(path, None, _WRITTEN_AT_ONCE))
            return replace(part, first_row=batch.first_row, kept=path)
    return part


def _write(table: pa.Table, file: pa.NativeFile) -> int:
    """Write the table and close the file. Return its size."""
    with file:
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        return int(file.tell())


def pieces_of(part: Part, pieces: list[Part]) -> list[Part]:
    """Return what `keep` gave for each of the part's batches, or the part unless all are kept."""
    if pieces and all(piece.kept for piece in pieces):
        return pieces
    if part.shelf:
        with suppress(OSError):
            for file in Path(part.shelf.folder).glob(f"{part.number}-*"):  # half-written ones too
                file.unlink()
    return [part]


def batches(piece: Part, wanted: Sequence[str]) -> Iterator[Batch]:
    """Yield the kept batch."""
    with explaining_failure(f"The temporary copy of {piece.name} cannot be read"):
        try:
            with pa.memory_map(piece.kept) as file:
                table = pa.ipc.open_stream(file).read_all()
        except FileNotFoundError:
            raise DamagedError(f"The temporary copy of {piece.name} is missing.") from None
    # In these two cases, only the file's other batches may have had a column.
    if piece.format != "jsonl":
        wanted = [name for name in wanted if piece.is_untyped and name.startswith("Unnamed: ")]
    yield Batch(piece, with_nulls(table, piece, wanted) if wanted else table, piece.first_row)
