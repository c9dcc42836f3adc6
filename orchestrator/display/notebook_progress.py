"""Progress, notices and a learning curve that change in place in a notebook's cell."""

import time
from typing import Any

from orchestrator.display import plots
from orchestrator.display.markup import Html, bullets, tag
from orchestrator.display.notebook_frame import framed, picture
from orchestrator.display.text import round_note
from orchestrator.events import (
    Dashboard,
    EarlierRounds,
    Event,
    Notice,
    Progress,
    RoundDone,
    RoundLine,
)
from orchestrator.records.base import Metrics

_REDRAW_SECONDS = 0.4
_CHART_SHARE = 0.05
"""How much of the time may go into drawing the curves. The bar moves on in between."""
_LATEST = 30
"""How many notices, and how many rounds' lines, a redraw sends. The last one sends them all."""


class Live:
    """A listener that redraws one output of the cell."""

    def __init__(self, *, show_progress: bool) -> None:
        self._show_progress = show_progress
        self._handle = None
        self._stage = ("Starting", 0, 1, "")
        self._link = ""
        self._drawn = 0.0
        self._notices: list[str] = []
        self._lines: list[str] = []
        self._lines_due = 0.0
        self._history: list[Metrics] = []
        self._rounds = 0
        self._charts: list[Html] = []
        self._charts_due = 0.0
        self._is_stale = False

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        is_due = now > self._drawn + _REDRAW_SECONDS
        match event:
            case RoundLine(text):
                self._lines.append(text)
                if now >= self._lines_due:  # Jupyter drops a cell's output if it comes too fast
                    is_due, self._lines_due = True, now + _REDRAW_SECONDS
            case Notice(text):
                self._notices.append(text)
                is_due = True
            case Dashboard(link):
                self._link, is_due = link, True
            case Progress(stage, done, total):
                self._stage = stage, done, total, ""
            case EarlierRounds(metrics, total):
                self._history, self._rounds, self._is_stale = list(metrics), total, True
            case RoundDone(round, total, metrics):
                self._history[round:] = [{}] * (round - len(self._history)) + [metrics]
                self._rounds, self._is_stale = total, True
                self._stage = "Training", round + 1, total, round_note(metrics)
        if is_due:
            self._draw(running=True)

    def close(self) -> None:
        """Leave only the messages and the link, since the result has a view of its own."""
        self._draw(running=False)

    def _curves(self) -> list[Html]:
        began = time.monotonic()
        if self._is_stale and began >= self._charts_due:
            is_first = not self._charts  # it imports matplotlib, and so says little of the next
            self._charts = list(map(picture, plots.curves(self._history, rounds=self._rounds)))
            spent = 0.0 if is_first else time.monotonic() - began
            self._charts_due, self._is_stale = began + spent / _CHART_SHARE, False
        return self._charts

    def _draw(self, *, running: bool) -> None:
        from IPython.display import display

        parts: list[Html | None] = []
        if running and self._show_progress:
            stage, done, total, note = self._stage
            bar = tag("progress", value=done, max=total)
            parts.append(tag("div", bar, f"{stage} {done:,}/{total:,} {note}"))
            parts.append(tag("div", self._curves()))
        if self._link and self._show_progress:
            parts.append(tag("a", "Dask dashboard", href=self._link, target="_blank"))
        lines, notices = self._lines, self._notices
        if running:
            lines, notices = _latest(lines), _latest(notices)
        elif len(lines) > _LATEST:
            earlier, lines = lines[:-_LATEST], lines[-_LATEST:]
            summary = tag("summary", f"{len(earlier):,} earlier line(s)")
            parts.append(tag("details", summary, _log(earlier)))
        parts += [_log(lines), bullets(notices)]
        plain = [*(lines if running else self._lines), *notices]
        content = {"text/html": framed(parts), "text/plain": "\n".join(plain)}
        show: Any = display
        if self._handle is not None:
            self._handle.update(content, raw=True)
        elif any(parts):
            self._handle = show(content, raw=True, display_id=True)
        self._drawn = time.monotonic()


def _latest(messages: list[str]) -> list[str]:
    earlier = len(messages) - _LATEST
    if earlier <= 0:
        return messages
    return [f"{earlier:,} earlier line(s) will be shown at the end.", *messages[earlier:]]


def _log(lines: list[str]) -> Html | None:
    return tag("div", [tag("div", line) for line in lines]) if lines else None
