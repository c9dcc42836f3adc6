"""Keeping the batches of a large text file as Arrow IPC, so that it is parsed only once.

Each kept batch is a piece of the file that any worker can read.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import fsspec
import pyarrow as pa

from orchestrator.errors import DamagedError, StoreError, is_outage
from orchestrator.records.locations import is_url, join
from orchestrator.tables.readers.parts import (
    Batch,
    Part,
    Shelf,
    explaining_failure,
    with_nulls,
)

_MOST_THREADS = 8
"""Each holds a batch, and one thread reads the text for all of them."""
_MOST_FILES = 64
"""More files than this keep all workers busy as they are, and their copy could fill a disk."""
_LEAST_BYTES = 2**20
"""A smaller file is parsed again as fast as it is fetched."""


def sharing(parts: Sequence[Part], threads: int, shelf: Shelf | None) -> list[Part]:
    """Return the parts, each to be read on up to `threads` threads, and kept if that pays."""
    shelf = shelf if len(parts) <= _MOST_FILES else None
    return [replace(part, threads=min(threads, _MOST_THREADS), shelf=shelf) for part in parts]


def keep(batch: Batch) -> Part:
    """Return the piece that holds the batch, which is its whole part unless it could be kept."""
    part, table = batch.part, batch.table
    if not part.shelf or part.format not in ("csv", "jsonl", "libsvm"):
        return part
    if batch.first_row or table.get_total_buffer_size() >= _LEAST_BYTES:
        name = f"{part.number}-{batch.first_row}-{table.num_rows}.arrows"
        with suppress(OSError, StoreError):  # on a full disk, the file is parsed again
            with part.shelf.create(name) as file, pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            kept = join(part.shelf.location, name)
            return replace(part, first_row=batch.first_row, kept=kept)
    return part


def pieces_of(part: Part, pieces: list[Part]) -> list[Part]:
    """Return what `keep` gave for each of the part's batches, or the part unless all are kept."""
    kept = [piece.kept for piece in pieces if piece.kept]
    if pieces and len(kept) == len(pieces):
        return pieces
    for location in kept:
        with suppress(OSError):
            system, path = fsspec.url_to_fs(location)
            system.rm_file(path)
    return [part]


def batches(piece: Part, wanted: Sequence[str]) -> Iterator[Batch]:
    """Yield the kept batch."""
    assert piece.kept is not None
    with explaining_failure(f"The temporary copy of {piece.name} cannot be read"):
        try:
            if is_url(piece.kept):
                system, path = fsspec.url_to_fs(piece.kept, use_listings_cache=False)
                table = pa.ipc.open_stream(system.cat_file(path)).read_all()
            else:
                with pa.memory_map(piece.kept) as file:
                    table = pa.ipc.open_stream(file).read_all()
        except FileNotFoundError as error:
            if is_outage(error):
                raise
            raise DamagedError(f"The temporary copy of {piece.name} is missing.") from None
    # In these two cases, only the file's other batches may have had a column.
    wanted = [name for name in wanted if piece.format == "jsonl" or name.startswith("Unnamed: ")]
    yield Batch(piece, with_nulls(table, piece, wanted) if wanted else table, piece.first_row)
