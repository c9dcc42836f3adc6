"""Several runs at once, on one store and one cluster."""

from concurrent.futures import ThreadPoolExecutor

import dask.array
import pytest
import xgboost.dask

import orchestrator
from benchmarks.faults.drivers import until
from benchmarks.faults.traps import Trap
from tests.recovery.harm import bare_cluster, train, wait_until_idle, when_held


@pytest.mark.thorough
def test_runs_at_once_neither_deadlock_nor_corrupt(bench, tmp_path):
    runs = [("portable", 3), ("portable", 3), ("pinned", 3), ("portable", 2)]
    places = [tmp_path / str(number) for number in range(len(runs))]
    (tmp_path / "store").mkdir()
    for place in places:
        place.mkdir()
        (place / "store").symlink_to(tmp_path / "store")
    with ThreadPoolExecutor(len(runs)) as pool, bare_cluster(3) as (client, _):
        started = [
            pool.submit(train, bench, engine, place, client=client, workers=workers)
            for (engine, workers), place in zip(runs, places, strict=True)
        ]
        done = [run.result(timeout=120) for run in started]
        wait_until_idle(client)
    assert sum(not run.cached for run in done) > 2  # so one run was computed twice at once
    for (engine, _), place in zip(runs, places, strict=True):
        bench.compare(engine, place / "out")
    assert len(orchestrator.list_runs(store=tmp_path / "store")) == 2
    assert orchestrator.gc(store=tmp_path / "store").removed == []


@pytest.mark.slow
def test_two_commands_share_a_store_and_an_output(bench):
    place = bench.place()
    with bench.start("pinned", place, trap=Trap("checkpoint", 1)) as first:
        first.held()
        assert bench.complete("pinned", place).summary["resumed_from"] == 3
        first.release()
        assert first.finish().code == 0
    bench.compare("pinned", place / "out")


@pytest.mark.slow
def test_the_users_own_training_keeps_its_lock_when_a_run_ends(bench, journal, tmp_path):
    class Waiting(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_):
            journal.raise_flag("theirs runs")
            until(lambda: journal.has_flag("ours ended"), "our run")

    def theirs():
        with client.as_current():
            return xgboost.dask.train(client, {}, matrix, 1, callbacks=[Waiting()])

    def start_theirs(_):
        started = pool.submit(theirs)
        until(lambda: journal.has_flag("theirs runs") or started.done(), "their training")
        return started

    with ThreadPoolExecutor(1) as pool, bare_cluster(1) as (client, _):
        with client.as_current():
            matrix = xgboost.dask.DaskDMatrix(client, dask.array.ones((9, 1)), dask.array.ones(9))
        with when_held(client, journal, Trap("boost"), start_theirs) as started:
            train(bench, "portable", tmp_path, client=client, workers=1)
        journal.raise_flag("ours ended")
        assert started.result().result(timeout=30)["booster"].num_boosted_rounds() == 1
