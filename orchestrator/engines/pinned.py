"""The pinned engine: `xgboost.dask.train`, with one partition for each rank in a fixed order.

XGBoost computes the gradients and the metrics, so the model is the same only on the recorded number
of ranks and threads.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

import dask.array
import numpy as np
import xgboost
import xgboost.dask
from distributed import Future, get_worker
from pydantic import TypeAdapter
from xgboost import Booster, DMatrix, collective
from xgboost.callback import TrainingCallback
from xgboost.core import XGBoostError
from xgboost.dask import DaskDMatrix

from orchestrator.cluster.collective.communicator import Abandoned, Communicator
from orchestrator.cluster.collective.worker_group import WorkerGroup
from orchestrator.compat.model_document import feature_types
from orchestrator.compat.xgboost_booster import (
    SEED_STRIDE,
    intercept_params,
    intercept_rounds,
    reseed_column_sampler,
    with_no_trees,
)
from orchestrator.compat.xgboost_dask import one_part_each
from orchestrator.compat.xgboost_versions import CACHES_OFFSET_MARGINS, LACKED_OBJECTIVES, lack_of
from orchestrator.engines.divergence import (
    Fault,
    blow_up,
    check_same_trees,
    digest_words,
    non_finite_leaf,
)
from orchestrator.engines.history import Failure, History
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.engines.matrix_inputs import (
    check_columns,
    label_arguments,
    reads_of,
    weigh_columns,
)
from orchestrator.engines.monitor import RoundMonitor
from orchestrator.errors import ClusterError, OrchestratorError
from orchestrator.exact.arrays import Array
from orchestrator.exact.functions import log
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters, model_file
from orchestrator.model.boosters import RunningMargins, offsets
from orchestrator.model.forest import Forest
from orchestrator.objectives.metrics import defined
from orchestrator.objectives.registry import fit_base_score
from orchestrator.records.manifest import Round
from orchestrator.records.recipe import Recipe

_QUERY_WEIGHTS = "label_lower_bound"
"""The field that carries the weights for ranking, as DaskDMatrix takes none beside `qid`."""
_REPORT = TypeAdapter(tuple[list[Round], Failure | None, list[int]])
"""The rounds, any failure and each rank's rows, which come back in an attribute of the booster."""


def train_pinned(worker_group: WorkerGroup, job: Job) -> TrainingResult:
    recipe, layout = job.inputs.recipe, job.inputs.pinned
    assert layout is not None
    params = dict(recipe.params)
    start = []
    if params["objective"] in LACKED_OBJECTIVES:
        raise lack_of(params["objective"], "A pinned run")
    if job.inputs.dataset.table_schema.position("exposure") is not None:
        params["base_score"] = worker_group.run(_fit_intercept, job)[0]
        start = boosters.start_margin(params, params["base_score"])
    cox = params["objective"] == "survival:cox"
    if cox:  # XGBoost refuses to compute this metric under a collective, even one of one rank
        params |= {"eval_metric": [], "disable_default_eval_metric": True}
    # XGBoost parses its own log, so the sets get names that a user's text cannot upset.
    names = {"train" if name == "train" else f"set{at}": name for at, name in enumerate(job.sets)}
    matrices = {alias: _matrix(worker_group, job, name, start) for alias, name in names.items()}
    done = len(job.resumed_history().rounds)
    earlier = model_file.sliced(model_file.load(job.resume.model), 0, done) if job.resume else None
    # The model travels as xgb_model, and need not travel twice.
    light = replace(job, resume=job.resume and replace(job.resume, model=b""), inherited=None)
    settings = boosters.engine_params(params, layout.threads, job.inputs.device)
    callback = _RoundCallback(light, settings, worker_group.comm(0), worker_group.addresses)

    def train() -> Booster:
        with worker_group.client.as_current(), xgboost.config_context(verbosity=0):
            trained: Booster = xgboost.dask.train(
                worker_group.client,
                settings | (intercept_params(earlier) if earlier else {}),
                matrices["train"],
                recipe.rounds - done,
                evals=[(matrix, name) for name, matrix in matrices.items()],
                verbose_eval=False,
                custom_metric=_cox_loss if cox else None,
                xgb_model=earlier,
                callbacks=[callback],
            )["booster"]
        return trained

    worker_group.start_tracker()
    try:
        booster = worker_group.attend(train)
    except (XGBoostError, Abandoned, ValueError, RuntimeError) as error:
        raise worker_group.blame([error]) from None
    rounds, failure, rows = _REPORT.validate_json(booster.attr("report") or "")
    history = History(recipe, rounds)
    history.failure = failure
    return TrainingResult(history, model_file.to_bytes(booster) if rounds else None, rows)


def _cox_loss(hazards: Array, rows: DMatrix) -> tuple[str, float]:
    """Return Breslow's negative log partial likelihood per event. A negative time is censored."""
    order = np.argsort(np.abs(rows.get_label()), kind="stable")
    times, hazards = rows.get_label()[order], hazards[order].astype(np.float64)
    at_risk = np.cumsum(hazards[::-1])[::-1][np.searchsorted(np.abs(times), np.abs(times))]
    losses = log(at_risk / hazards)[times > 0]
    return "cox-nloglik", math.fsum(losses) / max(losses.size, 1)


