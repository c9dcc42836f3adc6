"""The pinned engine: the same model on the recorded number of ranks and threads."""

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.collective.worker_group import WorkerGroup
from orchestrator.cluster.preflight.machines import inspect_workers
from orchestrator.compat.xgboost_versions import UNSCALED_OBJECTIVES
from orchestrator.engines.interface import Engine
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.ingest.shards import RowSet
from orchestrator.records.manifest import Inputs, Layout
from orchestrator.records.recipe import Recipe
from orchestrator.records.workflow import Pin


class PinnedEngine(Engine):
    exact, holds_values = False, True

    def layout(self, cluster: Cluster, pin: Pin, recipe: Recipe, sets: dict[str, RowSet]) -> Layout:
        """Take what the workflow says, and otherwise what the cluster has."""
        name, scale = recipe.params["objective"], recipe.params.get("scale_pos_weight", 1)
        if name in UNSCALED_OBJECTIVES and scale != 1:
            cluster.notify(f"This XGBoost ignores scale_pos_weight for {name}. Use data.weight.")
        workers = cluster.workers(pin.ranks or cluster.placement.workers or 1)
        wanted = pin.ranks or cluster.placement.workers or len(workers)
        ranks = min(wanted, *(rows.most_ranks for rows in sets.values()))
        if name == "survival:cox" and ranks > 1:
            cluster.notify("survival:cox compares each row with all others, so it takes one rank.")
            ranks = 1
        elif ranks < wanted:
            cluster.notify(f"There are only enough rows or groups for {ranks} rank(s).")
        machines = cluster.retrying(lambda: inspect_workers(cluster, cluster.workers()[:ranks]))
        offered = min(*(w.threads for w in workers[:ranks]), *(m.cores for m in machines))
        return Layout(ranks=ranks, threads=pin.threads or cluster.placement.threads or offered)

    def can_resume(self, inputs: Inputs) -> bool:
        """DART, `approx` and sampled pairs keep state between rounds that a saved model lacks."""
        params = inputs.recipe.params
        stateless = (params["booster"], params["tree_method"]) == ("gbtree", "hist")
        sampled_pairs = params.get("lambdarank_pair_method") == "mean"
        return stateless and not sampled_pairs and super().can_resume(inputs)

    def workers(self, cluster: Cluster, job: Job) -> list[Worker]:
        assert job.inputs.pinned is not None
        return cluster.workers(job.inputs.pinned.ranks)[: job.inputs.pinned.ranks]

    def train(self, worker_group: WorkerGroup, job: Job) -> TrainingResult:
        from orchestrator.engines.pinned.dask_train import train_pinned

        return train_pinned(worker_group, job)
