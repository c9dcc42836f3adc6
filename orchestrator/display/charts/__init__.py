"""Charts as static SVG. matplotlib draws them, and is imported only when one is drawn."""

from orchestrator.display.charts.canvas import Axis, Mark
from orchestrator.display.charts.grid import grid
from orchestrator.display.charts.rows import Values, rows
from orchestrator.display.charts.svg import stacked
from orchestrator.display.charts.xy import Series, lines, plot
from orchestrator.display.figure import Figure

__all__ = ["Axis", "Figure", "Mark", "Series", "Values", "grid", "lines", "plot", "rows", "stacked"]
