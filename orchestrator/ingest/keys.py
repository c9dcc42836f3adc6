"""Row keys and the canonical order. Both depend on a row's values and on nothing else."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64, flat
from orchestrator.records.schema import Schema
from orchestrator.tables.encoding import packed
from orchestrator.tables.encoding.categories import utf8_buffers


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


def keyed_layout(schema: Schema) -> pa.Schema:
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
    if (tied := np.flatnonzero(np.r_[same, False] | np.r_[False, same])).size:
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
