"""A square grid of shaded cells, for a confusion matrix too large to read as numbers."""

import math
from collections.abc import Sequence

from orchestrator.display import labels
from orchestrator.display.charts import canvas
from orchestrator.display.charts.canvas import FONT, MARGIN, WIDTH, Axis
from orchestrator.display.markup import Html

_SHADES = 8
_MOST_NAMED = 18
_FAINTEST = 0.01


def grid(title: str, names: Sequence[str], shares: Sequence[Sequence[float]], across: str) -> Html:
    """Shade each cell by its share, from 1% up. A column has the number of the row of its name."""
    size = len(names)
    named = range(0, size, math.ceil(size / _MOST_NAMED))
    short = labels.told_apart(names, 9)
    headings = {at: f"{short[at]} ({at})" for at in named}
    left = MARGIN + 4 + max(map(labels.width, headings.values())) * FONT
    side = WIDTH - MARGIN - left
    cells: dict[int, list[tuple[int, int]]] = {}
    for row, found in enumerate(shares):
        for column in (at for at, share in enumerate(found) if share >= _FAINTEST):
            cells.setdefault(math.ceil(found[column] * _SHADES), []).append((column, row))
    with canvas.canvas(title) as chart:
        for shade, places in sorted(cells.items()):
            pen = {"marker": "s", "markersize": side / size, "alpha": min(shade / _SHADES, 1)}
            columns, rows = zip(*places, strict=True)
            chart.axes.plot(columns, rows, "s", color=canvas.colour(0), clip_on=False)[0].set(**pen)
        canvas.scale(chart.axes, "x", Axis(kind="whole", includes=(0, size - 1)), [], side)
        chart.axes.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5), yticks=[])
        chart.top += 7
        for at, heading in headings.items():
            base = chart.top + side * (at + 0.5) / size + 3.5
            chart.text(heading, left - 4, base, names[at], ha="right")
        return chart.finish(left, WIDTH - MARGIN, side, across)
