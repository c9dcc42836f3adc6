"""A calibrated run's figures before and after its calibration."""

from orchestrator.display import charts
from orchestrator.display.assessment.parts import estimate, mass, most_telling_first
from orchestrator.display.charts import Axis, Series
from orchestrator.display.markup import Html, charts_of, figure, listing
from orchestrator.results.assessment import Band, ModelValidation

_MOST_CHARTS = 3


def before_and_after(assessment: ModelValidation) -> list[Html]:
    name = assessment.deciding_set
    deciding = assessment.sets[name]
    if deciding.uncalibrated is None:
        return []
    caption = (
        f"Each dot is about a tenth of {mass(assessment)}, with its 95% interval. Where those meet "
        "the dotted line, the probabilities can be taken at their word."
    )
    figures = []
    for at, outcome in enumerate(deciding.outcomes[:_MOST_CHARTS]):
        series = [
            _dots("before", deciding.uncalibrated.bands[at], 0),
            _dots("after", outcome.bands, 1),
        ]
        highest = max(value or 0 for each in series for value in (*each.x, *each.y))
        series.append(Series("perfect", (0, highest), (0, highest), style="reference"))
        title = f"On {name}: {outcome.name}" if deciding.outcomes[1:] else f"On {name}"
        chart = charts.plot(title, Axis("expected", "share"), Axis("actual", "share"), series)
        figures.append(figure(chart, None if at else caption))
    rows = []
    for name in most_telling_first(assessment):
        after = assessment.sets[name]
        for metric, before in after.uncalibrated.metrics.items() if after.uncalibrated else ():
            rows.append([name, metric, estimate(before), estimate(after.metrics[metric])])
    head = ["Set", "Metric", "Before ", "After "]
    return [charts_of(figures), listing("The metrics before and after calibration", head, rows)]


def _dots(name: str, bands: list[Band], colour: int) -> Series:
    points = [band.expected for band in bands], [band.actual for band in bands]
    return Series(name, *points, colour, "joined", intervals=[band.interval for band in bands])
