"""Running our work between two rounds on XGBoost's own threads.

After each call, OpenMP's threads spin for some milliseconds in wait for the next. A pool of other
threads would have to share the cores with them, and be hardly faster than one thread.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import xgboost

T = TypeVar("T")

_Region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _parallel() -> Callable[..., None] | None:
    """Return the function that GCC compiles `omp parallel` to, from the OpenMP that XGBoost has."""
    function = getattr(ctypes.CDLL(xgboost.build_info()["libxgboost"]), "GOMP_parallel", None)
    if function:
        function.argtypes = _Region, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        function.restype = None
    return function


class _Team(Executor):
    """The calling thread's team of OpenMP threads. It can `map`, but not `submit`."""

    def __init__(self, parallel: Callable[..., None], threads: int) -> None:
        self._parallel, self._threads = parallel, threads

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **unused: Any) -> Iterator[T]:
        """Make all calls, then return their results in order, or raise the first error."""
        calls = list(zip(*iterables, strict=False))
        left, results, errors = enumerate(calls), dict[int, T](), dict[int, BaseException]()

        def take_calls(_: object) -> None:
            for at, arguments in left:
                try:
                    results[at] = fn(*arguments)
                except BaseException as error:  # it cannot pass through OpenMP
                    errors[at] = error

        self._parallel(_Region(take_calls), None, self._threads, 0)
        if errors:
            raise errors[min(errors)]
        return iter([results[at] for at in range(len(calls))])


def xgboost_threads(threads: int) -> Executor:
    """Return an executor that maps on XGBoost's threads, or else, as on Windows, on new ones.

    The calls must not use XGBoost, which crashes when it is entered from its own threads.
    """
    parallel = _parallel()
    return _Team(parallel, threads) if parallel else ThreadPoolExecutor(threads)
