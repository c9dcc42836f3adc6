"""Decorators that compile loops with Numba."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numba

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


def _compiled(function: _Function, **options: Any) -> _Function:
    dispatcher = numba.njit(error_model="numpy", **options)(function)
    if dispatcher is not function:  # as it is under NUMBA_DISABLE_JIT
        if options.get("cache") and numba.version_info.short <= _NEWEST_NUMBA:
            _load_without_compiler(dispatcher._cache)
        dispatcher.compile = holding_interrupts()(dispatcher.compile)
    return cast(_Function, dispatcher)


def kernel(function: _Function) -> _Function:
    """Compile without fastmath, so that no operation is reordered or fused."""
    return _compiled(function, cache=True, nogil=True)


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
    return _compiled(function, forceinline=True)


def unordered(function: _Function) -> _Function:
    """Compile a kernel that may add in any order, for sums that are exact or decide nothing."""
    return _compiled(function, cache=True, nogil=True, fastmath={"reassoc"})
