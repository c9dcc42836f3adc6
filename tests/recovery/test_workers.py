"""Workers that die, freeze or dawdle, on a cluster where nothing replaces them."""

import os
import threading
import time

import dask.dataframe
import pytest

import orchestrator
from benchmarks.faults.drivers import freeze, kill, until
from benchmarks.faults.traps import Trap
from orchestrator import ClusterError, InputError, Notice, Progress
from orchestrator.cli import main
from orchestrator.cluster import cluster
from orchestrator.cluster.cluster import ATTEMPTS
from orchestrator.cluster.local import start
from orchestrator.engines import retries
from tests import generated
from tests.clusters import local_cluster, notices
from tests.recovery.harm import bare_cluster, slow, train, wait_until_idle, when_held

ROUND_7 = Trap("boost", 7, "1")


@pytest.mark.parametrize(
    ("harm", "trap", "restarts"),
    [
        (kill, ROUND_7, [6]),
        slow(kill, Trap("spill", 0, "1"), []),
        slow(kill, Trap("matrix", 0, "1"), [0]),
        slow(freeze, ROUND_7, [6]),
    ],
)
def test_a_portable_run_goes_on_with_the_survivors(bench, journal, tmp_path, harm, trap, restarts):
    with bare_cluster(3) as (client, _), when_held(client, journal, trap, harm):
        run = train(bench, "portable", tmp_path, client=client, worker_timeout=4)
        if harm is kill:
            wait_until_idle(client)
    assert len(run.manifest.provenance.ranks) == 2
    assert [restart.from_round for restart in run.manifest.provenance.restarts] == restarts
    bench.compare("portable", tmp_path / "out")


@pytest.mark.thorough
def test_a_pinned_run_waits_and_then_says_what_is_missing(bench, journal, tmp_path, events):
    with bare_cluster(3) as (client, add):
        with (
            when_held(client, journal, ROUND_7, kill),
            pytest.raises(ClusterError, match=r"needs 3 worker.*after 3 s.*has 2\. Start 1 more"),
        ):
            train(bench, "pinned", tmp_path, events, client=client, worker_timeout=3)
        assert "Waiting for 3 worker(s); the cluster has 2." in notices(events)
        wait_until_idle(client)
        add()
        run = train(bench, "pinned", tmp_path, client=client)
    assert run.manifest.provenance.resumed_from == 6
    bench.compare("pinned", tmp_path / "out")


@pytest.mark.slow
def test_ranks_stuck_on_a_frozen_peer_do_not_block_the_next_attempt(bench, journal, tmp_path):
    def replace(pid):
        freeze(pid)
        until(lambda: len(client.nthreads()) == 2, "the frozen worker's removal")
        add()

    with (
        bare_cluster(3) as (client, add),
        when_held(client, journal, Trap("matrix", 0, "1"), replace),
    ):
        train(bench, "pinned", tmp_path, client=client, worker_timeout=5)
    bench.compare("pinned", tmp_path / "out")


@pytest.mark.parametrize("engine", ["portable", slow("pinned")])
@pytest.mark.thorough
def test_a_slow_round_is_not_taken_for_a_frozen_worker(bench, journal, tmp_path, engine):
    with (
        bare_cluster(3) as (client, _),
        when_held(client, journal, ROUND_7, lambda _: time.sleep(5)),
    ):
        run = train(bench, engine, tmp_path, client=client, worker_timeout=3)
    assert run.manifest.provenance.restarts == []
    bench.compare(engine, tmp_path / "out")


@pytest.mark.thorough
def test_retries_are_bounded(store):
    frame, begun = generated.table(300), []

    def kill_the_worker(event):
        if isinstance(event, Progress) and event.stage == "Training":
            begun.append(event)
            kill(client.cluster.workers[0].pid)

    with local_cluster(1) as client, pytest.raises(ClusterError, match="Giving up after 5"):
        orchestrator.train(
            frame, "value", features=["x"], client=client, store=store, progress=kill_the_worker
        )
    assert len(begun) == ATTEMPTS


