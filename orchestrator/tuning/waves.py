"""Choosing which folds train at the same time, and on what part of the cluster.

A fold gains less from a second thread than another fold would, and less still from a second rank.
So the folds first share workers, then have one each, and those that are left take all in turn.
A GPU idles between one run's kernels, so as many runs share it as fit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.parallel_runs import Sharing
from orchestrator.cluster.worker_checks import inspect_workers
from orchestrator.engines.job import Job
from orchestrator.engines.memory import estimate, rooms, runs_per_gpu

_MOST_ON_A_WORKER = 4
"""Between rounds a fold needs the worker's one Python interpreter, for which more would queue."""
_SHARED_ROOM = 0.5
"""The part of a worker's memory that may go to making folds faster."""


class Wave(NamedTuple):
    """The next so many folds, which train side by side."""

    folds: int
    workers: int | None = None
    """The workers over which they spread, with one rank each. None is one fold on all workers."""
    sharing: Sharing | None = None


def waves_for(cluster: Cluster, jobs: Sequence[Job]) -> list[Wave]:
    workers = cluster.workers_or_survivors()
    if jobs[0].inputs.pinned or not fit_on_one(cluster, workers, jobs):
        return [Wave(1)] * len(jobs)
    sharing = gpu_sharing(cluster, workers, jobs)
    if sharing:
        return [Wave(len(jobs), len(workers), sharing)]
    most = 1
    if jobs[0].inputs.device == "cpu":
        tasks = min(worker.threads for worker in workers)  # Dask would keep more folds waiting
        most = min(_most_on_a_worker(cluster, workers, jobs), tasks)
    return waves(len(jobs), len(workers), _threads(cluster, workers), most)


def fit_on_one(cluster: Cluster, workers: list[Worker], jobs: Sequence[Job]) -> bool:
    """Tell whether each job fits in the memory of any one worker, and of its GPU."""
    if max(estimate(job).on(1) for job in jobs) > min(rooms(cluster, workers)):
        return False
    return jobs[0].inputs.device == "cpu" or runs_per_gpu(cluster, workers, jobs) > 0


def gpu_sharing(cluster: Cluster, workers: list[Worker], jobs: Sequence[Job]) -> Sharing | None:
    """Return how these folds or trials share each GPU, unless they train on none or one by one."""
    if jobs[0].inputs.device != "cuda" or any(job.inputs.pinned for job in jobs):
        return None
    fitting = min(_most_on_a_worker(cluster, workers, jobs), runs_per_gpu(cluster, workers, jobs))
    runs = min(fitting, math.ceil(len(jobs) / len(workers)))
    return Sharing(runs, max(_threads(cluster, workers) // runs, 1)) if runs > 1 else None


def _most_on_a_worker(cluster: Cluster, workers: list[Worker], jobs: Sequence[Job]) -> int:
    if jobs[0].code is not None:  # it need not be safe to call for two runs at once
        return 1
    need = max(estimate(job, full_trees=True).on(1) for job in jobs)
    return min(int(min(rooms(cluster, workers)) * _SHARED_ROOM / need), _MOST_ON_A_WORKER)


def _threads(cluster: Cluster, workers: list[Worker]) -> int:
    cores = min(machine.cores for machine in inspect_workers(cluster, workers))
    return min(cluster.placement.threads or min(worker.threads for worker in workers), cores)


def waves(folds: int, workers: int, threads: int, most: int) -> list[Wave]:
    """Divide the folds among `workers` of so many `threads`, which can each hold the `most`."""
    planned = []
    for runs in range(most, 1, -1):
        leaves_few_idle = threads % runs <= threads / 8
        taken = folds - folds % (workers * runs)
        if leaves_few_idle and taken:
            planned.append(Wave(taken, workers, Sharing(runs, threads // runs)))
            folds -= taken
    left = folds % workers if workers > 1 else folds
    in_turn = left if workers == 1 or 2 * left <= workers else 0
    if folds > in_turn:
        planned.append(Wave(folds - in_turn, workers))
    return planned + [Wave(1)] * in_turn
