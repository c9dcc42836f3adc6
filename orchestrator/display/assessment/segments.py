"""Each set's figures by the segments of a column."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.display import charts, markup
from orchestrator.display.assessment import parts
from orchestrator.display.assessment.metrics import direction
from orchestrator.display.assessment.parts import estimate
from orchestrator.display.charts import Axis, Mark, Values
from orchestrator.display.markup import (
    Html,
    bullets,
    charts_of,
    figure,
    folded,
    listing,
    table,
    tag,
)
from orchestrator.results.assessment import Estimate, ModelValidation, Segment

_MOST_SETS_DRAWN = 4
_MOST_ROWS_DRAWN = 24


def by_segment(assessment: ModelValidation) -> list[Html]:
    shown = [part for column in assessment.segments for part in _by(assessment, column)]
    reading = (
        "A segment's skill is the share of the way to a perfect score that the model goes, in "
        f"{assessment.skill_metric}, from one prediction for all of the segment's rows. A weak "
        "segment has little of the others' skill, and scores worse than most of them or than that "
        "one prediction, all beyond chance."
    )
    if assessment.task == "ranking":
        reading += " Queries stay whole, and each counts by the share of its rows in the segment."
    clear = ", ".join(name for name in assessment.searched if name not in assessment.segments)
    searched = [tag("p", f"No weak segment was found by these features: {clear}.")] if clear else []
    return [tag("p", reading), *shown, *searched] if shown or searched else []


def _by(assessment: ModelValidation, column: str) -> Iterator[Html]:
    order = parts.most_telling_first(assessment)
    sets = [name for name in order if assessment.sets[name].segments.get(column)]
    if not sets:
        return
    first, *others = sets
    drawn = [name for name in assessment.sets if name in sets[:_MOST_SETS_DRAWN]]
    means = list(_means(assessment, column, first))
    judge_first = sorted(assessment.main_metrics, key=lambda name: name != assessment.skill_metric)
    metrics = judge_first[: 1 if means else 2]
    figures = [[list(_metric(assessment, column, name, drawn, first)) for name in metrics], means]
    yield tag("h3", f"By {column}")
    weak = bullets(
        [tag("strong", f"Weak: {each.name}"), f", on {name}: {parts.weak(each)}."]
        for name in sets
        for each in assessment.sets[name].segments[column]
        if each.weakness
    )
    if weak:
        yield weak
    yield charts_of(figures)
    yield listing(f"The figures on {first}", *_table(assessment, column, first))
    for name in others:
        yield folded(f"The figures on {name}", table(*_table(assessment, column, name)))


def _in_parts(
    title: str,
    names: Sequence[str],
    series: Sequence[Values],
    marks: Sequence[Mark],
    reading: str,
    unit: str = "",
) -> Iterator[Html]:
    """Draw many rows as several charts on one scale, so that each fits a sheet of paper."""
    reached = [v for each in series for values in (each.values, *each.intervals) for v in values]
    axis = Axis(unit, includes=[value for value in reached if value is not None])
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
        "The lines are 95% intervals. A segment may differ from the whole just because its labels "
        "are larger or more alike, so see its skill in the table. A bare dot is from too few rows "
        "for an interval, or from rows that all score alike."
        if any(low is not None for estimates in series for low, _ in estimates.intervals)
        else "These values have no intervals, so allow for chance where a segment has few rows."
    )
    return _in_parts(f"{metric} {direction(metric)} by {column}", names, series, marks, reading)


def _has_means(segments: Sequence[Segment]) -> bool:
    return any(each.actual is not None for each in segments)


def _means(assessment: ModelValidation, column: str, name: str) -> Iterator[Html]:
    segments = assessment.sets[name].segments[column]
    if _has_means(segments):
        intervals = [each.interval or (None, None) for each in segments]
        series = [
            Values("actual", [each.actual for each in segments], 2, intervals),
            Values("expected", [each.expected for each in segments], 3),
        ]
        unit = parts.per_unit(assessment)
        what = "share" if assessment.task == "binary" else "mean"
        reading = (
            f"The actual and the expected {what}{parts.of_positive(assessment)}{unit} on {name}. "
            "A segment is shown to be off only where the expected value lies outside "
            f"the actual one's interval. {parts.BY_CHANCE}"
        )
        title, names = f"Actual and expected by {column}", [each.name for each in segments]
        yield from _in_parts(title, names, series, [], reading, unit.strip())


def _table(
    assessment: ModelValidation, column: str, name: str
) -> tuple[list[str], Sequence[Sequence[object]]]:
    segments = assessment.sets[name].segments[column]
    head = [column.strip(), f"Rows of {name} ", *markup.numeric(assessment.main_metrics)]
    rows: list[list[object]] = [
        [each.name, f"{each.rows:,}", *(estimate(each.metrics[m]) for m in assessment.main_metrics)]
        for each in segments
    ]
    head.append("Skill ")
    for row, each in zip(rows, segments, strict=True):
        row.append(estimate(each.skill, as_share=True))
    if _has_means(segments):
        head += parts.means_head(assessment, segments[0])
        for row, each in zip(rows, segments, strict=True):
            row += parts.means_cells(assessment, each)
    return head, rows
