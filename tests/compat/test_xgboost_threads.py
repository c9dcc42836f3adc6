import os
import sys
import threading

import numpy as np
import pytest
import xgboost

from orchestrator.compat import xgboost_threads
from orchestrator.compat.xgboost_threads import XGBoostThreads


@pytest.fixture(params=["OpenMP", "a pool"])
def threads(request, monkeypatch):
    if request.param == "a pool":
        monkeypatch.setattr(xgboost_threads, "_in_parallel", None)
    with XGBoostThreads(3) as pool:
        yield pool


def test_each_task_is_done_once_and_the_results_are_in_order(threads):
    done = []

    def work(base, power):
        done.append(base)
        return base**power

    assert list(threads.map(work, range(500), [2] * 501)) == [at**2 for at in range(500)]
    assert sorted(done) == list(range(500))
    assert list(threads.map(work, [], [])) == []


@pytest.mark.parametrize("kind", [ValueError, SystemExit])
def test_the_first_tasks_error_is_raised(threads, kind):
    def work(at):
        if at >= 7:
            raise kind(at)

    with pytest.raises(kind, match=r"^7$"):
        list(threads.map(work, range(50)))


@pytest.mark.skipif(sys.platform != "linux", reason="it lists the threads in /proc")
def test_the_work_is_done_at_once_on_the_threads_that_xgboost_has_started():
    together = threading.Barrier(2, timeout=60)

    def meet(_):
        together.wait()
        return str(threading.get_native_id())

    def ids():
        with xgboost.config_context(nthread=2):
            before = set(os.listdir("/proc/self/task"))
            matrix = xgboost.DMatrix(np.eye(1000, 5), np.arange(1000), nthread=2)
            xgboost.train({"nthread": 2}, matrix, 1)
            found.append(set(os.listdir("/proc/self/task")) - before)
            found.append(set(XGBoostThreads(2).map(meet, range(2))))

    found = []
    caller = threading.Thread(target=ids)  # OpenMP has no threads for a new one yet
    caller.start()
    caller.join()
    started, used = found
    assert len(used & started) == 1
    assert used - started == {str(caller.native_id)}
