"""Starting the processes of a local cluster, and keeping a forked process from hanging.

On Linux, workers are forked from a server that has imported everything once, so that a worker, or
its replacement, starts at once.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from multiprocessing import forkserver, resource_tracker

import psutil

from orchestrator.interrupts import holding_interrupts

_CAN_FORK = sys.platform == "linux"
START_METHOD = "distributed.worker.multiprocessing-method"
DASK_SETTINGS: dict[str, object] = {
    # Dask would put OMP_NUM_THREADS=1 and the like into this process's environment.
    "distributed.nanny.pre-spawn-environ": {},
    # Its watchers wake a hundred times a second, and each time hold up one of XGBoost's threads.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


class SharedSettings:
    """Process-wide settings that the first thread to enter makes, and the last to leave undoes."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self.forget_holders()

    def forget_holders(self) -> None:
        """In a forked process, which has none of their threads, have the settings made anew."""
        self._lock = threading.Lock()
        self._holders = 0

    @contextmanager
    def held(self, settings: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._stack.enter_context(settings())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()


_shared = SharedSettings()


def _start_afresh() -> None:
    """In a forked process, let go of the parent's fork server, and the settings that it holds."""
    _shared.forget_holders()
    server = vars(vars(forkserver)["_forkserver"])
    if server["_forkserver_pid"] is not None:  # asking whether it runs would raise
        os.close(server["_forkserver_alive_fd"])
        server.update(_forkserver_pid=None, _forkserver_address=None, _forkserver_alive_fd=None)


if _CAN_FORK:
    os.register_at_fork(after_in_child=_start_afresh)


@holding_interrupts()
def warm_up(*, for_one_rank: bool = False) -> None:
    """Start the fork server, unless it runs. It imports while the caller does."""
    if _CAN_FORK:
        # The resource tracker removes the semaphores of killed processes. It need not say so.
        sys.warnoptions.append("ignore:resource_tracker")
        try:
            resource_tracker.ensure_running()
        finally:
            sys.warnoptions.pop()
        modules = ["orchestrator.bootstrap.fork_server", "orchestrator.engines.pinned"]
        multiprocessing.set_forkserver_preload(modules[:1] if for_one_rank else modules)
        # The server inherits the mask, which keeps Ctrl-C off it until it can ignore that.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            forkserver.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def wait_until_warm() -> None:
    """Wait for the fork server's imports, so that they do not count as a worker's slow start."""

    def probe() -> None:
        with suppress(Exception):  # the start of the workers will say what is wrong
            process = multiprocessing.get_context("forkserver").Process(target=int)
            process.start()
            process.join()
            process.close()
        done.set()

    if _CAN_FORK:
        done = threading.Event()
        try:
            threading.Thread(target=probe, daemon=True).start()
            done.wait()
        finally:
            done.wait(0.5)  # after an interrupt, for a probe that has just been forked


def cool_down() -> None:
    """End the fork server now. Left alone, it would outlive this process by some seconds."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "multiprocessing.forkserver" in " ".join(child.cmdline()):
                for process in (*child.children(), child):
                    process.kill()


def spawning(*, fork: bool) -> AbstractContextManager[None]:
    """Hold the process-wide settings under which a local cluster starts or replaces workers."""
    return _shared.held(lambda: _settings(fork))


@contextmanager
def _settings(fork: bool) -> Iterator[None]:
    import dask.config

    settings = dict(DASK_SETTINGS)
    if fork and _CAN_FORK:
        warm_up()
        settings[START_METHOD] = "forkserver"
    with dask.config.set(settings), ExitStack() as stack:
        # multiprocessing runs the main module again in a child, unless its spec is called
        # __main__. This way a script needs no guard.
        main = sys.modules["__main__"]
        stack.callback(setattr, main, "__spec__", getattr(main, "__spec__", None))
        main.__spec__ = ModuleSpec("__main__", None)
        stack.enter_context(_children_allowed())
        # A child is told its parent's default method, and would not know that of joblib's workers.
        method = multiprocessing.get_start_method(True)
        if method and method.startswith("loky"):
            stack.callback(multiprocessing.set_start_method, method, force=True)
            multiprocessing.set_start_method("spawn", force=True)
        yield


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Let a daemonic process, such as a worker of Celery or of a `Pool`, start processes.

    multiprocessing forbids that for fear of orphans, but Dask's workers end with their parent.
    """
    config = vars(multiprocessing.current_process())["_config"]
    earlier = {"daemon": config.get("daemon", False), "authkey": config["authkey"]}
    # Celery's fork of multiprocessing has its own class of key, which refuses to be passed on.
    key = multiprocessing.process.AuthenticationString(config["authkey"])  # type: ignore[attr-defined]
    config.update(daemon=False, authkey=key)
    try:
        yield
    finally:
        config.update(earlier)
