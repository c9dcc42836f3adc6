"""Several runs at once, on one store and one cluster."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import orchestrator
from benchmarks.faults.traps import Trap
from tests.recovery.harm import bare_cluster, train, wait_until_idle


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
