"""Harrell's concordance index: the share of comparable pairs of rows that a model orders rightly.

Two rows are comparable if one is known to have ended first. A pair has the product of its rows'
weights, and counts half if their margins are equal.

The events of all ranks pass by in the order of time, a window at a time. Each rank adds them to a
Fenwick tree over its own rows' margins, and so counts the pairs whose later row it holds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, I64, Mask
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import SetMetric, loss_weights
from orchestrator.objectives.metrics import defined
from orchestrator.objectives.survival.timeline import Timeline, event_times


@kernel
def _count(
    above: I64, is_tied: Mask, weight: F32, follows: I64, level: I64, tree: F64, ties: F64
) -> F64:
    """Add a window's events to the counts. Return the weight that each row is concordant with.

    An event's score is below the levels from `above` on, and may be tied with the one before. A row
    has a `level`, and `follows` so many of the window's events. The weights add up exactly.
    """
    concordant, row = np.zeros(level.size), 0
    for event in range(above.size):
        node = above[event] + 1
        while node < tree.size:
            tree[node] += weight[event]
            node += node & -node
        if is_tied[event]:
            ties[above[event] - 1] += weight[event]
        while row < level.size and follows[row] == event + 1:
            node, lower = level[row] + 1, 0.0
            while node:
                lower += tree[node]
                node &= node - 1
            concordant[row] = lower + 0.5 * ties[level[row]]
            row += 1
    return concordant


class Concordance(SetMetric):
    def __init__(
        self, name: str, rows: Rows, params: Mapping[str, Any], comm: Communicator
    ) -> None:
        super().__init__(name, rows, params, comm)
        if rows.upper is None:  # Cox's margin is a hazard, which is higher for a shorter time
            self._sign = np.float32(-1)
            self._timeline = Timeline(
                rows, rows.label, rows.label <= 0, event_times(rows.label), comm
            )
        else:
            self._sign = np.float32(1)
            self._timeline = Timeline(rows, rows.label, rows.label < rows.upper, rows.upper, comm)
        self._weight = loss_weights(rows, params)[self._timeline.rows]

    def value(self, margin: F32, totals: Any) -> float | None:
        unordered = margin[np.isnan(margin)].astype(np.float64)
        right, pairs, flaw = sums.totals([*self.pairs(margin), unordered], self.comm.allreduce)
        return defined(right / pairs + flaw) if pairs else None

    def pairs(self, margin: F32) -> F64:
        """Return the weight of the concordant and of all pairs in which each row is the later."""
        timeline, scores = self._timeline, self._sign * margin[:, 0]
        levels, level = np.unique(scores[timeline.rows], return_inverse=True)
        tree, ties = np.zeros(len(levels) + 1), np.zeros(len(levels))
        concordant, comparable, passed = np.zeros(len(scores)), np.zeros(len(scores)), 0.0
        for start in range(0, timeline.places.count, order.WINDOW):
            stop = min(start + order.WINDOW, timeline.places.count)
            shared, weight = self._events(scores, start, stop)
            distinct, which = np.unique(shared, return_inverse=True)  # a sorted search is faster
            below, above = (np.searchsorted(levels, distinct, side) for side in ("left", "right"))
            rows = slice(*np.searchsorted(timeline.places.below, [start, stop], "right"))
            follows = timeline.places.below[rows] - start
            concordant[rows] = _count(
                above[which], (below < above)[which], weight, follows, level[rows], tree, ties
            )
            running = passed + np.cumsum(weight, dtype=np.float64)
            comparable[rows], passed = running[follows - 1], running[-1]
        by_row = np.empty((2, len(scores)))
        by_row[:, timeline.rows] = self._weight * concordant, self._weight * comparable
        return by_row

    def _events(self, scores: F32, start: int, stop: int) -> F32:
        """Return the scores and the weights of all ranks' events at these positions in time."""
        timeline, table = self._timeline, np.zeros((2, stop - start), np.float32)
        inside = slice(*np.searchsorted(timeline.places.positions, [start, stop]))
        events, positions = timeline.events[inside], timeline.places.positions[inside] - start
        table[:, positions] = scores[events], timeline.event_weight[events]
        return self.comm.allreduce(table)
