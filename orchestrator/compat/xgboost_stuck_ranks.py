"""Freeing the memory of a cancelled rank that is stuck inside XGBoost. That happens in three ways.

A host that is cut off closes no connection. Its peers would stay in their allreduce until the
tracker timeout, with their rows in memory beside those of the next attempt. We break their
connections.

The second is a deadlock, for which we restart the worker. XGBoost's sockets are served by a loop
thread (`collective/loop.cc`). When a connection breaks, that thread first wakes the rank, and only
then records the error. A rank that wakes in between takes its step of the allreduce for a success.
At the next step it queues its work, sees the error, tells the loop thread to stop, and waits for
the queued work, which nobody will now do. That wait has no timeout, and no socket can end it. The
rank's C++ stack holds its matrices, so only the end of the process frees them.

The third is a GPU whose peer is lost, for which we restart the worker too. `AsyncLaunch` in
`collective/coll.cu` waits for NCCL's kernel before it polls for errors. So it sees none until the
tracker timeout, and meanwhile the kernel holds up other work on that GPU.
"""

import asyncio
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from types import FrameType

from distributed import Worker, get_worker
from distributed.utils import sync

from orchestrator.compat.dask_scheduler import runs_plain_job
from orchestrator.compat.dask_workers import is_cancelled
from orchestrator.compat.xgboost_sockets import native_sockets

_THREADS = Path("/proc/self/task")
LOOP = ">lw"
"""XGBoost names its loop thread as the thread that starts it, with this at the end."""
_LOOK_SECONDS = 1.0
_ENDING_SECONDS = 0.6
"""Time enough to break a cancelled rank's connections, but not yet to restart its worker."""
_NCCL_LOOKS = 5
"""A cancelled rank on a GPU is stuck if so many looks find it in one call to XGBoost."""
_LEAVING_LOOKS = 30
"""The same for leaving the collective, which sleeps for 6 s if the tracker has gone."""
_EXIT_SECONDS = 5


class RankThread:
    """The calling thread, given a name that the threads it starts inherit on Linux."""

    def __init__(self, on_gpu: bool = False) -> None:
        self.on_gpu = on_gpu
        self._call: FrameType | None = None
        self._looks = 0
        self._ident, self._native_id = threading.get_ident(), threading.get_native_id()
        self._name = f"rank{token_hex(4)}"
        self._sleeps: int | None = None
        with suppress(OSError):
            (_THREADS / str(self._native_id) / "comm").write_text(self._name)

    def threads(self) -> dict[int, dict[str, str]]:
        """Return the kernel's status of this thread and of those that it has started, by id."""
        statuses = {}
        with suppress(OSError):
            for folder in _THREADS.iterdir():
                with suppress(OSError):  # it has just ended
                    lines = (folder / "status").read_text(errors="replace").splitlines()
                    status = {key: value for key, _, value in (n.partition(":\t") for n in lines)}
                    if status.get("Name", "").startswith(self._name):
                        statuses[int(folder.name)] = status
        return statuses

    def is_deadlocked(self) -> bool:
        """Tell whether it has slept in XGBoost, with no loop thread, since this was last asked."""
        before, self._sleeps = self._sleeps, self._sleeps_if_stranded()
        return before is not None and before == self._sleeps

    def is_stranded(self) -> bool:
        """Tell whether it sleeps in XGBoost with no loop thread, which may yet be by chance."""
        return self._sleeps_if_stranded() is not None

    def is_stuck_on_gpu(self) -> bool:
        """Take a look, and tell whether too many in a row have found it in one call to XGBoost."""
        before, self._call = self._call, self._call_to_xgboost()
        self._looks = self._looks + 1 if self._call is before else 1
        if not (self.on_gpu and self._call):
            return False
        return self._looks >= (_LEAVING_LOOKS if _is_leaving(self._call) else _NCCL_LOOKS)

    def may_wait_on_gpu(self) -> bool:
        call = self._call_to_xgboost()
        return self.on_gpu and call is not None and not _is_leaving(call)

    def _call_to_xgboost(self) -> FrameType | None:
        frame = sys._current_frames().get(self._ident)
        in_xgboost = frame and frame.f_globals.get("__name__", "").startswith("xgboost.")
        return frame if in_xgboost else None

    def _sleeps_if_stranded(self) -> int | None:
        """Return how often it has gone to sleep, or None if something is left that can wake it."""
        call = self._call_to_xgboost()
        # Leaving the collective sleeps between its calls to a tracker that has gone, but ends.
        if call is None or _is_leaving(call):
            return None
        threads = self.threads()
        threads.pop(threading.get_native_id(), None)
        if any(t["Name"].endswith(LOOP) or t["State"][0] != "S" for t in threads.values()):
            return None
        sleeps = threads.get(self._native_id, {}).get("voluntary_ctxt_switches")
        return None if sleeps is None else int(sleeps)