@pytest.mark.parametrize("guarantee", ["portable", "pinned"])
def test_what_xgboost_refuses_is_not_tried_again(client, store, events, monkeypatch, guarantee):
    def with_a_bad_setting(worker_group, job):
        recipe = job.inputs.recipe
        recipe.params["max_depth"] = -1  # past our own checks, which would refuse it first
        return engine(worker_group, job)

    engine = retries._run_engine
    monkeypatch.setattr(retries, "_run_engine", with_a_bad_setting)
    with pytest.raises(InputError, match=r"XGBoost refused.*max_depth"):
        orchestrator.train(
            generated.table(300),
            "value",
            features=["x"],
            guarantee=guarantee,
            client=client,
            workers=2,
            store=store,
            progress=events.append,
        )
    assert [event.stage for event in events if isinstance(event, Progress)].count("Training") == 1


def test_bad_data_is_not_tried_again(client, store, events):
    frame = generated.table(300).assign(value=[*[1.0] * 299, float("inf")])
    with pytest.raises(InputError, match="row 300"):
        orchestrator.train(
            frame, "value", features=["x"], client=client, store=store, progress=events.append
        )
    assert not [event for event in events if isinstance(event, Notice) and "again" in event.text]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_a_lost_scheduler_is_an_error_and_no_hang(bench, journal, engine):
    with bare_cluster(3) as (client, _):
        arguments = ("--scheduler", client.scheduler.address, "--worker-timeout", 5)
        with (
            when_held(client, journal, ROUND_7, lambda _: client.cluster.close()),
            bench.start(engine, bench.place(), *arguments) as driver,
        ):
            ending = driver.finish()
    assert ending.code == 3
    assert ending.summary["error"] == "The connection to the scheduler was lost."


def _impatient_main():
    start._START_SECONDS = 0
    main()


@pytest.mark.slow
@pytest.mark.parametrize("harm", [kill, freeze])
def test_a_local_worker_that_fails_as_it_starts_is_replaced(bench, harm):
    options = {"trap": Trap("start"), "main": _impatient_main}
    with bench.start("pinned", place := bench.place(), "--worker-timeout", 4, **options) as driver:
        harm(driver.held())
        ending = driver.finish()
    assert ending.code == 0, ending.stderr
    bench.compare("pinned", place / "out")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_a_frame_that_was_lost_with_its_worker_is_sent_again(bench, journal, tmp_path, kind):
    frame = generated.table()
    if kind == "dask":
        frame = dask.dataframe.from_pandas(frame, npartitions=3)
    with bare_cluster(3) as (client, _), when_held(client, journal, Trap("spill"), kill):
        train(bench, "portable", tmp_path, data=frame, client=client)
    bench.compare("portable", tmp_path / "out")


@pytest.mark.thorough
def test_a_worker_that_comes_back_at_its_address_counts_as_lost(
    bench, journal, tmp_path, monkeypatch
):
    def replace(pid):
        with looking:  # so that the driver never finds the address missing
            addresses = set(client.nthreads())
            (lost,) = (a for a, own in client.run(os.getpid).items() if own == pid)
            kill(pid)
            until(lambda: lost not in client.nthreads(), "the worker to go")
            add(int(lost.rpartition(":")[2]))
            until(lambda: set(client.nthreads()) == addresses, "the worker to come back")

    def worker_info(*arguments):
        with looking:
            return look(*arguments)

    looking, look = threading.Lock(), cluster.worker_info
    monkeypatch.setattr(cluster, "worker_info", worker_info)
    last_checkpoint = Trap("checkpoint", 3, "0")  # the other ranks have ended, and notice nothing
    with bare_cluster(3) as (client, add), when_held(client, journal, last_checkpoint, replace):
        run = train(bench, "portable", tmp_path, client=client)
    (restart,) = run.manifest.provenance.restarts
    assert restart.reason.endswith("was lost")
    bench.compare("portable", tmp_path / "out")
