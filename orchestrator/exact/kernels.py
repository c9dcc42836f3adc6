"""Decorators that compile loops with Numba, which is imported when the first of them is used.

So a driver, which names the workers' tasks and runs none, is spared its time and memory.
"""

from collections.abc import Callable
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


class _Kernel:
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self.py_func, self._options = function, options

    @cached_property
    def dispatcher(self) -> Any:
        import numba
        from numba.extending import typeof_impl

        # This lets one kernel call another.
        typeof_impl.register(_Kernel, lambda called, _: numba.typeof(called.dispatcher))
        dispatcher = numba.njit(error_model="numpy", **self._options)(self.py_func)
        if dispatcher is not self.py_func:  # as it is under NUMBA_DISABLE_JIT
            if self._options.get("cache") and numba.version_info.short <= _NEWEST_NUMBA:
                _load_without_compiler(dispatcher._cache)
            dispatcher.compile = holding_interrupts()(dispatcher.compile)
        return vars(self).setdefault("dispatcher", dispatcher)  # another thread's may be in use

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


def can_run(kernel: Any) -> bool:
    """Tell whether numba has a folder that it may write the kernel's cache to."""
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
