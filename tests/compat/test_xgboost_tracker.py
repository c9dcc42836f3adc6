"""What compat/xgboost_tracker.py assumes of XGBoost's tracker."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from xgboost import collective

from orchestrator.compat.sockets import listen
from orchestrator.compat.xgboost_tracker import Tracker

pytestmark = pytest.mark.contract


def meet(tracker, names):
    """Join with a thread for each name. Return each one's rank, and the number of ranks."""

    def rank(name):
        with collective.CommunicatorContext(
            **tracker.arguments, dmlc_task_id=name, dmlc_timeout=60
        ):
            return collective.get_rank(), collective.allreduce(np.ones(1), collective.Op.SUM)[0]

    try:
        with ThreadPoolExecutor(len(names)) as pool:
            return list(pool.map(rank, names))
    finally:
        tracker.stop()


def test_ranks_are_sorted_by_task_id_as_text_and_each_thread_has_its_own_collective():
    assert meet(Tracker(3, "127.0.0.1", None), ["9", "10", "2"]) == [(2, 3), (0, 3), (1, 3)]


def test_the_tracker_accepts_on_a_socket_that_dup2_put_in_place_of_its_own():
    with listen("127.0.0.1", 0) as listener:
        tracker = Tracker(2, "127.0.0.1", listener)
        assert tracker.arguments["dmlc_tracker_port"] == listener.getsockname()[1]
    assert meet(tracker, ["a", "b"]) == [(0, 2), (1, 2)]
