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


def fields(schema: Schema) -> list[tuple[str, pa.DataType]]:
    width = 4 * len(number_positions(schema))
    texts = [(str(at), pa.large_string()) for at, c in enumerate(schema.columns) if c.is_text]
    numbers = [(_NUMBERS, pa.binary(width))] if width else []
    return numbers + texts + [(name, pa.large_binary()) for name in sparse_names(schema)]


def pack(table: pa.Table, schema: Schema) -> pa.Table:
    columns = {}
    for name, type in fields(schema):
        if name == _NUMBERS:
            rows = table.select(number_positions(schema)).to_tensor(null_to_nan=True)
            content = pa.py_buffer(rows)
            columns[name] = pa.Array.from_buffers(type, table.num_rows, [None, content])
        else:  # coded text stays so
            is_coded = pa.types.is_dictionary(table[name].type)
            columns[name] = table[name] if is_coded else table[name].cast(type)
    return pa.table(columns)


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
    return pa.table({name: numbers[name] if name in numbers else table[name] for name in names})
