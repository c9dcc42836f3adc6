"""Cox's proportional hazards model, with Breslow's method for tied times.

A row of weight 2 counts as two rows.

A row's risk is its weight times exp(margin). The risk set of an event time is the summed risk of
the rows that last at least that long. The ranks add up the risks for each distinct event time as
integers, a window of times after another. Every rank takes the same running sums over each window,
and keeps only the values that its own rows need.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.errors import InputError
from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, I32, I64, Allreduce, Array, flat
from orchestrator.exact.functions import exp, exp_of, log
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import (
    SMALLEST_HESSIAN,
    FusedObjective,
    SetMetric,
    SetTotals,
    loss_weights,
    once,
)
from orchestrator.objectives.metrics import defined
from orchestrator.objectives.survival.timeline import Timeline, event_times

_LARGEST_MARGIN = 200.0
"""Margins are clipped here, so that the square of any risk set is a finite float64."""
_GRID_BITS = 61
_FEWEST_STEPS = 2**36
"""A risk set of fewer steps of the grid is too coarse, so the later rows get a finer one."""
_KEPT_WINDOWS = 4
"""For so many windows of times a rank keeps the events' weights. The rest are exchanged anew."""


@dataclass(frozen=True)
class Baseline:
    """Breslow's estimate of the baseline hazard, at the times of a rank's rows."""

    values: F64
    """Three values for each slot: the cumulative hazard, which sums events / risk set, then its
    logarithm, and the sum of events / risk set². Slot 0 has zeros."""
    slots: I32
    """Each row's slot."""
    loss: float
    """The negative log partial likelihood per event, or NaN if there is no event."""


@kernel
def _risks(margin: F32, weight: F32, event_weight: F32) -> tuple[F64, F64]:
    """Return each row's risk, and its margin times its weight as an event."""
    risks, gains = np.empty(margin.size), np.empty(margin.size)
    for row in range(margin.size):
        clipped = _LARGEST_MARGIN if margin[row] > _LARGEST_MARGIN else np.float64(margin[row])
        clipped = -_LARGEST_MARGIN if clipped < -_LARGEST_MARGIN else clipped
        risks[row], gains[row] = exp_of(clipped) * weight[row], clipped * event_weight[row]
    return risks, gains


@kernel
def _steps_by_slot(risks: F64, slots: I32, per_step: float, out: I64) -> None:
    for row in range(slots.size):
        out[slots[row]] += np.int64(np.rint(risks[row] * per_step))


@kernel
def _sweep(
    steps: I64, events: F64, left: int, unit: float, running: F64, times: I64, out: F64
) -> tuple[F64, int]:
    """Advance the `running` sums through a window, and write them `out` at some of its `times`.

    `left` is the first risk set, in steps of `unit`. The sweep ends early where that grid gets too
    coarse. Return the risk sets that it has passed, and the steps of the next.
    """
    risk_sets = np.empty(steps.size)
    slot, time, first, second = 0, 0, running[0], running[1]
    while time < steps.size and left >= _FEWEST_STEPS:
        risk_sets[time] = left * unit
        hazard = events[time] / risk_sets[time]
        first, second = first + hazard, second + hazard / risk_sets[time]
        if slot < times.size:  # a later time writes over this, unless it is the slot's own
            out[slot, 0], out[slot, 2] = first, second
            slot += times[slot] == time
        left -= steps[time]
        time += 1
    running[0], running[1] = first, second
    return risk_sets[:time], left


