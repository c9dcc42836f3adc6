import importlib.util
import ipaddress
import os
import subprocess
import sys

import joblib
import psutil
import pytest
from dask.system import CPU_COUNT

import orchestrator
from orchestrator import ClusterError
from tests.generated import table


def test_a_local_cluster_listens_on_loopback_only(client):
    workers = client.run(os.getpid).values()
    listening = [
        connection.laddr.ip
        for process in (psutil.Process(), *map(psutil.Process, workers))
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert len(listening) > 10
    assert all(ipaddress.ip_address(address).is_loopback for address in listening)


def test_by_default_one_local_worker_has_all_cores(store):
    run = orchestrator.train(
        table(200), "value", features=["x"], rounds=1, store=store, progress=False
    )
    (rank,) = run.manifest.provenance.ranks
    assert (rank.threads, rank.worker.startswith("tls://127.0.0.1:")) == (CPU_COUNT, True)


@pytest.mark.thorough
def test_a_script_that_leaves_its_cluster_running_ends_quietly():
    script = (
        "import os, orchestrator; print(*orchestrator.start_cluster(1).run(os.getpid).values())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not psutil.pid_exists(int(done.stdout))


def test_cuda_never_falls_back_to_the_cpu(store):
    if importlib.util.find_spec("dask_cuda"):
        pytest.skip("the gpu extra is installed")
    with pytest.raises(ClusterError, match="gpu extra"):
        orchestrator.train(
            table(200), "value", params={"tree_method": "gpu_hist"}, store=store, progress=False
        )


@pytest.mark.thorough
def test_the_workers_of_joblib_start_clusters_of_their_own_and_share_the_cores(store):
    script = f"""
import numpy as np, orchestrator
from sklearn.model_selection import cross_validate
X = np.random.default_rng(0).random((300, 2))
model = orchestrator.Classifier(n_estimators=2, store={str(store)!r})
done = cross_validate(model, X, X[:, 0] > 0.5, cv=2, n_jobs=2, return_estimator=True)
print(done["test_score"].min(), done["estimator"][0].run_.manifest.provenance.ranks[0].threads)
"""
    plain = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    printed = subprocess.check_output([sys.executable, "-c", script], timeout=240, env=plain)
    score, threads = map(float, printed.split())
    assert score > 0.9
    assert threads == max(joblib.cpu_count() // 2, 1)