def _fit_intercept(job: Job, comm: Communicator) -> list[float]:
    blocks = job.sets["train"].shard(comm.rank, comm.size, job.coding)
    rows = Rows.join([block.without_features() for block in blocks])
    with comm.connected():
        return fit_base_score(rows, job.inputs.recipe.params, comm.allreduce)


def _load(task: tuple[Job, str, list[float]], comm: Communicator) -> dict[str, Array]:
    """Return a rank's rows, under the names of DaskDMatrix's arguments."""
    job, name, start = task
    rows = Rows.join([read() for read in reads_of(job, name, comm)])
    arrays = {
        "data": rows.features,
        **label_arguments(rows),
        "base_margin": offsets(rows.base_margin, rows.exposure, start),
    }
    if job.inputs.recipe.uses_queries:
        qid = job.sets[name].as_queries(rows)["qid"]
        arrays |= {"qid": qid, "weight": None, _QUERY_WEIGHTS: rows.weight}
    return {key: array for key, array in arrays.items() if array is not None}


def _shapes(arrays: dict[str, Array] | OrchestratorError) -> Any:
    if isinstance(arrays, Exception):
        return arrays
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def _matrix(worker_group: WorkerGroup, job: Job, name: str, start: list[float]) -> DaskDMatrix:
    """Load one set of rows on the workers, as a matrix with one partition on each."""
    client, addresses = worker_group.client, worker_group.addresses
    loaded = worker_group.start(_load, (replace(job, resume=None), name, start))
    shapes = worker_group.results([client.submit(_shapes, shard) for shard in loaded])
    types = feature_types(job.bins.categories)

    def one_partition(shard: Future[Any], address: str, shape: dict[str, Any]) -> DaskDMatrix:
        futures = {key: client.submit(itemgetter(key), shard, workers=[address]) for key in shape}
        arrays = {key: dask.array.from_delayed(futures[key], *shape[key]) for key in shape}
        with client.as_current():
            return DaskDMatrix(client, **arrays, feature_types=types, enable_categorical=True)

    parts = worker_group.attend(lambda: list(map(one_partition, loaded, addresses, shapes)))
    return one_part_each(parts, addresses)


class _RoundCallback(TrainingCallback):
    """The callback that checks, records and checkpoints XGBoost's rounds on every rank."""

    def __init__(
        self, job: Job, params: dict[str, Any], comm: Communicator, addresses: list[str]
    ) -> None:
        super().__init__()
        self._job, self._params, self._comm, self._addresses = job, params, comm, addresses
        self._best: bytes | None = None

    def before_training(self, model: Booster) -> Booster:
        self._comm = replace(self._comm, rank=collective.get_rank())
        if self._addresses[self._comm.rank] != get_worker().address:
            raise ClusterError("XGBoost ranked the workers in another order than was planned.")
        boosters.confirm_device(model, self._job.inputs.device)
        self._monitor = RoundMonitor(self._job, self._comm)
        recipe, schema = self._job.inputs.recipe, self._job.inputs.dataset.table_schema
        offset = self._job.inputs.parent or schema.only("base_margin", "exposure").columns
        # DART reweighs its trees, so it predicts with all of them in any case.
        separate = offset and not CACHES_OFFSET_MARGINS and recipe.params["booster"] != "dart"
        kind = SeparateRounds if separate else StockRounds
        self._rounds = kind(model, recipe, self._params, self._monitor.round)
        intercept_rounds(model, self._rounds)
        return model

    def before_iteration(self, model: Booster, epoch: int, evals_log: Any) -> bool:
        if self._monitor.is_over:
            return True
        if self._monitor.synchronise() and self._monitor.round:
            self._monitor.checkpoint(model_file.to_bytes(self._rounds.model()))
        return False

    def after_iteration(self, model: Booster, epoch: int, evals_log: Any) -> bool:
        monitor, recipe = self._monitor, self._job.inputs.recipe
        forest = self._rounds.latest()
        digest, trees = monitor.digest(forest), forest.rounds[0]
        try:
            if recipe.guard != "off":
                check_same_trees(monitor.round, self._comm.allgather(digest_words(digest)))
            check_columns(trees, recipe, monitor.round, len(self._job.bins.edges))
        except Fault as fault:
            monitor.history.failure = fault.failure
            return True
        reason = recipe.guard != "off" and non_finite_leaf(trees)
        if reason:
            monitor.history.failure = blow_up(self._job, monitor.round, trees, reason)
            return True
        metrics = {
            name: {
                metric: defined(float(values[-1]))
                for metric, values in zip(recipe.metrics, curves.values(), strict=True)
            }
            for name, curves in zip(self._job.sets, evals_log.values(), strict=True)
        }
        monitor.record(forest, digest, metrics)
        monitor.report()
        # DART reweighs earlier trees, so a slice of a later model is not this one.
        if recipe.params["booster"] == "dart" and monitor.history.best == monitor.round - 1:
            self._best = model_file.to_bytes(model)
        return monitor.is_over

    def after_training(self, model: Booster) -> Booster:
        monitor, comm = self._monitor, self._comm
        monitor.synchronise()
        intercept_rounds(model, None)
        boosters.confirm_device(model, self._job.inputs.device)
        if self._best is not None:
            model = model_file.load(self._best)
        elif monitor.round:
            model = self._rounds.model()[: monitor.round]
            if not (monitor.history.failure and monitor.history.failure.engine_fault):
                monitor.checkpoint(model_file.to_bytes(model))
        start, stop = self._job.sets["train"].bounds(comm.size)[comm.rank : comm.rank + 2]
        rows = comm.allgather(np.array([stop - start])).ravel().tolist()
        report = _REPORT.dump_json((monitor.history.rounds, monitor.history.failure, rows))
        model.set_attr(report=report.decode())
        return model


