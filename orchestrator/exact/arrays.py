"""The array types."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]
U64 = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Array = NDArray[Any]
Matrix = Any
"""Rows by features, in float32: a NumPy array, or a SciPy CSR matrix."""

Allreduce = Callable[[Array], Array]
"""The elementwise sum of an array over all ranks."""


def flat(values: Array, dtype: DTypeLike) -> Array:
    """Contiguous, writable and one-dimensional, so that a kernel is compiled only once."""
    return np.require(values, dtype, ["C", "W"]).ravel()


def alone(array: Array) -> Array:
    """The AddUp of a single rank."""
    return array
