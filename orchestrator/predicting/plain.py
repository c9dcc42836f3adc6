"""Arrays and frames whose cells XGBoost can take as they are, so that they need no encoder."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, csr_matrix

from orchestrator.exact.arrays import Matrix
from orchestrator.records.column_types import ColumnType
from orchestrator.records.schema import Column, Schema, sparse_name
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.frames import columns_of
from orchestrator.tables.types.recorded import Known

_BLOCK_CELLS = 2**21
_NUMBERS = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
_BOOLEANS = frozenset([np.dtype(bool)])


class PlainNumbers:
    """Recognises rows that hold a model's features and nothing else, in order and as numbers."""

    def __init__(self, schema: Schema, ids: list[str], known: Known, reading: Reading) -> None:
        features = schema.dense_features
        self._names = [feature.name for feature in features]
        self._sparse = schema.sparse
        self._types = [_types_for(feature, known.type(feature.name)) for feature in features]
        by_position = self._names == list(map(sparse_name, range(len(features))))
        self._array_types = _NUMBERS.intersection(*self._types) if by_position else frozenset()
        has_ids = {*map(str.casefold, ids)} & {*map(str.casefold, self._names)}
        has_offsets = len(schema.columns) > len(features)
        self._applies = not (has_ids or has_offsets or schema.vector or reading.missing)

    def takes(self, rows: Any) -> bool:
        if not self._applies:
            return False
        if self._sparse:
            fits = isinstance(rows, csr_matrix | csr_array) and rows.shape[1:] == (self._sparse,)
            fits = fits and rows.dtype in _NUMBERS and rows.has_canonical_format
        elif type(rows) is np.ndarray:
            fits = rows.shape[1:] == (len(self._names),) and rows.dtype in self._array_types
        else:
            fits = isinstance(rows, pd.DataFrame) and self._takes_frame(rows)
        return bool(fits and rows.shape[0])

    def _takes_frame(self, frame: pd.DataFrame) -> bool:
        if not all(self._types) or columns_of(frame) != self._names:
            return False
        given = zip(frame.dtypes.tolist(), self._types, strict=True)
        return all(isinstance(type, np.dtype) and type in wanted for type, wanted in given)

    def blocks(self, rows: Any) -> Iterator[Matrix]:
        """Yield the rows that it `takes` as float32, up to the first block with an infinity."""
        count = rows.shape[0]
        size = max(_BLOCK_CELLS * count // max(rows.size, count), 1)
        for start in range(0, count, size):
            block = rows if size >= count else getattr(rows, "iloc", rows)[start : start + size]
            with np.errstate(over="ignore", invalid="ignore"):
                block = _as_float32(block)
            if np.isinf(block.data if self._sparse else block).any():
                return
            yield block


def _types_for(feature: Column, recorded: ColumnType | None) -> frozenset[Any]:
    """Return the NumPy types in which the encoder would refuse no cell but an infinite one."""
    if recorded and recorded.holds != feature.kind:
        return frozenset()
    return {"number": _NUMBERS, "boolean": _BOOLEANS}.get(feature.kind, frozenset())


def _as_float32(block: Any) -> Any:
    """Round as the encoder does, which takes a dense table's integers by way of float64."""
    if isinstance(block, pd.DataFrame):
        block = block.to_numpy(np.float64)
    elif isinstance(block, csr_array | csr_matrix):
        return csr_matrix(block).astype(np.float32, copy=False)
    elif block.dtype.kind in "iu":
        block = block.astype(np.float64)
    return block.astype(np.float32, copy=False)
