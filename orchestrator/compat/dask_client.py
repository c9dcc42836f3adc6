"""Dask's client: making one that leaves nothing behind, and asking what it does not offer."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakSet

import distributed
from distributed import Client, Security, utils
from distributed.comm.core import CommClosedError
from packaging.version import Version

from orchestrator.compat.dask_tls import why_not_joined
from orchestrator.errors import ClusterError, first_line
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import public

C = TypeVar("C", bound=Client)

NEWEST_DASK = (2026, 11)
"""The last monthly release whose insides the tests have seen. pyproject.toml has the same cap."""
_inherited: WeakSet[Client] = WeakSet()


def _after_fork() -> None:
    """A fork copies no threads, so whatever waited for one of Dask's would wait for ever."""
    _inherited.update(Client._instances)
    utils._offload_executor = ThreadPoolExecutor(1, "Dask-Offload")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def warn_if_dask_is_untested(listener: Listener) -> None:
    version = distributed.__version__  # type: ignore[attr-defined]
    if Version(version).release[:2] > NEWEST_DASK:
        newest = ".".join(map(str, NEWEST_DASK))
        warning = (
            f"Dask {version} is not supported: this release is tested up to "
            f"{newest}. Work may fail. Install 'dask[distributed]=={newest}.*', or upgrade "
            "orchestrator."
        )
        listener(Notice(warning))


def is_inherited(client: Client) -> bool:
    """Tell whether the client was made in a process from which this one was forked."""
    return client in _inherited


def same_scheduler(client: Client) -> Client:
    """Connect a new, synchronous client to the scheduler of `client`."""
    scheduler: Any = client.scheduler
    return new_client(Client, scheduler.address, security=client.security)


def new_client(kind: type[C], target: Any, **options: Any) -> C:
    """Connect a client. One that fails to connect is closed at once.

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
    # Dask holds a message back until 10 ms after the last, and each step of a run would wait so.
    # With a short wait in place of none, its timer can go off as the client closes, and is logged.
    client.scheduler_comm.interval = 0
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


def connect_client(target: Any, security: Security | None = None) -> Client:
    """Connect to a scheduler or a local cluster, or raise a ClusterError that says why not."""
    try:
        return new_client(Client, target, security=security)
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        has_key = security or not isinstance(target, str)
        cause = first_line(error) if has_key else why_not_joined(target, error)
        raise ClusterError(
            f"Cannot reach the scheduler at {public(str(target))}: {cause}."
        ) from None


def worker_info(client: Client, timeout: float) -> dict[str, Any] | None:
    """Return what the scheduler knows of each worker, or None if it does not answer.

    `Client.scheduler_info` has no timeout, and gives its last answer when the scheduler is gone.
    """
    scheduler: Any = client.scheduler
    with suppress(OSError, AttributeError):
        if client.status == "running":
            identity = client.sync(scheduler.identity, n_workers=-1, callback_timeout=timeout)
            return dict(identity["workers"])
    return None


def never_connected(error: OSError) -> bool:
    """Tell a connection that was never made from one that broke. Only the text says which."""
    return not isinstance(error, CommClosedError) and "trying to connect" in str(error)
