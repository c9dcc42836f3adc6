"""The local cluster that a short call leaves for the next one.

Starting one takes longer than a small fit, and a grid search makes hundreds of those. One call has
it at a time. While it waits, it holds none of the process's settings.
"""

import atexit
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING

from orchestrator.cluster.placement import Placement
from orchestrator.compat.multiprocess import spawning

if TYPE_CHECKING:
    from distributed import Client

SECONDS = 10.0
"""How long a cluster waits. After a call longer than this it stops at once, to free its memory."""


@dataclass(frozen=True)
class _Idle:
    client: "Client"
    settings: tuple[object, ...]
    stack: ExitStack
    timer: threading.Timer
    at_exit: "Finalize"


_idle: _Idle | None = None
_lock = threading.RLock()


@contextmanager
def borrowed(placement: Placement) -> Iterator["Client"]:
    """Yield a client of the idle cluster if a new one would be the same, or else of a new one."""
    from orchestrator.cluster.local.start import bare_client

    began, on_cpu = time.monotonic(), placement.device != "cuda"
    with spawning(fork=on_cpu), ExitStack() as stack:
        client = _take(placement, stack) or stack.enter_context(bare_client(placement))
        yield client
        if on_cpu and time.monotonic() - began < SECONDS:
            _leave(client, placement, stack)


def _settings(placement: Placement) -> tuple[object, ...]:
    """Return all that new workers would take from this call and this process."""
    import dask.config

    shape = placement.workers, placement.threads, placement.device, placement.worker_timeout
    folders = os.getcwd(), tempfile.tempdir, *sys.path
    return shape, folders, dict(os.environ), repr(dask.config.config)


def _take(placement: Placement, stack: ExitStack) -> "Client | None":
    """Hand the idle cluster over to `stack` if it fits, and otherwise stop it."""
    with _lock:
        idle = _idle
        fits = idle and idle.settings == _settings(placement) and idle.client.status == "running"
        if idle and fits:
            stack.enter_context(idle.stack.pop_all())
        stop()
        return idle.client if idle and fits else None


def _leave(client: "Client", placement: Placement, stack: ExitStack) -> None:
    global _idle
    timer = threading.Timer(SECONDS, lambda: _expire(timer))
    timer.daemon = True
    with _lock, suppress(RuntimeError):  # no thread starts while Python exits
        stop()
        timer.start()
        settings = _settings(placement)  # only now, as a cluster's start and stop change some
        # This must run before Dask's own handlers. multiprocessing's children run none of those.
        atexit.unregister(stop)
        atexit.register(stop)
        _idle = _Idle(
            client, settings, stack.pop_all(), timer, Finalize(None, stop, exitpriority=0)
        )


def _expire(timer: threading.Timer) -> None:
    with _lock:
        if _idle and _idle.timer is timer:
            stop()


def stop() -> None:
    """Stop the idle cluster, if there is one."""
    global _idle
    with _lock:
        idle, _idle = _idle, None
        if idle:
            idle.timer.cancel()
            idle.at_exit.cancel()
            # Early releases of Python 3.12 start no thread at exit, and the event loop wants one.
            with suppress(RuntimeError):
                idle.stack.close()


def _forget() -> None:
    global _idle, _lock
    _idle, _lock = None, threading.RLock()


if hasattr(os, "register_at_fork"):  # a fork would copy its sockets, and locks that threads hold
    os.register_at_fork(before=stop, after_in_child=_forget)
