"""Predictions against labels: calibration, gains, confusion, residuals, coverage and NDCG."""

import math
from dataclasses import replace

import numpy as np

from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F64, Array
from orchestrator.exact.grid import on_grid
from orchestrator.objectives.evaluator import weighted
from orchestrator.objectives.metrics import defined
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import output_levels
from orchestrator.results.assessment import Band, Coverage, Cutoff, Outcome, Residuals
from orchestrator.reviewing.assessment.curves import extremes_by
from orchestrator.reviewing.assessment.means import Means, means
from orchestrator.reviewing.assessment.scored import Scored

BANDS = 10
_RESIDUAL_BINS = 30
_TAIL = 0.005
CUTOFFS = (1, 2, 3, 5, 10, 20)


def _ratio(part: float, whole: float) -> float | None:
    return defined(float(part / whole)) if whole else None


def _only_decides(scored: Scored) -> bool:
    """Tell whether the model predicts 0 or 1, which is no chance that could be calibrated."""
    return bool(scored.params["objective"] == "binary:hinge")


def actual_and_expected(scored: Scored, output: int) -> Means:
    return Means() if _only_decides(scored) else means(scored, output)


def outcome(scored: Scored, output: int, name: str) -> Outcome:
    actual, expected, interval = actual_and_expected(scored, output)
    tenths = [] if _only_decides(scored) else bands(scored, output)
    found = Outcome(name, actual, expected, tenths, interval=interval)
    if not OBJECTIVES[scored.params["objective"]].classifies:
        return replace(found, residuals=residuals(scored, output))
    curve = scored.separation(output).curve(scored.scores[:, output])
    return replace(found, curve=curve, confusion=_against_the_rest(scored, output))


def bands(scored: Scored, output: int) -> list[Band]:
    comm, score, weight = scored.comm, scored.scores[:, output], scored.weight
    mass = on_grid((weight * scored.exposure).astype(np.float32), comm.allreduce).astype(np.float64)
    (above,), (tied,) = order.standings(score, [mass], comm.allreduce, comm.rank, comm.size)
    middle = np.nan_to_num(BANDS * (above + tied / 2) / scored.totals(mass)[0])
    band = np.minimum(middle.astype(np.int64), BANDS - 1)
    truth, predicted = scored.truth(output), scored.predicted[:, output]
    each_row = (scored.exposure, truth, predicted, np.square(truth - predicted))
    terms = [np.ones(len(band)), weight, *(weighted(each, weight) for each in each_row)]
    rows, weights, units, actual, expected, squares = sums.totals_by(
        band, BANDS, terms, comm.allreduce
    )
    low, high = extremes_by(band, BANDS, score, comm)
    reached, gained = units.cumsum(), actual.cumsum()
    whole = 0.0 if scored.count(np.count_nonzero(truth < 0)) else gained[-1]
    return [
        Band(
            low=defined(float(low[at])),
            high=defined(float(high[at])),
            rows=int(rows[at]),
            weight=float(units[at]),
            actual=_ratio(actual[at], units[at]),
            expected=_ratio(expected[at], units[at]),
            spread=defined(math.sqrt(squares[at] / weights[at])),
            share=float(reached[at] / reached[-1]),
            gain=_ratio(gained[at], whole),
            lift=_ratio(actual[at] / units[at], whole / reached[-1]),
            interval=means(scored, output, np.flatnonzero(band == at)).interval,
        )
        for at in np.flatnonzero(units > 0)
    ]


def _decisions(scored: Scored, output: int) -> Array:
    if scored.params.get("num_class"):
        return np.asarray(scored.margin.argmax(axis=1) == output)
    threshold: float = scored.params.get("threshold", 0.5)
    return scored.predicted[:, output] > threshold


def _against_the_rest(scored: Scored, output: int) -> list[list[float]]:
    truth, said = scored.truth(output), _decisions(scored, output).astype(np.int64)
    sides = [scored.weight * (1 - truth), scored.weight * truth]
    return list(sums.totals_by(said, 2, sides, scored.comm.allreduce).tolist())


