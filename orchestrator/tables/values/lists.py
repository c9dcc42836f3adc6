"""Columns that hold several numbers in each row: lists of one length, and Spark ML's vectors.

Position 7 of the column `emb` is the feature `emb_7`. A vector that is too wide for that stays
sparse. Its size alone decides, so the meaning of a row never depends on the other rows.
"""

import json
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_matrix

from orchestrator.errors import listed, quoted
from orchestrator.exact.arrays import Array
from orchestrator.records.schema import MAX_SPARSE_FEATURES
from orchestrator.tables.values import cells

WIDEST_DENSE = 4096
"""A Spark vector of a larger size stays sparse. Dataset ids depend on it."""

_VECTOR = {
    "type": pa.float64(),  # pandas turns whole numbers into floats where some are null
    "size": pa.float64(),
    "indices": pa.large_list(pa.float64()),
    "values": pa.large_list(pa.float64()),
}
_SPARSE, _DENSE = 0, 1
_SPARK_METADATA = b"org.apache.spark.sql.parquet.row.metadata"
_NAMES_SHOWN = 50
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType
_VIEWS = pa.ListViewType | pa.LargeListViewType


def position_name(column: str, position: int) -> str:
    return f"{column}_{position}"


def position_of(name: str) -> tuple[str, int] | None:
    """Return the column and the position that a feature of this name could come from."""
    found = re.fullmatch(r"(.*)_(0|[1-9][0-9]{0,8})", name, re.DOTALL)
    return (found[1], int(found[2])) if found else None


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, _LISTS | _VIEWS)


def is_vector(type: pa.DataType) -> bool:
    """Return whether this is the struct in which Spark stores a dense or a sparse vector."""
    if not pa.types.is_struct(type) or sorted(field.name for field in type) != sorted(_VECTOR):
        return False
    return all(
        pa.types.is_null(field.type)
        or (is_list(field.type) == is_list(_VECTOR[field.name]) and _is_plain_number(field.type))
        for field in type
    )


def _is_plain_number(type: pa.DataType) -> bool:
    type = type.value_type if is_list(type) else type
    return bool(pa.types.is_null(type) or pa.types.is_integer(type) or pa.types.is_floating(type))


def has_positions(type: pa.DataType) -> bool:
    return is_list(type) or is_vector(type)


def element_type(type: pa.DataType) -> pa.DataType:
    return type.value_type if is_list(type) else pa.float64()


def row_cells(table: pa.Table | pa.RecordBatch) -> int:
    """Estimate the number of cells in a row, where each number in a list counts as one."""
    nested = [at for at, type in enumerate(table.schema.types) if has_positions(type)]
    in_lists = sum(table.column(at).nbytes for at in nested) // (4 * max(table.num_rows, 1))
    return max(int(table.num_columns + in_lists), 1)


