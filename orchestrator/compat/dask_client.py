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
            _discard(client)
        raise
    return cast(C, client)


def _discard(client: Any) -> None:
    if client.status == "newly-created":
        return
    loop = client.loop
    client.status = "closing"  # one that has closed itself has left its event loop running
    client.close()
    if loop.asyncio_loop.is_closed():  # and so is not a cluster's
        # Tornado abandons a connection whose peer speaks before the TLS handshake.
        loop.close(all_fds=True)
