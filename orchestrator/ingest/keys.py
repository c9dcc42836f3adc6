"""Hashes of rows, and the canonical order. They depend on a row's values and on nothing else.

A key sorts a row into its chunk. Stored rows are hashed anew, to find them in another dataset.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64, flat
from orchestrator.records.schema import Schema
from orchestrator.store.chunks import Chunk
from orchestrator.tables.encoding import packed
from orchestrator.tables.values import sparse
from orchestrator.tables.values.categories import utf8_buffers


def hash_text(text: pa.Array) -> U64:
    content, offsets = utf8_buffers(text)
    return hashing.text_words(flat(content, np.uint8), offsets)


def _words(column: pa.ChunkedArray) -> U64:
    if pa.types.is_float32(column.type):
        return hashing.number_words(column.to_numpy())
    return hash_text(column.combine_chunks())


def with_keys(table: pa.Table, schema: Schema) -> pa.Table:
    """Pack the rows, and add each one's `key`, and the `route` whose prefix picks its chunk."""
    hashed = [(at, column) for at, column in enumerate(schema.columns) if column.role != "segment"]
    first = {column.name: at for at, column in reversed(hashed)}
    key = np.zeros(table.num_rows, np.uint64)
    content = [*map(str, sorted(first.values())), *packed.sparse_names(schema)]
    for name in list(map(str, schema.positions("id"))) or content:
        key = hashing.absorb(key, _words(table[name]))
    group = schema.position("group")
    route = key if group is None else _words(table[str(group)])
    table = packed.pack(table, schema)
    return table.append_column("key", pa.array(key)).append_column("route", pa.array(route))


def keyed_schema(schema: Schema) -> pa.Schema:
    return pa.schema([*packed.fields(schema), ("key", pa.uint64()), ("route", pa.uint64())])


def _ascending(table: pa.Table, names: list[str]) -> I64:
    return np.array(pc.sort_indices(table, [(name, "ascending") for name in names]), np.int64)


def in_order(table: pa.Table, schema: Schema) -> pa.Table:
    """Sort one partition's packed rows by route, group and key. Ties break on the content."""
    route, key = table["route"].to_numpy(), table["key"].to_numpy()
    groups = list(map(str, schema.positions("group")))
    names = ["route", *groups, "key"]
    order = _ascending(table, names) if groups else np.argsort(route)
    route, key = route[order], key[order]
    same = (route[1:] == route[:-1]) & (key[1:] == key[:-1])
    tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
    if tied.size:
        rows = packed.unpack(table.take(order[tied]), schema)
        names += [name for name in rows.column_names if name not in names]
        rows = rows.append_column("route", [route[tied]]).append_column("key", [key[tied]])
        order[tied] = order[tied][_ascending(rows, names)]
    return table.take(order)


def occurrences(key: U64) -> U64:
    """Count, for each row in canonical order, the rows with its key directly before it."""
    index = np.arange(key.size)
    starts = np.where(np.r_[True, key[1:] != key[:-1]], index, 0)
    return (index - np.maximum.accumulate(starts)).astype(np.uint64)


def text_words(chunk: Chunk, at: int) -> U64:
    with_missing = pa.concat_arrays([chunk.vocabularies[at], pa.nulls(1, pa.large_string())])
    words: U64 = hash_text(with_missing)[chunk.codes(at)]
    return words


def group_words(chunk: Chunk, schema: Schema) -> U64 | None:
    at = schema.position("group")
    return None if at is None else text_words(chunk, at)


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
