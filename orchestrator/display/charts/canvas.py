"""What all charts share: the style, the title and legend, the ticks, and the marked lines.

Sizes are in points from the top left. They are worked out here, since matplotlib's own layout
draws everything twice, and the live curve is redrawn while a run trains.
"""

import io
import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from orchestrator.display import labels
from orchestrator.display.charts import svg
from orchestrator.display.markup import Html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDTH, MARGIN, FONT, LINE = 360, 8, 10.5, 14
INK, GREY = "#30363d", "#6b7685"
COLOURS = ("#2f6fde", "#d9620a", "#178a48", "#9b4fc0", "#c9305b", "#0b8a99", "#8c6d1f", "#46505c")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "orchestrator",
    "text.parse_math": False,
    "font.size": FONT,
    "text.color": INK,
    "axes.edgecolor": "#aab2bd",
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "grid.color": "#e1e4e9",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 0,
    "lines.solid_capstyle": "round",
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_LARGEST = 1e100
_MOST_MARKS = 400
_ONE_AT_A_TIME = threading.RLock()
"""matplotlib's settings are global, and a chart changes them while it is drawn."""


@dataclass(frozen=True)
class Axis:
    label: str = ""
    kind: Literal["number", "whole", "share", "log", "date"] = "number"
    """A share is shown as a percentage, and a date is in days since 1970."""
    includes: Sequence[float] = ()
    """Values that the axis reaches, whatever the data."""
    names: Sequence[str] = ()
    """What to call 0, 1, 2 and so on."""

    def usable(self, values: Sequence[float | None]) -> "np.ndarray[Any, Any]":
        """Return values that cannot overflow, with NaN for those that have no place."""
        numbers = np.array(values, np.float64)
        numbers[~np.isfinite(numbers)] = np.nan
        if self.kind == "log":
            return np.clip(np.where(numbers > 0, numbers, np.nan), 1 / _LARGEST, _LARGEST)
        return np.clip(np.where(abs(numbers) < 1 / _LARGEST, 0, numbers), -_LARGEST, _LARGEST)


@dataclass(frozen=True)
class Mark:
    """A vertical line. Marks of one kind share an entry in the legend."""

    at: float
    kind: str
    colour: str = GREY
    detail: str = ""


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _spelled(ticks: Sequence[float], kind: str) -> list[str]:
    """Spell ticks with the fewest digits that tell them apart."""
    if kind == "date" and all(abs(tick) < 1e6 for tick in ticks):
        return [str(np.datetime64(round(tick), "D")) for tick in ticks]
    factor, unit = (100, "%") if kind == "share" else (1, "")
    for digits in range(6, 17):
        spelled = [f"{tick * factor + 0.0:,.{digits}g}{unit}" for tick in ticks]
        if len(set(spelled)) == len(spelled):
            break
    return spelled


def scale(axes: "Axes", which: str, axis: Axis, values: Sequence[Any], room: float) -> float:
    """Set the range and the ticks of axis x or y. Return the width of the widest label."""
    from matplotlib import ticker

    known = np.concatenate([axis.usable(axis.includes), *map(np.ravel, values)])
    known = known[~np.isnan(known)]
    logarithmic = axis.kind == "log"
    known = np.log10(known) if logarithmic else known
    low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
    spare = max((high - low) / 30, abs(high) * 1e-5) if high > low else abs(high) / 20 or 1.0
    low, high = low - spare, high + spare
    if axis.names:
        low, high = -0.5, len(axis.names) - 0.5
    if logarithmic:
        low, high = 10**low, 10**high
        axes.set(**{f"{which}scale": "log"})
    for most in range(6, 0, -1):
        if axis.names:
            ticks = list(map(float, range(0, len(axis.names), math.ceil(len(axis.names) / 8))))
            short = labels.told_apart(axis.names, room / len(ticks) / FONT - 0.5)
            spelled = [short[int(tick)] for tick in ticks]
            break
        whole = axis.kind in ("whole", "date")
        locator: ticker.Locator = ticker.MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole)
        if logarithmic and high > 5 * low:
            steps = (1.0, 2.0, 5.0) if high < 200 * low and most > 3 else (1.0,)
            locator = ticker.LogLocator(subs=steps, numticks=most + 2)
        ticks = [float(t) for t in locator.tick_values(low, high) if low <= t <= high]
        spelled = _spelled(ticks, axis.kind)
        if which == "y" or sum(labels.width(text) + 1 for text in spelled) * FONT < room:
            break
    drawn = axes.xaxis if which == "x" else axes.yaxis
    drawn.set_minor_locator(ticker.NullLocator())
    drawn.set_ticks(ticks, spelled)
    axes.set(**{f"{which}lim": (low, high)})
    return max(map(labels.width, spelled), default=0) * FONT


