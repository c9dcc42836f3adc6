"""Each set's metrics: overall, as quantile coverage, as NDCG by cutoff, and by segment."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.display import charts, markup
from orchestrator.display.assessment import parts
from orchestrator.display.assessment.parts import amount, estimate, percent
from orchestrator.display.charts import Axis, Mark, Series, Values
from orchestrator.display.markup import Html, aside, charts_of, figure, folded, listing, table, tag
from orchestrator.records.objectives import is_maximised, metric_family
from orchestrator.results.assessment import Coverage, Estimate, ModelValidation, Segment, SetFigures

_MEANINGS = {
    "auc": "The chance that a positive row is scored above a negative one.",
    "aucpr": "The area under the precision-recall curve.",
    "brier": "The mean squared error of the probabilities.",
    "concordance": "The share of comparable pairs whose times are predicted in the right order.",
    "cox-nloglik": "Cox's partial likelihood. It grows with the rows, so sets do not compare.",
    "error": "The share of rows that are put in the wrong class.",
    "gamma-deviance": "The mean deviance under a gamma distribution, which weighs relative errors.",
    "gini": "Twice the AUC, less 1.",
    "ks": "The largest gap between the score's distributions in the two classes.",
    "logloss": "The mean negative log of the probability that is given to the actual class.",
    "mae": "The mean absolute error.",
    "ndcg": "The gain of each group's order, where early places count most, over the best order's.",
    "poisson-deviance": "The mean deviance of the counts under a Poisson distribution.",
    "quantile": "The mean pinball loss of the predicted quantiles.",
    "rmse": "The root of the mean squared error.",
}
_MEANINGS |= {"merror": _MEANINGS["error"], "mlogloss": _MEANINGS["logloss"]}
_MOST_SETS_DRAWN = 4
_MOST_ROWS_DRAWN = 24


def direction(metric: str) -> str:
    """Return an arrow that points to where a metric is better."""
    return "↑" if is_maximised(metric) else "↓"


def by_set(assessment: ModelValidation) -> list[Html]:
    def cell(figures: SetFigures, metric: str) -> list[Html]:
        baseline = aside(f"no trees: {amount(figures.baseline.get(metric))}")
        return [estimate(figures.metrics[metric]), baseline]

    rows = [
        [
            [f"{name} {direction(name)}", tag("small", _MEANINGS.get(metric_family(name)))],
            *(cell(figures, name) for figures in assessment.sets.values()),
        ]
        for name in assessment.sets[assessment.deciding_set].metrics
    ]
    start = (
        "one rate for all rows" if assessment.exposure else "the intercept or the base margin alone"
    )
    reading = (
        "Computed for this page, from the model and the rows. The arrow points to better. Below "
        "each value is its 95% interval, if it has one, and what the model has to beat: the same "
        f"metric with no trees, from {start}."
    )
    return [tag("p", reading), table(["Metric", *markup.numeric(assessment.sets)], rows)]


def covering(coverage: Coverage) -> str:
    first, last = coverage.levels[0], coverage.levels[-1]
    return f"up to quantile {first:g}" if first == last else f"quantiles {first:g} to {last:g}"


def coverage(assessment: ModelValidation) -> Html | None:
    deciding = assessment.sets[assessment.deciding_set].coverage
    if not deciding:
        return None

    def excess(share: float | None, of: Coverage) -> float | None:
        return None if share is None else share - of.nominal

    series = [
        Values(
            name,
            [excess(each.covered.value, each) for each in figures.coverage],
            at,
            [(excess(c.covered.low, c), excess(c.covered.high, c)) for c in figures.coverage],
        )
        for at, (name, figures) in enumerate(assessment.sets.items())
    ]
    names, across = list(map(covering, deciding)), Axis("percentage points", "share")
    chart = charts.rows("Covered, less nominal", names, series, across, [Mark(0, "as promised")])
    reading = (
        "The share of labels that each quantile or interval covers, less the share that it should. "
        "A line that misses 0 is off by more than chance."
    )
    rows = [
        [names[at], percent(each.nominal)]
        + [estimate(figures.coverage[at].covered, True) for figures in assessment.sets.values()]
        for at, each in enumerate(deciding)
    ]
    listed = table(["Labels", "Nominal ", *markup.numeric(assessment.sets)], rows)
    return tag("div.beside", charts_of(figure(chart, reading)), listed)


def cutoffs(assessment: ModelValidation) -> Html | None:
    deciding = assessment.sets[assessment.deciding_set].cutoffs
    if not deciding:
        return None
    ks, chance = [each.k for each in deciding], f"random order, {assessment.deciding_set}"
    series = [
        Series(name, ks, [each.ndcg.value for each in figures.cutoffs], at, "joined")
        for at, (name, figures) in enumerate(assessment.sets.items())
    ]
    series.append(Series(chance, ks, [each.random for each in deciding], style="reference"))
    chart = charts.plot("NDCG by cutoff", Axis("first k rows of a group", "whole"), Axis(), series)
    reading = (
        "How near the first k rows of each group are to the best order, which scores 1. The gap to "
        "a random order is what the model adds."
    )
    rows = [
        [k]
        + [
            [estimate(each.ndcg), aside(f"random: {amount(each.random)}")]
            for each in (figures.cutoffs[at] for figures in assessment.sets.values())
        ]
        for at, k in enumerate(ks)
    ]
    listed = table(["k ", *markup.numeric(assessment.sets)], rows)
    return tag("div.beside", charts_of(figure(chart, reading)), listed)


def by_segment(assessment: ModelValidation) -> list[Html]:
    return [part for column in assessment.segments for part in _by(assessment, column)]


def _by(assessment: ModelValidation, column: str) -> Iterator[Html]:
    order = parts.most_telling_first(assessment)
    sets = [name for name in order if assessment.sets[name].segments.get(column)]
    if not sets:
        return
    first, *others = sets
    drawn = [name for name in assessment.sets if name in sets[:_MOST_SETS_DRAWN]]
    means = list(_means(assessment, column, first))
    metrics = assessment.main_metrics[: 1 if means else 2]
    figures = [[list(_metric(assessment, column, name, drawn, first)) for name in metrics], means]
    yield tag("h3", f"By {column}")
    yield charts_of(figures)
    yield listing(f"The figures on {first}", *_table(assessment, column, first))
    for name in others:
        yield folded(f"The figures on {name}", table(*_table(assessment, column, name)))


def _in_parts(
    title: str, names: Sequence[str], series: Sequence[Values], marks: Sequence[Mark], reading: str
) -> Iterator[Html]:
    """Draw many rows as several charts on one scale, so that each fits a sheet of paper."""
    reached = [v for each in series for values in (each.values, *each.intervals) for v in values]
    axis = Axis(includes=[value for value in reached if value is not None])
    total = math.ceil(len(names) / _MOST_ROWS_DRAWN)
    for part in range(total):
        span = slice(part * len(names) // total, (part + 1) * len(names) // total)
        cut = [replace(s, values=s.values[span], intervals=s.intervals[span]) for s in series]
        heading = f"{title} ({part + 1} of {total})" if total > 1 else title
        yield figure(charts.rows(heading, names[span], cut, axis, marks), None if part else reading)


def _metric(
    assessment: ModelValidation, column: str, metric: str, drawn: list[str], first: str
) -> Iterator[Html]:
    series = []
    sets = assessment.sets
    known = {n: {s.name: s.metrics[metric] for s in sets[n].segments[column]} for n in drawn}
    names = [name for name in assessment.segments[column] if any(name in k for k in known.values())]
    for set_name, by_name in known.items():
        estimates = [by_name.get(name, Estimate(None)) for name in names]
        colour = list(sets).index(set_name)
        intervals = [(e.low, e.high) for e in estimates]
        series.append(Values(set_name, [e.value for e in estimates], colour, intervals))
    whole = sets[first].metrics[metric].value
    marks = [] if whole is None else [Mark(whole, f"all of {first}")]
    reading = (
        "Look for a 95% interval that lies wholly on the worse side of the dashed line. A bare dot "
        "is from too few rows for an interval, or from rows that all score alike."
        if any(low is not None for estimates in series for low, _ in estimates.intervals)
        else "These values have no intervals, so allow for chance where a segment has few rows."
    )
    return _in_parts(f"{metric} {direction(metric)} by {column}", names, series, marks, reading)


def _has_means(segments: Sequence[Segment]) -> bool:
    return any(each.actual is not None for each in segments)


def _means(assessment: ModelValidation, column: str, name: str) -> Iterator[Html]:
    segments = assessment.sets[name].segments[column]
    if _has_means(segments):
        series = [
            Values("actual", [each.actual for each in segments], 2),
            Values("expected", [each.expected for each in segments], 3),
        ]
        unit = f", per unit of {assessment.exposure}" if assessment.exposure else ""
        reading = (
            f"The mean label and the mean prediction on {name}{unit}. Where the two part, the "
            "model is biased for that segment."
        )
        title, names = f"Actual and expected by {column}", [each.name for each in segments]
        yield from _in_parts(title, names, series, [], reading)


def _table(
    assessment: ModelValidation, column: str, name: str
) -> tuple[list[str], Sequence[Sequence[object]]]:
    segments = assessment.sets[name].segments[column]
    head = [column.strip(), f"Rows of {name} ", *markup.numeric(assessment.main_metrics)]
    rows: list[list[object]] = [
        [each.name, f"{each.rows:,}", *(estimate(each.metrics[m]) for m in assessment.main_metrics)]
        for each in segments
    ]
    if _has_means(segments):
        title, spell = parts.bias(assessment)
        head += ["Actual ", "Expected ", f"{title.capitalize()} "]
        for row, each in zip(rows, segments, strict=True):
            row += [amount(each.actual), amount(each.expected), spell(each.actual, each.expected)]
    return head, rows
