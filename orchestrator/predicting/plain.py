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
_TOO_LARGE = 2.0**128 - 2.0**103
"""From here on, a number is rounded to float32's infinity."""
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
        """Yield the rows that it `takes`, up to the first block with a cell that is too large."""
        count = rows.shape[0]
        size = max(_BLOCK_CELLS * count // max(rows.size, count), 1)
        for start in range(0, count, size):
            block = _as_floats(rows if size >= count else _sliced(rows, start, start + size))
            if not fits_float32(block):
                return
            yield block


def fits_float32(rows: Any) -> bool:
    """Tell whether no cell of an array or a CSR matrix is infinite once it is rounded."""
    cells = rows if isinstance(rows, np.ndarray) else rows.data
    least, most = (float(pick.reduce(cells, None, initial=0)) for pick in (np.fmin, np.fmax))
    return not (least <= -_TOO_LARGE or most >= _TOO_LARGE)


def _types_for(feature: Column, recorded: ColumnType | None) -> frozenset[Any]:
    """Return the NumPy types in which the encoder would refuse no cell but an infinite one."""
    if recorded and recorded.holds != feature.kind:
        return frozenset()
    return {"number": _NUMBERS, "boolean": _BOOLEANS}.get(feature.kind, frozenset())


def _sliced(rows: Any, start: int, stop: int) -> Any:
    if not isinstance(rows, csr_array | csr_matrix):
        return getattr(rows, "iloc", rows)[start:stop]
    starts = rows.indptr[start : stop + 1]  # SciPy's own slices take ten times as long
    entries = slice(starts[0], starts[-1])
    parts = rows.data[entries], rows.indices[entries], starts - starts[0]
    return csr_matrix(parts, (len(starts) - 1, rows.shape[1]))


def _as_floats(block: Any) -> Any:
    """Return cells that XGBoost rounds as the encoder does: dense integers by way of float64."""
    if isinstance(block, csr_array | csr_matrix):
        with np.errstate(over="ignore", invalid="ignore"):
            return csr_matrix(block).astype(np.float32, copy=False)
    types = block.dtypes.tolist() if isinstance(block, pd.DataFrame) else [block.dtype]
    type = np.float32 if set(types) == {np.dtype(np.float32)} else np.float64
    return block.to_numpy(type) if isinstance(block, pd.DataFrame) else np.asarray(block, type)
