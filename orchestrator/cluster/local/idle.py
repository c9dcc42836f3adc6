"""The local cluster that a short call leaves for the next one.

Starting one takes longer than a small fit, and a grid search makes hundreds of those. One call has
it at a time. While it waits, it holds none of the process's settings, but Dask's log stays silent.
"""

import atexit
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING

from orchestrator.cluster.placement import Placement
from orchestrator.compat.multiprocess import spawning
from orchestrator.interrupts import holding_interrupts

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
    # A daemonic process, such as a Pool's, is killed at its end, and could not clear up.
    may_stay = on_cpu and not multiprocessing.current_process().daemon
    with spawning(fork=on_cpu), ExitStack() as stack:
        client = _take(placement, stack) or stack.enter_context(bare_client(placement))
        settings = _settings(placement)  # only now, as a cluster's start sets some variables
        yield client
        if may_stay and time.monotonic() - began < SECONDS:
            _leave(client, settings, stack)


def _settings(placement: Placement) -> tuple[object, ...]:
    """Return all that new workers would take from this call and this process."""
    import dask.config

    shape = placement.workers, placement.threads, placement.device, placement.worker_timeout
    here = os.stat(os.curdir)  # not its path, at which there may be a new folder by now
    # Each cluster puts folders of its own there.
    imports = [entry for entry in sys.path if "dask-scratch-space" not in str(entry)]
    folders = here.st_dev, here.st_ino, tempfile.tempdir, imports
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


def _leave(client: "Client", settings: tuple[object, ...], stack: ExitStack) -> None:
    global _idle
    _stop_before_forks()
    timer = threading.Timer(SECONDS, lambda: _expire(timer))
    timer.daemon = True
    with _lock, suppress(RuntimeError):  # no thread starts while Python exits
        stop()
        timer.start()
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


@holding_interrupts()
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


@cache
def _stop_before_forks() -> None:
    """A fork would copy its sockets, and locks that threads hold.

    The handler that came last runs first. Those of logging and concurrent.futures must be older
    than ours, as they take locks that stopping needs.
    """

    def before() -> None:
        _lock.acquire()  # or another thread could leave a cluster in the meantime
        stop()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=lambda: _lock.release())


def _forget() -> None:
    global _idle, _lock
    _idle, _lock = None, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
