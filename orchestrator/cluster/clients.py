"""Making a Dask client."""

from contextlib import suppress
from typing import Any, TypeVar, cast

from distributed import Client

C = TypeVar("C", bound=Client)


def joined(kind: type[C], target: Any, **options: Any) -> C:
    """One that fails to connect is closed at once.

    Left to the garbage collector, it could be closed while another client starts, and both would
    wait for ever on the lock of Dask's event loops.
    """
    client: Any = kind.__new__(kind)
    try:
        client.__init__(target, set_as_default=False, timeout=10, **options)
    except Exception:
        with suppress(Exception):
            client.close()
        raise
    return cast(C, client)
