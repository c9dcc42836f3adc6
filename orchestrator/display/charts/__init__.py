"""Charts as static SVG. matplotlib draws them, and is imported only when one is drawn."""

from orchestrator.display.charts.canvas import Axis, Mark
from orchestrator.display.charts.kinds import Series, Values, grid, lines, plot, rows
from orchestrator.display.charts.svg import Figure, stacked

__all__ = ["Axis", "Figure", "Mark", "Series", "Values", "grid", "lines", "plot", "rows", "stacked"]
