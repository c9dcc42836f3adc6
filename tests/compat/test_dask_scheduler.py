"""What compat/dask_scheduler.py assumes of the scheduler's tasks and workers."""

import operator

import dask
import psutil
import pytest
from distributed import Client, Event, LocalCluster

from benchmarks.faults.drivers import until
from orchestrator.compat.dask_scheduler import evict, serving_others, waited_on
from tests.clusters import local_cluster

pytestmark = pytest.mark.contract


@pytest.fixture
def client():
    """Five workers with no tasks, in this process."""
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=5, scheduler_kwargs={"dashboard": False}, **options) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        yield own


@pytest.fixture
def other(client):
    with Client(client.cluster, set_as_default=False) as second:
        yield second


def _hold(started, released, *inputs):
    started.set()
    return released.wait(60)


@pytest.fixture
def gate(client, request):
    """Two events for `_hold`."""
    events = [Event(f"{request.node.name}-{name}", client) for name in ("started", "released")]
    yield events
    events[1].set()


def test_a_wait_depends_on_who_runs_or_holds_what_is_still_needed(client, other, gate):
    past, holder, runner, later, _ = client.nthreads()
    earlier = client.submit(abs, -1, workers=[past], pure=False)
    held = client.submit(abs, earlier, workers=[holder])
    held.result()
    running = client.submit(_hold, *gate, workers=[runner])
    last = client.submit(operator.add, held, running, workers=[later])
    until(lambda: last.key in client.cluster.scheduler.tasks, "the last task")
    assert set(client.run_on_scheduler(waited_on, [last.key], None)) == {holder, runner}
    assert set(client.run_on_scheduler(waited_on, [], client.id)) == {past, holder, runner}
    assert client.run_on_scheduler(waited_on, ["forgotten"], other.id) == []


def test_a_worker_serves_whoever_wants_its_tasks_or_what_follows_from_them(client, other, gate):
    ours, users, theirs, beneath, _ = workers = list(client.nthreads())
    (own,) = client.scatter(["the run's"], workers=[ours])
    held = client.scatter(["the user's"], [users]), other.scatter(["another program's"], [theirs])
    step = dask.delayed(_hold)(*gate)
    graph = other.compute(dask.delayed(str)(step), workers=[beneath], optimize_graph=False)
    assert gate[0].wait(60)

    def serving(keys, attempt):
        return client.run_on_scheduler(serving_others, [*workers, "gone"], client.id, keys, attempt)

    assert serving({own.key}, None) == [users, theirs, beneath]
    assert serving({own.key}, other.id) == [users]
    assert serving({held[1][0].key, graph.key}, None) == [ours, users, theirs, beneath]


def test_a_nanny_replaces_the_worker_that_the_scheduler_has_it_kill():
    with local_cluster(1) as client:
        (first,) = client.nthreads()
        (nanny,) = client.cluster.workers.values()
        process = psutil.Process(nanny.pid)
        process.suspend()
        client.run_on_scheduler(evict, [first])
        until(lambda: set(client.nthreads()) - {first}, "a new worker")
        assert first not in client.nthreads()
        assert not process.is_running()
