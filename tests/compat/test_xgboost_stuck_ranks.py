"""The two ways to be stuck that compat/xgboost_stuck_ranks.py describes, and telling them apart."""

import multiprocessing
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from xgboost import collective
from xgboost.core import XGBoostError

from orchestrator.compat.multiprocess import spawning
from orchestrator.compat.xgboost_dask import first_error
from orchestrator.compat.xgboost_errors import is_from_collective
from orchestrator.compat.xgboost_sockets import Tracker, native_sockets
from orchestrator.compat.xgboost_stuck_ranks import RankThread
from tests.recovery.deadlock import miss_the_error, require_priority

pytestmark = pytest.mark.contract


def allreduce():
    collective.allreduce(np.ones(1), collective.Op.SUM)


def _seems_deadlocked(rank, looks):
    return any(time.sleep(0.05) or rank.is_deadlocked() for _ in range(looks))


def _observe(pipe):
    """Say what is made of a rank that waits for its peer, and then of one that has lost it."""
    tracker, ranks, go_on = Tracker(2, "127.0.0.1", None), queue.Queue(), threading.Event()

    def survive():
        rank = RankThread()
        with collective.CommunicatorContext(**tracker.arguments, dmlc_task_id="1"):
            ranks.put(rank)
            allreduce()
            peer.join()
            miss_the_error()
            ranks.put(rank)
            allreduce()

    def dawdle_and_leave():
        with collective.CommunicatorContext(**tracker.arguments, dmlc_task_id="0"):
            go_on.wait()
            allreduce()

    peer = threading.Thread(target=dawdle_and_leave, daemon=True)
    peer.start()
    threading.Thread(target=survive, daemon=True).start()
    waiting = _seems_deadlocked(ranks.get(timeout=60), 6)
    go_on.set()
    pipe.send((waiting, _seems_deadlocked(ranks.get(timeout=30), 600)))
    os._exit(0)


def test_a_rank_that_misses_an_error_deadlocks_and_is_told_from_one_that_waits():
    require_priority()
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe()
    with ours, spawning(fork=True):
        with theirs:
            process = context.Process(target=_observe, args=[theirs])
            process.start()
        assert ours.recv() == (False, True)
        process.join()


@pytest.mark.skipif(sys.platform != "linux", reason="Linux")
def test_shutting_down_its_sockets_frees_a_rank_that_waits_in_an_allreduce():
    earlier, tracker = native_sockets(), Tracker(2, "127.0.0.1", None)
    joined, freed = threading.Barrier(3, timeout=60), threading.Event()
    arguments = tracker.arguments | {"dmlc_timeout": 600, "dmlc_retry": 1}

    def waiting():
        with collective.CommunicatorContext(**arguments):
            joined.wait()
            try:
                collective.allreduce(np.ones(1), collective.Op.SUM)
            finally:
                freed.set()

    def silent():
        with suppress(XGBoostError), collective.CommunicatorContext(**arguments):
            joined.wait()
            return freed.wait(60)
        return freed.is_set()

    with ThreadPoolExecutor(2) as pool:
        waiter, peer = pool.submit(waiting), pool.submit(silent)
        joined.wait()
        for link in native_sockets() - earlier:
            if link.remote:
                link.shut_down()
        assert peer.result()
        assert is_from_collective(first_error(waiter.exception()))
    tracker.stop()
