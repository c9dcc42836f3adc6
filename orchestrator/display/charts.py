"""Charts as SVG, with no script and nothing to load."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.display.figure import Figure as Figure
from orchestrator.display.markup import Html, tag

COLOURS = ("#2f6fde", "#e8710a", "#1a9850", "#9b59b6")
_GREY = "#85909e"
_WIDTH, _HEIGHT = 460, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 448, 46, 214
_MOST_POINTS = 800


@dataclass(frozen=True)
class Mark:
    """A vertical line at a round. Marks of one kind share an entry in the legend."""

    round: int
    kind: str
    colour: str
    detail: str


def _svg(width: float, height: float, label: str, *children: object) -> Html:
    style = {"font_family": "system-ui, sans-serif", "font_size": 11, "fill": _GREY}
    box = {"viewBox": f"0 0 {width} {height}", "width": width, "height": height}
    kind = {"xmlns": "http://www.w3.org/2000/svg", "role": "img", "aria_label": label}
    return tag("svg", *children, **kind, **box, **style)


def _text(content: object, x: float, y: float, anchor: str = "start", **style: object) -> Html:
    return tag("text", content, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, **style)


def _ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [at * step for at in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    """Return the ticks of a log axis, as the logarithms of round numbers."""
    if high - low > 2:
        return _ticks(low, high, 1)
    if high - low < 0.7:
        return [math.log10(value) for value in _ticks(10**low, 10**high)]
    decades = range(math.floor(low), math.ceil(high))
    return [
        at for d in decades for step in (1, 2, 5) if low <= (at := d + math.log10(step)) <= high
    ]


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Thin a long series. Each stretch keeps its lowest and highest point, so no spike is lost."""
    size = math.ceil(2 * len(points) / _MOST_POINTS) or 1
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    return sorted({pick(part, key=lambda p: p[1]) for part in stretches for pick in (min, max)})


def _span(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values, default=0.0), max(values, default=0.0)
    spare = max((high - low) / 20, abs(high) * 1e-5) or 1.0
    return low - spare, high + spare


def _clamped(value: float) -> float:
    """Limit a value, so that the span of an axis cannot overflow."""
    return max(min(value, 1e300), -1e300)


