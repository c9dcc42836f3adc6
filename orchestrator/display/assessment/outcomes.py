"""Predictions against labels: calibration, gains, ROC curves and residuals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Literal

from orchestrator.display import charts
from orchestrator.display.assessment import parts
from orchestrator.display.assessment.parts import amount, most_telling_first, per_unit, percent
from orchestrator.display.charts import Axis, Series
from orchestrator.display.markup import Html, charts_of, figure, folded, listing, table, tag
from orchestrator.display.text import count
from orchestrator.results.assessment import ModelValidation, Outcome

_MOST_SETS_BY_CLASS = 3
_Points = tuple[Sequence[float | None], Sequence[float | None]]


@dataclass(frozen=True)
class _Panel:
    """Outcomes that share charts: one outcome in each set, or each class in one set."""

    subject: str
    """What tells it from the other panels, if there are any."""
    outcomes: dict[str, Outcome]
    has_captions: bool = False

    def plot(self, title: str, x: Axis, y: Axis, series: list[Series], caption: str) -> Html:
        chart = charts.plot(f"{title}: {self.subject}" if self.subject else title, x, y, series)
        return figure(chart, caption if self.has_captions else None)

    def series(
        self, points: Callable[[Outcome], _Points], style: Literal["line", "joined"] = "joined"
    ) -> list[Series]:
        named = enumerate(self.outcomes.items())
        return [Series(name, *points(each), at, style) for at, (name, each) in named]

    def actual_by_expected(self, *, less_expected: bool = False) -> list[Series]:
        series = []
        for at, (name, outcome) in enumerate(self.outcomes.items()):
            xs, ys, intervals = [], [], []
            for band in outcome.bands:
                if band.actual is not None and band.expected is not None:
                    origin, ends = band.expected if less_expected else 0.0, band.interval
                    xs.append(band.expected)
                    ys.append(band.actual - origin)
                    intervals.append(ends and (ends[0] - origin, ends[1] - origin))
            series.append(Series(name, xs, ys, at, "joined", intervals=intervals))
        return series


def _is_by_class(assessment: ModelValidation) -> bool:
    return (
        len(assessment.sets[assessment.deciding_set].outcomes) > 1
        and assessment.task != "regression"
    )


def _panels(assessment: ModelValidation) -> list[_Panel]:
    deciding = assessment.sets[assessment.deciding_set].outcomes
    if _is_by_class(assessment):
        names = most_telling_first(assessment)[:_MOST_SETS_BY_CLASS]
        return [_Panel(name, {o.name: o for o in assessment.sets[name].outcomes}) for name in names]
    return [
        _Panel(
            outcome.name if len(deciding) > 1 else "",
            {name: figures.outcomes[at] for name, figures in assessment.sets.items()},
        )
        for at, outcome in enumerate(deciding)
    ]


def _drawn(assessment: ModelValidation, draw: Callable[[_Panel], Iterator[Html]]) -> list[Html]:
    """Show the first panel's charts with their captions, and fold the others."""
    shown: list[Html] = []
    for panel in _panels(assessment):
        figures = list(draw(replace(panel, has_captions=not shown)))
        if figures:
            group = charts_of(figures)
            shown.append(folded(f"The same for {panel.subject}", group) if shown else group)
    left = len(assessment.sets) - _MOST_SETS_BY_CLASS
    if shown and _is_by_class(assessment) and left > 0:
        shown.append(tag("p.muted", f"The curves of {count(left, 'more set')} are in the JSON."))
    return shown


def _reference(name: str, x: Sequence[float], y: Sequence[float]) -> Series:
    return Series(name, x, y, style="reference")


