"""Folds that share a worker's threads give what they give one at a time."""

import os
import threading
from contextlib import contextmanager
from itertools import product

import numpy as np
import pytest
from dask.system import CPU_COUNT

import orchestrator
from benchmarks.faults.drivers import until
from benchmarks.faults.traps import before_each_round
from orchestrator.cluster.parallel_runs import Sharing
from orchestrator.engines.portable import rank
from orchestrator.tuning import waves as planning
from orchestrator.tuning.waves import Wave, waves
from tests import own_code
from tests.clusters import local_cluster, locks, model_bytes
from tests.generated import FEATURES, SAMPLED, table

ON_ALL = Wave(1)
SMALL = {"features": FEATURES, "rounds": 2, "folds": 2, "predictions": False}


@pytest.mark.parametrize(
    ("folds", "workers", "threads", "most", "wanted"),
    [
        (5, 1, 1, 1, [ON_ALL] * 5),
        (5, 4, 1, 1, [Wave(4, 4), ON_ALL]),
        (7, 4, 1, 1, [Wave(7, 4)]),
        (5, 1, 2, 2, [Wave(4, 1, Sharing(2, 1)), ON_ALL]),
        (5, 1, 16, 4, [Wave(4, 1, Sharing(4, 4)), ON_ALL]),
        (3, 1, 16, 4, [Wave(3, 1, Sharing(3, 5))]),
        (3, 1, 4, 4, [Wave(2, 1, Sharing(2, 2)), ON_ALL]),
        (7, 2, 2, 2, [Wave(4, 2, Sharing(2, 1)), Wave(2, 2), ON_ALL]),
        (5, 1, 16, 1, [ON_ALL] * 5),
    ],
)
def test_folds_first_share_workers_then_have_one_then_all(folds, workers, threads, most, wanted):
    assert waves(folds, workers, threads, most) == wanted


def test_each_fold_is_in_one_wave_and_no_worker_is_overbooked():
    for folds, workers, threads, most in product(range(2, 14), range(1, 6), range(1, 10), range(5)):
        found = waves(folds, workers, threads, most)
        assert sum(wave.folds for wave in found) == folds
        for sharing in filter(None, (wave.sharing for wave in found)):
            assert 2 <= sharing.runs <= most
            assert sharing.runs <= sharing.runs * sharing.threads <= threads


@pytest.fixture(scope="module")
def wide():
    """One worker with two threads."""
    if CPU_COUNT < 2:
        pytest.skip("a worker uses no more threads than it has cores")
    with local_cluster(1, threads=2) as client:
        yield client


def _meet(on):
    """Make each rank of one thread wait for another, so that it fails unless they run in pairs."""
    if not on:
        rank.PortableRank = rank.PortableRank.__base__
        return
    barrier = threading.Barrier(2, timeout=60)

    class Meeting(rank.PortableRank):
        def _grow(self, *arguments):
            if self._comm.threads == 1:
                barrier.wait()
            return super()._grow(*arguments)

    rank.PortableRank = Meeting


@contextmanager
def in_lockstep(client):
    client.run(_meet, True)
    try:
        yield
    finally:
        client.run(_meet, False)


def threads_of(folded):
    return [[rank.threads for rank in run.manifest.provenance.ranks] for run in folded.folds]


@pytest.mark.exactness
@pytest.mark.thorough
def test_folds_that_share_a_worker_are_those_of_three_workers(wide, client, replay, tmp_path):
    rows = table(30_000)
    common = {"features": FEATURES, "rounds": 6, "folds": 5, "params": SAMPLED, "progress": False}
    with in_lockstep(wide):
        shared = orchestrator.cv(rows, "yes", **common, client=wide, store=tmp_path / "shared")
    apart = orchestrator.cv(rows, "yes", **common, client=client, workers=3, store=tmp_path / "3")
    assert threads_of(shared) == [[1], [1], [1], [1], [2]]
    for ours, theirs in zip(shared.folds, apart.folds, strict=True):
        assert ours.manifest.result == theirs.manifest.result
        assert model_bytes(ours, tmp_path / "ours") == model_bytes(theirs, tmp_path / "theirs")
    assert shared.predictions.equals(apart.predictions)
    assert replay(shared.folds[1], workers=3).identical
    until(lambda: not locks(wide), "all locks to be released")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "threads"),
    [
        ({}, 1),
        ({"tracker_port": 29_731}, 1),  # nothing listens on it: a lone rank has no tracker
        ({"guarantee": "pinned"}, 2),
        ({"objective": own_code.lopsided}, 2),
    ],
    ids=["plain", "tracker port", "pinned", "own code"],
)
def test_only_portable_folds_with_no_code_of_the_users_share(options, threads, wide, store):
    folded = orchestrator.cv(table(600), "value", **SMALL, **options, client=wide, store=store)
    assert threads_of(folded) == [[threads]] * 2


@pytest.mark.thorough
@pytest.mark.parametrize(("depth", "threads"), [(6, 1), (11, 2)])
def test_folds_share_only_memory_that_their_fullest_trees_leave(
    depth, threads, wide, store, monkeypatch
):
    monkeypatch.setattr(planning, "rooms", lambda cluster, workers: [2.3e9])
    rows, options = np.random.default_rng(0).random((4_000, 100)), SMALL | {"features": None}
    folded = orchestrator.cv(
        rows, rows[:, 0], **options, params={"max_depth": depth}, client=wide, store=store
    )
    assert threads_of(folded) == [[threads]] * 2


@pytest.mark.thorough
def test_a_worker_that_runs_one_task_at_a_time_gives_it_all_the_threads(wide, client, store):
    where = {"client": client, "workers": 1, "threads": 2, "store": store}
    assert threads_of(orchestrator.cv(table(600), "value", **SMALL, **where)) == [[2]] * 2


def _die_in_round_4(booster, matrix, round, **_):
    if round == 4:
        os._exit(1)


@pytest.mark.exactness
@pytest.mark.slow
def test_the_folds_of_a_lost_worker_go_on_one_at_a_time(wide, client, tmp_path):
    rows = table(42_000)
    common = {"features": FEATURES, "rounds": 8, "folds": 2, "params": SAMPLED, "progress": False}
    calm = orchestrator.cv(rows, "yes", **common, client=client, workers=3, store=tmp_path / "calm")
    wide.run(_meet, True)
    wide.run(before_each_round, _die_in_round_4)  # the worker that replaces it has neither
    harmed = orchestrator.cv(rows, "yes", **common, client=wide, store=tmp_path / "harmed")
    assert [len(run.manifest.provenance.restarts) for run in harmed.folds] == [1, 1]
    assert threads_of(harmed) == [[2], [2]]
    assert [run.manifest.result for run in harmed.folds] == [r.manifest.result for r in calm.folds]
    until(lambda: not locks(wide), "all locks to be released")