def _x(value: float, left: float, right: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * (value - left) / (right - left)


def _y(value: float, low: float, high: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low)


def _frame(title: str, across: str, low: float, high: float, logarithmic: bool) -> list[Html]:
    drawn = [_text(title, 0, 14, font_size=13, font_weight=600), _text(across, _RIGHT, 246, "end")]
    for value in (_log_ticks if logarithmic else _ticks)(low, high):
        y = _y(value, low, high)
        drawn.append(tag("path", d=f"M{_LEFT} {y:.1f}H{_RIGHT}", stroke=_GREY, stroke_opacity=0.25))
        label = f"{10**value:.4g}" if logarithmic else f"{value:.6g}"
        drawn.append(_text(label, _LEFT - 6, y + 4, "end"))
    return drawn


def _legend(entries: Mapping[str, tuple[str, str]]) -> list[Html]:
    """Draw a legend from each name's colour and dash pattern."""
    drawn, left = [], 0.0
    for name, (colour, dashes) in entries.items():
        key = f"M{left:.0f} 29h14"
        drawn.append(tag("path", d=key, stroke=colour, stroke_width=2, stroke_dasharray=dashes))
        drawn.append(_text(name, left + 18, 33))
        left += 32 + 5.8 * len(name)
    return drawn


def dots(
    title: str,
    across: str,
    groups: Mapping[str, Sequence[tuple[float, float, str]]],
    names: Sequence[str] = (),
    *,
    logarithmic: bool = False,
) -> Html:
    """Draw (x, y, tooltip) points. The x axis may be `logarithmic`, or have `names` at 0, 1, ..."""
    points = [
        (at, math.log10(max(x, 1e-45)) if logarithmic else x, _clamped(y), tip)
        for at, found in enumerate(groups.values())
        for x, y, tip in found
    ]
    (left, right), (low, high) = _span([p[1] for p in points]), _span([p[2] for p in points])
    if names:
        left, right = -0.5, len(names) - 0.5
        labels = {float(at): name[: max(60 // len(names), 3)] for at, name in enumerate(names)}
    elif logarithmic:
        labels = {at: f"{10**at:.4g}" for at in _log_ticks(left, right)}
    else:
        whole = all(point[1] % 1 == 0 for point in points)
        labels = {at: f"{at:.6g}" for at in _ticks(left, right, whole)}

    drawn = _frame(title, across, low, high, False)
    drawn += [_text(s, _x(at, left, right), _BOTTOM + 16, "middle") for at, s in labels.items()]
    for group, x, y, tip in points:
        circle = {"cx": f"{_x(x, left, right):.1f}", "cy": f"{_y(y, low, high):.1f}", "r": 4}
        drawn.append(tag("circle", tag("title", tip), **circle, fill=COLOURS[group], opacity=0.8))
    legend = {name: (COLOURS[at], "none") for at, name in enumerate(groups) if groups[name]}
    return _svg(_WIDTH, _HEIGHT, title, drawn, _legend(legend))


def lines(
    title: str,
    series: Mapping[str, Sequence[float | None]],
    marks: Sequence[Mark] = (),
    *,
    rounds: int = 0,
    logarithmic: bool = False,
) -> Html:
    """Draw each series by round. `rounds` leaves room for the rounds that are still to come."""

    def scaled(value: float) -> float:
        return math.log10(min(max(value, 1e-45), 1e39)) if logarithmic else _clamped(value)

    points = {
        name: [
            (round, scaled(value))
            for round, value in enumerate(values)
            if value is not None and (value > 0 or not logarithmic)
        ]
        for name, values in series.items()
    }
    low, high = _span([y for found in points.values() for _, y in found])
    last = max(rounds - 1, *(len(values) - 1 for values in series.values()), 1)
    drawn = _frame(title, "round", low, high, logarithmic)
    for round in _ticks(0, last, 1):
        drawn.append(_text(f"{round:,.0f}", _x(round, 0, last), _BOTTOM + 16, "middle"))
    for mark in marks[:_MOST_POINTS]:
        pole = f"M{_x(min(mark.round, last), 0, last):.1f} {_TOP}V{_BOTTOM}"
        pen = {"stroke": mark.colour, "stroke_width": 1.5, "stroke_dasharray": "4 3"}
        drawn.append(tag("path", tag("title", mark.detail), d=pole, **pen))
    legend = {name: (COLOURS[at % len(COLOURS)], "none") for at, name in enumerate(points)}
    for name, found in points.items():
        shown = found * 2 if len(found) == 1 else _thinned(found)  # one point alone draws nothing
        path = " ".join(f"{_x(x, 0, last):.1f},{_y(y, low, high):.1f}" for x, y in shown)
        pen = {"stroke": legend[name][0], "stroke_width": 2, "stroke_linecap": "round"}
        drawn.append(tag("polyline", points=path, fill="none", **pen))
    drawn += _legend(legend | {m.kind: (m.colour, "4 3") for m in marks})
    return _svg(_WIDTH, _HEIGHT, title, drawn)


def bars(title: str, shares: Sequence[tuple[str, float]]) -> Html:
    most, drawn = max((share for _, share in shares), default=0) or 1, []
    for at, (name, share) in enumerate(shares):
        top, length = 28 + 20 * at, 250 * share / most
        short = name if len(name) <= 24 else f"{name[:23]}…"
        drawn.append(_text([short, tag("title", name)], 154, top + 11, "end"))
        bar = {"x": 160, "y": top, "width": f"{length:.1f}", "height": 14}
        drawn.append(tag("rect", **bar, rx=2, fill=COLOURS[0]))
        drawn.append(_text(f"{share:.1%}", 165 + length, top + 11))
    heading = _text(title, 0, 14, font_size=13, font_weight=600)
    return _svg(_WIDTH, 32 + 20 * len(shares), title, heading, drawn)


def stacked(charts: Sequence[Html]) -> Figure:
    """Arrange charts of the standard size in one figure, two to a row."""
    placed = [
        tag("g", chart, transform=f"translate({at % 2 * (_WIDTH + 20)} {at // 2 * (_HEIGHT + 10)})")
        for at, chart in enumerate(charts)
    ]
    size = min(len(charts), 2) * (_WIDTH + 20), math.ceil(len(charts) / 2) * (_HEIGHT + 10)
    return Figure(_svg(*size, "Learning curves", placed))
