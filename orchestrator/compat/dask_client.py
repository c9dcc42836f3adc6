"""Dask's client: making one that leaves nothing behind, and asking what it does not offer."""

import os
import re
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakSet

import dask.config
import distributed
from distributed import Client, Security, utils
from distributed.comm.core import CommClosedError
from packaging.version import Version

from orchestrator.errors import ClusterError, first_line
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import public, without_secrets

C = TypeVar("C", bound=Client)

NEWEST_DASK = (2026, 11)
"""The last monthly release whose insides the tests have seen. pyproject.toml has the same cap."""
LOOP_THREAD = "IO loop"
"""The name of each thread that runs the event loop of a client or a local cluster."""
_inherited: WeakSet[Client] = WeakSet()
_CA, _CERT, _KEY = (
    f"DASK_DISTRIBUTED__COMM__TLS__{name}" for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY")
)
_NOT_TLS = re.compile("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|cannot convert to SSL")
"""What OpenSSL or Tornado says when a plain scheduler speaks first."""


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


def why_not_joined(address: object, error: Exception) -> str:
    """Return the cause of a failed connection and, if it is TLS, the remedy. Dask says neither."""
    encrypted = str(address).startswith("tls://")
    problem = _unusable_settings(needed=encrypted)
    if problem:
        return problem
    causes = list(_causes(error))
    doubts = [cause for cause in causes if isinstance(cause, ssl.SSLCertVerificationError)]
    if not encrypted:
        if dask.config.get("distributed.comm.require-encryption") and "ncrypt" in str(error):
            return "Dask is set to require encryption. Give a tls:// address"
        if isinstance(error, CommClosedError):
            return "it closed the connection. If it uses TLS, give a tls:// address"
    elif doubts:
        return (
            f"its certificate is not trusted ({doubts[0].verify_message}). "
            f"It must be valid, and signed by the authority in {_CA}"
        )
    elif any(_NOT_TLS.search(str(cause)) for cause in causes):
        return "it does not speak TLS. Give a tcp:// address, or start it with certificates"
    elif isinstance(error, CommClosedError):
        return (
            "it refused the TLS connection. The certificate in "
            f"{_CERT} must be valid, and signed by the authority that the scheduler trusts"
        )
    return without_secrets(first_line(error))


def _unusable_settings(*, needed: bool) -> str | None:
    try:
        context = Security().get_connection_args("client")["ssl_context"]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        for variable, key in ((_CA, "ca-file"), (_CERT, "client.cert"), (_KEY, "client.key")):
            problem = _unreadable(dask.config.get(f"distributed.comm.tls.{key}"))
            if problem:
                return f"the file in {variable} cannot be read: {problem}"
        return f"the TLS settings cannot be used: {cause}. Check {_CA}, {_CERT} and {_KEY}"
    if needed and context is None:
        return (
            f"TLS needs certificates. Set {_CA}, {_CERT} and {_KEY}. "
            "A cluster from start_cluster takes work only from the program that started it"
        )
    return None


def _unreadable(setting: str | None) -> str | None:
    """Return why a file cannot be read. The setting may be a key, so it is never shown."""
    if setting and "\n" not in setting:
        try:
            open(setting, "rb").close()
        except OSError as error:
            return error.strerror
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = getattr(error, "real_error", None) or error.__cause__ or error.__context__
