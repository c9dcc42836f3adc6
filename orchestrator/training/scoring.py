"""Computing a finished model's metrics on a set of rows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from operator import call
from typing import Any, TypeVar

import numpy as np
import xgboost

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.cluster.collective.worker_group import RankTask, reserve_workers
from orchestrator.cluster.in_process import InProcess
from orchestrator.engines.matrix_inputs import label_arguments
from orchestrator.exact.arrays import F32
from orchestrator.exact.calibration import calibrated_margins
from orchestrator.ingest.shards import Coding, Rows, RowSet
from orchestrator.model import boosters, matrices, model_file
from orchestrator.model.boosters import offsets
from orchestrator.model.forest import Forest
from orchestrator.model.routing import adders_of, routed
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.objectives.metrics import defined
from orchestrator.records.calibration import Calibration
from orchestrator.records.custom import PREFIX
from orchestrator.records.manifest import Result
from orchestrator.records.objectives import (
    EXACT_METRICS,
    NOT_IN_XGBOOST,
    OBJECTIVES,
    RANKING_METRICS,
    metric_family,
)
from orchestrator.records.recipe import is_scored_by_xgboost, output_count
from orchestrator.tables.readers.threads import in_threads

T = TypeVar("T")

_PROBE_ROWS = 64


@dataclass(frozen=True)
class Scoring:
    model: bytes | None
    """With none, the rows' features are their margins."""
    params: dict[str, Any]
    base_score: list[float]
    start_margin: list[float]
    coding: Coding
    metrics: list[str]
    code: bytes | None = None
    pinned: bool = False
    calibration: Calibration | None = None

    @property
    def exact(self) -> list[str]:
        """The metrics that we compute. XGBoost computes the rest."""
        return [name for name in self.metrics if self._is_exact(name)]

    def calibrated(self, margins: F32) -> F32:
        if self.calibration is None:
            return margins
        return calibrated_margins(self.params["objective"], self.calibration, margins)

    def _is_exact(self, name: str) -> bool:
        # A pinned run keeps XGBoost's figure wherever a released manifest has it, for its replay.
        if self.pinned and is_scored_by_xgboost(self.params | {"eval_metric": [name]}):
            return name in NOT_IN_XGBOOST
        return metric_family(name) in EXACT_METRICS or name.startswith(PREFIX)


def scoring_of(result: Result, model: bytes, coding: Coding, code: bytes | None = None) -> Scoring:
    recipe, facts = result.inputs.recipe, result.model
    params = recipe.params | ({"threshold": recipe.threshold} if recipe.threshold else {})
    settings = params, facts.base_score, facts.start_margin, coding, recipe.metrics
    return Scoring(model, *settings, code, result.inputs.guarantee == "pinned", facts.calibration)


def score(cluster: Cluster, scoring: Scoring, rows: RowSet) -> dict[str, float | None]:
    """Return the metrics, alike on any cluster: XGBoost's own are taken on one rank and thread."""
    ranks = rows.most_ranks if scoring.exact == scoring.metrics else 1
    return on_all_workers(cluster, _score_rank, (scoring, rows), ranks)


def on_all_workers(cluster: Cluster, function: RankTask[T], task: Any, most_ranks: int) -> T:
    """Run a rank on each worker, again after a loss, and return the first rank's result."""
    if isinstance(cluster, InProcess):
        return cluster.run_rank(function, task)

    def attempt() -> T:
        workers = cluster.workers()[: min(most_ranks, cluster.placement.workers or most_ranks)]
        with reserve_workers(cluster, workers) as worker_group:
            return worker_group.run(function, task)[0]

    return cluster.retrying(attempt)


def predictor(scoring: Scoring, threads: int) -> Callable[[Rows], F32]:
    """Return a function for a block's margins, rows by outputs, outside `comm.connected()`.

    With a calibration, they are those of the calibrated probabilities.
    """
    by_trees = tree_predictor(scoring, threads)
    return lambda block: scoring.calibrated(by_trees(block))


def tree_predictor(scoring: Scoring, threads: int) -> Callable[[Rows], F32]:
    if scoring.model is None:
        return lambda block: np.asarray(block.features)
    booster_on = cache(partial(model_file.load_with_threads, scoring.model))
    adders = adders_of(Forest.of_file(scoring.model)) if any(scoring.coding.categories) else None

    def by_xgboost(block: Rows, threads: int) -> F32:
        offset = offsets(block.base_margin, block.exposure, scoring.start_margin)
        matrix = matrices.plain(block.features, scoring.coding.categories, threads, offset)
        return boosters.margins(booster_on(threads), matrix)

    def predict(block: Rows) -> F32:
        margins = np.empty((len(block), output_count(scoring.params)), np.float32)
        if not len(block):
            return margins
        if adders and isinstance(block.features, np.ndarray):
            offset = offsets(block.base_margin, block.exposure, scoring.start_margin)
            margins.T[:] = np.c_[scoring.start_margin] if offset is None else offset.T
            routed(adders, block.features, margins, threads)
            # Another platform's XGBoost may start one float32 step from the recorded margin.
            # With more threads than one, it would leave them spinning beside ours.
            if np.array_equal(margins[:_PROBE_ROWS], by_xgboost(block[:_PROBE_ROWS], 1)):
                return margins
        return by_xgboost(block, threads)

    return predict


def _score_rank(task: tuple[Scoring, RowSet], comm: Communicator) -> dict[str, float | None]:
    scoring, row_set = task
    predict = predictor(scoring, comm.threads)
    blocks, predicted = [], []
    reads = row_set.reads(comm.rank, comm.size, scoring.coding)
    for block in in_threads(call, reads, min(comm.threads, 2)):  # the next is read meanwhile
        predicted.append(predict(block))
        blocks.append(block.without_features())
    rows, margin = Rows.join(blocks), np.concatenate(predicted)
    exact: dict[str, float | None] = {}
    if OBJECTIVES[scoring.params["objective"]].task == "ranking":
        row_set.check_query_weights(rows)
    if scoring.exact:
        with comm.connected(), ThreadPoolExecutor(comm.threads) as pool:
            evaluator = Evaluator(rows, scoring.params, scoring.exact, comm, pool, scoring.code)
            exact = evaluator.metrics(evaluator.evaluate(margin))
    return {
        name: exact[name] if name in exact else _by_xgboost(name, scoring, row_set, rows, margin)
        for name in scoring.metrics
    }


def _by_xgboost(
    name: str, scoring: Scoring, row_set: RowSet, rows: Rows, margin: F32
) -> float | None:
    """Have XGBoost compute a metric. With no trees it predicts `margin`, and needs no features."""
    matrix = xgboost.DMatrix(np.zeros((len(rows), 1), np.float32), base_margin=margin, nthread=1)
    ranking = OBJECTIVES[scoring.params["objective"]].task == "ranking"
    queries = row_set.as_queries(rows) if ranking or metric_family(name) in RANKING_METRICS else {}
    matrix.set_info(**label_arguments(rows) | queries)
    with xgboost.config_context(verbosity=0):
        booster = boosters.blank(scoring.params | {"eval_metric": name}, scoring.base_score, matrix)
        return defined(float(booster.eval(matrix).rpartition(":")[2]))