class Canvas:
    """A chart in the making, which is filled from the top down."""

    def __init__(self, title: str) -> None:
        from matplotlib.figure import Figure
        from matplotlib.transforms import Affine2D

        self._title, self._figure, self._points = title, Figure(dpi=72), Affine2D()
        self.axes = self._figure.add_axes((0, 0, 1, 1))
        self.top = 4.0
        """How far down the chart is filled."""
        ems = (WIDTH - 2 * MARGIN) / 13
        for line in labels.wrapped(labels.told_apart([title], 4 * ems)[0], ems):
            self.top += 15
            self.text(line, MARGIN, self.top, size=11.5, weight="bold")
        self.top += 3

    def text(self, content: str, x: float, y: float, tip: str = "", **style: Any) -> None:
        url = svg.tooltip(tip) if tip and tip != content else None
        self._figure.text(x, y, content, transform=self._points, url=url, **style)

    def legend(self, pens: Mapping[str, Mapping[str, Any]]) -> None:
        """Add each name, with a stroke of its pen, in as many lines as they need."""
        from matplotlib.lines import Line2D

        left = float(WIDTH)
        for name, short in zip(pens, labels.told_apart(list(pens), 28), strict=True):
            needed = 19 + labels.width(short) * FONT
            if left + needed > WIDTH - MARGIN:
                left, self.top = MARGIN, self.top + LINE
            xs, ys = [left, left + 7, left + 14], [self.top - 3.5] * 3
            self._figure.add_artist(
                Line2D(xs, ys, transform=self._points, markevery=[1], **pens[name])
            )
            self.text(short, left + 19, self.top, name)
            left += needed + 9

    def mark(self, marks: Sequence[Mark]) -> dict[str, dict[str, Any]]:
        """Draw vertical lines, and return their pens for the legend."""
        pens: dict[str, dict[str, Any]] = {
            mark.kind: {"color": mark.colour, "linewidth": 1.2, "linestyle": "--"} for mark in marks
        }
        for kind, pen in pens.items():
            chosen = [mark for mark in marks if mark.kind == kind][:_MOST_MARKS]
            across = self.axes.get_xaxis_transform()
            drawn = self.axes.vlines([mark.at for mark in chosen], 0, 1, transform=across, **pen)
            drawn.set_urls([svg.tooltip(mark.detail or kind) for mark in chosen])
        return pens

    def finish(self, left: float, right: float, tall: float, across: str) -> Html:
        """Put the axes between `left` and `right`, below all else, with the label `across`."""
        from matplotlib.backends.backend_svg import FigureCanvasSVG

        for label in self.axes.get_xticklabels():  # one at either end would stick out
            share, _ = (self.axes.transScale + self.axes.transLimits).transform(
                (label.get_position()[0], self.axes.get_ylim()[0])
            )
            place, half = left + share * (right - left), labels.width(label.get_text()) * FONT / 2
            left += max(half + 2 - place, 0)
            right -= max(place + half + 2 - WIDTH, 0)
        bottom = self.top + tall
        height = bottom + 24 + (LINE if across else 0)
        if across:
            short = labels.told_apart([across], (WIDTH - 2 * MARGIN) / FONT)[0]
            self.text(short, WIDTH - MARGIN, height - 7, across, ha="right")
        self._figure.set_size_inches(WIDTH / 72, height / 72)
        self._points.scale(1, -1).translate(0, height)
        box = left / WIDTH, 1 - bottom / height, (right - left) / WIDTH, tall / height
        self.axes.set_position(box)
        document = io.StringIO()
        writer: Any = FigureCanvasSVG(self._figure)
        writer.print_svg(document, metadata=_NO_METADATA)
        return svg.cleaned(document.getvalue(), self._title)


@contextmanager
def canvas(title: str) -> Iterator[Canvas]:
    """Start a chart in our style, whatever the user's is, and put the user's back afterwards."""
    from matplotlib import style

    with _ONE_AT_A_TIME, style.context(["default", _STYLE]), warnings.catch_warnings():
        # The viewer's fonts draw the text. matplotlib's own only measure it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield Canvas(title)
