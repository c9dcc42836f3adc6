"""The metrics by the values of a column, such as a month or a region."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.display import charts
from orchestrator.display.charts import Axis, Mark, Values
from orchestrator.display.markup import Html, table, tag
from orchestrator.display.report.assessment.metrics import direction
from orchestrator.display.report.parts import (
    amount,
    bias,
    charts_of,
    estimate,
    figure,
    folded,
    listing,
    most_telling_first,
)
from orchestrator.results.assessment import Estimate, ModelValidation, Segment

_MOST_SETS_DRAWN = 4
_MOST_ROWS_DRAWN = 24


def section(found: ModelValidation) -> list[Html]:
    return [part for column in found.segments for part in _by(found, column)]


def _by(found: ModelValidation, column: str) -> Iterator[Html]:
    order = most_telling_first(found)
    sets = {name: own for name in order if (own := found.sets[name].segments.get(column))}
    if not sets:
        return
    first, *others = sets
    drawn = [name for name in found.sets if name in list(sets)[:_MOST_SETS_DRAWN]]
    means = list(_means(found, column, first))
    metrics = found.main_metrics[: 1 if means else 2]
    figures = [[list(_metric(found, column, name, drawn, first)) for name in metrics], means]
    yield tag("h3", f"By {column}")
    yield charts_of(figures)
    yield listing(f"The figures on {first}", *_table(found, column, first))
    for name in others:
        yield folded(f"The figures on {name}", table(*_table(found, column, name)))


def _in_parts(
    title: str, names: Sequence[str], series: Sequence[Values], marks: Sequence[Mark], reading: str
) -> Iterator[Html]:
    """Draw many rows as several charts on one scale, so that each fits a sheet of paper."""
    reached = [v for each in series for values in (each.values, *each.intervals) for v in values]
    axis = Axis(includes=[value for value in reached if value is not None])
    parts = math.ceil(len(names) / _MOST_ROWS_DRAWN)
    for part in range(parts):
        own = slice(part * len(names) // parts, (part + 1) * len(names) // parts)
        cut = [replace(s, values=s.values[own], intervals=s.intervals[own]) for s in series]
        heading = f"{title} ({part + 1} of {parts})" if parts > 1 else title
        yield figure(charts.rows(heading, names[own], cut, axis, marks), None if part else reading)


def _metric(
    found: ModelValidation, column: str, metric: str, drawn: list[str], first: str
) -> Iterator[Html]:
    series = []
    known = {n: {s.name: s.metrics[metric] for s in found.sets[n].segments[column]} for n in drawn}
    names = [name for name in found.segments[column] if any(name in k for k in known.values())]
    for set_name, own in known.items():
        each = [own.get(name, Estimate(None)) for name in names]
        colour, intervals = list(found.sets).index(set_name), [(e.low, e.high) for e in each]
        series.append(Values(set_name, [e.value for e in each], colour, intervals))
    whole = found.sets[first].metrics[metric].value
    marks = [] if whole is None else [Mark(whole, f"all of {first}")]
    reading = (
        "Look for a 95% interval that lies wholly on the worse side of the dashed line. A bare dot "
        "is from too few rows for an interval, or from rows that all score alike."
        if any(low is not None for each in series for low, _ in each.intervals)
        else "These values have no intervals, so allow for chance where a segment has few rows."
    )
    return _in_parts(f"{metric} {direction(metric)} by {column}", names, series, marks, reading)


def _has_means(segments: Sequence[Segment]) -> bool:
    return any(each.actual is not None for each in segments)


def _means(found: ModelValidation, column: str, name: str) -> Iterator[Html]:
    if _has_means(segments := found.sets[name].segments[column]):
        series = [
            Values("actual", [each.actual for each in segments], 2),
            Values("expected", [each.expected for each in segments], 3),
        ]
        unit = f", per unit of {found.exposure}" if found.exposure else ""
        reading = (
            f"The mean label and the mean prediction on {name}{unit}. Where the two part, the "
            "model is biased for that segment."
        )
        title, names = f"Actual and expected by {column}", [each.name for each in segments]
        yield from _in_parts(title, names, series, [], reading)


def _table(
    found: ModelValidation, column: str, name: str
) -> tuple[list[str], Sequence[Sequence[object]]]:
    segments = found.sets[name].segments[column]
    means, (title, spell) = _has_means(segments), bias(found)
    head = [column.strip(), f"Rows of {name} ", *(f"{metric} " for metric in found.main_metrics)]
    rows = [
        [each.name, f"{each.rows:,}", *(estimate(each.metrics[m]) for m in found.main_metrics)]
        + [amount(each.actual), amount(each.expected), spell(each.actual, each.expected)] * means
        for each in segments
    ]
    return head + ["Actual ", "Expected ", f"{title.capitalize()} "] * means, rows
