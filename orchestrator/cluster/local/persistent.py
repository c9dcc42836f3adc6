"""A local cluster that outlives one call: started by the user, or by a notebook's cell."""

import atexit
import os
import threading
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from orchestrator.cluster.placement import Placement
from orchestrator.events import Listener, Notice
from orchestrator.interrupts import holding_interrupts

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class _Running:
    client: "Client"
    shape: tuple[object, ...] | None
    """The workers, threads and device that a cell asked for. None if the user started it."""
    device: str | None
    size: str
    """Its workers and threads, in words."""
    stack: ExitStack
    owner: int = field(default_factory=os.getpid)
    """The process that started it. One that is forked from that must leave it alone."""


_DASHBOARD_NOISE = r"reference already known|coroutine 'WSHandler\.\w+' was never awaited"
"""What Bokeh warns of, in whichever cell runs next, once a browser has opened the dashboard."""
_current: _Running | None = None
_dashboard_port = 0
"""Each cluster takes over the port of the one before, so that links in earlier cells live on."""
_lock = threading.RLock()


def _running() -> _Running | None:
    is_live = _current and _current.owner == os.getpid() and _current.client.status == "running"
    return _current if is_live else None


def users_client() -> "Client | None":
    running = _running()
    return running.client if running and running.shape is None else None


def own_client() -> "Client | None":
    """Return the client of the cluster, also if a process that this was forked from started it."""
    return _current.client if _current else None


def with_its_device(placement: Placement) -> Placement:
    """Return `placement`, with the device of the user's cluster if it uses that and names none."""
    running = _running()
    if running and running.client is placement.client:
        return replace(placement, device=placement.device or running.device)
    return placement


def start(
    placement: Placement, listener: Listener, shape: tuple[object, ...] | None = None
) -> "Client":
    """Start the cluster. If it replaces one, tell `listener`."""
    from orchestrator.cluster.local.start import local_client

    global _current, _dashboard_port
    with _lock, ExitStack() as stack:
        before = _running()
        port = _dashboard_port
        stop()
        client = stack.enter_context(local_client(placement, dashboard=port))
        _dashboard_port = client.scheduler_info()["services"].get("dashboard", 0)
        warnings.filterwarnings("ignore", _DASHBOARD_NOISE)  # Bokeh has set its own filter by now
        size = _size(client, placement.device)
        _current = _Running(client, shape, placement.device, size, stack.pop_all())
        # Dask has registered its own handlers by now, and this must run before them.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)
        if before:
            text = f"The local cluster of {before.size} was replaced by one of {size}."
            if port != _dashboard_port:
                text += " Its dashboard has a new address."
            if shape is not None:
                text += " To keep one cluster for all cells, call start_cluster."
            listener(Notice(text))
        return client


def _size(client: "Client", device: str | None) -> str:
    threads = list(client.nthreads().values())
    kind = "GPU worker(s)" if device == "cuda" else "worker(s)"
    return f"{len(threads)} {kind} with {max(threads, default=0)} thread(s)"


def fitting(placement: Placement, listener: Listener) -> "Client":
    """Return a client of the cluster that `placement` would start, reusing one that matches.

    Any other cluster is replaced, because a pinned run's id must not depend on earlier cells.
    """
    from orchestrator.cluster.local.start import threads_of

    shape: tuple[object, ...] = placement.workers, placement.threads, "cuda"
    if placement.device != "cuda":
        shape = placement.workers or 1, threads_of(placement, placement.workers or 1), "cpu"
    with _lock:
        running = _running()
        if running and running.shape == shape:
            return running.client
        return start(placement, listener, shape)


@holding_interrupts()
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