class StockRounds:
    """A replacement for `update` and `eval_set` of the booster that `xgboost.train` drives.

    `xgboost.train` counts a resumed run's rounds from 0 again, and 3.2 seeds its sampling by them.
    """

    def __init__(
        self, booster: Booster, recipe: Recipe, params: Mapping[str, Any], done: int
    ) -> None:
        self._booster, self._recipe, self._params, self._done = booster, recipe, params, done
        self._round = done - 1
        """The index of the latest round that was grown."""

    def update(self, rows: DMatrix, iteration: int, fobj: None) -> None:
        if iteration == 0:
            self._begin(rows)
        self._round = self._done + iteration
        weigh_columns(rows, self._recipe, self._round)
        self._grow(rows)

    def eval_set(self, sets: list[tuple[DMatrix, str]], iteration: int, *others: Any) -> str:
        for rows, name in sets:
            if iteration == 0 and name != "train":
                self._begin(rows)
        return Booster.eval_set(self._evaluator(sets), sets, iteration, *others)

    def latest(self) -> Forest:
        """Return the round that was grown last."""
        return Forest.of_round(self._booster, self._round)

    def model(self) -> Booster:
        """Return a booster with all the rounds."""
        return self._booster

    def _begin(self, rows: DMatrix) -> None:
        """Prepare a matrix for its first round."""
        if self._recipe.uses_queries:
            weights = rows.get_float_info(_QUERY_WEIGHTS)
            if weights.size:
                rows.set_weight(weights[rows.get_uint_info("group_ptr")[:-1]])
        if self._done:
            self._catch_up(rows)

    def _catch_up(self, rows: DMatrix) -> None:
        """Add the rounds of the checkpoint to the margins of `rows`, as training added them."""
        if self._params["device"] == "cuda":
            RunningMargins(self._booster, rows, None, "cuda").after(self._done)

    def _grow(self, rows: DMatrix) -> None:
        reseed_column_sampler(self._booster, self._params)
        self._update(self._booster, rows)

    def _update(self, booster: Booster, rows: DMatrix) -> None:
        if self._recipe.eta_schedule:
            booster.set_param({"eta": self._recipe.eta_at(self._round)})
        Booster.update(booster, rows, self._round)

    def _evaluator(self, sets: list[tuple[DMatrix, str]]) -> Booster:
        return self._booster


class SeparateRounds(StockRounds):
    """Rounds that each grow in a new booster, with the earlier ones in the matrix's `base_margin`.

    For rows with offsets, XGBoost 3.5 would otherwise predict with every tree in every round.
    The trees and the metrics are those that one booster gives.
    """

    def __init__(
        self, booster: Booster, recipe: Recipe, params: Mapping[str, Any], done: int
    ) -> None:
        super().__init__(booster, recipe, params, done)
        self._parts = [model_file.to_bytes(booster[:done])] if done else []
        self._next: Booster | None = None

    def latest(self) -> Forest:
        return self._latest

    def model(self) -> Booster:
        parts = list(map(model_file.load, self._parts))
        whole = model_file.joined(parts, like=parts[0])
        self._parts = [model_file.to_bytes(whole)]
        return whole

    def _catch_up(self, rows: DMatrix) -> None:
        margin = rows.get_base_margin()
        offset = margin.reshape(rows.num_row(), -1) if margin.size else None
        running = RunningMargins(self._booster, rows, offset, self._params["device"])
        rows.set_base_margin(running.after(self._done))

    def _new_booster(self, round: int, rows: DMatrix) -> Booster:
        if not round:  # it fits the intercept, which goes into the file although no row uses it
            return Booster(dict(self._params), [rows])
        seed = SEED_STRIDE * self._params["seed"] + round
        return with_no_trees({**self._params, "seed": seed, "seed_per_iteration": False}, rows)

    def _grow(self, rows: DMatrix) -> None:
        self._grown = self._next or self._new_booster(self._round, rows)
        self._update(self._grown, rows)
        self._latest = Forest.of(self._grown)
        self._parts.append(model_file.to_bytes(self._grown))

    def _evaluator(self, sets: list[tuple[DMatrix, str]]) -> Booster:
        for rows, _ in sets:
            rows.set_base_margin(boosters.margins(self._grown, rows))
        self._next = self._new_booster(self._round + 1, sets[0][0])
        return self._next
