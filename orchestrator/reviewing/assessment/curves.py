"""How well a score tells one class from the rest: its curves, and each row's part in them."""

import math

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, Array
from orchestrator.exact.grid import on_grids
from orchestrator.objectives.interface import once
from orchestrator.objectives.metrics import defined
from orchestrator.results.assessment import Curve

_STEPS = 100
"""A curve has a point at each of this many steps of recall, and of the false positive rate."""
_LEAST_IN_A_CLASS = 30
"""With fewer rows of either class, their spread says too little to give an interval."""


def extremes_by(groups: Array, count: int, values: Array, comm: Communicator) -> tuple[F64, F64]:
    """Return each group's lowest and highest value over all ranks: inf and -inf if it is empty."""
    low, negated = local = np.full((2, count), np.inf)
    np.minimum.at(low, groups, values.astype(np.float64))
    np.minimum.at(negated, groups, -values.astype(np.float64))
    low, negated = comm.allgather(local).min(axis=0) + 0.0
    return low, 0.0 - negated


class Separation:
    """A rank's rows, each with the shares of either class that score above it, or equal to it."""

    def __init__(self, key: F32, truth: F64, weight: F64, comm: Communicator) -> None:
        sides = (weight * truth, weight * (1 - truth))
        masses = on_grids([side.astype(np.float32) for side in sides], comm.allreduce)
        self._masses, self._comm = np.array(masses, np.float64), comm
        local = np.array([self._masses.sum(axis=1), np.count_nonzero(self._masses, axis=1)])
        self._totals, self._counts = comm.allreduce(local)
        above, tied = order.standings(key, list(self._masses), comm.allreduce, comm.rank, comm.size)
        self._through = above + tied
        self._middle, self._reached = (
            each / self._totals[:, None] for each in (above + tied / 2, self._through)
        )

    @once
    def _auc(self) -> float:
        (pairs,) = sums.totals([self._masses[1] * self._middle[0]], self._comm.allreduce)
        return pairs / float(self._totals[1])

    @once
    def _widest(self) -> tuple[float, float]:
        """The recall and the false positive rate at the first threshold that parts them most."""
        recall, rate = self._reached
        gaps = np.abs(recall - rate)
        ties = np.flatnonzero(gaps == gaps.max(initial=0.0))
        best = ties[np.argsort(recall[ties] + rate[ties])[:1]]
        local = (
            np.array([-gaps[best], recall[best], rate[best]]).ravel() if best.size else np.ones(3)
        )
        _, *point = min(self._comm.allgather(local).tolist())
        return point[0], point[1]

    def influence(self, metric: str) -> F64 | None:
        """Return each row's influence on `auc`, `gini` or `ks`."""
        if metric == "aucpr" or self._counts.min() < _LEAST_IN_A_CLASS:
            return None
        positive, negative = self._masses / self._totals[:, None]
        if metric == "ks":
            recall, rate = self._widest
            taken = (self._reached[0] <= recall) & (self._reached[1] <= rate)
            gap: F64 = positive * (taken - recall) - negative * (taken - rate)
            return gap if recall >= rate else -gap
        above, below = self._middle[0], 1 - self._middle[1]
        on_auc: F64 = positive * (below - self._auc) + negative * (above - self._auc)
        return 2 * on_auc if metric == "gini" else on_auc

    def curve(self, probability: F32) -> Curve | None:
        """Return some of the curves' points, each of them exact. One class alone has no curve."""
        if not self._totals.all():
            return None
        # Both rates only grow as the threshold falls, so the sum of their steps orders the rows.
        steps = np.ceil(self._reached * _STEPS).sum(axis=0).astype(np.int64)
        count, allreduce = 2 * _STEPS + 1, self._comm.allreduce
        added = allreduce(
            np.array([np.bincount(steps, m, count) for m in self._masses], np.float64)
        )
        kept = added.sum(axis=0) > 0
        hits, alarms = added.cumsum(axis=1)[:, kept]
        thresholds = extremes_by(steps, count, probability, self._comm)[0][kept]
        positives, negatives = self._totals.tolist()
        precisions = np.nan_to_num(self._through[0] / self._through.sum(axis=0))
        (precision,) = sums.totals([self._masses[0] * precisions], allreduce)
        return Curve(
            threshold=list(map(defined, thresholds.tolist())),
            recall=(hits / positives).tolist(),
            false_positive_rate=(alarms / negatives).tolist(),
            precision=(hits / (hits + alarms)).tolist(),
            share=((hits + alarms) / (positives + negatives)).tolist(),
            auc=self._auc,
            aucpr=precision / positives,
            ks=math.fabs(self._widest[0] - self._widest[1]),
        )
