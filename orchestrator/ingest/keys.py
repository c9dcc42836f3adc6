"""Hashes of rows, and the canonical order. They depend on a row's values and on nothing else.

A key sorts a row into its chunk. Stored rows are hashed anew, to find them in another dataset.
"""

from collections.abc import Iterable
from functools import reduce
from itertools import groupby
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64, Array, Matrix, flat
from orchestrator.exact.kernels import kernel
from orchestrator.records.schema import Schema
from orchestrator.store.chunks import Chunk
from orchestrator.tables.encoding import packed
from orchestrator.tables.values import sparse
from orchestrator.tables.values.categories import utf8_buffers

_TILE_ROWS = 32
"""So many rows are hashed abreast, as each step in a row waits for the one before."""


def hash_text(text: pa.Array) -> U64:
    content, offsets = utf8_buffers(text)
    return hashing.text_words(flat(content, np.uint8), offsets)


@kernel
def _absorb_columns(states: U64, bits: Array, columns: I64) -> None:
    for start in range(0, states.size, _TILE_ROWS):
        tile, rows = states[start : start + _TILE_ROWS], bits[start : start + _TILE_ROWS]
        for at in columns:
            for row in range(tile.size):
                tile[row] = hashing.absorb_word(tile[row], np.uint64(rows[row, at]))


def hash_rows(numbers: Matrix, columns: Iterable[int | U64]) -> U64:
    """Hash each row's `columns`, in order. Each is a place among `numbers`, or a word per row."""
    hashes = np.zeros(numbers.shape[0], np.uint64)
    for are_places, some in groupby(columns, lambda column: isinstance(column, int)):
        if are_places:
            bits = np.require(numbers, np.float32, ["C", "W"]).view(np.uint32)
            _absorb_columns(hashes, bits, np.array(list(some), np.int64))
        else:
            hashes = reduce(hashing.absorb, cast(Iterable[U64], some), hashes)
    return hashes


def with_keys(table: pa.Table, schema: Schema) -> pa.Table:
    """Pack the rows, and add each one's `key`, and the `route` whose prefix picks its chunk."""
    rows = packed.pack(table, schema)
    places = {str(at): place for place, at in enumerate(packed.number_positions(schema))}

    def words(name: str) -> U64:
        text = table[name].combine_chunks()
        if pa.types.is_dictionary(text.type):
            return _coded_words(text.dictionary, text.indices.fill_null(-1).to_numpy())
        return hash_text(text)

    hashed = [(at, column) for at, column in enumerate(schema.columns) if column.role != "segment"]
    first = {column.name: at for at, column in reversed(hashed)}
    content = [*map(str, sorted(first.values())), *packed.sparse_names(schema)]
    names = list(map(str, schema.positions("id"))) or content
    key = hash_rows(
        packed.numbers_of(rows), (places[n] if n in places else words(n) for n in names)
    )
    group = schema.position("group")
    route = key if group is None else words(str(group))
    return rows.append_column("key", pa.array(key)).append_column("route", pa.array(route))


def _ascending(table: pa.Table, names: list[str]) -> I64:
    return np.array(pc.sort_indices(table, [(name, "ascending") for name in names]), np.int64)


def canonical_order(table: pa.Table, schema: Schema) -> I64:
    """Order one partition's packed rows by route, group and key. Ties break on the content."""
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
    return order


def occurrences(key: U64) -> U64:
    """Count, for each row in canonical order, the rows with its key directly before it."""
    index = np.arange(key.size)
    starts = np.where(np.r_[True, key[1:] != key[:-1]], index, 0)
    return (index - np.maximum.accumulate(starts)).astype(np.uint64)


def _coded_words(vocabulary: pa.Array, codes: Array) -> U64:
    with_missing = pa.concat_arrays([vocabulary, pa.nulls(1, vocabulary.type)])
    return hash_text(with_missing).take(codes)


def text_words(chunk: Chunk, at: int) -> U64:
    return _coded_words(chunk.vocabularies[at], chunk.codes(at))


def group_words(chunk: Chunk, schema: Schema) -> U64 | None:
    at = schema.position("group")
    return None if at is None else text_words(chunk, at)


def column_hashes(chunk: Chunk, schema: Schema, positions: Iterable[int]) -> U64:
    def column(at: int) -> int | U64:
        if schema.columns[at].is_text:
            return text_words(chunk, at)
        return hashing.number_words(chunk.others[at]) if at in chunk.others else int(at)

    return hash_rows(chunk.features, map(column, positions))


def content_hashes(chunk: Chunk, schema: Schema, positions: Iterable[int] | None = None) -> U64:
    """Hash each row's sparse features and its columns at `positions`, by default all of them."""
    columns = range(len(schema.columns)) if positions is None else positions
    hashes = column_hashes(chunk, schema, columns)
    if schema.sparse:
        entries = sparse.table_of(chunk.features)[sparse.COLUMN].combine_chunks()
        hashes = hashing.absorb(hashes, hash_text(entries))
    return hashes
