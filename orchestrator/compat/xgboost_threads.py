"""Running our own work on the threads of XGBoost's OpenMP.

After each of XGBoost's calls, its threads spin for some milliseconds in wait for the next. A pool's
threads would first have to wake, and then share the cores with them, so two were no faster than
one. `GOMP_parallel` is what GCC makes of `#pragma omp parallel`, and LLVM's library has it too.
"""

import ctypes
import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from xgboost.core import _LIB  # type: ignore[attr-defined]

T = TypeVar("T")

_CALL = ctypes.CFUNCTYPE(None, ctypes.py_object)(operator.call)
_in_parallel = getattr(_LIB, "GOMP_parallel", None)
"""Looked up through XGBoost's library, since its wheel brings an OpenMP of its own."""


class XGBoostThreads(ThreadPoolExecutor):
    """A pool whose `map` works on the calling thread and on those that XGBoost keeps for it.

    `threads` should be XGBoost's `nthread`, or OpenMP would end and start threads at every turn.
    The work must not call XGBoost, whose own loops go by the number of their thread.
    """

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._team = threads

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        if _in_parallel is None:
            return super().map(fn, *iterables, **options)
        tasks = enumerate(list(zip(*iterables, strict=False)))
        results: dict[int, T] = {}
        errors: dict[int, BaseException] = {}

        def work() -> None:
            for at, arguments in tasks:
                try:
                    results[at] = fn(*arguments)
                except BaseException as error:  # ctypes would only print it
                    errors[at] = error
                    return

        _in_parallel(_CALL, ctypes.py_object(work), self._team, 0)
        if errors:
            raise errors.pop(min(errors))
        return (results.pop(at) for at in range(len(results)))
