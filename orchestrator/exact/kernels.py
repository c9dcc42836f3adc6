"""Decorators that compile loops with Numba."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numba

from orchestrator.exact.interpreter import interpret
from orchestrator.exact.tracing import Traced

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile without fastmath, so that no operation is reordered or fused."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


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
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy")(function))


def unordered(function: _Function) -> _Function:
    """Compile a kernel that may add in any order, for sums that are exact or decide nothing."""
    compile = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
    return cast(_Function, compile(function))
