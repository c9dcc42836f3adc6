"""The mark of a user's objective or metric that takes one query's rows at a time."""

import functools
from collections.abc import Callable
from typing import Any

from orchestrator.errors import InputError


class PerQuery:
    """A marked function. It can still be called, and the function itself is left as it was."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def per_query(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark an objective or a metric of your own as one that takes a whole query at a time.

    Use it as a decorator, or call it on a function that you did not write. The run needs `group`.

    Parameters
    ----------
    function
        An objective gets one query's labels and margins, and returns each row's gradient and
        hessian, and optionally the query's loss. A metric gets the labels and the predictions, and
        returns one number, or NaN to leave the query out.
    """
    if not callable(function):
        raise InputError(f"per_query takes a function, not a {type(function).__name__}.")
    return PerQuery(unmarked(function))


def unmarked(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.function if isinstance(function, PerQuery) else function


def is_marked(function: Callable[..., Any] | None) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return isinstance(function, PerQuery)
