"""The LambdaRank objectives, with the gradients and hessians of XGBoost 3.2 to 3.5.

Each is a logistic loss over pairs of a query's rows. The pairs and their weights follow from the
scores at the start of a round, so every round descends a loss of its own.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import hashing, sums
from orchestrator.exact.arrays import F32, F64, I32, I64, Allreduce
from orchestrator.exact.functions import log1p
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import Objective, SetTotals, once
from orchestrator.objectives.ranking import pairs
from orchestrator.objectives.ranking.queries import LOG_2, Queries, query_starts, query_weights
from orchestrator.records.objectives import DEFAULT_TOP


class PairedQueries(Queries):
    """A block's queries, with the rule by which their pairs are chosen."""

    def __init__(self, rows: Rows, params: Mapping[str, Any], *, exponential: bool) -> None:
        super().__init__(rows, exponential=exponential)
        self.draws: bool = params["lambdarank_pair_method"] == "mean"
        self.number: int = params.get("lambdarank_num_pair_per_sample") or (
            1 if self.draws else DEFAULT_TOP
        )
        self._seed: int = params["seed"]

    @once
    def inverse_best_dcg(self) -> F64:
        best = self.best_dcg(self.longest if self.draws else self.number)
        return np.divide(1, best, out=np.zeros_like(best), where=best > 0)

    def choice(self, order: I32, round: int) -> pairs.Choice:
        """Return how partners are chosen in a round in which the rows stand in this order."""
        if not self.draws:
            none = np.empty(0, np.int32)
            top = min(self.number, self.longest)
            return pairs.Choice(top, np.empty(0, np.uint64), none, none, none)
        # A row is known by its query and its position there, which its key decides.
        assert self.rows.group is not None
        salts = hashing.draw(self.rows.group[self.starts[:-1]], hashing.PAIRS, self._seed, round)
        seeds = hashing.absorb(self.spread(salts), self.ranks.take(order).astype(np.uint64))
        places = np.empty_like(order)
        places[order] = np.arange(len(order), dtype=np.int32)
        better, alike = (counts.take(order) for counts in self.label_counts)
        return pairs.Choice(self.number, seeds, better, alike, places.take(self.by_label))


class _Settled(NamedTuple):
    """What a round has found for a block, which the guard needs again after its trees."""

    order: I32
    scale: F64
    """The factor on each query's sums."""


@dataclass(frozen=True)
class _Round:
    number: int
    weight_scale: float
    """The factor that brings the mean of the queries' weights to 1."""
    queries: dict[int, PairedQueries]
    """Each block's queries by its first row. Blocks fill this in, and all rounds share it."""
    settled: dict[int, _Settled] = field(default_factory=dict)


class _Rounds(SetTotals):
    def __init__(self, rows: Rows, params: Mapping[str, Any], comm: Communicator) -> None:
        super().__init__(rows, params, comm)
        weights = query_weights(rows, query_starts(rows))
        count, total = sums.totals([np.ones_like(weights), weights], comm.allreduce)
        self._weight_scale = count / total if total else 0.0
        self._queries: dict[int, PairedQueries] = {}

    def at(self, margin: F32, round: int | None) -> _Round:
        return _Round(round or 0, self._weight_scale, self._queries)


