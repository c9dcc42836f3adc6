"""The habits of Dask's users: an active client, and the arguments of `xgboost.dask`."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from orchestrator.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

F = TypeVar("F", bound=Callable[..., Any])


def active_client(*, asynchronous: bool = False) -> "Client | None":
    """Return Dask's default client, but an `asynchronous` one only if the caller can await it.

    On a worker, another task may still be making the client, which then does not count.
    """
    if "distributed" not in sys.modules:  # a run that is taken from the store does not wait for it
        return None
    from distributed import default_client

    with suppress(ValueError):
        client: Client = default_client()
        if client.status == "running" and (asynchronous or not client.asynchronous):
            return client
    return None


def in_place_of_xgboosts(instead: str) -> Callable[[F], F]:
    """Have a function answer a call in the manner of XGBoost's namesake with what to write."""

    def decorate(function: F) -> F:
        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            if any(map(_is_xgboosts, arguments)):
                raise InputError(
                    f"{function.__name__} does not take XGBoost's arguments: it needs no DMatrix, "
                    f"and uses Dask's active client. Write {instead}. "
                    '"From xgboost.dask.train" in the manual has the whole port.'
                )
            return function(*arguments, **keywords)

        return cast(F, checked)

    return decorate


def _is_xgboosts(argument: Any) -> bool:
    kinds = {kind.__name__ for kind in type(argument).__mro__}
    return not kinds.isdisjoint(("Client", "DMatrix", "DaskDMatrix"))
