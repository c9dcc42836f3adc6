"""Counting how the rows of two datasets differ, from the chunks that they do not share."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from orchestrator.exact.arrays import U64
from orchestrator.ingest.row_hashes import column_hashes, content_hashes
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.results.differences import RowChanges
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder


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
    first, second = old.table_schema, new.table_schema
    named_by = sorted(first.names("id"))
    if named_by != sorted(second.names("id")):
        named_by = []
    shared = sorted(_positions(first).keys() & _positions(second).keys())
    # A chunk's bytes mean the same only under the same schema.
    alike = set(old.chunks) & set(new.chunks) if first.columns == second.columns else set()

    def read(store: Folder, dataset: Dataset) -> tuple[U64, int]:
        schema, at = dataset.table_schema, _positions(dataset.table_schema)

        def one(ref: ChunkRef) -> U64:
            chunk = read_chunk(store, ref, schema)
            identity = column_hashes(chunk, schema, [at[name, True] for name in named_by])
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
