"""A local cluster that outlives one call: started by the user, or by a notebook's cell."""

import atexit
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from orchestrator.cluster.placement import Placement

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class _Kept:
    client: "Client"
    shape: tuple[object, ...] | None
    """What it was started for. None if the user started it."""
    device: str | None
    stack: ExitStack


_kept: _Kept | None = None
_lock = threading.RLock()


def in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def _running() -> _Kept | None:
    return _kept if _kept and _kept.client.status == "running" else None


def users_client() -> "Client | None":
    kept = _running()
    return kept.client if kept and kept.shape is None else None


def with_its_device(placement: Placement) -> Placement:
    """A cluster that the user started for a device trains on it, unless told otherwise."""
    kept = _running()
    if kept and kept.client is placement.client:
        return replace(placement, device=placement.device or kept.device)
    return placement


def start(placement: Placement, shape: tuple[object, ...] | None = None) -> "Client":
    from orchestrator.cluster.connect import local_client

    global _kept
    with _lock, ExitStack() as stack:
        stop()
        client = stack.enter_context(local_client(placement, dashboard=True))
        _kept = _Kept(client, shape, placement.device, stack.pop_all())
        # Dask has registered its own handlers by now, and this must run before them.
        atexit.unregister(stop)
        atexit.register(stop)
        return client


def fitting(placement: Placement) -> "Client":
    """The one that a call would start. A pinned run's id must not depend on earlier cells."""
    device = placement.device or "cpu"
    shape = placement.workers or ("each GPU" if device == "cuda" else 1), placement.threads, device
    with _lock:
        kept = _running()
        return kept.client if kept and kept.shape == shape else start(placement, shape)


def stop() -> None:
    global _kept
    with _lock:
        kept, _kept = _kept, None
        if kept:
            kept.stack.close()
