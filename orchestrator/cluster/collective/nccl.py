"""Checking that several GPUs can train together. XGBoost would wait half an hour to say no."""

import time
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from distributed import Client, get_worker
from xgboost.core import XGBoostError

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.cluster.collective.worker_group import reserve_workers
from orchestrator.cluster.gpus import train_a_round
from orchestrator.compat import xgboost_errors
from orchestrator.compat.xgboost_dask import first_error
from orchestrator.errors import ClusterError

_MEETING_SECONDS = 120.0
_ADVICE = (
    "Set NCCL_DEBUG=INFO on the workers for the cause, which is often NCCL_SOCKET_IFNAME or a "
    "small /dev/shm. One GPU needs no NCCL connection: use --workers 1."
)
_have_met: WeakKeyDictionary[Client, list[set[tuple[str, str]]]] = WeakKeyDictionary()
"""The groups of workers that have passed, each worker by its address and its folder."""


def check_nccl(cluster: Cluster, workers: Sequence[Worker]) -> None:
    """Raise unless these workers can train a round together, on a few rows."""
    group = {(worker.address, worker.folder) for worker in workers}
    passed = _have_met.setdefault(cluster.client, [])
    if len(group) == 1 or any(group <= earlier for earlier in passed):
        return
    with reserve_workers(cluster, workers) as worker_group:
        ranks = worker_group.start(_meet, None, worker_group.start_tracker())
        deadline = time.monotonic() + _MEETING_SECONDS

        def give_up_if_late() -> None:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"Device cuda: NCCL did not connect the {len(workers)} GPUs within "
                    f"{_MEETING_SECONDS:g} s. {_ADVICE}"
                )

        worker_group.results(ranks, give_up_if_late)
    passed.append(group)


def _meet(_: None, comm: Communicator) -> None:
    try:
        with comm.connected():
            train_a_round()
    except XGBoostError as error:
        cause = first_error(error)
        if not xgboost_errors.is_from_nccl(cause):
            raise
        raise ClusterError(
            f"Device cuda: NCCL cannot connect the GPU of worker {get_worker().address}: "
            f"{xgboost_errors.gist(cause)}. {_ADVICE}"
        ) from None
