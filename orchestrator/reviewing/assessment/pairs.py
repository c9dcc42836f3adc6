"""Each row's influence on the concordance, from all the pairs that it is in."""

from dataclasses import replace

import numpy as np

from orchestrator.exact import sums
from orchestrator.exact.arrays import F32, F64, I32
from orchestrator.objectives.survival.concordance import Concordance
from orchestrator.objectives.survival.timeline import event_times

_INFINITY = np.float32(np.inf).view(np.int32)
_LEAST_EVENTS = 30


def influence(metric: Concordance, margin: F32, value: float) -> F64 | None:
    """The earlier row of a pair is the later one if time runs backwards."""
    rows, allreduce = metric.rows, metric.comm.allreduce
    ends = event_times(rows.label) if rows.upper is None else rows.upper
    if allreduce(np.array([np.count_nonzero(ends < np.inf)]))[0] < _LEAST_EVENTS:
        return None
    starts = np.abs(rows.label)
    # A censored row outlasts the events at its start. One step of float32 settles such ties.
    steps = np.where(starts < ends, 1, 0).astype(np.int32)
    backwards = replace(rows, label=_reversed(np.abs(ends), steps), upper=_reversed(starts, steps))
    mirror = Concordance("concordance", backwards, metric.params, metric.comm)
    as_later = metric.pairs(margin)
    concordant, comparable = as_later + mirror.pairs(margin if rows.upper is None else -margin)
    each_row: F64 = (concordant - value * comparable) / sums.totals([as_later[1]], allreduce)[0]
    return each_row


def _reversed(times: F32, steps: I32) -> F32:
    """Map times, each some steps later, to times in the opposite order. 0 and infinity swap."""
    return np.maximum(_INFINITY - times.view(np.int32) - steps, 0).view(np.float32)
