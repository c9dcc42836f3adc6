"""Names for the array types, and a few small helpers for kernels and single ranks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from orchestrator.exact.tracing import Traced

F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]
U32 = NDArray[np.uint32]
U64 = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Array = NDArray[Any]
Matrix = Any
"""A float32 matrix of rows by features: a NumPy array, or a SciPy CSR matrix."""

Allreduce = Callable[[Array], Array]
"""A function that returns the elementwise sum of an array over all ranks."""


def flat(values: Array, dtype: DTypeLike) -> Array:
    """Return `values` contiguous, writable and 1-D, so that a kernel is compiled only once."""
    if isinstance(values, Traced):
        return values.ravel()
    array = np.ascontiguousarray(values, dtype)
    return (array if array.flags.writeable else array.copy()).ravel()


def side_by_side(columns: list[F32]) -> F32 | None:
    """Return no column as None, one as it is, and several as rows by columns."""
    if len(columns) > 1:
        return np.stack(columns, axis=1)
    return columns[0] if columns else None


def stack(blocks: Sequence[Matrix]) -> Matrix:
    """Stack arrays or sparse matrices, one below the other."""
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    import scipy.sparse  # only sparse data waits for it to load

    return scipy.sparse.vstack(blocks, "csr")
