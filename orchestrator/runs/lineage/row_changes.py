"""Counting how the rows of two datasets differ, from the chunks that they do not share."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from orchestrator.exact import hashing
from orchestrator.exact.arrays import U64
from orchestrator.ingest.keys import hash_text
from orchestrator.ingest.splits import text_words
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.results.differences import RowChanges
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables import sparse


def _column_hashes(chunk: Chunk, schema: Schema, positions: Iterable[int]) -> U64:
    hashes = np.zeros(len(chunk.key), np.uint64)
    for at in positions:
        if schema.columns[at].is_text:
            hashes = hashing.absorb(hashes, text_words(chunk, at))
        else:
            values = chunk.others[at] if at in chunk.others else chunk.features[:, at]
            hashes = hashing.absorb(hashes, hashing.number_words(values))
    return hashes


def content_hashes(chunk: Chunk, schema: Schema, positions: Iterable[int] | None = None) -> U64:
    """Hash each row's sparse features and its columns at `positions`, by default all of them."""
    columns = range(len(schema.columns)) if positions is None else positions
    hashes = _column_hashes(chunk, schema, columns)
    if schema.sparse:
        entries = sparse.table_of(chunk.features)[sparse.COLUMN].combine_chunks()
        hashes = hashing.absorb(hashes, hash_text(entries))
    return hashes


def _positions(schema: Schema) -> dict[tuple[str, bool], int]:
    return {(column.name, column.is_text): at for at, column in enumerate(schema.columns)}


def _common(first: U64, second: U64) -> int:
    """Count the hashes that both arrays hold, matching repeated ones one to one."""
    left, left_counts = np.unique(first, return_counts=True)
    right, right_counts = np.unique(second, return_counts=True)
    _, here, there = np.intersect1d(left, right, assume_unique=True, return_indices=True)
    return int(np.minimum(left_counts[here], right_counts[there]).sum())


def row_changes(stores: Sequence[Folder], old: Dataset, new: Dataset) -> RowChanges:
    """Count the rows that were added, removed and changed. `stores` hold `old` and `new`."""
    first, second = old.layout, new.layout
    named_by = sorted(first.names("id"))
    if named_by != sorted(second.names("id")):
        named_by = []
    shared = sorted(_positions(first).keys() & _positions(second).keys())
    # A chunk's bytes mean the same only under the same schema.
    alike = set(old.chunks) & set(new.chunks) if first.columns == second.columns else set()

    def read(store: Folder, dataset: Dataset) -> tuple[U64, int]:
        schema, at = dataset.layout, _positions(dataset.layout)

        def one(ref: ChunkRef) -> U64:
            chunk = read_chunk(store, ref, schema)
            identity = _column_hashes(chunk, schema, [at[name, True] for name in named_by])
            return np.stack([identity, content_hashes(chunk, schema, [at[c] for c in shared])])

        refs = [ref for ref in dataset.chunks if ref not in alike]
        with ThreadPoolExecutor(4) as pool:
            return np.hstack([np.empty((2, 0), np.uint64), *pool.map(one, refs)]), len(refs)

    (before, read_before), (after, read_after) = read(stores[0], old), read(stores[1], new)
    same = _common(before[1], after[1])
    matched = _common(before[0], after[0]) if named_by else same
    return RowChanges(
        added=after.shape[1] - matched,
        removed=before.shape[1] - matched,
        changed=matched - same if named_by else None,
        unchanged=old.rows - before.shape[1] + same,
        chunks_read=read_before + read_after,
    )
