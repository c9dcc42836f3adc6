"""What a model adds to no trees, in a set and in its segments, and whether chance explains that.

A segment's skill is taken against one prediction for all of its rows. So a segment is not weak for
having larger labels than the others, nor for lying near the whole set's mean.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from orchestrator.objectives.evaluator import weighted
from orchestrator.records.objectives import OBJECTIVES, is_maximised
from orchestrator.results.assessment import Estimate, Segment, Skill, Weakness
from orchestrator.reviewing.assessment.scored import NORMAL_975, Measured, Scored

_FALSE_ALARMS = 0.001
"""The chance that any of a column's segments is called weak by accident."""


def _gain(metric: str, model: Measured, baseline: Measured) -> Measured:
    return model - baseline if is_maximised(metric) else baseline - model


def _room(metric: str, baseline: float) -> float:
    """Return how far a value is from a perfect score."""
    return 1 - baseline if is_maximised(metric) else baseline


def of_set(scored: Scored, model: Mapping[str, Measured], base: Mapping[str, Measured]) -> Skill:
    """Judge by the metrics in `base`: the skill's own, and then the one that training went by.

    Only a regression can be better by the second alone, as where large labels swamp its RMSE.
    """
    gains = {m: _gain(m, model[m], base[m]).estimate(scored.comm.allreduce) for m in base}
    first, *_ = gains
    for metric, gain in gains.items():
        if gain.high is not None and gain.high < 0:
            return Skill("worse", metric, gain)
    is_regression = OBJECTIVES[scored.params["objective"]].task == "regression"
    for metric, gain in gains.items():
        if gain.low is not None and gain.low > 0 and (metric == first or is_regression):
            return Skill("better", metric, gain)
    gain, baseline = gains[first], base[first].value
    useful = 0.2 if is_maximised(first) else 0.05  # an AUC of 0.6, or a twentieth off a loss
    if gain.high is None or baseline is None or gain.high >= useful * _room(first, baseline):
        return Skill("unclear", first, gain)
    return Skill("no better", first, gain)


def baseline_of(metric: str, model: Measured, scored: Scored, untrained: Scored) -> Measured:
    """Measure the rows as if the trees gave each of them their mean."""
    rows = scored.rows
    if metric in ("auc", "concordance") and rows.base_margin is None and rows.exposure is None:
        # All rows tie. To measure that would double the ranks' waits for each other.
        influence = None if model.influence is None else np.zeros_like(model.influence)
        return Measured(None if model.value is None else 0.5, influence)
    added = scored.margin.astype(np.float64) - untrained.margin
    totals = scored.totals(*(weighted(each, scored.weight) for each in added.T))
    means = np.array(totals) / (scored.total_weight or 1)
    levelled = replace(untrained, margin=untrained.margin + means.astype(np.float32))
    return levelled.measure([metric])[metric]


def share_of_room(metric: str, model: Measured, baseline: Measured) -> Measured:
    """Return the share of the way from the baseline to a perfect score that the model goes."""
    gain = _gain(metric, model, baseline)
    if gain.value is None or baseline.value is None or _room(metric, baseline.value) <= 0:
        return Measured(None)
    room = _room(metric, baseline.value)
    share = gain.value / room
    if gain.influence is None or baseline.influence is None:
        return Measured(share)
    on_room = -baseline.influence if is_maximised(metric) else baseline.influence
    return Measured(share, (gain.influence - share * on_room) / room)


def with_weaknesses(segments: Sequence[Segment], metric: str) -> list[Segment]:
    """Mark each segment that has little of the others' skill, and scores worse than most of them.

    One that scores worse than its own baseline need not, since their labels may be larger.
    More noise in the labels takes much from a loss's skill, so there the bar is lower.
    """
    judged = [each for each in segments if each.skill.low is not None]
    if len(judged) < 2:
        return list(segments)
    sure = NormalDist().inv_cdf(1 - _FALSE_ALARMS / len(judged))
    bar, sign = (0.5, 1) if is_maximised(metric) else (0.2, -1)

    def weakness(segment: Segment) -> Weakness | None:
        others = [each for each in judged if each is not segment]
        value, value_error = _pooled([(_median(others, metric), 1)])
        skill, skill_error = _pooled([(each.skill, each.rows) for each in others])
        own, own_error = _pooled([(segment.metrics[metric], 1)])
        own_skill, own_skill_error = _pooled([(segment.skill, 1)])
        is_worse = sign * (value - own) > sure * math.hypot(own_error, value_error)
        does_harm = own_skill < -sure * own_skill_error
        is_weak = (
            skill > sure * skill_error
            and (is_worse or does_harm)
            and bar * skill - own_skill > sure * math.hypot(own_skill_error, bar * skill_error)
        )
        return Weakness(metric, value, skill) if is_weak else None

    return [replace(each, weakness=weakness(each)) if each in judged else each for each in segments]


def _median(segments: Sequence[Segment], metric: str) -> Estimate:
    """Return the median by rows. Unlike a mean, it is not set by one segment of large labels."""
    ordered = sorted(segments, key=lambda each: each.metrics[metric].value or 0)
    rows = np.cumsum([each.rows for each in ordered])
    return ordered[int(np.searchsorted(rows, rows[-1] / 2))].metrics[metric]


def _pooled(estimates: Sequence[tuple[Estimate, int]]) -> tuple[float, float]:
    """Return the mean of independent estimates, by their rows, and its standard error."""
    total = sum(rows for _, rows in estimates)
    mean = math.fsum((each.value or 0) * rows for each, rows in estimates) / total
    widths = (((each.high or 0) - (each.low or 0)) * rows for each, rows in estimates)
    return mean, math.hypot(*widths) / (2 * NORMAL_975 * total)
