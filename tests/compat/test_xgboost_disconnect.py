"""What compat/xgboost_disconnect.py assumes of XGBoost's collective."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from xgboost import collective
from xgboost.core import XGBoostError

from orchestrator.compat.sockets import native_sockets
from orchestrator.compat.xgboost_dask import first_error
from orchestrator.compat.xgboost_errors import is_from_collective
from orchestrator.compat.xgboost_tracker import Tracker

pytestmark = [pytest.mark.contract, pytest.mark.skipif(sys.platform != "linux", reason="Linux")]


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
