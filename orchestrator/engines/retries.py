"""Training a job to its end: choosing its workers, and starting again when one is lost."""

from collections import deque
from contextlib import suppress
from dataclasses import replace

from orchestrator.cluster.cluster import ATTEMPTS, Cluster, Interrupted, Worker, given_up
from orchestrator.cluster.collective.nccl import check_nccl
from orchestrator.cluster.collective.worker_group import WorkerGroup, reserve_workers
from orchestrator.cluster.gpus import require_gpus
from orchestrator.cluster.worker_checks import inspect_workers
from orchestrator.compat.joblib_workers import share_of_cores
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.engines.matrix_inputs import is_routed
from orchestrator.engines.memory import must_use_disk
from orchestrator.engines.portable.rank import train_portable
from orchestrator.errors import ClusterError, StoreError, if_interrupted
from orchestrator.events import EarlierRounds, Progress
from orchestrator.model import model_checks
from orchestrator.records.manifest import Machine, Restart
from orchestrator.store.checkpoints import Checkpoint, latest_checkpoint

_RESUMES = "resumes from the last checkpoint, if the run has reached one"
_STARTS_ANEW = "starts this run at its first round, since it stores no checkpoints"


def train_job(cluster: Cluster, job: Job) -> TrainingResult:
    """Train the job, and go on from its latest checkpoint whenever a worker is lost.

    A job with no store for checkpoints, such as a replay, has them kept here in memory. So it
    can resume only from what it has itself computed.
    """
    if not _can_resume(job):
        job = replace(job, checkpoints=None)
    elif job.checkpoints is None:
        job = replace(job, sends_checkpoints=True)
    with if_interrupted(_STARTS_ANEW if job.checkpoints is None else _RESUMES):
        return _attempts(cluster, job)


def _can_resume(job: Job) -> bool:
    """Tell whether a checkpoint holds all that the later rounds depend on."""
    inputs, params = job.inputs, job.inputs.recipe.params
    if inputs.guarantee == "pinned":
        # DART, `approx` and sampled pairs keep state between rounds that a saved model lacks.
        stateless = (params["booster"], params["tree_method"]) == ("gbtree", "hist")
        if not stateless or params.get("lambdarank_pair_method") == "mean":
            return False
    elif is_routed(job):
        return True
    # XGBoost restores a GPU's margins only a round at a time, and a forest adds single trees.
    return inputs.device == "cpu" or params["num_parallel_tree"] == 1


def _run_engine(worker_group: WorkerGroup, job: Job) -> TrainingResult:
    if job.inputs.guarantee == "portable":
        return train_portable(worker_group, job)
    from orchestrator.engines.pinned import train_pinned  # xgboost.dask is slow to import

    return train_pinned(worker_group, job)


def _attempts(cluster: Cluster, job: Job) -> TrainingResult:
    sent = deque[Checkpoint](maxlen=1)
    restarts: list[Restart] = []
    resumed_from = interruption = None
    furthest = fruitless = 0
    while True:
        job = replace(job, resume=sent[-1] if sent else _checkpoint(cluster, job))
        if job.resume:
            job = job.pruned_by(job.resume.history)
        earlier = [entry.metrics for entry in job.resumed_history().rounds]
        round = len(earlier)
        if earlier and job.checkpoints is not None:
            cluster.listener(EarlierRounds(earlier, job.inputs.recipe.rounds))
        if interruption is None and round:
            resumed_from = round
            if job.matrix_cache_key is None:  # a trial also goes on from a shorter one's rounds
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
            with reserve_workers(cluster, workers, sent.append) as worker_group:
                cluster.listener(Progress("Training", round, job.inputs.recipe.rounds))
                result = _run_engine(worker_group, job)
            result = replace(result, workers=workers, machines=machines, on_disk=job.on_disk)
            return replace(result, resumed_from=resumed_from, restarts=restarts)
        except Interrupted as error:
            interruption = error
            cluster.slot = None  # runs that shared the worker may have used up its memory
        except ClusterError as error:
            # A full GPU does not kill its worker, as full memory does.
            if not (cluster.slot and job.inputs.device == "cuda" and "memory" in str(error)):
                raise
            interruption = Interrupted("the runs that shared its GPU used up the memory")
            cluster.slot = None


def _checkpoint(cluster: Cluster, job: Job) -> Checkpoint | None:
    if job.checkpoints is None:
        return None
    checkpoint, damaged = latest_checkpoint(
        job.checkpoints, job.inputs.checkpoint_id, model_checks.checked
    )
    for name in damaged:
        cluster.notify(f"{name} in {job.checkpoints} is damaged, and is not used.")
        with suppress(StoreError):
            job.checkpoints.remove(name)
    return checkpoint


def _await_restarted(cluster: Cluster, before: list[Worker]) -> None:
    """Wait for the workers that have just left. A lost GPU takes all of its peers with it."""
    present = cluster.workers(0)
    expected = min(len({*present, *before}), cluster.most_workers)
    with suppress(ClusterError):  # the run may do with fewer
        cluster.workers(expected)


def choose_workers(cluster: Cluster, job: Job) -> tuple[list[Worker], list[Machine]]:
    """Return the checked workers of an attempt, with the threads to use, and their machines."""
    layout = job.inputs.pinned

    def available() -> list[Worker]:
        if layout:
            return cluster.workers(layout.ranks)[: layout.ranks]
        return cluster.workers_or_survivors()[: job.sets["train"].most_ranks]

    workers = available()
    if cluster.wait_out_deadlocks(workers):
        if job.inputs.device == "cuda":
            _await_restarted(cluster, workers)
        workers = available()
    machines = inspect_workers(cluster, workers)
    if job.inputs.device == "cuda":  # a replacement may have joined since the first check
        require_gpus(cluster, workers)
        check_nccl(cluster, workers)
    fixed = layout or cluster.slot
    asked = cluster.placement.threads or (share_of_cores() if cluster.is_ours else None)
    chosen = []
    for worker, machine in zip(workers, machines, strict=True):
        threads = fixed.threads if fixed else asked or worker.threads
        if layout and threads > machine.cores:
            raise ClusterError(
                f"The run is pinned to {threads} threads, but worker {worker.address} has "
                f"{machine.cores} core(s), and XGBoost uses no more threads than cores."
            )
        chosen.append(replace(worker, threads=min(threads, machine.cores)))
    return chosen, machines