def _floats(numbers: pa.Array | pa.ChunkedArray) -> Array:
    return np.asarray(numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _field(vectors: pa.Array | pa.ChunkedArray, name: str) -> pa.Array:
    field = pc.struct_field(vectors, name)
    return field.cast(_VECTOR[name]) if pa.types.is_null(field.type) else field


def _lengths(column: pa.Array | pa.ChunkedArray) -> Array:
    """Return each row's length, or NaN for a null."""
    if is_list(column.type):
        return _floats(pc.list_value_length(column))
    is_dense = _floats(_field(column, "type")) == _DENSE
    return np.where(is_dense, _lengths(_field(column, "values")), _floats(_field(column, "size")))


def first_length(column: pa.ChunkedArray) -> tuple[int, int] | None:
    """Return the first row that is neither null nor empty, and its length."""
    lengths = _lengths(column)
    rows = np.flatnonzero(np.isfinite(lengths) & (lengths >= 1))
    return (int(rows[0]), int(lengths[rows[0]])) if rows.size else None


def _check_lengths(array: pa.Array, length: int) -> None:
    found, noun = _lengths(array), "list" if is_list(array.type) else "vector"
    problem = f"the {noun} has length {{}}, but the column's features need length {length}"
    cells.refuse(cells.mask_of(array.is_valid()) & (found != length), found, problem)


def spread(column: pa.ChunkedArray, length: int) -> list[pa.Array]:
    """Return an array for each position. A null row is null in all of them."""
    array, rows = column.combine_chunks(), len(column)
    if array.null_count == rows:
        return [pa.nulls(rows)] * length
    present = cells.mask_of(array.is_valid())
    absent = np.tile(~present, length) if array.null_count else None
    if is_list(array.type):
        _check_lengths(array, length)
        starts = (np.cumsum(present) - 1) * length
        wanted = np.add.outer(np.arange(length), starts).ravel()
        values = array.flatten().take(pa.array(wanted, mask=absent))
    else:
        values = pa.array(_matrix(array, length).toarray("F").ravel("F"), mask=absent)
    return [values.slice(at * rows, rows) for at in range(length)]


def without_zeros(column: pa.ChunkedArray, size: int) -> csr_matrix:
    """Return vectors as a sparse matrix that stores no zero, whichever form Spark gave a row."""
    if column.null_count == len(column):
        return csr_matrix((len(column), size), dtype=np.float32)
    with np.errstate(over="ignore"):
        matrix = _matrix(column.combine_chunks(), size).astype(np.float32)
    matrix.eliminate_zeros()
    return matrix


def reordered(order: list[int], length: int) -> list[int]:
    """Complete an order of the named positions. Those after them stay where they are."""
    return [at for at in order if at < length] + list(range(len(order), length))


def _matrix(vectors: pa.Array, size: int) -> csr_matrix:
    forms, indices, values = (_field(vectors, name) for name in ("type", "indices", "values"))
    forms, present = _floats(forms), cells.mask_of(vectors.is_valid())
    unknown = present & ~np.isin(forms, (_SPARSE, _DENSE))
    cells.refuse(unknown, forms, "the vector's type is {}, and not 0 (sparse) or 1 (dense)")
    _check_lengths(vectors, size)
    counts, is_sparse = np.nan_to_num(_lengths(values)).astype(np.int64), forms == _SPARSE
    unpaired = is_sparse & (_lengths(indices) != _lengths(values))
    cells.refuse(unpaired, forms, "the sparse vector does not have one index for each value")
    starts, rows = np.r_[0, np.cumsum(counts)], np.repeat(np.arange(len(counts)), counts)
    positions = (np.arange(len(rows)) - starts[rows]).astype(np.float64)
    positions[is_sparse[rows]] = _floats(indices.filter(is_sparse).flatten())
    valid = (positions >= 0) & (positions < size) & (positions == np.floor(positions))
    valid[1:] &= (positions[1:] > positions[:-1]) | (rows[1:] != rows[:-1])
    if not valid.all():
        problem = f"the vector's indices do not ascend within 0 to {size - 1}"
        raise cells.BadCell(int(rows[valid.argmin()]), problem)
    content = (_floats(values.flatten()), positions.astype(np.int32), starts)
    return csr_matrix(content, shape=(len(counts), size))


class SparkNames(NamedTuple):
    """The names that Spark ML gives a vector's positions, and a legend of the first of them.

    They cannot name our features: pandas, Polars, Dask and many of Spark's steps lose them, and
    the same rows would then have another dataset id. They do tell when two tables disagree.
    """

    packed: bytes
    """The names, compressed: the driver gets those of every file."""
    legend: str

    @property
    def names(self) -> list[str]:
        """Each position's name, which is empty if it has none."""
        named = dict(json.loads(zlib.decompress(self.packed)))
        return [named.get(at, "") for at in range(max(named) + 1)]


def spark_names(metadata: Mapping[bytes, bytes] | None) -> dict[str, SparkNames]:
    """Return the names for each column that has any. Metadata of another shape gives none."""
    found = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for field in json.loads((metadata or {})[_SPARK_METADATA])["fields"]:
            groups = field["metadata"].get("ml_attr", {}).get("attrs", {}).values()
            names = sorted((a["idx"], a["name"]) for group in groups for a in group if "name" in a)
            names = [
                (int(at), str(name)) for at, name in names if int(at) in range(MAX_SPARSE_FEATURES)
            ]
            if names:
                first = names[: _NAMES_SHOWN + 1]
                shown = [f"{position_name(field['name'], at)} {quoted(name)}" for at, name in first]
                packed = zlib.compress(json.dumps(names).encode())
                found[field["name"]] = SparkNames(packed, listed(shown, _NAMES_SHOWN))
    return found
