"""The deadlock that compat/xgboost_deadlock.py describes, and how it is told from a wait."""

import multiprocessing
import os
import queue
import threading
import time

import numpy as np
import pytest
from xgboost import collective

from orchestrator.compat.multiprocess import spawning
from orchestrator.compat.xgboost_deadlock import RankThread
from orchestrator.compat.xgboost_tracker import Tracker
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

    (peer := threading.Thread(target=dawdle_and_leave, daemon=True)).start()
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
            (process := context.Process(target=_observe, args=[theirs])).start()
        assert ours.recv() == (False, True)
        process.join()
