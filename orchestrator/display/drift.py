"""A `DriftReport` as text, as a notebook view and as a page."""

from collections.abc import Iterator

from orchestrator.display import charts, markup, text
from orchestrator.display.assessment.parts import percent
from orchestrator.display.assessment.stability import GRADES, distribution
from orchestrator.display.charts import Axis, Mark, Values
from orchestrator.display.markup import Html, bullets, charts_of, code, facts, figure, tag
from orchestrator.display.notebook_frame import file_link, framed
from orchestrator.errors import listed, quoted
from orchestrator.records.view import html_of
from orchestrator.results.drift import MODERATE, DriftReport, Shift

_MOST_LINES, _MOST_DOTS = 30, 15
_STATES = GRADES | {"shifted": "shifted"}


def headline(report: DriftReport) -> str:
    rows = text.count(report.rows, "row")
    if report.shifted:
        return f"Shifted in {rows}: {listed(list(map(quoted, report.shifted)), 5)}."
    return f"No shift in {rows}, at a PSI of {report.threshold:g}."


def _rows(report: DriftReport) -> list[list[str]]:
    def row(shift: Shift, name: str, is_feature: bool) -> list[str]:
        shares = shift.missing, shift.missing_in_training, shift.unseen
        cells = [percent(share) if is_feature else "" for share in shares]
        state = _STATES.get(shift.state, shift.state)
        return [text.printable(name), f"{shift.psi:.4f}", *cells, state]

    return [
        ["", "PSI", "missing", "in training", "unseen", ""],
        *(row(score, f"({score.name})", False) for score in report.scores),
        *(row(feature, feature.name, True) for feature in report.features),
    ]


def lines(report: DriftReport) -> Iterator[str]:
    yield headline(report)
    yield from (f"  {note}" for note in report.notes)
    head, *body = text.columns(_rows(report))
    yield from ("", head, *text.cut_short(body, len(report.scores) + _MOST_LINES))
    if report.page:
        yield f"Wrote the page to {report.page}."


def _verdict(report: DriftReport) -> Html:
    return markup.verdict_box(report.ok, headline(report), bullets(report.notes))


def _table(report: DriftReport, most: int) -> Html:
    body = [
        [name, *figures, tag("strong.shift", state) if state == "shifted" else state]
        for name, *figures, state in _rows(report)[1:]
    ]
    head = ["Score or feature", "PSI ", "Missing ", "Missing in training ", "Unseen ", "State"]
    return markup.table(head, body, most)


def _charts(report: DriftReport, most: int) -> Iterator[Html]:
    """Draw the largest PSIs, and the buckets of the first score and of up to `most` features."""
    named = [(f"({score.name})", score) for score in report.scores[:3]]
    named += [(feature.name, feature) for feature in report.features[:_MOST_DOTS]]
    series = [Values("PSI", [shift.psi for _, shift in named], 1)]
    marks = [Mark(report.threshold, f"{report.threshold:g}", "#d7263d")]
    names = [name for name, _ in named]
    chart = charts.rows("PSI against train", names, series, Axis(includes=[0]), marks)
    yield figure(chart, "The line is the threshold.")
    moved = [f for f in report.features if f.state == "shifted" or f.psi >= MODERATE]
    for shift in (*report.scores[:1], *moved[:most]):
        chart = distribution(shift.name, shift.buckets, shift.shares, [0, 1])
        yield figure(chart, f"The buckets behind its PSI of {shift.psi:.3f}.")


@html_of.register
def _view(report: DriftReport) -> str:
    page = report.page and tag("p", tag("strong", "The page: "), file_link(report.page))
    table = _table(report, _MOST_LINES)
    return framed(_verdict(report), page, table, tag("div", list(_charts(report, 2))))


def page(report: DriftReport, label: str, source: str) -> str:
    title = f"Drift of the model of {label}"
    compared = text.count(report.training_rows, "training row")
    reading = (
        "The population stability index (PSI) says how far a distribution is from that in "
        f"training. A shift counts from {report.threshold:g}, unless chance explains it. "
        "An unseen value is a category that training did not have."
    )
    body = [
        tag("header", tag("h1", title)),
        _verdict(report),
        facts([("Table", source), ("Compared with", compared), ("Model", code(report.model))]),
        charts_of(list(_charts(report, 10))),
        tag("section", tag("h2", "Each score and feature"), tag("p", reading), _table(report, 500)),
    ]
    return markup.document(title, body)
