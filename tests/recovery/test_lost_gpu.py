"""Ranks that wait for a lost peer inside XGBoost, where no socket can reach them, as in NCCL."""

import ctypes
import os
import threading
from itertools import count
from types import SimpleNamespace

import pytest
from distributed import WorkerPlugin, get_worker
from xgboost.core import _LIB

from benchmarks.faults import traps
from benchmarks.faults.drivers import is_gone, until
from orchestrator import ClusterError
from orchestrator.cluster import gpus
from orchestrator.cluster.collective import nccl
from tests.clusters import local_cluster, notices
from tests.pretended_gpus import pretend
from tests.recovery.harm import bare_cluster, train

pytestmark = pytest.mark.slow

_GPU = threading.Lock()
"""Stands for this process's GPU, which a stuck kernel keeps from all other work."""


class _OwnGpu(WorkerPlugin):
    """A worker that is restarted has one too."""

    def setup(self, worker):
        def in_turn():
            with _GPU:
                return try_gpu()

        pretend(worker)
        try_gpu, gpus.try_gpu = gpus.try_gpu, in_turn


def _hang_in_xgboost():
    """The next round never returns from C, the GPU does no other work, and an exit would hang."""
    _LIB.XGBoosterTrainOneIter = _LIB.XGBoosterUpdateOneIter = ctypes.CDLL(None).pause
    _GPU.acquire()
    threading.Thread(target=_GPU.acquire, daemon=False).start()


def _lose_worker_0(journal, ranks):
    def before_a_round(booster, rows, *_, **__):
        if rows.num_row() > 100:  # not the check of NCCL
            name = str(get_worker().name)
            journal.note("rank", name=name)
            until(lambda: len(journal.entries("rank")) >= ranks, "all ranks")
            if name == "0":
                os._exit(1)
            _hang_in_xgboost()

    traps.before_each_round(before_a_round)


@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_the_others_are_restarted_and_train_again(
    engine, bench, journal, tmp_path, events, monkeypatch
):
    monkeypatch.setattr(gpus, "is_mended", lambda version: True)  # the bench's rows have weights
    with local_cluster(3) as client:
        client.register_plugin(_OwnGpu())
        (theirs,) = client.scatter(["not ours"], workers=[client.cluster.workers[1].worker_address])
        client.run(_lose_worker_0, journal, 3)
        run = train(bench, engine, tmp_path, events, client=client, device="cuda")
        assert theirs.result() == "not ours"
        assert all(is_gone(entry["pid"]) for entry in journal.entries("rank"))
    undisturbed = bench.undisturbed(engine) / "model.ubj"
    assert (tmp_path / "out/model.ubj").read_bytes() == undisturbed.read_bytes()
    assert len(run.manifest.provenance.ranks) >= 2  # the lost one may not be back yet
    assert sum("restarted, to free its GPU" in text for text in notices(events)) == 2


def test_one_that_nothing_would_restart_is_named(bench, journal, tmp_path, events, monkeypatch):
    monkeypatch.setattr(gpus, "_ANSWER_SECONDS", 8)
    with bare_cluster(2) as (client, _):
        client.register_plugin(_OwnGpu())
        client.run(_lose_worker_0, journal, 2)
        options = {"client": client, "device": "cuda", "workers": 2, "worker_timeout": 8}
        with pytest.raises(ClusterError, match="GPU did not answer in 8 s") as caught:
            train(bench, "portable", tmp_path, events, **options)
        (survivor,) = client.nthreads()
        assert survivor in str(caught.value)


def test_gpus_that_never_meet_stop_the_run_and_are_freed(bench, journal, tmp_path, monkeypatch):
    def hang(*_, **__):
        _hang_in_xgboost()
        journal.note("stuck")

    def clock():
        """It stands still until both ranks are stuck, however long they take to start."""
        return next(hours) if len(journal.entries("stuck")) == 2 else 0

    hours = count(0, 3600)
    monkeypatch.setattr(nccl, "time", SimpleNamespace(monotonic=clock))
    with local_cluster(2) as client:
        client.register_plugin(_OwnGpu())
        client.run(traps.before_each_round, hang)
        pids = client.run(os.getpid).values()
        with pytest.raises(ClusterError, match="NCCL did not connect the 2 GPUs within 120 s"):
            train(bench, "portable", tmp_path, client=client, device="cuda", workers=2)
        until(lambda: all(map(is_gone, pids)), "both workers to be restarted")
        client.wait_for_workers(2, timeout=60)