class RiskSets(SetTotals):
    """A set's rows, by the last event time at which each is at risk.

    A time here is a position among the distinct event times of all ranks. A rank has a slot for
    each time that its own rows need, and slot 0 for the rows that end before the first event.
    """

    def __init__(self, rows: Rows, params: Mapping[str, Any], comm: Communicator) -> None:
        super().__init__(rows, params, comm)
        timeline = Timeline(rows, rows.label, True, event_times(rows.label), comm)
        times, self._count = timeline.places.distinct_below - 1, timeline.places.distinct
        is_new = np.diff(times, prepend=-1) > 0
        self._times, self._slots = np.r_[-1, times[is_new]], np.empty(len(rows), np.int32)
        self._slots[timeline.rows] = np.cumsum(is_new)
        self._weight = np.where(self._slots > 0, loss_weights(rows, params), 0).astype(np.float32)
        self._event_weight = timeline.event_weight
        self._own_events = np.zeros(len(self._times))
        np.add.at(self._own_events, self._slots, self._event_weight.astype(np.float64))
        (self._all_events,) = sums.totals([self._own_events], comm.allreduce)
        self._kept_events: dict[int, F64] = {}

    def at(self, margin: F32, round: int | None) -> Baseline:
        risks, gains = _risks(flat(margin, np.float32), self._weight, self._event_weight)
        total, gain = self.comm.allreduce(np.stack([sums.tally(risks), sums.tally(gains)]))
        values, running, losses = np.zeros((len(self._times), 3)), np.zeros(2), -gain
        if not self._count or math.isnan(sums.value(total)):
            return Baseline(values, self._slots, math.nan)
        slots, time = self._slots, 0
        while True:
            unit = math.ldexp(1.0, math.frexp(sums.value(total))[1] - _GRID_BITS)
            steps = np.zeros(len(self._times), np.int64)
            _steps_by_slot(risks, slots, 1 / unit, steps)
            left = int(self.comm.allreduce(np.array([steps.sum()]))[0])
            while time < self._count and left >= _FEWEST_STEPS:
                events = self._events(time // order.WINDOW)[time % order.WINDOW :]
                shared, inside = self._over_ranks(steps, time, time + len(events))
                times = self._times[inside] - time
                risk_sets, left = _sweep(shared, events, left, unit, running, times, values[inside])
                losses += sums.tally(events[: len(risk_sets)] * log(risk_sets))
                time += len(risk_sets)
            if time == self._count:
                values[1:, 1] = log(values[1:, 0])
                return Baseline(values, self._slots, sums.value(losses) / self._all_events)
            later = np.flatnonzero(slots >= int(np.searchsorted(self._times, time)))
            risks, slots = risks[later], slots[later]
            total = self.comm.allreduce(sums.tally(risks))

    def _events(self, window: int) -> F64:
        """Return the weight of all ranks' events at each time in a window."""
        if window in self._kept_events:
            return self._kept_events[window]
        start = window * order.WINDOW
        stop = min(start + order.WINDOW, self._count)
        events, _ = self._over_ranks(self._own_events, start, stop)
        if window < _KEPT_WINDOWS:
            self._kept_events[window] = events
        return events

    def _over_ranks(self, by_slot: Array, start: int, stop: int) -> tuple[Array, slice]:
        """Return the sums over all ranks for a range of times, and this rank's slots in it."""
        inside = slice(*np.searchsorted(self._times, [start, stop]))
        table = np.zeros(stop - start, by_slot.dtype)
        table[self._times[inside] - start] = by_slot[inside]
        return self.comm.allreduce(table), inside


@kernel
def _terms(margin: F64, ratio: F64, label: F64, weight: F64, baseline: F64) -> tuple[F64, F64, F64]:
    """Return the gradient, the hessian, and Poisson's loss of the expected events."""
    gradient, hessian, loss = np.empty_like(margin), np.empty_like(margin), np.empty_like(margin)
    for at in range(margin.size):
        expected, events = ratio[at] * baseline[at, 0], np.float64(label[at] > 0)
        curvature = expected - ratio[at] * weight[at] * baseline[at, 2] * ratio[at]
        gradient[at] = expected - events
        hessian[at] = SMALLEST_HESSIAN if curvature < SMALLEST_HESSIAN else curvature
        loss[at] = expected - events * (margin[at] + baseline[at, 1] + 1)
    return gradient, hessian, loss


class Cox(FusedObjective):
    """The negative log partial likelihood.

    That is no sum over rows, and so has no value on a round's sample. With the baseline hazard held
    as it was before the round, it becomes Poisson's loss of each row's expected events, which has
    the same gradient. That loss overstates a long step, so the guard judges by it only a round in
    which the true loss of all rows has risen.
    """

    row_wise = False
    set_totals = RiskSets
    loss_moves = True
    totals: Baseline

    @classmethod
    def intercept(cls, rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
        """Take a hazard ratio of 1: the partial likelihood is the same for every constant."""
        events = (rows.label > 0) & (loss_weights(rows, params) > 0)
        if not allreduce(np.array([np.count_nonzero(events)]))[0]:
            raise InputError(
                "data.label: the training rows have no event, so survival:cox has nothing to "
                "learn. The time of an event is above 0, and a censored time is negative."
            )
        return [1.0]

    @once
    def _log_ratio(self) -> F64:
        return self.margin.clip(-_LARGEST_MARGIN, _LARGEST_MARGIN)

    @once
    def mean(self) -> F64:
        return exp(self._log_ratio)

    def _against(self, baseline: Baseline) -> tuple[F64, F64, F64]:
        row_weight = self.rows.weight
        weight = np.ones_like(self.label) if row_weight is None else row_weight.astype(np.float64)
        values = baseline.values.take(baseline.slots[self.block], axis=0)
        return _terms(self._log_ratio, self.mean, self.label, weight, values)

    @once
    def terms(self) -> tuple[F64, ...]:
        return self._against(self.totals)

    def loss_as_of(self, earlier: Self) -> F64:
        if self.totals.loss <= earlier.totals.loss:
            return self.least_loss()
        return self._against(earlier.totals)[2]


class PartialLikelihood(SetMetric):
    """The metric `cox-nloglik`, which is summed along with the risk sets."""

    def value(self, margin: F32, totals: Baseline) -> float | None:
        return defined(totals.loss)
