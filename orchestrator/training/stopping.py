"""Refusing to choose a round or a trial by a metric that cannot tell one model from another."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.job import Job
from orchestrator.errors import InputError
from orchestrator.ingest.shards import Coding, Rows, RowSet
from orchestrator.ingest.splits import TooFewToStop
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.records.objectives import RANKING_METRICS, metric_family
from orchestrator.records.recipe import output_count
from orchestrator.store import memos
from orchestrator.training.scoring import on_all_workers

_NEEDS = {
    **dict.fromkeys(("auc", "aucpr", "ks", "gini"), "rows of two classes, of a weight above 0"),
    **dict.fromkeys(RANKING_METRICS, "a query whose value depends on the order of its rows"),
    "cox-nloglik": "an event, of a weight above 0",
    "concordance": "two rows of which one is known to have ended first",
    "mape": "labels other than 0",
    "rmsle": "labels above -1",
    "gamma-deviance": "labels above 0",
}
"""The metrics that a set's labels alone can leave undefined, and what each needs."""


def check_stopping(cluster: Cluster, job: Job) -> None:
    """Refuse early stopping that the labels show to be blind, before any round."""
    recipe = job.inputs.recipe
    if recipe.early_stopping:
        name = recipe.stopping_set
        problem = blindness(cluster, job, name, recipe.metrics[-1])
        if problem:
            kind = InputError if name == "validation" else TooFewToStop
            raise kind(
                f"early_stopping: {problem} Put another metric last in params.eval_metric, "
                "or choose other rows."
            )


def blindness(cluster: Cluster, job: Job, name: str, metric: str) -> str | None:
    """Return why `metric` is undefined on a set, or the same for every model, if it is."""
    needs = _NEEDS.get(metric_family(metric))
    if needs is None:
        return None
    rows, params = job.sets[name], job.inputs.recipe.params
    split = rows.split and rows.split.plain()
    key = memos.memo_key("blind", [rows.dataset.id, split, params["objective"], metric])
    answer = memos.recall(rows.store, key)
    if answer is None:
        task = rows, job.coding, params, metric
        answer = {"blind": on_all_workers(cluster, _is_blind, task, rows.most_ranks)}
        memos.remember(rows.store, key, answer, [f"datasets/{rows.dataset.id}.json"])
    if not answer["blind"]:
        return None
    return f"{metric} is not defined on the {rows.rows:,} {name} rows, since it needs {needs}."


def _is_blind(task: tuple[RowSet, Coding, dict[str, Any], str], comm: Communicator) -> bool:
    row_set, coding, params, metric = task
    blocks = row_set.shard(comm.rank, comm.size, coding)
    rows = Rows.join([block.without_features() for block in blocks])
    with comm.connected(), ThreadPoolExecutor(comm.threads) as pool:
        evaluator = Evaluator(rows, params, [metric], comm, pool)

        def value(margin: Any) -> float | None:
            margins = np.full((len(rows), output_count(params)), margin, np.float32)
            return evaluator.metrics(evaluator.evaluate(margins))[metric]

        if metric_family(metric) in RANKING_METRICS:  # a query with no relevant row has a value
            best_order = rows.label[:, None]
            return value(best_order) == value(-best_order)
        return value(1) is None
