"""A local cluster that outlives one call: started by the user, or by a notebook's cell."""

import atexit
import os
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from orchestrator.cluster.placement import Placement

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class _Running:
    client: "Client"
    shape: tuple[object, ...] | None
    """The workers, threads and device that a cell asked for. None if the user started it."""
    device: str | None
    stack: ExitStack
    owner: int = field(default_factory=os.getpid)
    """The process that started it. One that is forked from that must leave it alone."""


_current: _Running | None = None
_lock = threading.RLock()


def in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def _running() -> _Running | None:
    is_live = _current and _current.owner == os.getpid() and _current.client.status == "running"
    return _current if is_live else None


def users_client() -> "Client | None":
    running = _running()
    return running.client if running and running.shape is None else None


def with_its_device(placement: Placement) -> Placement:
    """Return `placement`, with the device of the user's cluster if it uses that and names none."""
    running = _running()
    if running and running.client is placement.client:
        return replace(placement, device=placement.device or running.device)
    return placement


def start(placement: Placement, shape: tuple[object, ...] | None = None) -> "Client":
    from orchestrator.cluster.local.start import local_client

    global _current
    with _lock, ExitStack() as stack:
        stop()
        client = stack.enter_context(local_client(placement, dashboard=True))
        _current = _Running(client, shape, placement.device, stack.pop_all())
        # Dask has registered its own handlers by now, and this must run before them.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)
        return client


def fitting(placement: Placement) -> "Client":
    """Return a client of the cluster that `placement` would start, reusing one that matches.

    Any other cluster is replaced, because a pinned run's id must not depend on earlier cells.
    """
    device = placement.device or "cpu"
    shape = placement.workers or ("each GPU" if device == "cuda" else 1), placement.threads, device
    with _lock:
        running = _running()
        return running.client if running and running.shape == shape else start(placement, shape)


def stop() -> None:
    global _current
    with _lock:
        running, _current = _current, None
        if running and running.owner == os.getpid():
            running.stack.close()


def _stop_at_exit() -> None:
    # Early releases of Python 3.12 start no thread now, and closing the event loop wants one last.
    with suppress(RuntimeError):
        stop()
