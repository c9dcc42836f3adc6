"""Fitting a calibration on held-out rows. Each rank keeps its own, and all sums are exact."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.job import Job
from orchestrator.errors import InputError, quoted
from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, U32, Array
from orchestrator.exact.calibration import log_odds
from orchestrator.exact.functions import exp, log, log1p, sigmoid
from orchestrator.exact.grid import on_grids
from orchestrator.exact.kernels import kernel
from orchestrator.exact.links import predict_from
from orchestrator.ingest.shards import Coding, Rows, RowSet
from orchestrator.ingest.splits import TooFewToStop
from orchestrator.records.calibration import Calibration, Isotonic, Method, Sigmoid
from orchestrator.records.recipe import output_count
from orchestrator.training.scoring import Scoring, on_all_workers, predictor

HeldOut = Sequence[tuple[Scoring, RowSet]]
"""Uncalibrated models, each with rows that it was not trained on."""

MOST_STEPS, _MOST_STEPS_IN_ALL = 1024, 2**15
"""An isotonic curve has at most so many steps, and so have all of a model's curves together."""
_MOST_TRIES = 100
_RIDGE, _CONVERGED = 1e-12, 1e-18


def check_held_out(cluster: Cluster, job: Job, folds: Sequence[Job]) -> None:
    """Refuse, before any round, held-out rows that all lie on one side of an output."""
    recipe = job.inputs.recipe
    sets = [fold.sets["validation"] for fold in folds] or [job.sets[recipe.stopping_set]]
    task = sets, job.coding, recipe.params
    is_sound = on_all_workers(cluster, _has_both_sides, task, min(s.most_ranks for s in sets))
    if not all(is_sound):
        labels = [target.name for target in job.inputs.dataset.table_schema.targets]
        names = labels or (job.classes or [1])[-len(is_sound) :]
        kind = InputError if recipe.stopping_set == "validation" else TooFewToStop
        raise kind(
            f"calibration needs held-out rows both with and without "
            f"{quoted(names[is_sound.index(False)])}, of a weight above 0. Choose other rows, "
            "or leave it out."
        )


def _has_both_sides(
    task: tuple[list[RowSet], Coding, dict[str, Any]], comm: Communicator
) -> list[bool]:
    sets, coding, params = task
    shards = (each.shard(comm.rank, comm.size, coding) for each in sets)
    rows = Rows.join([block.without_features() for block in chain.from_iterable(shards)])
    weights = np.array([masses.sum(axis=1) for masses in _masses(rows, params)], np.float64)
    with comm.connected():
        return list(comm.allreduce(weights).all(axis=1).tolist())


def _masses(rows: Rows, params: Mapping[str, Any]) -> Iterator[F32]:
    """Yield for each output the rows' positive and negative weights, as sides by rows."""
    for output in range(output_count(params)):
        truth = rows.label[:, output] if rows.label.ndim > 1 else rows.label
        if params.get("num_class"):
            truth = (truth == output).astype(np.float32)
        sides = np.array([truth, 1 - truth])
        yield sides if rows.weight is None else sides * rows.weight


def fit_calibration(cluster: Cluster, method: Method, held_out: HeldOut) -> Calibration:
    most_ranks = min(rows.most_ranks for _, rows in held_out)
    curves = on_all_workers(cluster, _fit_rank, (method, held_out), most_ranks)
    return Calibration(rows=sum(rows.rows for _, rows in held_out), curves=curves)


