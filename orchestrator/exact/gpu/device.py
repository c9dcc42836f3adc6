"""A GPU's arrays and kernels. Nothing else calls CuPy, so a test can put a CPU in its place.

CuPy's own operations flush float32 subnormals and fuse multiply-adds, so none of them is used.
"""

import math
from collections.abc import Callable
from functools import cache
from importlib import import_module, resources
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from orchestrator.exact.arrays import Array

DeviceArray = Any
"""An array on a GPU. Use only its shape, its dtype and its views: slices, `T` and `reshape`."""
Launcher = Callable[[tuple[int], tuple[int], tuple[Any, ...]], None]

OPTIONS = ("--fmad=false",)
THREADS = 256
"""The threads in a block."""
_MOST_BLOCKS = 1024


def with_prelude(source: str) -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text() + source


class Gpu:
    """This process's GPU. Threads may share it, and their work runs in the order of their calls."""

    def __init__(self) -> None:
        self._cupy = import_module("cupy")

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        return self._cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        return self._cupy.zeros(shape, dtype)

    def put(self, target: DeviceArray, values: Array) -> None:
        """Copy `values` into a contiguous array or view of their shape and dtype."""
        if values.size:
            target.set(values)

    def to_device(self, values: Array) -> DeviceArray:
        """Return a copy in C order."""
        array = self.empty(values.shape, values.dtype)
        self.put(array, values)
        return array

    def to_host(self, array: DeviceArray) -> Array:
        """Wait for the kernels so far, and return a copy of an array that is in C or F order."""
        values: Array = array.get(order="A")
        return values

    def for_xgboost(self, array: DeviceArray) -> Any:
        """Return what XGBoost reads in place, as features or as gradients."""
        return array

    def memory(self) -> int:
        """Return the bytes of the whole GPU, or of its MIG slice."""
        return int(self._cupy.cuda.runtime.memGetInfo()[1])

    def release(self) -> None:
        """Give back the memory of dropped arrays, which CuPy would keep from XGBoost."""
        self._cupy.get_default_memory_pool().free_all_blocks()

    def run(self, source: str, items: int, *arguments: DeviceArray | int | float) -> None:
        """Start the one `KERNEL` in `source`, with threads for a loop over `EACH` of `items`.

        An array must be in C order. An int is a `long long`, and a float a `double`.
        """
        if items:
            blocks = min(math.ceil(items / THREADS), _MOST_BLOCKS)
            self._compiled(source)((blocks,), (THREADS,), tuple(map(_argument, arguments)))

    def _compiled(self, source: str) -> Launcher:
        return _raw_kernel(source)


@cache
def _raw_kernel(source: str) -> Launcher:
    kernel: Launcher = import_module("cupy").RawKernel(with_prelude(source), "run", OPTIONS)
    return kernel


def _argument(value: DeviceArray | int | float) -> Any:
    if isinstance(value, int):
        return np.int64(value)
    if isinstance(value, float):
        return np.float64(value)
    if not value.flags.c_contiguous:
        raise ValueError("a kernel sees no strides, so its arrays must be in C order")
    return value


GPUS: dict[str, Callable[[], Gpu]] = {"cuda": Gpu}
"""The devices on which the rounds keep their arrays off the host."""


def gpu_for(device: str) -> Gpu | None:
    return GPUS[device]() if device in GPUS else None
