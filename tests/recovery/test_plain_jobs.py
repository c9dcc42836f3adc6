"""A plain `xgboost.dask` job and a run of ours take turns on the same workers."""

from concurrent.futures import ThreadPoolExecutor

import dask.array
import dask.config
import numpy as np
import pytest
import xgboost.dask
from distributed import Client, MultiLock

from benchmarks.faults.drivers import until
from orchestrator import Notice, Progress
from orchestrator.cluster.collective import reservations
from orchestrator.compat.dask_scheduler import runs_plain_job
from orchestrator.engines import retries
from orchestrator.events import RoundDone
from tests import generated
from tests.clusters import locks, notices
from tests.recovery.harm import slow

WAITING = "Waiting for an xgboost.dask job to finish with the workers."


class Held(xgboost.callback.TrainingCallback):
    def __init__(self, journal):
        self.journal = journal

    def before_iteration(self, model, epoch, evals_log):
        self.journal.raise_flag("training")
        until(lambda: self.journal.has_flag("released"), "the release")


def plain_job(client, journal):
    """Train with stock XGBoost on the first two workers, and return the number of rounds."""
    with Client(client.scheduler.address, set_as_default=False) as own, own.as_current():
        first = sorted(own.scheduler_info(-1)["workers"].items(), key=lambda w: w[1]["name"])[:2]

        def spread(block):
            parts = [own.scatter([block], [address], hash=False)[0] for address, _ in first]
            blocks = [dask.array.from_delayed(part, block.shape, float) for part in parts]
            return dask.array.concatenate(blocks)

        rows = xgboost.dask.DaskDMatrix(own, spread(np.eye(4)), spread(np.arange(4.0)))
        trained = xgboost.dask.train(own, {}, rows, 2, callbacks=[Held(journal)])
        return trained["booster"].num_boosted_rounds()


@pytest.fixture
def ours(train):
    frame = generated.table(300)
    with dask.config.set(scheduler=None):  # `as_current` in overlapping threads would leave it set
        yield lambda **options: train(
            frame, "value", features=["x"], rounds=2, workers=2, **options
        )


def is_training(event):
    return isinstance(event, Progress) and event.stage == "Training"


@pytest.mark.contract
def test_our_run_waits_for_a_plain_job_however_long_it_trains(client, journal, ours, monkeypatch):
    def once_theirs_trains(cluster, job):
        theirs.append(pool.submit(plain_job, client, journal))
        until(lambda: journal.has_flag("training"), "the plain job")
        return choose_workers(cluster, job)

    def release_later():
        request = reservations.reserve, "impatient", list(client.nthreads()), None, 0
        seen.extend({client.run_on_scheduler(*request) for _ in range(3)})
        seen.append(sum(client.run(lambda dask_worker: runs_plain_job(dask_worker)).values()))
        journal.raise_flag("released")

    def listen(event):
        if event == Notice(WAITING):
            pool.submit(release_later)
        elif is_training(event):
            seen.append(journal.has_flag("released"))

    theirs, seen, choose_workers = [], [], retries.choose_workers
    monkeypatch.setattr(retries, "choose_workers", once_theirs_trains)
    with ThreadPoolExecutor(2) as pool:
        try:
            ours(progress=listen)
        finally:
            journal.raise_flag("released")
    assert seen == ["an xgboost.dask job", 2, True]
    assert theirs[0].result() == 2


@pytest.mark.contract
@pytest.mark.parametrize("guarantee", ["portable", slow("pinned")])
def test_a_plain_job_waits_for_our_run(client, journal, ours, guarantee, tmp_path):
    def listen(event):
        if is_training(event):
            theirs.append(pool.submit(plain_job, client, journal))
            until(lambda: locks(client) == [0, 2], "the plain job to wait for both workers")
        elif isinstance(event, RoundDone):
            assert not journal.has_flag("training")

    theirs = []
    journal.raise_flag("released")
    with ThreadPoolExecutor(1) as pool:
        beside = ours(guarantee=guarantee, progress=listen)
    assert theirs[0].result() == 2
    alone = ours(guarantee=guarantee, store=tmp_path / "alone")
    assert beside.manifest.result == alone.manifest.result
    until(lambda: not locks(client), "all locks to be released")


@pytest.mark.slow
def test_the_lock_of_a_killed_plain_job_holds_our_run_up_only_for_a_while(client, ours, events):
    with Client(client.scheduler.address, set_as_default=False) as killed:
        assert MultiLock(list(client.nthreads()), killed).acquire()
    with MultiLock(["a user's own"], client):
        ours(worker_timeout=4)
        assert not MultiLock(["a user's own"], client).acquire(blocking=False)
    assert WAITING in notices(events)
    until(lambda: not locks(client), "all locks to be released")
