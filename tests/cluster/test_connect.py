"""Training from inside another program's worker: a Dask task, or a daemonic process."""

import asyncio
import multiprocessing
import sys

import joblib
import numpy as np
import psutil
import pytest
from distributed.utils import offload
from sklearn.model_selection import GridSearchCV

import orchestrator
from benchmarks.faults.drivers import until
from orchestrator.compat.multiprocess import spawning
from tests import generated
from tests.clusters import local_cluster

OPTIONS = {"features": ["x"], "rounds": 2, "threads": 1, "progress": False}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has our fork server")
may_fork = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.mark.thorough
def test_grid_search_under_joblibs_dask_backend(client, tmp_path):
    """Every thread of the cluster starts a fit, and each fit needs the cluster for its work."""
    rows = np.random.default_rng(0).normal(size=(300, 2))

    def scores(store, on=None, **options):
        model = orchestrator.Regressor(n_estimators=2, store=str(tmp_path / store))
        model.client = on
        search = GridSearchCV(model, {"max_depth": [1, 3]}, cv=2, error_score="raise", **options)
        return search.fit(rows, rows[:, 0]).cv_results_["mean_test_score"].tolist()

    with local_cluster(2) as own:
        with own.as_current(), joblib.parallel_config(backend="dask", client=own):
            found = scores("parallel", n_jobs=-1)
        assert not any(own.run(lambda: psutil.Process().children()).values())
    assert found == scores("in turn", client, refit=False)


def _train(store):
    run = orchestrator.train(generated.table(300), "value", store=store, workers=2, **OPTIONS)
    started = [child.pid for child in psutil.Process().children(recursive=True)]
    return run.manifest.result.model.digest, multiprocessing.current_process().daemon, started


@pytest.mark.thorough
@on_linux
@may_fork
@pytest.mark.parametrize("method", ["forkserver", "fork"])
def test_a_daemonic_process_trains_on_a_cluster_of_its_own(train, tmp_path, method):
    """With `fork`, it inherits the state of a process that has trained, but none of its threads."""
    here = train(generated.table(300), "value", **OPTIONS)
    with spawning(fork=True):
        pool = multiprocessing.get_context(method).Pool(1)
    with pool:
        digest, is_daemonic, started = pool.apply_async(_train, [tmp_path / "theirs"]).get(90)
    assert (digest, is_daemonic) == (here.manifest.result.model.digest, True)

    def are_gone():
        alive = psutil.process_iter(["status"])
        return not [p for p in alive if p.pid in started and p.info["status"] != "zombie"]

    until(are_gone, "its helpers to end with it")


@on_linux
@may_fork
@pytest.mark.contract
def test_a_forked_process_can_train_through_its_parents_client(client, store, train):
    """The parent has threads of Dask's and of OpenMP's, for which the child would wait."""
    client.sync(offload, int)
    train(generated.table(200), "value", **OPTIONS)

    def in_child():
        asyncio.run(offload(int))
        train(generated.table(300), "value", **OPTIONS)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(90)
    child.kill()
    assert child.exitcode == 0
    assert len(orchestrator.list_runs(store=store)) == 2
