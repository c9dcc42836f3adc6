"""Seeing a job through: choosing its ranks, and starting again when a worker is lost."""

from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.cluster.cluster import ATTEMPTS, Cluster, Interrupted, Worker, given_up
from orchestrator.cluster.collective.worker_group import WorkerGroup, reserve_workers
from orchestrator.cluster.preflight.gpus import require_gpus
from orchestrator.cluster.preflight.machines import inspect_workers
from orchestrator.errors import ClusterError, StoreError
from orchestrator.events import Progress
from orchestrator.ingest.shards import RowSet
from orchestrator.records.manifest import Inputs, Layout, Machine, Restart
from orchestrator.records.recipe import Recipe
from orchestrator.records.workflow import Pin
from orchestrator.store.checkpoints import Checkpoint, latest_checkpoint
from orchestrator.training.history import Ledger
from orchestrator.training.job import Job, Outcome
from orchestrator.training.memory import must_use_disk
from orchestrator.training.portable.rank import train_portable


@dataclass(frozen=True)
class Trained:
    outcome: Outcome
    workers: list[Worker]
    """Of the attempt that finished, with the threads that each used."""
    machines: list[Machine]
    resumed_from: int | None
    restarts: list[Restart]
    on_disk: bool


def choose_layout(cluster: Cluster, pin: Pin, recipe: Recipe, sets: dict[str, RowSet]) -> Layout:
    """For a pinned run: what the workflow says, and otherwise what the cluster has."""
    workers = cluster.workers(pin.ranks or cluster.placement.workers or 1)
    wanted = pin.ranks or cluster.placement.workers or len(workers)
    ranks = min(wanted, *(rows.most_ranks for rows in sets.values()))
    if recipe.params["objective"] == "survival:cox" and ranks > 1:
        cluster.notify("survival:cox compares each row with all others, so it takes one rank.")
        ranks = 1
    elif ranks < wanted:
        cluster.notify(f"There are only enough rows or groups for {ranks} rank(s).")
    machines = cluster.retrying(lambda: inspect_workers(cluster, cluster.workers()[:ranks], None))
    offered = min(*(w.threads for w in workers[:ranks]), *(machine.cores for machine in machines))
    return Layout(ranks=ranks, threads=pin.threads or cluster.placement.threads or offered)


def _can_resume(inputs: Inputs) -> bool:
    """DART, `approx` and sampled pairs keep state between rounds that a saved model lacks.

    A GPU's margins can be restored only a round at a time, and training adds a tree at a time.
    """
    params = inputs.recipe.params
    return (
        (params["booster"], params["tree_method"]) == ("gbtree", "hist")
        and params.get("lambdarank_pair_method") != "mean"
        and (inputs.device == "cpu" or params["num_parallel_tree"] == 1)
    )


def _train(worker_group: WorkerGroup, job: Job) -> Outcome:
    if not job.inputs.pinned:
        return train_portable(worker_group, job)
    from orchestrator.training.pinned.dask_train import (
        train_pinned,  # it loads Dask's frames and arrays
    )

    return train_pinned(worker_group, job)


def train_job(cluster: Cluster, job: Job) -> Trained:
    if not _can_resume(job.inputs):
        job = replace(job, checkpoints=None)
    restarts: list[Restart] = []
    resumed_from, furthest, fruitless, interruption = None, 0, 0, None
    while True:
        job = replace(job, resume=_checkpoint(cluster, job))
        if job.resume and job.threshold and (end := job.threshold.stops(job.resume.history)):
            job = job.ending_at(end)
        round = len(Ledger(job.inputs.recipe, job.resume.history).history) if job.resume else 0
        if interruption is None and round:
            resumed_from = round
            cluster.notify(f"Resuming from the checkpoint at round {round}.")
        elif interruption is not None:
            fruitless = 1 if round > furthest else fruitless + 1
            if fruitless == ATTEMPTS:
                raise given_up(interruption)
            restarts.append(Restart(from_round=round, reason=str(interruption)))
            cluster.notify(f"Restarting from round {round}, because {interruption}.")
        furthest = max(furthest, round)
        try:
            workers, machines = choose_workers(cluster, job)
            job = replace(job, on_disk=must_use_disk(cluster, job, workers))
            with reserve_workers(cluster, workers) as worker_group:
                cluster.listener(Progress("Training", round, job.inputs.recipe.rounds))
                outcome = _train(worker_group, job)
            return Trained(outcome, workers, machines, resumed_from, restarts, job.on_disk)
        except Interrupted as error:
            interruption = error


def _checkpoint(cluster: Cluster, job: Job) -> Checkpoint | None:
    if job.checkpoints is None:
        return None
    checkpoint, damaged = latest_checkpoint(job.checkpoints, job.inputs.checkpoint_id)
    for name in damaged:
        cluster.notify(f"{name} in {job.checkpoints} is damaged, and is not used.")
        with suppress(StoreError):
            job.checkpoints.remove(name)
    return checkpoint


def choose_workers(cluster: Cluster, job: Job) -> tuple[list[Worker], list[Machine]]:
    layout, placement = job.inputs.pinned, cluster.placement
    if layout:
        workers = cluster.workers(layout.ranks)[: layout.ranks]
    else:  # workers that were never there are waited for, but after a loss the survivors will do
        wanted = placement.workers or 1
        workers = cluster.workers(wanted if cluster.most_workers < wanted else 1)
        workers = workers[: placement.workers]
        workers = workers[: job.sets["train"].most_ranks]
    machines = inspect_workers(cluster, workers, None)
    if job.inputs.device == "cuda":  # a replacement may have joined since the first check
        require_gpus(cluster, workers)
    chosen = []
    for worker, machine in zip(workers, machines, strict=True):
        threads = layout.threads if layout else placement.threads or worker.threads
        if layout and threads > machine.cores:
            raise ClusterError(
                f"The run is pinned to {threads} threads, but worker {worker.address} has "
                f"{machine.cores} core(s), and XGBoost uses no more threads than cores."
            )
        chosen.append(replace(worker, threads=min(threads, machine.cores)))
    return chosen, machines