def calibration(assessment: ModelValidation) -> list[Html]:
    if not any(outcome.bands for outcome in next(iter(assessment.sets.values())).outcomes):
        return []
    unit, tenth = per_unit(assessment), parts.mass(assessment)
    if assessment.task != "regression":
        unit = f" share{parts.of_positive(assessment)}"
    kind: Literal["number", "share"] = "number" if assessment.task == "regression" else "share"

    def draw(panel: _Panel) -> Iterator[Html]:
        series = panel.actual_by_expected()
        known = [value for each in series for value in (*each.x, *each.y) if value is not None]
        ends = [min(known, default=0.0), max(known, default=1.0)]
        series.append(_reference("perfect", ends, ends))
        axes = Axis(f"expected{unit}", kind), Axis(f"actual{unit}", kind)
        caption = (
            f"Each dot is about a tenth of {tenth}, by prediction, or more where many predictions "
            "tie. Where its interval lies wholly above the dotted line the model predicts too "
            f"little, and below it too much. {parts.BY_CHANCE} A bare dot has too few rows for one."
        )
        yield panel.plot("Actual against expected", *axes, series, caption)
        if not any(b.gain is not None for each in panel.outcomes.values() for b in each.bands):
            return
        taken = Axis(f"share of {tenth}, highest predictions first", "share", (0, 1))
        caught = "the label's total" if assessment.task == "regression" else "the positive rows"
        series = [*panel.series(_gains), _reference("random", (0, 1), (0, 1))]
        caption = (
            f"How much of {caught} the highest predictions catch. The further above the dotted "
            "line, the better the model sorts."
        )
        yield panel.plot("Gains", taken, Axis(f"share of {caught}", "share"), series, caption)
        series = [*panel.series(_lift), _reference("random", (0, 1), (1, 1))]
        caption = (
            f"The actual mean{per_unit(assessment)} in each tenth, over the whole set's. It should "
            "fall to the right."
        )
        yield panel.plot("Lift", taken, Axis("times the mean", includes=[0]), series, caption)

    drawn = _drawn(assessment, draw)
    return drawn and [*drawn, *_tables(assessment)]


def _gains(outcome: Outcome) -> _Points:
    return [0.0, *(b.share for b in outcome.bands)], [0.0, *(b.gain for b in outcome.bands)]


def _lift(outcome: Outcome) -> _Points:
    """Put each band at its middle."""
    edges = pairwise([0.0, *(band.share for band in outcome.bands)])
    return [(start + end) / 2 for start, end in edges], [band.lift for band in outcome.bands]


def _tables(assessment: ModelValidation) -> Iterator[Html]:
    caption = "The means in each set"
    outcomes = [(name, o) for name, figures in assessment.sets.items() for o in figures.outcomes]
    means = parts.means_head(assessment, outcomes[0][1])
    mean_cells = partial(parts.means_cells, assessment)
    if len(assessment.sets[assessment.deciding_set].outcomes) > 1:
        head = ["Set", "Class" if assessment.classes else "Label", *means]
        yield listing(caption, head, [[name, o.name, *mean_cells(o)] for name, o in outcomes])
        return
    yield listing(caption, ["Set", *means], [[name, *mean_cells(o)] for name, o in outcomes])
    sizes = ["Rows ", "Exposure "] if assessment.exposure else ["Rows "]
    head = [f"Predictions{per_unit(assessment)}", *sizes, *means, "Gain ", "Lift "]
    for name in most_telling_first(assessment):
        rows = [
            [
                f"{amount(band.low)} to {amount(band.high)}",
                f"{band.rows:,}",
                *([amount(band.weight)] if assessment.exposure else []),
                *mean_cells(band),
                percent(band.gain),
                "undefined" if band.lift is None else f"{band.lift:.2f}",
            ]
            for band in assessment.sets[name].outcomes[0].bands
        ]
        yield folded(f"Each tenth of {name}, as a table", table(head, rows))


