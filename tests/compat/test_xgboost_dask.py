"""What compat/xgboost_dask.py assumes of `xgboost.dask`, seen through a client that takes notes."""

import dask.array
import dask.config
import numpy as np
import pytest
import xgboost.dask
from distributed import Client

from orchestrator.compat.xgboost_dask import one_part_each

pytestmark = pytest.mark.contract


class Spy(Client):
    def __init__(self, address):
        super().__init__(address, set_as_default=False)
        self.on_scheduler, self.submitted, self.locks = [], [], []
        for name in ("multi_lock_acquire", "multi_lock_release"):
            setattr(self.scheduler, name, self._noting(name))

    def _noting(self, name):
        async def granted(**request):
            self.locks.append(name)
            return True

        return granted

    def run_on_scheduler(self, function, *arguments, **options):
        self.on_scheduler.append(function.__name__)
        return super().run_on_scheduler(function, *arguments, **options)

    def submit(self, function, *arguments, **options):
        self.submitted.append(options)
        return super().submit(function, *arguments, **options)


class RowsOfRanks(xgboost.callback.TrainingCallback):
    def after_training(self, model):
        model.set_attr(ranks=str(xgboost.collective.get_world_size()))
        return model


@pytest.fixture(scope="module")
def stock_run(client):
    """Stock training on two parts that lay on one worker, and were then assigned to two."""
    addresses = sorted(client.nthreads())[:2]
    with Spy(client.scheduler.address) as spy, spy.as_current():

        def part(rows):
            arrays = spy.scatter([np.ones((rows, 1)), np.ones(rows)], addresses[:1], hash=False)
            features = dask.array.from_delayed(arrays[0], (rows, 1), float)
            labels = dask.array.from_delayed(arrays[1], (rows,), float)
            return xgboost.dask.DaskDMatrix(spy, features, labels)

        matrix = one_part_each([part(3), part(4)], addresses)
        spy.submitted.clear()
        trained = xgboost.dask.train(spy, {}, matrix, 1, callbacks=[RowsOfRanks()])
    return spy, addresses, trained["booster"]


def test_the_tracker_is_started_by_a_function_called_start_tracker(stock_run):
    assert stock_run[0].on_scheduler == ["_start_tracker"]


def test_the_lock_on_the_workers_goes_through_two_calls_to_the_scheduler(stock_run):
    assert stock_run[0].locks == ["multi_lock_acquire", "multi_lock_release"]


def test_a_rank_is_submitted_to_one_worker_with_allow_other_workers(stock_run):
    spy, addresses, _ = stock_run
    ranks = [options["workers"] for options in spy.submitted if options.get("allow_other_workers")]
    assert sorted(ranks) == [[address] for address in addresses]


def test_worker_map_decides_which_workers_train(stock_run):
    assert stock_run[2].attr("ranks") == "2"


def test_as_current_sets_the_scheduler_for_the_whole_process(client):
    with dask.config.set(scheduler=None), Client.as_current(client):
        assert dask.config.get("scheduler") == "dask.distributed"