def _is_leaving(call: FrameType) -> bool:
    return call.f_code.co_name == "finalize"


_watched: dict[RankThread, str] = {}
"""The ranks that run in this process, each with its topic."""


async def is_due_to_restart(topic: str, *, dask_worker: Worker) -> bool:
    """Tell whether a rank under `topic` looks stuck for good, on a worker that has a nanny.

    One that still runs is given a moment, since it may deadlock as its connections are broken.
    """

    def ranks() -> list[RankThread]:
        return [rank for rank, its_topic in _watched.copy().items() if its_topic == topic]

    if not dask_worker.nanny:
        return False
    if any(rank.is_stranded() for rank in ranks()):
        return True
    deadline = time.monotonic() + _ENDING_SECONDS
    while ranks() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return any(rank.is_stranded() or rank.may_wait_on_gpu() for rank in ranks())


@contextmanager
def restarted_if_deadlocked(topic: str, on_gpu: bool) -> Iterator[None]:
    """If this task is cancelled and then deadlocks, restart its worker and say so on `topic`."""
    worker = get_worker()
    key = worker.get_current_task()
    rank = RankThread(on_gpu)
    ended = threading.Event()

    def watch() -> None:
        is_told = False
        while not ended.wait(_LOOK_SECONDS):
            if is_cancelled(worker, key) and (rank.is_stuck_on_gpu() or rank.is_deadlocked()):
                if sync(worker.loop, _restart, worker, topic, on_gpu):
                    return
                if not is_told:
                    worker.log_event(topic, _report(worker, on_gpu, restarted=False))
                    is_told = True

    threading.Thread(target=watch, daemon=True, name="orchestrator-deadlock").start()
    _watched[rank] = topic
    try:
        yield
    finally:
        del _watched[rank]
        ended.set()


async def _restart(worker: Worker, topic: str, on_gpu: bool) -> bool:
    """Have the nanny replace the worker, unless a task, an actor or data would be lost with it."""
    is_busy = not all(is_cancelled(worker, task.key) for task in worker.state.all_running_tasks)
    if not worker.nanny or is_busy or worker.state.actors:
        return False
    # `close_gracefully` would go on even if no other worker could take the data.
    retire = partial(worker.scheduler.retire_workers, workers=[worker.address], close_workers=False)
    if not await retire(remove=False):
        return False
    await worker.scheduler.log_event(topic=topic, msg=_report(worker, on_gpu, restarted=True))
    await retire(remove=True)
    if on_gpu:  # as the process exits, CUDA may wait for the kernel. This signal ends it anyhow.
        signal.alarm(_EXIT_SECONDS)
    worker.loop.add_callback(worker.close, nanny=False, reason="xgboost-deadlock")
    return True


def _report(worker: Worker, on_gpu: bool, *, restarted: bool) -> dict[str, object]:
    nanny = bool(worker.nanny)
    return {"address": worker.address, "restarted": restarted, "nanny": nanny, "gpu": on_gpu}


class _ConnectedRank:
    def __init__(self, hosts: frozenset[str]) -> None:
        self.worker = get_worker()
        self.key = self.worker.get_current_task()
        self._hosts = hosts
        self._earlier = native_sockets()

    def disconnect(self) -> None:
        for link in native_sockets() - self._earlier:
            if link.remote and link.remote[0] in self._hosts - {link.local[0]}:
                link.shut_down()


_connected: set[_ConnectedRank] = set()
_connected_lock = threading.Lock()


def _free_the_cancelled() -> None:
    with _connected_lock:
        for rank in [rank for rank in _connected if is_cancelled(rank.worker, rank.key)]:
            if not runs_plain_job(rank.worker):  # its connections would be taken for the rank's
                _connected.remove(rank)
                rank.disconnect()


@contextmanager
def freed_if_cancelled(hosts: frozenset[str]) -> Iterator[None]:
    """If this task is cancelled, break the connections that XGBoost has since made to `hosts`."""
    _free_the_cancelled()  # later, they would take this task's connections for their own
    rank = _ConnectedRank(hosts)
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.2):
            _free_the_cancelled()

    with _connected_lock:
        _connected.add(rank)
    threading.Thread(target=watch, daemon=True, name="orchestrator-rank").start()
    try:
        yield
    finally:
        ended.set()
        with _connected_lock:
            _connected.discard(rank)
