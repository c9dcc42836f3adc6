"""Decorators that compile loops with Numba, which is imported when the first of them is used.

So a driver that leaves its tasks to workers is spared that time and memory.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, update_wrapper, wraps
from typing import Any, TypeVar, cast

from orchestrator.exact.interpreter import interpret
from orchestrator.exact.tracing import Traced
from orchestrator.interrupts import holding_interrupts

_Function = TypeVar("_Function", bound=Callable[..., Any])
_NEWEST_NUMBA = (0, 68)
"""The last release whose cache is known to need nothing of the compiler but its runtime."""


def _load_without_compiler(cache: Any) -> None:
    """Before it looks into its cache, numba would import and register all that it can compile."""

    def load(signature: Any, context: Any) -> Any:
        from numba.core.runtime import rtsys

        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    cache.load_overload = load


def _edition(function: Callable[..., Any]) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(function.__code__.co_filename)
        return status.st_mtime_ns, status.st_size
    return None


class _Kernel:
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self.py_func, self._options = function, options
        self._edition = _edition(function)

    @cached_property
    def dispatcher(self) -> Any:
        import numba
        from numba.extending import typeof_impl

        # This lets one kernel call another.
        typeof_impl.register(_Kernel, lambda called, _: numba.typeof(called.dispatcher))
        # After an upgrade, this code would be cached as that of the file that has replaced its own.
        is_current = _edition(self.py_func) == self._edition
        options = self._options if is_current else self._options | {"cache": False}
        dispatcher = numba.njit(error_model="numpy", **options)(self.py_func)
        if dispatcher is not self.py_func:  # as it is under NUMBA_DISABLE_JIT
            if options.get("cache") and numba.version_info.short <= _NEWEST_NUMBA:
                _load_without_compiler(dispatcher._cache)
            dispatcher.compile = holding_interrupts()(dispatcher.compile)
        return vars(self).setdefault("dispatcher", dispatcher)  # another thread's may be in use

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


def can_run(kernel: Any) -> bool:
    """Tell whether numba takes the kernel, which needs a folder that it may write its cache to."""
    try:
        return kernel.dispatcher is not None
    except RuntimeError:
        return False


def kernel(function: _Function) -> _Function:
    """Compile without fastmath, so that no operation is reordered or fused."""
    return cast(_Function, _Kernel(function, cache=True, nogil=True))


def row_wise(function: _Function) -> _Function:
    """Compile a kernel that treats each row alone, and so can be traced for a GPU as well.

    Its first argument is an array. Only Python can call it.
    """
    compiled = kernel(function)

    @wraps(function)
    def either(*arguments: Any) -> Any:
        if isinstance(arguments[0], Traced):
            return interpret(compiled, *arguments)
        return compiled(*arguments)

    return cast(_Function, either)


def inlined(function: _Function) -> _Function:
    """Compile a scalar function so that it is inlined into each kernel that calls it."""
    return cast(_Function, _Kernel(function, forceinline=True))


def unordered(function: _Function) -> _Function:
    """Compile a kernel that may add in any order, for sums that are exact or decide nothing."""
    return cast(_Function, _Kernel(function, cache=True, nogil=True, fastmath={"reassoc"}))