def _fit_rank(task: tuple[Method, HeldOut], comm: Communicator) -> list[Any]:
    method, held_out = task
    params = held_out[0][0].params
    blocks, predicted = [], []
    for scoring, row_set in held_out:
        predict = predictor(scoring, comm.threads)
        for block in row_set.shard(comm.rank, comm.size, scoring.coding):
            predicted.append(predict_from(params["objective"], predict(block)))
            blocks.append(block.without_features())
    rows, chances = Rows.join(blocks), np.concatenate(predicted)
    most_steps = min(max(_MOST_STEPS_IN_ALL // chances.shape[1], 16), MOST_STEPS)
    fit = partial(isotonic, most_steps=most_steps) if method == "isotonic" else platt
    with comm.connected():
        return [
            fit(chance, np.array(on_grids(list(masses), comm.allreduce), np.float64), comm)
            for chance, masses in zip(chances.T, _masses(rows, params), strict=True)
        ]


def isotonic(chances: F32, masses: F64, comm: Communicator, most_steps: int) -> Isotonic:
    """Pool adjacent violators. `masses` are the rows' positive and negative weights, on a grid.

    All ranks' distinct probabilities pass by in ascending windows, and only the steps are kept.
    """

    def merged(keys: U32, masses: Array) -> tuple[U32, F64]:
        distinct, which = np.unique(keys, return_inverse=True)
        return distinct, np.array([np.bincount(which, mass) for mass in masses], np.float64)

    weighs = masses.any(axis=0)
    own = merged(chances[weighs].view(np.uint32), masses[:, weighs])
    steps = np.empty((0, 4))
    for window in order.windows(*own, comm.allreduce, comm.rank, comm.size):
        keys, sides = merged(*window) if comm.size > 1 else window
        at = keys.view(np.float32)
        steps = _pooled(np.vstack([steps, np.column_stack([at, at, *sides])]))
    starts = np.unique(np.arange(most_steps) * len(steps) // most_steps)
    ends = np.append(starts[1:], len(steps)) - 1
    hits, misses = np.add.reduceat(steps[:, 2:], starts).T
    x, first = np.unique(np.column_stack([steps[starts, 0], steps[ends, 1]]), return_index=True)
    levels = np.maximum.accumulate(hits / (hits + misses))
    return Isotonic(x=x.tolist(), y=levels[first // 2].tolist())


@kernel
def _pooled(steps: F64) -> F64:
    """Join neighbours until each has higher odds than the last. A step is low, high, yes, no."""
    size = 0
    for at in range(len(steps)):
        low, high, yes, no = steps[at, 0], steps[at, 1], steps[at, 2], steps[at, 3]
        while size and steps[size - 1, 2] * no >= yes * steps[size - 1, 3]:
            size -= 1
            low, yes, no = steps[size, 0], yes + steps[size, 2], no + steps[size, 3]
        steps[size, 0], steps[size, 1], steps[size, 2], steps[size, 3] = low, high, yes, no
        size += 1
    return steps[:size]


def platt(chances: F32, masses: F64, comm: Communicator) -> Sigmoid:
    """Fit a logistic regression on the log odds by Newton's method, with Platt's soft targets."""
    yes, no = comm.allreduce(masses.sum(axis=1)).tolist()
    x, weight = log_odds(chances), (masses[0] + masses[1]) / (yes + no)
    target = (masses[0] * ((yes + 1) / (yes + 2)) + masses[1] / (no + 2)) / (yes + no)

    def loss_and_step(slope: float, intercept: float) -> tuple[float, F64, float]:
        margin = slope * x + intercept
        mean = sigmoid(margin)
        loss = weight * (log1p(exp(-np.abs(margin))) + np.maximum(margin, 0)) - target * margin
        error, curvature = weight * mean - target, weight * mean * (1 - mean)
        terms = [loss, error * x, error, curvature * x * x, curvature * x, curvature]
        total, gx, g, hxx, hx, h = sums.totals(terms, comm.allreduce)
        hxx, h = hxx + _RIDGE, h + _RIDGE
        dx, d = (np.array([h * gx - hx * g, hxx * g - hx * gx]) / (hxx * h - hx * hx)).tolist()
        return total, np.array([dx, d]), dx * gx + d * g

    line = np.array([0.0, log(np.array([(yes + 1) / (no + 1)]))[0]])
    loss, step, gain = loss_and_step(*line)
    for _ in range(_MOST_TRIES):
        if gain <= _CONVERGED:
            break
        tried = loss_and_step(*(line - step))
        if tried[0] <= loss:
            line = line - step
            loss, step, gain = tried
        else:
            step, gain = step / 2, gain / 2
    return Sigmoid(slope=line[0], intercept=line[1])
