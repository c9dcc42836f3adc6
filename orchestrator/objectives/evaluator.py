"""The evaluator, which computes a rank's metrics in one threaded pass over blocks of its rows."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import sums
from orchestrator.exact.areas import Spread
from orchestrator.exact.arrays import F32, F64, I64, Array
from orchestrator.ingest.shards import Rows
from orchestrator.objectives import metrics
from orchestrator.objectives.custom import UserFunctions
from orchestrator.objectives.interface import Objective
from orchestrator.objectives.registry import objective_of, set_metric_of
from orchestrator.records.custom import PREFIX
from orchestrator.records.recipe import output_count

T = TypeVar("T")

_BLOCK_CELLS = 2**15
_MOST_GROWTH = 4


class MetricSums(NamedTuple):
    """One rank's part of the metrics, before the allreduce."""

    margin: F32
    scores: F32
    """The scores that AUC ranks the rows by."""
    tallies: I64
    totals: Any
    """What the objective has summed over all ranks."""
    predicted: F64 | None = None
    """The predictions, if the user's metric takes all rows at once."""


def weighted(values: F64, weight: Array | None) -> F64:
    """Return the weighted values. A row of weight 0 gives 0, even if its value is not finite."""
    return values if weight is None else np.where(weight > 0, values * weight, 0.0)


def _block_size(rows: int, outputs: int, threads: int) -> int:
    """Return the rows in a block. Each costs the GIL, so more threads take larger, equal shares."""
    least = max(_BLOCK_CELLS // outputs, 256)
    turns = math.ceil(rows / (threads * least * min(threads, _MOST_GROWTH)))
    return max(math.ceil(rows / (threads * max(turns, 1))), least)


class Evaluator:
    def __init__(
        self,
        rows: Rows,
        params: Mapping[str, Any],
        names: list[str],
        comm: Communicator,
        pool: Executor,
        code: bytes | None = None,
    ) -> None:
        self.functions = UserFunctions(code)
        self.rows, self.params, self._comm = rows, params, comm
        takes_whole_set = self.functions.measures_whole_sets(params)
        self._custom_of_set = [
            name for name in names if takes_whole_set and name.startswith(PREFIX)
        ]
        kinds = {name: kind for name in names if (kind := set_metric_of(name, params))}
        self._set_metrics = {name: kind(name, rows, params, comm) for name, kind in kinds.items()}
        others = [name for name in names if name not in (*kinds, *self._custom_of_set)]
        self.means = [name for name in others if name not in metrics.AREAS]
        """The metrics that are a mean over the rows, in the order of their tallies."""
        self.names = names
        self._has_areas = others != self.means
        self.outputs = output_count(params)
        self._objective = objective_of(params)
        self.totals = self._objective.set_totals(rows, params, comm)
        self.by_group = self._objective.by_group or "objective" in self.functions.per_query
        cuts = list(range(0, len(rows), _block_size(len(rows), self.outputs, comm.threads)))
        if self.by_group and cuts:  # each cut moves back to the start of its group
            cuts = np.unique(np.searchsorted(rows.queries, rows.queries[cuts])).tolist()
        self._blocks = [slice(*ends) for ends in pairwise([*cuts, len(rows)])]
        threaded = comm.threads > 1 and len(rows) * self.outputs > 3 * _BLOCK_CELLS
        self._spread: Spread = pool.map if threaded else map
        self._block_rows = {block.start: rows[block] for block in self._blocks}
        self.largest_block = max(map(len, self._block_rows.values()), default=0)
        weight = np.array([len(rows)]) if rows.weight is None else rows.weight
        (self._total_weight,) = sums.totals([weight.astype(np.float64)], comm.allreduce)

    def map_blocks(self, work: Callable[[slice], T]) -> list[T]:
        """Run `work` on each block of rows, in threads. A block fits in the CPU's caches."""

        def quietly(block: slice) -> T:
            with np.errstate(all="ignore"):
                return work(block)

        return list(self._spread(quietly, self._blocks))

    def objective(self, margin: F32, block: slice, totals: Any) -> Objective:
        rows = self._block_rows[block.start]
        return self._objective(margin[block], rows, self.params, totals, block)

    def evaluate(
        self,
        margin: F32,
        on_block: Callable[[slice, Objective], None] | None = None,
        round: int | None = None,
        known: Mapping[str, I64] | None = None,
    ) -> MetricSums:
        """Sum this rank's metrics.

        `on_block` gets each block while it is in the CPU cache, to take the gradients of `round`.
        `known` has the tallies of means that were taken elsewhere.
        """
        ranked_by_probability = self.params.get("num_class", 1) > 1 and self._has_areas
        scores = np.empty_like(margin) if ranked_by_probability else margin
        shape = margin.shape if self.outputs > 1 else len(margin)
        predicted = np.empty(shape) if self._custom_of_set else None
        totals = self.totals.at(margin, round)

        def work(block: slice) -> I64:
            objective = self.objective(margin, block, totals)
            if on_block:
                on_block(block, objective)
            if ranked_by_probability:
                scores[block] = objective.mean
            if predicted is not None:
                predicted[block] = objective.mean
            weight = None if self.rows.weight is None else self.rows.weight[block]
            tallies = np.zeros((len(self.means), sums.TALLY), np.int64)
            for at, name in enumerate(self.means):
                if known and name in known:
                    continue
                if name.startswith(PREFIX):
                    terms = self.functions.terms(objective)
                else:
                    terms = metrics.terms(name, objective)
                tallies[at] = sums.tally(weighted(terms, weight))
            return tallies

        start = np.zeros((len(self.means), sums.TALLY), np.int64)
        for name, tally in (known or {}).items():
            start[self.means.index(name)] = tally
        return MetricSums(margin, scores, sum(self.map_blocks(work), start), totals, predicted)

    def metrics(self, local: MetricSums, tallies: I64 | None = None) -> dict[str, float | None]:
        """Combine this rank's sums with those of the others, and return each metric's value.

        `tallies` is the sum of all ranks' `local.tallies`, if the caller has it already.
        """
        values = {
            name: metric.value(local.margin, local.totals)
            for name, metric in self._set_metrics.items()
        }
        if self.means:
            tallies = self._comm.allreduce(local.tallies) if tallies is None else tallies
            for name, tally in zip(self.means, tallies, strict=True):
                values[name] = metrics.from_mean(name, sums.value(tally) / self._total_weight)
        if self._has_areas:
            ranked = local.scores, self.rows.label, self.rows.weight
            values |= metrics.areas(self.names, *ranked, self._comm, self._spread)
        if local.predicted is not None:
            value = self.functions.of_whole_set(self.rows, local.predicted, self._comm)
            values[self._custom_of_set[0]] = metrics.defined(value)
        return {name: values[name] for name in self.names}
