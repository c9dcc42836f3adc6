"""Clients that an attempt has finished with. Connecting anew takes as long as a small ingest."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client

_spares: dict[Client, list[Any]] = {}
_lock = threading.Lock()


@contextmanager
def kept_beside(client: Client) -> Iterator[None]:
    """Keep spare clients of `client`'s scheduler within the block, or within an outer one."""
    ours: list[Client] = []
    is_outermost = _spares.setdefault(client, ours) is ours
    try:
        yield
    finally:
        if is_outermost:
            with _lock:
                del _spares[client]
            for spare in ours:
                spare.close()


def take(client: Client) -> Any:
    """Return a spare that is still connected, or None."""
    with _lock:
        spares = _spares.get(client)
        return spares.pop() if spares and spares[-1].status == "running" else None


def keep(client: Client, spare: Client) -> None:
    with _lock:
        if client in _spares:
            _spares[client].append(spare)
            return
    spare.close()
