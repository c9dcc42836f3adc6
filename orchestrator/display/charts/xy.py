"""Charts of lines and dots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from orchestrator.display.charts import canvas, svg
from orchestrator.display.charts.canvas import Axis, Mark
from orchestrator.display.markup import Html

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
