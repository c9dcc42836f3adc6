"""Folds and trials side by side on one GPU, for which a worker's CPU stands in."""

import threading
from contextlib import contextmanager
from functools import partial

import pytest

import orchestrator
from orchestrator.engines import memory
from orchestrator.tuning import cross_validation, waves
from tests.clusters import notices
from tests.engines.faults import injected
from tests.generated import table
from tests.pretended_gpus import as_gpus

pytestmark = pytest.mark.thorough

_three = threading.Barrier(3, timeout=240)
_lock = threading.Lock()
_failures = []


def meet(booster, boost, *arguments, **options):
    """No round is grown unless three runs are in this process at once."""
    _three.wait()
    boost(booster, *arguments, **options)


def run_out_of_memory_once(booster, boost, *arguments, **options):
    with _lock:
        _failures.append(1)
        if len(_failures) == 1:
            raise MemoryError
    boost(booster, *arguments, **options)


@pytest.fixture
def common(client, store, events):
    where = {"client": client, "workers": 1, "store": store, "progress": events.append}
    return {"label": "value", "features": ["x", "skewed"], "rounds": 2, **where}


@contextmanager
def on_gpus(client, fault):
    with as_gpus(client), injected(client, "boost", fault):
        yield


def digests(folded):
    return [run.digest for run in folded.folds]


def test_folds_share_it_and_have_the_cpus_models(client, common):
    with on_gpus(client, meet):
        shared = orchestrator.cv(table(600), folds=3, device="cuda", **common)
    assert digests(shared) == digests(orchestrator.cv(table(600), folds=3, **common))


def test_trials_share_it_and_each_lane_loads_its_rows_once(client, common, loads):
    space = {"max_depth": [1, 2, 3], "eta": [0.1, 0.2]}
    search = partial(
        orchestrator.search, table(600), space=space, sampler="grid", batch=3, validation=0.2
    )
    with on_gpus(client, meet):
        shared = search(device="cuda", **common)
    assert [sum(column) for column in zip(*loads(), strict=True)] == [3, 0]
    ours, cpus = (found.manifest.result.trials for found in (shared, search(**common)))
    assert [(t.model, t.value) for t in ours] == [(t.model, t.value) for t in cpus]


def test_a_fold_that_finds_it_full_trains_alone(client, common, events):
    with on_gpus(client, run_out_of_memory_once):
        shared = orchestrator.cv(table(600), folds=3, device="cuda", **common)
    assert sum("shared its GPU" in text for text in notices(events)) == 1
    assert digests(shared) == digests(orchestrator.cv(table(600), folds=3, **common))


@pytest.mark.parametrize(("room", "runs"), [(1e8, None), (4e8, None), (7e8, 2), (1e11, 3)])
def test_only_as_many_share_it_as_fit(room, runs, client, common, monkeypatch):
    class Planned(Exception):
        pass

    def plan(cluster, jobs):
        raise Planned(waves.waves_for(cluster, jobs))

    monkeypatch.setattr(memory, "gpu_rooms", lambda cluster, workers: [room])
    monkeypatch.setattr(cross_validation, "waves_for", plan)
    with as_gpus(client), pytest.raises(Planned) as caught:
        orchestrator.cv(table(600), folds=3, device="cuda", **common)
    assert {wave.sharing and wave.sharing.runs for wave in caught.value.args[0]} == {runs}