def separation(assessment: ModelValidation) -> list[Html]:
    def roc(outcome: Outcome) -> _Points:
        curve = outcome.curve
        return ([0.0, *curve.false_positive_rate], [0.0, *curve.recall]) if curve else ([], [])

    def precision(outcome: Outcome) -> _Points:
        return (outcome.curve.recall, outcome.curve.precision) if outcome.curve else ([], [])

    def gap(outcome: Outcome) -> _Points:
        curve = outcome.curve
        if not curve:
            return [], []
        rates = zip(curve.recall, curve.false_positive_rate, strict=True)
        return curve.threshold, [caught - false for caught, false in rates]

    against = ""
    if assessment.task == "multiclass":
        against = " Each class stands against all others."
    elif assessment.classes:
        against = f" The positive rows are those{parts.of_positive(assessment)}."

    def draw(panel: _Panel) -> Iterator[Html]:
        if not any(each.curve for each in panel.outcomes.values()):
            return
        recall, false = Axis("recall", "share", (0, 1)), Axis("false positive rate", "share")
        series = [*panel.series(roc, "line"), _reference("random", (0, 1), (0, 1))]
        caption = (
            "The share of positive rows caught, against that of negative rows flagged, at each "
            f"threshold. The area below is the AUC.{against}"
        )
        yield panel.plot("ROC", false, recall, series, caption)
        up = Axis("precision", "share", (0, 1))
        series = panel.series(precision, "line")
        caption = (
            "The share of flagged rows that are positive, as more of the positive rows are caught. "
            "It ends at their share of the set."
        )
        yield panel.plot("Precision and recall", recall, up, series, caption)
        up = Axis("recall less false positive rate", "share", [0])
        series = panel.series(gap, "line")
        caption = "The peak is the KS statistic, at the threshold that parts the classes best."
        yield panel.plot("Separation by threshold", Axis("threshold"), up, series, caption)

    return _drawn(assessment, draw)


def residuals(assessment: ModelValidation) -> list[Html]:
    def density(outcome: Outcome) -> _Points:
        """Trace the histogram. Each set has its own bins, so shares would not compare."""
        histogram = outcome.residuals
        if not histogram:
            return [], []
        bins = list(zip(pairwise(histogram.edges), histogram.shares, strict=True))
        heights = [share / (high - low) if high > low else share for (low, high), share in bins]
        return [edge for ends, _ in bins for edge in ends], [h for h in heights for _ in range(2)]

    def spread(outcome: Outcome) -> _Points:
        return [band.expected for band in outcome.bands], [band.spread for band in outcome.bands]

    def draw(panel: _Panel) -> Iterator[Html]:
        kinds = [o.residuals.kind for o in panel.outcomes.values() if o.residuals]
        if not kinds:
            return
        across = Axis("deviance residual" if kinds[0] == "deviance" else "label less prediction")
        up, series = Axis("density", includes=[0]), panel.series(density, "line")
        caption = "The middle 99% of the rows' residuals. The sets should have much the same shape."
        yield panel.plot("Residuals", across, up, series, caption)
        across = Axis(f"expected{per_unit(assessment)}")
        series = panel.actual_by_expected(less_expected=True)
        known = [x for each in series for x in each.x if x is not None] or [0.0]
        series.append(_reference("perfect", (min(known), max(known)), (0, 0)))
        caption = (
            "The mean error in each tenth. A slope or a bend that goes beyond the 95% intervals is "
            "a pattern that the model missed."
        )
        up = Axis(f"actual less expected{per_unit(assessment)}")
        yield panel.plot("Mean error by prediction", across, up, series, caption)
        up = Axis("root mean squared error", includes=[0])
        caption = "How far a single row's label typically lies from its prediction, in each tenth."
        if assessment.exposure:
            caption += f" These are for the row's whole {assessment.exposure}, and not for a unit."
        yield panel.plot("Spread by prediction", across, up, panel.series(spread), caption)

    rows = [
        [name, o.name, o.residuals.kind, amount(o.residuals.mean), amount(o.residuals.deviation)]
        for name, figures in assessment.sets.items()
        for o in figures.outcomes
        if o.residuals
    ]
    if not rows:
        return []
    head = ["Set", "Label", "Residuals", "Mean ", "Standard deviation "]
    return [*_drawn(assessment, draw), listing("The residuals in each set", head, rows)]
