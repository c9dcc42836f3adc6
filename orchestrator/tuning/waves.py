"""Choosing which folds train at the same time, and on what part of the cluster.

A fold gains less from a second thread than another fold would, and less still from a second rank.
So the folds first share workers, then have one each, and those that are left take all in turn.
"""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.parallel_runs import Sharing
from orchestrator.cluster.worker_checks import inspect_workers
from orchestrator.engines.job import Job
from orchestrator.engines.memory import estimate, rooms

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
    inputs = jobs[0].inputs
    room = min(rooms(cluster, workers))
    if inputs.pinned or max(estimate(job).on(1) for job in jobs) > room:
        return [Wave(1)] * len(jobs)
    # A user's own function need not be safe to call for two folds at once.
    may_share = inputs.device == "cpu" and jobs[0].code is None
    fitting = room * _SHARED_ROOM / max(estimate(job, full_trees=True).on(1) for job in jobs)
    tasks = min(worker.threads for worker in workers)  # Dask would keep more folds waiting
    most = int(min(fitting, _MOST_ON_A_WORKER, tasks)) if may_share else 1
    cores = min(machine.cores for machine in inspect_workers(cluster, workers))
    return waves(len(jobs), len(workers), min(cluster.placement.threads or tasks, cores), most)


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
