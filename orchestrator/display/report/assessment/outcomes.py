"""Predictions against labels: calibration, gains and lift, ROC, precision-recall and residuals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from orchestrator.display import charts
from orchestrator.display.charts import Axis, Series
from orchestrator.display.markup import Html, table, tag
from orchestrator.display.report.evidence import count
from orchestrator.display.report.parts import (
    amount,
    bias,
    charts_of,
    figure,
    folded,
    listing,
    most_telling_first,
    percent,
)
from orchestrator.results.assessment import ModelValidation, Outcome

_MOST_SETS_BY_CLASS = 3
_Points = tuple[Sequence[float | None], Sequence[float | None]]


@dataclass(frozen=True)
class _Panel:
    """Outcomes that share charts: one outcome in each set, or each class in one set."""

    subject: str
    """What tells it from the other panels, if there are any."""
    outcomes: dict[str, Outcome]

    def title(self, chart: str) -> str:
        return f"{chart}: {self.subject}" if self.subject else chart

    def series(
        self, points: Callable[[Outcome], _Points], style: Literal["line", "joined"] = "joined"
    ) -> list[Series]:
        named = enumerate(self.outcomes.items())
        return [Series(name, *points(each), at, style) for at, (name, each) in named]


def _by_class(found: ModelValidation) -> bool:
    return len(found.sets["train"].outcomes) > 1 and found.task != "regression"


def _panels(found: ModelValidation) -> list[_Panel]:
    deciding = found.sets[found.deciding_set].outcomes
    if _by_class(found):
        names = most_telling_first(found)[:_MOST_SETS_BY_CLASS]
        return [_Panel(name, {o.name: o for o in found.sets[name].outcomes}) for name in names]
    return [
        _Panel(
            outcome.name if len(deciding) > 1 else "",
            {name: figures.outcomes[at] for name, figures in found.sets.items()},
        )
        for at, outcome in enumerate(deciding)
    ]


def _drawn(
    found: ModelValidation, draw: Callable[[_Panel], Iterator[tuple[Html, str]]]
) -> list[Html]:
    """Show the first panel's charts with their captions, and fold the others."""
    shown: list[Html] = []
    for panel in _panels(found):
        if figures := [figure(chart, None if shown else text) for chart, text in draw(panel)]:
            group = charts_of(figures)
            shown.append(folded(f"The same for {panel.subject}", group) if shown else group)
    if shown and _by_class(found) and (left := len(found.sets) - _MOST_SETS_BY_CLASS) > 0:
        shown.append(tag("p.muted", f"The curves of {count(left, 'more set')} are in the JSON."))
    return shown


def _reference(name: str, x: Sequence[float], y: Sequence[float]) -> Series:
    return Series(name, x, y, style="reference")


def calibration(found: ModelValidation) -> list[Html]:
    if not any(outcome.bands for outcome in found.sets["train"].outcomes):
        return []
    unit = f" per unit of {found.exposure}" if found.exposure else ""
    tenth = "the exposure" if found.exposure else "the rows"
    kind: Literal["number", "share"] = "number" if found.task == "regression" else "share"

    def draw(panel: _Panel) -> Iterator[tuple[Html, str]]:
        series = panel.series(
            lambda o: ([b.expected for b in o.bands], [b.actual for b in o.bands])
        )
        known = [value for each in series for value in (*each.x, *each.y) if value is not None]
        ends = [min(known, default=0.0), max(known, default=1.0)]
        series.append(_reference("perfect", ends, ends))
        axes = Axis(f"expected{unit}", kind), Axis(f"actual{unit}", kind)
        yield (
            charts.plot(panel.title("Actual against expected"), *axes, series),
            f"Each dot is about a tenth of {tenth}, by prediction, or more where many predictions "
            "tie. Above the dotted line the model predicts too little, and below it too much.",
        )
        if not any(b.gain is not None for each in panel.outcomes.values() for b in each.bands):
            return
        taken = Axis(f"share of {tenth}, highest predictions first", "share", (0, 1))
        caught = "the label's total" if found.task == "regression" else "the positive rows"
        series = [*panel.series(_gains), _reference("random", (0, 1), (0, 1))]
        yield (
            charts.plot(panel.title("Gains"), taken, Axis(f"share of {caught}", "share"), series),
            f"How much of {caught} the highest predictions catch. The further above the dotted "
            "line, the better the model sorts.",
        )
        series = [*panel.series(_lift), _reference("random", (0, 1), (1, 1))]
        yield (
            charts.plot(panel.title("Lift"), taken, Axis("times the mean", includes=[0]), series),
            "The actual mean in each tenth, over the whole set's. It should fall to the right.",
        )

    drawn = _drawn(found, draw)
    return drawn and [*drawn, *_tables(found)]


def _gains(outcome: Outcome) -> _Points:
    return [0.0, *(b.share for b in outcome.bands)], [0.0, *(b.gain for b in outcome.bands)]


def _lift(outcome: Outcome) -> _Points:
    """Put each band at its middle."""
    edges = pairwise([0.0, *(band.share for band in outcome.bands)])
    return [(start + end) / 2 for start, end in edges], [band.lift for band in outcome.bands]


