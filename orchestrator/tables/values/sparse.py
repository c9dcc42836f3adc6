"""Sparse features as one binary column: each row's (int32 index, float32 value) pairs, ascending.

In that form they are filtered, hashed, sorted and spilled like any other column.
An absent entry is a missing value. A stored zero is the number 0.
"""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix, hstack

from orchestrator.errors import InputError
from orchestrator.exact.arrays import I64, Array, Mask
from orchestrator.records.schema import MAX_SPARSE_FEATURES, sparse_name
from orchestrator.records.workflow import Reading
from orchestrator.tables.values.categories import utf8_buffers
from orchestrator.tables.values.cells import BadCell, missing_numbers

COLUMN = "(sparse features)"
_ENTRY = np.dtype([("index", "<i4"), ("value", "<f4")])


class BadEntry(BadCell):
    def __init__(self, row: int, feature: int, problem: str) -> None:
        super().__init__(row, problem)
        self.column = sparse_name(feature)


def check_width(width: int, where: str) -> None:
    if width > MAX_SPARSE_FEATURES:
        raise InputError(
            f"{where} has {width:,} sparse features, and the limit is {MAX_SPARSE_FEATURES:,}."
        )


def table_of(matrix: csr_matrix) -> pa.Table:
    """Return a table of the sparse column, with the width as metadata. Indices must be sorted."""
    entries = np.empty(matrix.nnz, _ENTRY)
    entries["index"] = matrix.indices
    with np.errstate(over="ignore"):
        entries["value"] = matrix.data
    field = pa.field(COLUMN, pa.large_binary(), metadata={"width": str(matrix.shape[1])})
    return pa.table([_packed(entries, matrix.indptr)], pa.schema([field]))


def width_of(schema: pa.Schema) -> int | None:
    """Return the number of sparse features, or None for a table that is not sparse."""
    metadata = schema.field(COLUMN).metadata if COLUMN in schema.names else None
    return int(metadata[b"width"]) if metadata else None


def _packed(entries: Array, starts: Array) -> pa.Array:
    offsets = starts.astype(np.int64) * _ENTRY.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(entries.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers)


def _unpacked(column: pa.Array | pa.ChunkedArray) -> tuple[Array, I64]:
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    content, offsets = utf8_buffers(array)
    return content.view(_ENTRY), offsets // _ENTRY.itemsize


def count_entries(column: pa.Array | pa.ChunkedArray) -> int:
    return int(_unpacked(column)[1][-1])


def canonical(column: pa.ChunkedArray, width: int, reading: Reading) -> pa.Array:
    """Return the column without missing values, negative zeros, and features past `width`."""
    entries, starts = _unpacked(column)
    with np.errstate(over="ignore"):
        missing = np.isin(entries["value"], missing_numbers(reading).to_numpy().astype(np.float32))
    kept: Mask = ~(missing | np.isnan(entries["value"])) & (entries["index"] < width)
    infinite = np.flatnonzero(kept & np.isinf(entries["value"]))
    if infinite.size:
        row = int(np.searchsorted(starts, infinite[0], "right")) - 1
        problem = "the value is infinite, or too large for a 32-bit float"
        raise BadEntry(row, int(entries["index"][infinite[0]]), problem)
    entries = entries[kept]
    entries["value"] += np.float32(0)
    return _packed(entries, starts - np.searchsorted(np.flatnonzero(~kept), starts))


def followed_by(column: pa.ChunkedArray, width: int, numbers: list[pa.Array]) -> pa.ChunkedArray:
    """Return the column with more features after its `width`, whose zeros are stored."""
    block = csr_matrix(np.ones((len(column), len(numbers)), np.float32))
    block.data = np.column_stack(numbers).ravel()
    return table_of(hstack([matrix_of(column, width), block], "csr"))[COLUMN]


def matrix_of(column: pa.Array | pa.ChunkedArray, width: int) -> csr_matrix:
    entries, starts = _unpacked(column)
    values, indices = (np.ascontiguousarray(entries[name]) for name in ("value", "index"))
    return csr_matrix((values, indices, starts), shape=(len(starts) - 1, width))
