"""Charts with a named row for each thing: bars, or dots with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.display import labels
from orchestrator.display.charts import canvas
from orchestrator.display.charts.canvas import FONT, LINE, MARGIN, WIDTH, Axis, Mark
from orchestrator.display.markup import Html

_WIDEST_BESIDE = 140
_ACROSS = (WIDTH - 2 * MARGIN) / FONT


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
        reached = [axis.usable([mark.at for mark in marks] + [0.0] * bars)]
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