def confusion(scored: Scored) -> list[list[float]]:
    """Return the weight of each actual and predicted class, for one label."""
    classes = scored.params.get("num_class")
    if not classes:
        return _against_the_rest(scored, 0)
    cell = scored.rows.label.astype(np.int64) * classes + scored.margin.argmax(axis=1)
    weights = sums.totals_by(cell, classes * classes, [scored.weight], scored.comm.allreduce)
    return list(weights.reshape(classes, classes).tolist())


def residuals(scored: Scored, output: int) -> Residuals | None:
    """Describe the residuals. Under a log link, raw ones would grow with the prediction."""
    each_row: F64 = scored.truth(output) - scored.predicted[:, output]
    is_tweedie = OBJECTIVES[scored.params["objective"]].is_tweedie
    if is_tweedie:
        objective = scored.objective
        excess = (objective.loss - objective.least_loss()).reshape(scored.margin.shape)
        each_row = np.sign(each_row) * np.sqrt(2 * np.maximum(excess[:, output], 0))
    mean = scored.mean(each_row).value
    variance = None if mean is None else scored.mean(np.square(each_row - mean)).value
    if mean is None or variance is None:
        return None
    allreduce, rounded = scored.comm.allreduce, each_row.astype(np.float32)
    masses = scored.weight.astype(np.float32)
    low, high = order.weighted_quantiles(rounded, masses, [_TAIL, 1 - _TAIL], allreduce)
    if not math.isfinite(high - low):
        return None
    count = _RESIDUAL_BINS if low < high else 1
    edges = [low + (high - low) * at / count for at in range(count)] + [high]
    inside = np.where((rounded >= low) & (rounded <= high), scored.weight, 0.0)
    bins = np.searchsorted(edges[1:-1], each_row, "right")
    (weights,) = sums.totals_by(bins, count, [inside], allreduce)
    kind, shares = "deviance" if is_tweedie else "raw", weights / scored.total_weight
    return Residuals(kind, mean, math.sqrt(variance), edges, shares.tolist())


def coverage(scored: Scored) -> list[Coverage]:
    """Measure each quantile, and the intervals from the outermost two inwards."""
    levels, label, predicted = output_levels(scored.params), scored.truth(0), scored.predicted

    def measured(at: list[int], nominal: float, covered: Array) -> Coverage:
        share = scored.mean(covered.astype(np.float64)).of_metric("coverage", scored.comm.allreduce)
        return Coverage([levels[each] for each in at], round(nominal, 12), share)

    coverages = [
        measured([at], level, label <= predicted[:, at]) for at, level in enumerate(levels)
    ]
    for low, high in ((at, -1 - at) for at in range(len(levels) // 2)):
        inside = (label >= predicted[:, low]) & (label <= predicted[:, high])
        coverages.append(measured([low, high], levels[high] - levels[low], inside))
    return coverages


def cutoffs(scored: Scored) -> list[Cutoff]:
    """Measure a ranking, and one in which all rows tie, which gives the mean over all orders."""
    unranked = replace(scored, margin=np.zeros_like(scored.margin))
    names = [f"ndcg@{k}" for k in CUTOFFS]
    estimates, random = scored.estimates(names), unranked.values(names)
    return [
        Cutoff(k, estimates[name], random[name]) for k, name in zip(CUTOFFS, names, strict=True)
    ]


def balance(scored: Scored, classes: list[str] | None) -> dict[str, float]:
    """Return each class's share of the rows, or that of events and of censored rows."""
    rows, task = scored.rows, OBJECTIVES[scored.params["objective"]].task
    if task == "survival":
        censored = rows.label < 0 if rows.upper is None else rows.label != rows.upper
        classes, codes = ["event", "censored"], censored.astype(np.int64)
    elif classes:
        codes = np.rint(rows.label).astype(np.int64)
    else:
        return {}
    counts = scored.comm.allreduce(np.bincount(codes, minlength=len(classes)))
    return dict(zip(classes, (counts / counts.sum()).tolist(), strict=True))
