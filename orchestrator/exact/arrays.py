"""The array types, and the one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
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

AddUp = Callable[[Array], Array]
"""The elementwise sum of an array over all ranks."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile without fastmath, so that no operation is reordered or fused."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A function of single numbers, which becomes part of each kernel's loop that calls it."""
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy")(function))


def unordered(function: _Function) -> _Function:
    """A kernel that may add in any order. Only for sums that are exact, or decide nothing."""
    compile = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
    return cast(_Function, compile(function))


def flat(values: Array, dtype: DTypeLike) -> Array:
    """Contiguous, writable and one-dimensional, so that a kernel is compiled only once."""
    return np.require(values, dtype, ["C", "W"]).ravel()


def alone(array: Array) -> Array:
    """The AddUp of a single rank."""
    return array
