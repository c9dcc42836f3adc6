"""A rank's rows with a model's margins, and their metrics with confidence intervals.

An interval comes from each row's influence, which is how far it moves the metric, to first order.
The metric's variance is the sum of their squares: the usual standard error for a mean, and DeLong's
for an AUC. Two models' influences on the same rows subtract, for the interval of their difference.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import hashing, sums
from orchestrator.exact.arrays import F32, F64, U64, Allreduce, Array
from orchestrator.exact.functions import exp, log, sigmoid
from orchestrator.ingest.shards import Rows
from orchestrator.objectives import metrics
from orchestrator.objectives.evaluator import Evaluator, weighted
from orchestrator.objectives.interface import Objective, once
from orchestrator.objectives.ranking.metrics import QueryMetric
from orchestrator.objectives.ranking.queries import query_starts
from orchestrator.objectives.registry import objective_of, set_metric_of
from orchestrator.objectives.survival.concordance import Concordance
from orchestrator.records.objectives import OBJECTIVES, metric_family
from orchestrator.results.assessment import Estimate
from orchestrator.reviewing.assessment import pairs
from orchestrator.reviewing.assessment.curves import Separation

LEAST_UNITS = 30
"""With fewer rows or groups, the normal approximation is too poor to give an interval."""
NORMAL_975 = 1.959963984540054
_ON_LOGIT_SCALE = {"auc": 0.0, "gini": -1.0, "error": 0.0, "merror": 0.0, "coverage": 0.0}
"""Metrics whose errors are skewed near the ends of their range, with the lower end of each."""
_AT_MOST_1 = ("ndcg", "map", "pre", "aucpr", "concordance", "interval-regression-accuracy")
_MAY_BE_NEGATIVE = ("gamma-nloglik", "tweedie-nloglik", "aft-nloglik")
_CLUSTERS = 2**14


@dataclass(frozen=True)
class Measured:
    value: float | None
    influence: F64 | None = None
    """That of each independent unit on this rank: a group if there are groups, and else a row."""

    def __sub__(self, other: "Measured") -> "Measured":
        if self.value is None or other.value is None:
            return Measured(None)
        if self.influence is None or other.influence is None:
            return Measured(self.value - other.value)
        return Measured(self.value - other.value, self.influence - other.influence)

    def of_metric(self, metric: str, allreduce: Allreduce) -> Estimate:
        """Return a metric's estimate, within the values that it can have.

        KS is a maximum, and too biased for this method, though a difference of two is not. Nor
        is there an interval if all rows are alike: that none erred does not show that none will.
        """
        family, normal = metric_family(metric), self.estimate(allreduce)
        value, low, high = normal.value, normal.low, normal.high
        if value is None or low is None or high is None or low == high or family == "ks":
            return Estimate(value)
        least = _ON_LOGIT_SCALE.get(family)
        if least is not None and least < value < 1:
            share, reach = (value - least) / (1 - least), (high - value) / (1 - least)
            middle = log(np.array([share / (1 - share)]))
            logit = middle + np.array([-reach, reach]) / (share * (1 - share))
            return Estimate(value, *(least + (1 - least) * sigmoid(logit)).tolist())
        lowest = -math.inf if family in _MAY_BE_NEGATIVE else 0.0
        highest = 1.0 if family in _AT_MOST_1 else math.inf
        return Estimate(value, max(low, lowest), min(high, highest))

    def estimate(self, allreduce: Allreduce) -> Estimate:
        """Return the value with its 95% interval."""
        if self.value is None or self.influence is None:
            return Estimate(self.value)
        local_units = np.array([len(self.influence)], np.float64)
        squares, units = sums.totals([np.square(self.influence), local_units], allreduce)
        if units < LEAST_UNITS or not math.isfinite(squares):
            return Estimate(self.value)
        reach = NORMAL_975 * math.sqrt(squares * units / (units - 1))
        return Estimate(self.value, self.value - reach, self.value + reach)


def clusters_of(words: U64) -> Array:
    """Deal hashed groups into a fixed number of clusters, which all ranks can add up together.

    Independent groups that share a cluster leave the expected sum of squares as it is.
    """
    return (hashing.draw(words, hashing.REVIEW) % np.uint64(_CLUSTERS)).astype(np.uint16)


@dataclass
class Scored:
    """All ranks call each method together, also those that have no rows."""

    rows: Rows
    """They have no features."""
    margin: F32
    params: Mapping[str, Any]
    comm: Communicator
    pool: Executor
    units: Array | None
    """Each row's group as an ascending number, if there are groups."""
    clusters: Array | None = None
    """Where related rows do not lie together, each row's cluster, from `clusters_of`."""
    rates: F32 | None = None
    """With an exposure, the margins without it. Dividing by it would part equal rates."""
    part_of: "tuple[Scored, Array] | None" = None
    """The whole set that these rows were taken from, and their places in it."""

    @classmethod
    def of(
        cls, rows: Rows, margin: F32, params: Mapping[str, Any], comm: Communicator, pool: Executor
    ) -> "Scored":
        units = None if rows.group is None else rows.queries[: len(rows)]
        return cls(rows, margin, params, comm, pool, units)

    def __getitem__(self, which: Array) -> "Scored":
        units, clusters, rates = (
            None if each is None else each[which]
            for each in (self.units, self.clusters, self.rates)
        )
        rows, margin = self.rows[which], self.margin[which]
        part = replace(self, rows=rows, margin=margin, units=units, clusters=clusters, rates=rates)
        return replace(part, part_of=(self, which))

    @once
    def weight(self) -> F64:
        stored = self.rows.weight
        return np.ones(len(self.rows)) if stored is None else stored.astype(np.float64)

    @once
    def exposure(self) -> F64:
        stored = self.rows.exposure
        return np.ones(len(self.rows)) if stored is None else stored.astype(np.float64)

    @once
    def total_weight(self) -> float:
        return self.totals(self.weight)[0]

    @once
    def objective(self) -> Objective:
        """The objective on all of these rows, for what it gives row by row."""
        return objective_of(self.params)(self.margin, self.rows, self.params)

    @once
    def predicted(self) -> F64:
        """The predictions or the probabilities, as rows by outputs. A ranking's are its margins."""
        if OBJECTIVES[self.params["objective"]].task == "ranking":
            return self.margin.astype(np.float64)
        mean: F64 = self.objective.mean
        return mean.reshape(self.margin.shape)

    @once
    def scores(self) -> F32:
        """The predictions for a unit of exposure, as rows by outputs."""
        return (self.predicted if self.rates is None else exp(self.rates)).astype(np.float32)

    def truth(self, output: int, which: slice | Array = slice(None)) -> F64:
        """Return what an output should have predicted: a label, or 1 for the rows of a class."""
        label = self.rows.label[which]
        if self.params.get("num_class"):
            return np.asarray(label == output, np.float64)
        return (label[:, output] if label.ndim > 1 else label).astype(np.float64)

    def totals(self, *terms: F64) -> list[float]:
        return sums.totals(list(terms), self.comm.allreduce)

    def count(self, local: int | np.integer[Any]) -> int:
        return int(self.comm.allreduce(np.array([local]))[0])

    def separation(self, output: int) -> Separation:
        """Rank the rows as AUC does: by margin, or for several classes by probability."""
        if not self.params.get("num_class") and not self.params.get("num_target"):
            return self._only_separation
        key = self.scores if self.params.get("num_class") else self.margin
        return Separation(key[:, output], self.truth(output), self.weight, self.comm)

    @once
    def _only_separation(self) -> Separation:
        return Separation(self.margin[:, 0], self.truth(0), self.weight, self.comm)

    def values(self, names: Sequence[str]) -> dict[str, float | None]:
        """Return the metrics as training computes them."""
        if not (names and self.total_weight):
            return dict.fromkeys(names)
        evaluator = Evaluator(self.rows, self.params, list(names), self.comm, self.pool)
        return evaluator.metrics(evaluator.evaluate(self.margin))

    def estimates(self, names: Sequence[str]) -> dict[str, Estimate]:
        measured = self.measure(names).items()
        return {name: m.of_metric(name, self.comm.allreduce) for name, m in measured}

    def measure(self, names: Sequence[str]) -> dict[str, Measured]:
        """Return each metric, with the influences on it where they are known."""
        by_query = [name for name in names if self._is_by_query(name)]
        measured = {name: self._over_queries(name) for name in by_query}
        for name, value in self.values([name for name in names if name not in by_query]).items():
            influence = None if value is None else self._influence(name, value)
            measured[name] = Measured(value, influence)
        return {name: measured[name] for name in names}

    def _is_by_query(self, metric: str) -> bool:
        return issubclass(set_metric_of(metric, self.params) or object, QueryMetric)

    def mean(self, terms: F64) -> Measured:
        """Return the weighted mean of each row's term."""
        value = self.totals(weighted(terms, self.weight))[0] / self.total_weight
        return Measured(metrics.defined(value), self._on_mean(terms, value))

    def _on_mean(self, terms: F64, mean: float) -> F64:
        return self.by_unit(weighted(terms - mean, self.weight) / self.total_weight)

    def _influence(self, name: str, value: float) -> F64 | None:
        kind = set_metric_of(name, self.params)
        if kind is Concordance:
            metric = Concordance(name, self.rows, self.params, self.comm)
            each_row = pairs.influence(metric, self.margin, value)
            return None if each_row is None else self.by_unit(each_row)
        if kind:
            return None
        if name in metrics.AREAS:
            each_row = self.separation(0).influence(name) if self.margin.shape[1] == 1 else None
            return None if each_row is None else self.by_unit(each_row)
        terms = metrics.terms(name, self.objective)
        if name not in metrics.ROOTED:
            return self._on_mean(terms, value)
        return self._on_mean(terms, value * value) / (2 * value) if value else None

    @once
    def _of_queries(self) -> dict[str, tuple[F64, F64, F64]]:
        """For the metrics so far: each query's value, its weight and its number of rows."""
        return {}

    def _over_queries(self, name: str) -> Measured:
        """Measure whole queries. In a part of a set, each counts by the share of its rows there."""
        whole, which = self.part_of or (self, slice(None))
        if name not in whole._of_queries:
            kind = set_metric_of(name, self.params)
            assert kind is not None
            assert issubclass(kind, QueryMetric)
            metric = kind(name, whole.rows, self.params, self.comm)
            each, sizes = metric.each(whole.margin), np.diff(query_starts(whole.rows))
            weights = np.where(np.isnan(each), 0.0, metric.weights)
            whole._of_queries[name] = each, weights, sizes.astype(np.float64)
        assert whole.units is not None
        (each, weights, rows), query = whole._of_queries[name], whole.units[which]
        counted = weights * (np.bincount(query, minlength=len(each)) / rows)
        total, weight = self.totals(weighted(each, counted), counted)
        if not weight:
            return Measured(None)
        each_row = weighted(each - total / weight, weights / rows)[query] / weight
        return Measured(metrics.defined(total / weight), self.by_unit(each_row))

    def by_unit(self, each_row: F64, which: slice | Array = slice(None)) -> F64:
        """Add up each group's rows. They lie on one rank in one order, so the sum is the same."""
        if self.clusters is not None:
            terms, clusters = [np.ones(len(each_row)), each_row], self.clusters[which]
            rows, totals = sums.totals_by(clusters, _CLUSTERS, terms, self.comm.allreduce)
            return np.compress((rows > 0) & (self.comm.rank == 0), totals)
        if self.units is None or not len(each_row):
            return each_row
        units = self.units[which]
        dense = np.cumsum(np.r_[False, units[1:] != units[:-1]])
        return np.bincount(dense, each_row).astype(np.float64)
