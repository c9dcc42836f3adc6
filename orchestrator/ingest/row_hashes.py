"""Hashing stored rows by their values, to find the same rows in another chunk or dataset."""

from collections.abc import Iterable

import numpy as np

from orchestrator.exact import hashing
from orchestrator.exact.arrays import U64
from orchestrator.ingest.keys import hash_text
from orchestrator.ingest.splits import text_words
from orchestrator.records.schema import Schema
from orchestrator.store.chunks import Chunk
from orchestrator.tables import sparse


def column_hashes(chunk: Chunk, schema: Schema, positions: Iterable[int]) -> U64:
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
    hashes = column_hashes(chunk, schema, columns)
    if schema.sparse:
        entries = sparse.table_of(chunk.features)[sparse.COLUMN].combine_chunks()
        hashes = hashing.absorb(hashes, hash_text(entries))
    return hashes