def _tables(found: ModelValidation) -> Iterator[Html]:
    several = len(found.sets[found.deciding_set].outcomes) > 1
    title, spell = bias(found)
    means = ["Actual ", "Expected ", f"{title.capitalize()} "]
    rows = [
        [
            name,
            *[o.name] * several,
            amount(o.actual),
            amount(o.expected),
            spell(o.actual, o.expected),
        ]
        for name, figures in found.sets.items()
        for o in figures.outcomes
    ]
    what = "Class" if found.classes else "Label"
    yield listing("The means in each set", ["Set", *[what] * several, *means], rows)
    if several:
        return
    exposed = bool(found.exposure)
    head = ["Predictions", "Rows ", *["Exposure "] * exposed, *means, "Gain ", "Lift "]
    for name in most_telling_first(found):
        rows = [
            [
                f"{amount(band.low)} to {amount(band.high)}",
                f"{band.rows:,}",
                *[amount(band.weight)] * exposed,
                *(amount(band.actual), amount(band.expected), spell(band.actual, band.expected)),
                *(percent(band.gain), "undefined" if band.lift is None else f"{band.lift:.2f}"),
            ]
            for band in found.sets[name].outcomes[0].bands
        ]
        yield folded(f"Each tenth of {name}, as a table", table(head, rows))


def separation(found: ModelValidation) -> list[Html]:
    def roc(outcome: Outcome) -> _Points:
        curve = outcome.curve
        return ([0.0, *curve.false_positive_rate], [0.0, *curve.recall]) if curve else ([], [])

    def precision(outcome: Outcome) -> _Points:
        return (outcome.curve.recall, outcome.curve.precision) if outcome.curve else ([], [])

    def gap(outcome: Outcome) -> _Points:
        if not (curve := outcome.curve):
            return [], []
        rates = zip(curve.recall, curve.false_positive_rate, strict=True)
        return curve.threshold, [caught - false for caught, false in rates]

    def draw(panel: _Panel) -> Iterator[tuple[Html, str]]:
        if not any(each.curve for each in panel.outcomes.values()):
            return
        recall, false = Axis("recall", "share", (0, 1)), Axis("false positive rate", "share")
        series = [*panel.series(roc, "line"), _reference("random", (0, 1), (0, 1))]
        against = " Each class stands against all others." * (found.task == "multiclass")
        yield (
            charts.plot(panel.title("ROC"), false, recall, series),
            "The share of positive rows caught, against that of negative rows flagged, at each "
            f"threshold. The area below is the AUC.{against}",
        )
        up, series = Axis("precision", "share", (0, 1)), panel.series(precision, "line")
        yield (
            charts.plot(panel.title("Precision and recall"), recall, up, series),
            "The share of flagged rows that are positive, as more of the positive rows are caught. "
            "It ends at their share of the set.",
        )
        up, series = (
            Axis("recall less false positive rate", "share", [0]),
            panel.series(gap, "line"),
        )
        yield (
            charts.plot(panel.title("Separation by threshold"), Axis("threshold"), up, series),
            "The peak is the KS statistic, at the threshold that parts the classes best.",
        )

    return _drawn(found, draw)


def residuals(found: ModelValidation) -> list[Html]:
    def density(outcome: Outcome) -> _Points:
        """Trace the histogram. Each set has its own bins, so shares would not compare."""
        if not (own := outcome.residuals):
            return [], []
        bins = list(zip(pairwise(own.edges), own.shares, strict=True))
        heights = [share / (high - low) if high > low else share for (low, high), share in bins]
        return [edge for ends, _ in bins for edge in ends], [h for h in heights for _ in range(2)]

    def bias(outcome: Outcome) -> _Points:
        pairs = [(band.actual, band.expected) for band in outcome.bands]
        return [e for _, e in pairs], [None if a is None or e is None else a - e for a, e in pairs]

    def spread(outcome: Outcome) -> _Points:
        return [band.expected for band in outcome.bands], [band.spread for band in outcome.bands]

    def draw(panel: _Panel) -> Iterator[tuple[Html, str]]:
        if not (kinds := [o.residuals.kind for o in panel.outcomes.values() if o.residuals]):
            return
        across = Axis("deviance residual" if kinds[0] == "deviance" else "label less prediction")
        up, series = Axis("density", includes=[0]), panel.series(density, "line")
        yield (
            charts.plot(panel.title("Residuals"), across, up, series),
            "The middle 99% of the rows' residuals. The sets should have much the same shape.",
        )
        across = Axis(f"expected per unit of {found.exposure}" if found.exposure else "expected")
        series = panel.series(bias)
        known = [x for each in series for x in each.x if x is not None] or [0.0]
        series.append(_reference("unbiased", (min(known), max(known)), (0, 0)))
        yield (
            charts.plot(
                panel.title("Bias by prediction"), across, Axis("actual less expected"), series
            ),
            "The mean error in each tenth. A slope or a bend is a pattern that the model missed.",
        )
        up = Axis("root mean squared error", includes=[0])
        yield (
            charts.plot(panel.title("Spread by prediction"), across, up, panel.series(spread)),
            "How far a single row's label typically lies from its prediction, in each tenth.",
        )

    rows = [
        [
            name,
            each.name,
            each.residuals.kind,
            amount(each.residuals.mean),
            amount(each.residuals.deviation),
        ]
        for name, figures in found.sets.items()
        for each in figures.outcomes
        if each.residuals
    ]
    head = ["Set", "Label", "Residuals", "Mean ", "Standard deviation "]
    return [*_drawn(found, draw), listing("The residuals in each set", head, rows)] if rows else []
