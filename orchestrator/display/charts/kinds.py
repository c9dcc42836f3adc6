"""The kinds of chart: lines and dots, a named row for each value, and a shaded grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from orchestrator.display import labels
from orchestrator.display.charts import canvas, svg
from orchestrator.display.charts.canvas import FONT, LINE, MARGIN, WIDTH, Axis, Mark
from orchestrator.display.markup import Html

_WIDEST_BESIDE = 140
_ACROSS = (WIDTH - 2 * MARGIN) / FONT
_SHADES = 8
_SMALLEST_FONT = 7
_FAINTEST = 0.01
_TALL = 165
_MOST_POINTS = 800


@dataclass(frozen=True)
class Series:
    """Points to draw. One with a None is left out, and one with no `name` has no legend entry."""

    name: str
    x: Sequence[float | None]
    y: Sequence[float | None]
    colour: int = 0
    style: Literal["line", "dots", "joined", "reference"] = "line"
    tips: Sequence[str] = ()
    """A tooltip for each of the dots."""
    intervals: Sequence[tuple[float, float] | None] = ()
    """Those of `y`."""


def _pen(series: Series, points: int) -> dict[str, Any]:
    if series.style == "reference":
        return {"color": canvas.GREY, "linewidth": 1.4, "linestyle": ":", "zorder": 1.5}
    dashed = series.colour >= len(canvas.COLOURS)
    return {
        "color": canvas.colour(series.colour),
        "linestyle": "none" if series.style == "dots" else "--" if dashed else "-",
        "marker": "o" if series.style in ("dots", "joined") or points == 1 else "",
    }


def plot(
    title: str, x: Axis, y: Axis, series: Sequence[Series], marks: Sequence[Mark] = ()
) -> Html:
    with canvas.canvas(title) as chart:
        axes, pens, all_xs, all_ys = chart.axes, dict[str, dict[str, Any]](), [], []
        axes.set_autoscale_on(False)
        for each in series:
            xs, ys = x.usable(each.x), y.usable(each.y)
            known = np.flatnonzero(~np.isnan(xs + ys))
            if not known.size:
                continue
            xs, ys, pen = xs[known], ys[known], _pen(each, known.size)
            if each.intervals:
                ends = (each.intervals[at] or (None, None) for at in known.tolist())
                lows, highs = (y.usable(side) for side in zip(*ends, strict=True))
                axes.vlines(xs, lows, highs, color=pen["color"], linewidth=1, alpha=0.7)
                all_ys += [lows, highs]
            if each.tips:
                dots = axes.scatter(xs, ys, 40, color=pen["color"], alpha=0.85, linewidths=0)
                dots.set_urls([svg.tooltip(each.tips[at]) for at in known.tolist()])
            else:
                axes.plot(xs, ys, clip_on=False, **pen)
            pens |= {each.name: pen} if each.name else {}
            all_xs.append(xs)
            all_ys.append(ys)
        left = canvas.MARGIN + 5 + canvas.scale(axes, "y", y, all_ys, _TALL)
        all_xs.append(x.usable([mark.at for mark in marks]))
        canvas.scale(axes, "x", x, all_xs, canvas.WIDTH - 20 - left)
        axes.grid(axis="y")
        chart.legend(pens | chart.mark(marks))
        if y.label:
            chart.top += canvas.LINE + 2
            chart.text(y.label, canvas.MARGIN, chart.top, style="italic")
        chart.top += 9
        return chart.finish(left, canvas.WIDTH - canvas.MARGIN, _TALL, x.label)


def _thinned(values: Sequence[float | None]) -> list[int]:
    """Choose points of a long series. Each stretch keeps its extremes, so no spike is lost."""
    known = [(value, at) for at, value in enumerate(values) if value is not None]
    size = math.ceil(2 * len(known) / _MOST_POINTS) or 1
    stretches = (known[start : start + size] for start in range(0, len(known), size))
    return sorted({pick(part)[1] for part in stretches for pick in (min, max)})


def lines(
    title: str,
    series: Mapping[str, Sequence[float | None]],
    marks: Sequence[Mark] = (),
    *,
    rounds: int = 0,
    logarithmic: bool = False,
) -> Html:
    """Draw each series by round. `rounds` leaves room for the rounds that are still to come."""
    last = max(rounds - 1, *(len(values) - 1 for values in series.values()), 1)
    drawn = []
    for number, (name, values) in enumerate(series.items()):
        kept = _thinned(values)
        drawn.append(Series(name, kept, [values[at] for at in kept], number))
    across, up = Axis("round", "whole", (0, last)), Axis(kind="log" if logarithmic else "number")
    return plot(title, across, up, drawn, [replace(m, at=min(m.at, last)) for m in marks])


@dataclass(frozen=True)
class Values:
    """A value for each row, and perhaps an interval. None draws nothing."""

    name: str
    values: Sequence[float | None]
    colour: int = 0
    intervals: Sequence[tuple[float | None, float | None]] = ()


def rows(
    title: str,
    names: Sequence[str],
    series: Sequence[Values],
    axis: Axis,
    marks: Sequence[Mark] = (),
    *,
    bars: bool = False,
    notes: Sequence[str] = (),
) -> Html:
    """Draw a row for each name, with its note on the right. Long names go above their rows."""
    short = labels.told_apart(names, 2.5 * _ACROSS)
    widest = max(map(labels.width, short), default=0) * FONT
    above = widest > _WIDEST_BESIDE
    headings = [labels.wrapped(name, _ACROSS) if above else [] for name in short]
    step = 10 if len(series) == 1 else 5
    height = max(step * len(series) + 5, LINE + 1)
    ends = np.cumsum([height + LINE * len(lines) for lines in headings])
    middles, tall = ends - height / 2, float(ends.max(initial=height))
    left = MARGIN + 4 + (0 if above else widest)
    right = WIDTH - MARGIN - 4 - max(map(labels.width, notes), default=0.6) * FONT

    with canvas.canvas(title) as chart:
        axes, pens = chart.axes, dict[str, dict[str, Any]]()
        axes.set_autoscale_on(False)
        reached = [axis.usable([mark.at for mark in marks] + ([0.0] if bars else []))]
        for number, each in enumerate(series):
            xs, ys = axis.usable(each.values), middles + step * (number - (len(series) - 1) / 2)
            colour = canvas.colour(each.colour)
            pen: dict[str, Any]
            if bars:
                axes.hlines(ys, 0, xs, color=colour, linewidth=step - 0.5)
                pen = {"color": colour, "linewidth": 6, "solid_capstyle": "butt"}
            else:
                pen = {"color": colour, "linestyle": "none", "marker": "o", "markersize": 5.5}
                axes.plot(xs, ys, clip_on=False, **pen)
            if each.intervals:
                lows, highs = (axis.usable(side) for side in zip(*each.intervals, strict=True))
                axes.hlines(ys, lows, highs, color=colour, linewidth=1.3)
                reached += [lows, highs]
            reached.append(xs)
            pens |= {each.name: pen} if each.name else {}
        canvas.scale(axes, "x", axis, reached, right - left)
        axes.set(ylim=(tall, 0), yticks=[])
        axes.grid(axis="x")
        if not bars:  # stripes lead the eye from a name to its dots
            stripes: dict[str, Any] = {"color": "#f1f3f6", "linewidth": height, "zorder": 0}
            axes.hlines(middles[::2], 0, 1, transform=axes.get_yaxis_transform(), **stripes)
        chart.legend(pens | chart.mark(marks))
        chart.top += 7
        for at, name in enumerate(names):
            base = chart.top + middles[at] + 3.5
            for back, line in enumerate(headings[at], 1 - len(headings[at])):
                chart.text(line, MARGIN, base - height / 2 - 6 + LINE * back, name)
            if not above:
                chart.text(short[at], left - 4, base, name, ha="right")
            if notes:
                chart.text(notes[at], WIDTH - MARGIN, base, ha="right")
        return chart.finish(left, right, tall, axis.label)


def grid(
    title: str,
    names: Sequence[str],
    shares: Sequence[Sequence[float]],
    texts: Sequence[Sequence[str]],
    axes: tuple[str, str],
) -> Html:
    """Shade each cell by its share, from 1% up, and write the texts if they all fit.

    Rows and columns have the same names. `axes` says what either stand for.
    """
    size, short = len(names), labels.told_apart(names, 9)
    widest = max(map(labels.width, short)) * FONT
    left = MARGIN + 4 + widest
    side = WIDTH - MARGIN - left
    cell = side / size
    named = range(0, size, math.ceil(FONT / cell))
    is_upright = widest + 2 > cell * named.step
    font = min((cell - 3) / max(labels.width(text) for row in texts for text in row), cell, FONT)
    cells: dict[int, list[tuple[int, int]]] = {}
    for row, row_shares in enumerate(shares):
        for column in (at for at, share in enumerate(row_shares) if share >= _FAINTEST):
            cells.setdefault(math.ceil(row_shares[column] * _SHADES), []).append((column, row))
    with canvas.canvas(title) as chart:
        for shade, places in sorted(cells.items()):
            pen = {"marker": "s", "markersize": cell, "alpha": 0.6 * min(shade / _SHADES, 1)}
            columns, rows = zip(*places, strict=True)
            chart.axes.plot(columns, rows, "s", color=canvas.colour(0), clip_on=False)[0].set(**pen)
        chart.axes.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5), xticks=[], yticks=[])
        chart.top += LINE
        chart.text(f"↓ {axes[0]}", MARGIN, chart.top, style="italic")
        chart.text(f"{axes[1]} →", WIDTH - MARGIN, chart.top, style="italic", ha="right")
        chart.top += 10 + (widest if is_upright else FONT)
        for at in named:
            middle = cell * (at + 0.5)
            chart.text(short[at], left - 4, chart.top + middle + 3.5, names[at], ha="right")
            if is_upright:
                turned = {"rotation": 90, "rotation_mode": "anchor"}
                chart.text(short[at], left + middle + 3.5, chart.top - 4, names[at], **turned)
            else:
                chart.text(short[at], left + middle, chart.top - 4, names[at], ha="center")
        for row, row_texts in enumerate(texts if font >= _SMALLEST_FONT else ()):
            base = chart.top + cell * (row + 0.5) + font / 3
            for column, text in enumerate(row_texts):
                chart.text(text, left + cell * (column + 0.5), base, size=font, ha="center")
        return chart.finish(left, WIDTH - MARGIN, side, "")
