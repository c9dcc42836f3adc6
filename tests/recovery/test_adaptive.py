"""Clusters that start with no workers, and retire any that seems idle."""

import logging
import time
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster

from benchmarks.faults.drivers import until
from orchestrator import ClusterError, Progress
from orchestrator.cluster.demand import Demand
from orchestrator.compat.multiprocess import spawning
from tests.gateway import gateway
from tests.recovery.harm import slow, train


@contextmanager
def adaptive(maximum, **options):
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    options |= {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        spawning(fork=True),
        LocalCluster(silence_logs=logging.CRITICAL, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=maximum, interval="50ms", wait_count=1)
        yield client


class Dawdler:
    """A listener that leaves the workers idle before the training, and notes who is left then."""

    def __init__(self, client, seconds):
        self._client, self._seconds, self.workers = client, seconds, []

    def append(self, event):
        if isinstance(event, Progress) and event.stage == "Training":
            self.workers.append(set(self._client.nthreads()))
            time.sleep(self._seconds)
            self.workers.append(set(self._client.nthreads()))


def grows_holds_and_shrinks(bench, engine, place, client, ranks, idle_seconds, **options):
    assert not client.nthreads()
    dawdler = Dawdler(client, idle_seconds)
    run = train(bench, engine, place, dawdler, client=client, worker_timeout=120, **options)
    before, after = dawdler.workers
    assert before == after
    assert len(after) == len(run.manifest.provenance.ranks) == ranks
    assert run.manifest.provenance.restarts == []
    bench.compare(engine, place / "out")
    until(lambda: not client.nthreads(), "the workers to be retired")


@pytest.mark.parametrize(
    ("engine", "options"),
    [("portable", {"workers": 3}), slow("pinned", {"workers": None, "pinned": {"ranks": 3}})],
)
def test_it_grows_to_the_ranks_and_keeps_them_until_the_end(bench, tmp_path, engine, options):
    with adaptive(maximum=3) as client:
        grows_holds_and_shrinks(bench, engine, tmp_path, client, 3, 0.5, **options)


@pytest.mark.slow
def test_so_does_a_cluster_of_dask_gateway(bench, tmp_path):
    with gateway(tmp_path / "gateway") as server, server.new_cluster() as cluster:
        cluster.adapt(minimum=0, maximum=2)
        with cluster.get_client(set_as_default=False) as client:
            grows_holds_and_shrinks(bench, "portable", tmp_path, client, 2, 1, workers=2)


def test_a_cluster_that_may_not_grow_is_an_error_that_says_what_to_raise(bench, tmp_path):
    with adaptive(maximum=0) as client, pytest.raises(ClusterError, match="raise its maximum"):
        train(bench, "portable", tmp_path, client=client, worker_timeout=2)


@pytest.mark.contract
def test_only_the_workers_in_use_are_kept_and_only_while_their_client_lives():
    with adaptive(maximum=3, processes=False, protocol="tcp://") as client:
        everyone = Demand(client, None, 30)
        everyone.state(3, [])
        client.wait_for_workers(3, timeout=60)
        addresses = sorted(client.nthreads())
        with Client(client.scheduler.address, set_as_default=False) as driver:
            Demand(driver, 2, 30).state(1, addresses)
            # Notes from two clients can overtake each other.
            needs = client.cluster.scheduler.plugins["orchestrator-demand"].by_operation
            until(lambda: len(needs) == 2, "the scheduler to hear of the second operation")
            everyone.withdraw()
            until(lambda: len(client.nthreads()) < 3, "the spare worker to be retired")
            assert sorted(client.nthreads()) == addresses[:2]
            assert client.cluster.scheduler.workers_to_close(n=2) == []
        until(lambda: not client.nthreads(), "all workers to be retired")
