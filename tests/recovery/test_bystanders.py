"""Silent workers on a cluster that others use too. A stopped process stands for a busy one."""

import os
import time
from contextlib import contextmanager

import dask
import psutil
import pytest

import orchestrator
from benchmarks.faults.drivers import freeze, until
from benchmarks.faults.traps import Trap
from orchestrator import ClusterError, RoundDone
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from tests.clusters import local_cluster, notices
from tests.generated import table
from tests.recovery.harm import slow, train, wait_until_idle, when_held

pytestmark = pytest.mark.thorough

TIMEOUT = 3


@contextmanager
def left_alone(client, name, *, with_data=True):
    """Yield the process of a worker, which must be there afterwards with what it holds."""
    nanny = client.cluster.workers[name]
    address, process = nanny.worker_address, psutil.Process(nanny.pid)
    held = client.scatter(["theirs"], workers=[address]) if with_data else []
    yield process
    process.resume()
    assert client.run(os.getpid, workers=[address]) == {address: process.pid}
    assert client.gather(held) == ["theirs"] * len(held)
    client.cancel(held)
    wait_until_idle(client)


def small_run(client, store, progress, **options):
    options = {"features": ["x"], "rounds": 2, "worker_timeout": TIMEOUT} | options
    return orchestrator.train(
        table(300), "value", client=client, store=store, progress=progress, **options
    )


class Outlasted(Exception):
    pass


def test_a_run_takes_no_notice_of_a_worker_that_it_does_not_train_on(store, events):
    stopped = []

    def listen(event):
        events.append(event)
        if isinstance(event, RoundDone) and not stopped:
            idle.suspend()
            stopped.append(time.monotonic())
        if stopped and time.monotonic() > stopped[0] + 2 * TIMEOUT:
            raise Outlasted

    with local_cluster(2) as client, left_alone(client, 1) as idle, pytest.raises(Outlasted):
        small_run(client, store, listen, workers=1, rounds=10**6)
    assert notices(events) == []


@pytest.mark.parametrize("guarantee", ["portable", slow("pinned")])
def test_a_worker_that_is_silent_from_the_start_is_passed_over(store, guarantee):
    with local_cluster(3) as client, left_alone(client, 0, with_data=False) as first:
        first.suspend()
        run = small_run(client, store, False, workers=2, guarantee=guarantee)
        others = [client.cluster.workers[name].worker_address for name in (1, 2)]
    assert [rank.worker for rank in run.manifest.provenance.ranks] == others


def _submitted(cluster):
    return [cluster.submit(abs, -number) for number in range(8)]


def _computed(cluster):
    return cluster.compute([dask.delayed(abs, pure=True)(-number) for number in range(8)])


def _scattered(cluster):
    return [cluster.submit(abs, cluster.scatter(-number)) for number in range(8)]


@pytest.mark.parametrize("start", [_submitted, slow(_computed), slow(_scattered)])
def test_tasks_that_went_to_a_silent_worker_are_run_elsewhere(events, start):
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        local_cluster(2) as client,
        left_alone(client, 0, with_data=False) as busy,
        connect(Placement(client=client, worker_timeout=TIMEOUT), events.append) as cluster,
    ):
        address = cluster.workers()[0].address
        busy.suspend()
        assert cluster.retrying(lambda: cluster.gather(start(cluster))) == list(range(8))
    assert notices(events) == [f"Trying again, because worker {address} was silent for 3 s."]


def test_a_rank_is_given_up_but_not_the_data_beside_it(bench, journal, tmp_path, events):
    with (
        local_cluster(3) as client,
        left_alone(client, 1),
        when_held(client, journal, Trap("boost", 7, "1"), freeze),
    ):
        run = train(bench, "portable", tmp_path, events, client=client, worker_timeout=TIMEOUT)
    assert [restart.from_round for restart in run.manifest.provenance.restarts] == [6]
    assert sum("so it is kept" in text for text in notices(events)) == 1
    bench.compare("portable", tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_a_frozen_rank_with_nothing_beside_it_is_replaced(bench, journal, tmp_path, engine):
    with local_cluster(3) as client, when_held(client, journal, Trap("boost", 7, "1"), freeze):
        process = psutil.Process(client.cluster.workers[1].pid)
        train(bench, engine, tmp_path, client=client, worker_timeout=2 * TIMEOUT)
        until(lambda: not process.is_running(), "the frozen worker's end")
    bench.compare(engine, tmp_path / "out")


@pytest.mark.slow
def test_a_silent_worker_that_the_run_needs_is_replaced_only_if_nobody_loses_by_it(store):
    with local_cluster(1) as client:
        with left_alone(client, 0) as only:
            only.suspend()
            with pytest.raises(ClusterError, match=r"still has 0.*has other work.*worker_timeout="):
                small_run(client, store, False)
        only.suspend()
        small_run(client, store, False)
        assert not only.is_running()
