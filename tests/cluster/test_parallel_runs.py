import threading
from concurrent.futures import Future
from unittest.mock import patch

import pytest

from orchestrator.cluster.connect import connect
from orchestrator.cluster.parallel_runs import run_in_parallel
from orchestrator.cluster.placement import Placement


class Stop(Exception):
    pass


def test_no_item_begins_after_an_earlier_one_was_cancelled(client):
    """A fold waits for the earlier folds of its trial, and would wait for ever."""
    cancelled, went_on = threading.Event(), threading.Event()
    begun = []

    def work(lane, item):
        begun.append(item)
        if item == 0:
            lane.notify("stop")
            cancelled.wait()
        else:
            went_on.set()

    def stop(event):
        raise Stop

    def cancel_and_let_the_lane_go_on(future, cancel=Future.cancel):
        done = cancel(future)
        if threading.current_thread() is caller:
            cancelled.set()
            went_on.wait()
        return done

    caller = threading.current_thread()
    with connect(Placement(client=client), lambda event: None) as cluster:
        cluster.listener = stop
        with patch.object(Future, "cancel", cancel_and_let_the_lane_go_on), pytest.raises(Stop):
            run_in_parallel(cluster, 1, work, range(4))
    assert begun in ([0, 1], [0, 1, 2])
