"""Losing, on purpose, the race in XGBoost's collective that leaves a rank deadlocked."""

import ctypes
import os
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from xgboost.core import _LIB

from benchmarks.faults.drivers import until
from orchestrator.compat.xgboost_stuck_ranks import LOOP
from tests.minio import unavailable

THREADS = Path("/proc/self/task")


def _name(thread):
    with suppress(OSError):
        return (THREADS / str(thread) / "comm").read_text().strip()


@contextmanager
def _ahead_of_other_threads():
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def require_priority():
    with suppress(PermissionError):
        if sys.platform == "linux":
            with _ahead_of_other_threads():
                return
    unavailable("this needs Linux, and the right to give a thread real-time priority")


def miss_the_error():
    """In rank 1 of 2, after rank 0 has gone, receive from it and be told that all is well.

    The loop thread shares a core with this one and yields to it, so it wakes this thread before it
    has recorded the error. The rank's next call to the collective never returns.
    """
    name = _name(threading.get_native_id()) + LOOP
    (loop,) = (int(thread.name) for thread in THREADS.iterdir() if _name(thread.name) == name)
    for thread in (0, loop):
        os.sched_setaffinity(thread, [min(os.sched_getaffinity(0))])
    # A broadcast is a single step, and so stands for the one step of an allreduce that fails.
    with _ahead_of_other_threads():
        failed = _LIB.XGCommunicatorBroadcast(ctypes.create_string_buffer(1), ctypes.c_size_t(1), 0)
    assert not failed
    status = THREADS / str(loop) / "status"
    until(lambda: "\nState:\tS" in status.read_text(), "the error to be recorded")