class LambdaRank(Objective):
    """A subclass says how much swapping two rows would change the metric that it aims at."""

    row_wise = False
    by_group = True
    loss_moves = True
    set_totals = _Rounds
    totals: _Round
    has_grades: ClassVar[bool] = False
    """Whether `ndcg_exp_gain` applies."""

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Return 0, as only differences of scores matter."""
        return [0.0]

    @abstractmethod
    def worth(self, gain: F64) -> tuple[F64, F64] | None:
        """Return `in_order` and `out_of_order` of `pairs.Lists`, or None if all pairs weigh 1."""

    def query_scale(self) -> F64:
        """Return a factor on the weights of each query's pairs."""
        return np.ones(len(self.queries.sizes))

    @once
    def queries(self) -> PairedQueries:
        known = self.totals.queries
        if self.block.start not in known:
            exponential = self.has_grades and self.params["ndcg_exp_gain"]
            known[self.block.start] = PairedQueries(self.rows, self.params, exponential=exponential)
        return known[self.block.start]

    def _add_up(self, order: I32, later: F64 | None = None) -> pairs.Sums:
        """Sum over this round's pairs. With `later` margins, take only the loss, and at those."""
        queries = self.queries
        score, gain = self.margin.take(order), queries.gain.take(order)
        worth, by_gap = self.worth(gain), self.params["lambdarank_score_normalization"]
        lists = pairs.Lists(
            queries.starts, score, gain, *(worth or (gain, gain)), worth is None, by_gap
        )
        choice = queries.choice(order, self.totals.number)
        room = queries.number if queries.draws else queries.longest
        margin = score if later is None else later.take(order)
        return pairs.add_up(lists, choice, margin, room, later is None)

    def _scale(self, order: I32, pull: F64) -> F64:
        queries, scale = self.queries, self.query_scale()
        if self.params["lambdarank_score_normalization"]:  # but not where all scores are equal
            best, worst = order[queries.starts[:-1]], order[queries.starts[1:] - 1]
            scale = np.where(self.margin[best] == self.margin[worst], pairs.GAP_FLOOR, 1) * scale
        if self.params["lambdarank_normalization"] and queries.draws:
            scale = scale / queries.number
        elif self.params["lambdarank_normalization"]:
            total = 2 * pull * scale
            damped = log1p(total) / LOG_2
            scale = scale * np.divide(damped, total, out=np.ones_like(total), where=total > 0)
        return scale * self.totals.weight_scale

    @once
    def _sums(self) -> pairs.Sums:
        order = self.queries.ordered_by(self.margin)
        pair_sums = self._add_up(order)
        self.totals.settled[self.block.start] = _Settled(order, self._scale(order, pair_sums.pull))
        return pair_sums

    @property
    def _settled(self) -> _Settled:
        if self.block.start not in self.totals.settled:
            _ = self._sums
        return self.totals.settled[self.block.start]

    def _on_first_rows(self, loss: F64) -> F64:
        """Give each query's loss to its first row. Its rows are sampled and weighed together."""
        by_row = np.zeros_like(self.margin)
        by_row[self.queries.starts[:-1]] = loss * self._settled.scale
        return by_row

    def pair(self) -> tuple[F64, F64]:
        pair_sums = self._sums
        order, scale = self._settled
        gradient, hessian = np.empty((2, len(order)))
        factors = self.queries.spread(scale)
        gradient[order], hessian[order] = pair_sums.gradient * factors, pair_sums.hessian * factors
        return gradient, hessian

    @once
    def loss(self) -> F64:
        return self._on_first_rows(self._sums.loss)

    def loss_as_of(self, earlier: Self) -> F64:
        return earlier._on_first_rows(earlier._add_up(earlier._settled.order, self.margin).loss)


class Pairwise(LambdaRank):
    def worth(self, gain: F64) -> None:
        return None


class Ndcg(LambdaRank):
    has_grades = True

    def worth(self, gain: F64) -> tuple[F64, F64]:
        discounts = self.queries.discounts.take(self.queries.ranks)
        return discounts, discounts

    def query_scale(self) -> F64:
        return self.queries.inverse_best_dcg


@kernel
def _precision_worth(relevant: F64, starts: I64) -> tuple[F64, F64]:
    """Return two values by place, whose differences are a swap's change in the sum of precisions.

    The first holds if the upper row is the relevant one, and the second if the lower row is.
    """
    in_order, out_of_order = np.empty_like(relevant), np.empty_like(relevant)
    for query in range(starts.size - 1):
        hits, reciprocals = 0.0, 0.0
        for place in range(starts[query], starts[query + 1]):
            share = 1 / (place - starts[query] + 1)
            hits += relevant[place]
            reciprocals += relevant[place] * share
            in_order[place] = hits * share - reciprocals
            out_of_order[place] = in_order[place] + share
    return in_order, out_of_order


class Map(LambdaRank):
    def worth(self, gain: F64) -> tuple[F64, F64]:
        return _precision_worth(gain, self.queries.starts)

    def query_scale(self) -> F64:
        return 1 / np.maximum(self.queries.total_gain, 1)
