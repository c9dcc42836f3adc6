"""How the rows of two datasets differ, from the chunks that they do not share."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from orchestrator.exact import hashing
from orchestrator.exact.arrays import U64
from orchestrator.ingest.keys import hash_text
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.results.differences import RowChanges
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables import sparse


def _words(chunk: Chunk, schema: Schema, at: int) -> U64:
    if schema.columns[at].is_text:
        texts = pa.concat_arrays([chunk.vocabularies[at], pa.nulls(1, pa.large_string())])
        return hash_text(texts)[chunk.codes(at)]
    values = chunk.others[at] if at in chunk.others else chunk.features[:, at]
    return hashing.number_words(np.ascontiguousarray(values))


def _positions(schema: Schema) -> dict[tuple[str, bool], int]:
    return {(column.name, column.is_text): at for at, column in enumerate(schema.columns)}


def _hashes(chunk: Chunk, schema: Schema, ids: list[str], shared: list[tuple[str, bool]]) -> U64:
    """Each row's identity, and its content."""
    positions, both = _positions(schema), np.zeros((2, len(chunk.key)), np.uint64)
    for side, columns in enumerate(([(name, True) for name in ids], shared)):
        for column in columns:
            both[side] = hashing.absorb(both[side], _words(chunk, schema, positions[column]))
    if schema.sparse:
        entries = sparse.table_of(chunk.features)[sparse.COLUMN].combine_chunks()
        both[1] = hashing.absorb(both[1], hash_text(entries))
    return both


def _common(first: U64, second: U64) -> int:
    """How many words pair off."""
    (left, left_counts), (right, right_counts) = (
        np.unique(w, return_counts=True) for w in (first, second)
    )
    _, here, there = np.intersect1d(left, right, assume_unique=True, return_indices=True)
    return int(np.minimum(left_counts[here], right_counts[there]).sum())


def row_changes(old: tuple[Folder, Dataset], new: tuple[Folder, Dataset]) -> RowChanges:
    first, second = old[1].layout, new[1].layout
    ids = [
        sorted(column.name for column in schema.only("id").columns) for schema in (first, second)
    ]
    named_by = ids[0] if ids[0] == ids[1] else []
    shared = sorted(_positions(first).keys() & _positions(second).keys())
    # A chunk's bytes mean the same only under the same schema.
    alike = set(old[1].chunks) & set(new[1].chunks) if first.columns == second.columns else set()

    def read(store: Folder, dataset: Dataset) -> tuple[U64, int]:
        def one(ref: ChunkRef) -> U64:
            return _hashes(read_chunk(store, ref, dataset.layout), dataset.layout, named_by, shared)

        refs = [ref for ref in dataset.chunks if ref not in alike]
        with ThreadPoolExecutor(4) as pool:
            return np.hstack([np.empty((2, 0), np.uint64), *pool.map(one, refs)]), len(refs)

    (before, read_before), (after, read_after) = read(*old), read(*new)
    same = _common(before[1], after[1])
    matched = _common(before[0], after[0]) if named_by else same
    return RowChanges(
        added=after.shape[1] - matched,
        removed=before.shape[1] - matched,
        changed=matched - same if named_by else None,
        unchanged=old[1].rows - before.shape[1] + same,
        chunks_read=read_before + read_after,
    )
