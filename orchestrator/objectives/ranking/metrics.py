"""The ranking metrics. Each is a weighted mean over the queries.

Where scores tie, a query's value is its mean over all orders of the tied rows, or they are
retrieved together. So a figure follows from the scores and the labels, whatever the rows' keys.
"""

from abc import abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.errors import InputError
from orchestrator.exact.arrays import F32, F64, I32, I64, flat
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import SetMetric, once
from orchestrator.objectives.metrics import defined
from orchestrator.objectives.ranking.queries import (
    Queries,
    discounted,
    mean_over_queries,
    next_tie,
    query_starts,
    query_weights,
)
from orchestrator.records.objectives import DEFAULT_TOP, LabelRange
from orchestrator.tables.encoding.checks import RANGES

_PART_ROWS = 2**15


class QueryMetric(SetMetric):
    """A subclass gives each query's value. Parts of a rank's queries are measured in threads."""

    takes: ClassVar[LabelRange] = "0 or 1"

    def __init__(
        self, name: str, rows: Rows, params: Mapping[str, Any], comm: Communicator
    ) -> None:
        super().__init__(name, rows, params, comm)
        self.top = int(name.partition("@")[2].rstrip("-") or DEFAULT_TOP)
        self.if_none_relevant = 0.0 if name.endswith("-") else 1.0
        exponential = self.takes == "grade" and params.get("ndcg_exp_gain", True)
        self._check_labels(
            "nonnegative" if self.takes == "grade" and not exponential else self.takes
        )
        starts = query_starts(rows)
        self.weights = query_weights(rows, starts)
        even_cuts = [*range(0, len(rows), _PART_ROWS), len(rows)]
        cuts = np.unique(starts[np.searchsorted(starts, even_cuts)]).tolist()
        self._parts = [slice(*ends) for ends in pairwise(cuts)]
        self.queries = [Queries(rows[part], exponential=exponential) for part in self._parts]

    def _check_labels(self, allowed: LabelRange) -> None:
        if allowed in RANGES:
            outside, rule = RANGES[allowed]
            if "ndcg_exp_gain" not in self.params:  # only a ranking objective takes it
                rule = rule.partition(", unless")[0]
            wrong = self.rows.label[outside(self.rows.label)]
            if wrong.size:
                raise InputError(
                    f"The metric {self.name} takes labels {rule}, but one is {wrong[0]:g}."
                )

    @abstractmethod
    def of_queries(self, part: int, score: F32, order: I32) -> F64:
        """Return the value of each of a part's queries, or NaN for one that does not count."""

    def value(self, margin: F32, totals: Any) -> float | None:
        return defined(mean_over_queries(self.each(margin), self.weights, self.comm.allreduce))

    def each(self, margin: F32) -> F64:
        """Return the value of each of this rank's queries, or NaN for one that does not count."""

        def of_part(part: int) -> F64:
            score = flat(margin[self._parts[part], 0], np.float32)
            return self.of_queries(part, score, self.queries[part].ordered_by(score))

        parts = range(len(self._parts))
        with ThreadPoolExecutor(self.comm.threads) as pool:  # it starts none until it is used
            spread = pool.map if min(self.comm.threads, len(parts)) > 1 else map
            return np.concatenate([np.empty(0), *spread(of_part, parts)])


class Ndcg(QueryMetric):
    takes = "grade"

    @once
    def _best(self) -> list[F64]:
        return [queries.best_dcg(self.top) for queries in self.queries]

    def of_queries(self, part: int, score: F32, order: I32) -> F64:
        dcg, best = self.queries[part].dcg(score, order, self.top), self._best[part]
        return np.divide(dcg, best, out=np.full_like(best, self.if_none_relevant), where=best > 0)


class Precision(QueryMetric):
    def of_queries(self, part: int, score: F32, order: I32) -> F64:
        queries = self.queries[part]
        top = min(self.top, queries.longest)
        hits = discounted(score, queries.gain, order, queries.starts, np.ones(top))
        return hits / np.minimum(queries.sizes, top)


@kernel
def _precisions(score: F32, relevant: F64, order: I32, starts: I64, top: int) -> F64:
    """Return each query's sum of the precisions at its relevant rows within the `top`."""
    out = np.zeros(starts.size - 1)
    for query in range(out.size):
        first, stop = starts[query], starts[query + 1]
        tie, last, ahead = first, min(stop, first + top), 0.0
        while tie < last:
            end, hits = next_tie(score, relevant, order, tie, stop)
            # The chance that a tied row is relevant, and that another one is too.
            one, another = hits / (end - tie), (hits - 1) / max(end - tie - 1, 1)
            for place in range(tie, min(end, last)):
                out[query] += one * (ahead + 1 + (place - tie) * another) / (place - first + 1)
            tie, ahead = end, ahead + hits
    return out


class AveragePrecision(QueryMetric):
    def of_queries(self, part: int, score: F32, order: I32) -> F64:
        queries = self.queries[part]
        top, relevant = min(self.top, queries.longest), queries.total_gain
        means = _precisions(score, queries.gain, order, queries.starts, top) / relevant.clip(1, top)
        return np.where(relevant > 0, means, self.if_none_relevant)


@kernel
def _rightly_ordered(score: F32, grade: I32, starts: I64) -> F64:
    """Return each query's share of pairs with different grades whose better row comes first.

    The rows are in the order of their scores, and a tie counts as half. A grade is the number of
    the query's rows with a higher label. A Fenwick tree counts the grades of the rows so far.
    """
    out = np.empty(starts.size - 1)
    for query in range(out.size):
        first, stop = starts[query], starts[query + 1]
        tree, tie, halves, unequal = np.zeros(stop - first + 1, np.int64), first, 0, 0
        while tie < stop:
            end = tie + 1
            while end < stop and score[end] == score[tie]:
                end += 1
            for entered in (False, True):  # a better row counts twice if ahead, and once if tied
                for place in range(tie, end if entered else tie):
                    unequal += grade[place]
                    node = grade[place] + 1
                    while node < tree.size:
                        tree[node] += 1
                        node += node & -node
                for place in range(tie, end):
                    node = np.int64(grade[place])
                    while node > 0:
                        halves += tree[node]
                        node -= node & -node
            tie = end
        out[query] = halves / (2 * unequal) if unequal else np.nan
    return out


class RocArea(QueryMetric):
    takes = "any"

    def of_queries(self, part: int, score: F32, order: I32) -> F64:
        queries = self.queries[part]
        better = queries.label_counts[0]
        return _rightly_ordered(score.take(order), better.take(order), queries.starts)


@kernel
def _average_precision(score: F32, relevant: F64, order: I32, starts: I64) -> F64:
    """Return each query's average precision, in which tied rows are retrieved together."""
    out = np.empty(starts.size - 1)
    for query in range(out.size):
        first, stop = starts[query], starts[query + 1]
        end, retrieved, total = first, 0.0, 0.0
        while end < stop:
            end, hits = next_tie(score, relevant, order, end, stop)
            retrieved += hits
            total += hits * (retrieved / (end - first))
        out[query] = total / retrieved if 0 < retrieved < stop - first else np.nan
    return out


class PrecisionRecallArea(QueryMetric):
    takes = "unit"

    def of_queries(self, part: int, score: F32, order: I32) -> F64:
        queries = self.queries[part]
        return _average_precision(score, queries.gain, order, queries.starts)
