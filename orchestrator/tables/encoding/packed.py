"""Packed tables, which hold each row's numbers side by side so that a row moves in one piece."""

import numpy as np
import pyarrow as pa

from orchestrator.exact.arrays import F32
from orchestrator.records.schema import Schema
from orchestrator.tables.values import sparse

_NUMBERS = "numbers"


def number_positions(schema: Schema) -> list[int]:
    return [at for at, column in enumerate(schema.columns) if not column.is_text]


def sparse_names(schema: Schema) -> list[str]:
    return [sparse.COLUMN] if schema.sparse else []


def pack(table: pa.Table, schema: Schema) -> pa.Table:
    """Pack encoded rows. Coded text stays so."""
    columns, numeric = {}, number_positions(schema)
    if numeric:
        content = pa.py_buffer(table.select(numeric).to_tensor(null_to_nan=True))
        type = pa.binary(4 * len(numeric))
        columns[_NUMBERS] = pa.Array.from_buffers(type, table.num_rows, [None, content])
    for name in (str(at) for at, column in enumerate(schema.columns) if column.is_text):
        is_coded = pa.types.is_dictionary(table[name].type)
        columns[name] = table[name] if is_coded else table[name].cast(pa.large_string())
    columns |= {name: table[name].cast(pa.large_binary()) for name in sparse_names(schema)}
    return pa.table(columns)


def joined(tables: list[pa.Table]) -> pa.Table:
    """Return all the rows in one chunk, with text coded or spelled as the largest table has it."""
    common = max(tables, key=len).schema
    alike = (table if table.schema == common else table.cast(common) for table in tables)
    return pa.concat_tables(alike).combine_chunks()


def spelled(rows: pa.RecordBatch, most_words: int) -> pa.RecordBatch:
    """Return the rows with plain text in each column whose dictionary has more words."""
    columns = [
        column.dictionary_decode()
        if pa.types.is_dictionary(column.type) and len(column.dictionary) > most_words
        else column
        for column in rows.columns
    ]
    return pa.record_batch(columns, rows.schema.names)


def numbers_of(table: pa.Table) -> F32:
    """Return a packed table's numbers, as a matrix of rows by the schema's numeric columns."""
    if _NUMBERS not in table.column_names:
        return np.empty((table.num_rows, 0), np.float32)
    column = table[_NUMBERS]
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    size = array.type.byte_width
    return np.ndarray((len(array), size // 4), np.float32, array.buffers()[1], array.offset * size)


def unpack(table: pa.Table, schema: Schema) -> pa.Table:
    numbers = dict(zip(map(str, number_positions(schema)), numbers_of(table).T, strict=True))
    names = [*map(str, range(len(schema.columns))), *sparse_names(schema)]
    (rows,) = table.combine_chunks().to_batches()
    rows = spelled(rows, -1)
    return pa.table({name: numbers[name] if name in numbers else rows[name] for name in names})
