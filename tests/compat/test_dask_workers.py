"""What compat/dask_workers.py assumes of Dask's workers and nannies."""

import inspect
import time

import psutil
import pytest
from distributed import Event, Nanny, get_worker
from distributed.nanny import WorkerProcess

from benchmarks.faults.drivers import until
from orchestrator.compat import dask_workers
from tests.clusters import local_cluster

pytestmark = pytest.mark.contract


def _watch_for_cancellation(started, noticed):
    worker = get_worker()
    key = worker.get_current_task()
    if not dask_workers.is_cancelled(worker, key):
        started.set()
    for _ in range(3000):
        if dask_workers.is_cancelled(worker, key):
            return noticed.set()
        time.sleep(0.01)
    return None


def test_a_workers_state_shows_that_a_running_task_was_cancelled(client):
    started, noticed = (Event(f"contract-{name}", client) for name in ("started", "noticed"))
    future = client.submit(_watch_for_cancellation, started, noticed, pure=False)
    assert started.wait(30)
    assert not noticed.is_set()
    future.cancel()
    assert noticed.wait(30)


def test_a_nanny_that_closes_gracefully_starts_no_other_worker():
    with local_cluster(1) as client:
        (nanny,) = client.cluster.workers.values()
        process = psutil.Process(nanny.pid)
        process.suspend()
        client.cluster.sync(dask_workers.kill_workers, client.cluster)
        assert (nanny.status.name, nanny.pid) == ("closed", None)
        until(lambda: not process.is_running(), "the worker to end")


def test_a_nanny_starts_each_worker_through_instantiate():
    assert inspect.iscoroutinefunction(Nanny.instantiate)
    for caller in (Nanny.start_unsafe, Nanny._on_worker_exit):
        assert "self.instantiate()" in inspect.getsource(caller)


def test_a_nanny_polls_its_starting_worker_at_the_interval_that_we_shorten():
    assert "sleep(self._init_msg_interval)" in inspect.getsource(WorkerProcess)


def _task_id():
    from xgboost.dask import CommunicatorContext

    return CommunicatorContext().args["DMLC_TASK_ID"]


def test_xgboost_names_a_rank_by_its_workers_name_and_address(client):
    address, facts = next(iter(client.scheduler_info()["workers"].items()))
    named = client.submit(_task_id, workers=[address], pure=False).result()
    assert named == dask_workers.rank_order(facts["name"], address)


def test_dasks_memory_limit_is_at_most_the_machines():
    assert 2**28 < dask_workers.machine_memory() <= psutil.virtual_memory().total
