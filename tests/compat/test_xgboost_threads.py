"""What compat/xgboost_threads.py assumes of XGBoost's OpenMP."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xgboost

from orchestrator.compat import xgboost_threads as module
from orchestrator.compat.xgboost_threads import xgboost_threads

pytestmark = pytest.mark.contract


def thread_ids():
    return set(map(int, os.listdir("/proc/self/task")))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.skipif(os.cpu_count() < 2, reason="XGBoost uses no more threads than cores")
def test_the_calls_run_side_by_side_on_the_threads_that_xgboost_has_started():
    both = threading.Barrier(2, timeout=60)

    def meet(_):
        both.wait()
        return threading.get_native_id()

    def rank():
        before, rows = thread_ids(), np.random.default_rng(0).random((5_000, 4))
        with xgboost.config_context(nthread=2):
            xgboost.train({"nthread": 2}, xgboost.DMatrix(rows, rows[:, 0], nthread=2), 2)
        started = thread_ids() - before
        with xgboost_threads(2) as team:
            (other,) = set(team.map(meet, range(2))) - {threading.get_native_id()}
        assert other in started

    with ThreadPoolExecutor(1) as own:  # each thread has a team of its own
        own.submit(rank).result()


@pytest.fixture(params=["OpenMP", "no OpenMP"])
def team(request, monkeypatch):
    if request.param == "no OpenMP":
        monkeypatch.setattr(module, "_parallel", lambda: None)
    with xgboost_threads(3) as team:
        yield team


def test_each_call_is_made_once_and_the_results_are_in_order(team):
    made = []
    found = team.map(lambda a, b: made.append(a) or a * b, range(5_000), range(5_000))
    assert list(found) == [at * at for at in range(5_000)]
    assert sorted(made) == list(range(5_000))
    assert list(team.map(abs, [])) == []


def test_the_error_of_the_first_call_that_fails_is_raised(team):
    with pytest.raises(KeyError, match=r"^2$"):
        list(team.map({0: "a", 1: "b"}.__getitem__, range(100)))
