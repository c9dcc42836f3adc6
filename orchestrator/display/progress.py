"""Progress bars and notices, on stderr."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import cached_property, partial

from rich import progress as bars
from rich.console import Console

from orchestrator.compat.ipython import in_notebook
from orchestrator.display.text import printable, round_note
from orchestrator.errors import InputError, interrupted_in_brief, quoted
from orchestrator.events import (
    EarlierRounds,
    Event,
    Listener,
    Notice,
    Progress,
    RoundDone,
    RoundLine,
)
from orchestrator.interrupts import keeping_interrupts
from orchestrator.records.wording import worded

_LOG_SECONDS = 10.0


class _Display:
    """A listener that draws bars on a terminal, or logs a line now and then and as a stage ends."""

    def __init__(self, show_bars: bool) -> None:
        self._quiet = not show_bars
        self._tasks: dict[str, bars.TaskID] = {}
        self._logged = time.monotonic()

    @cached_property
    def _console(self) -> Console:
        """Made when it is needed, since that takes longer than predicting a row."""
        return Console(stderr=True, markup=False, highlight=False, emoji=False, force_jupyter=False)

    @cached_property
    def bars(self) -> bars.Progress:
        return bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(20),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[note]}", markup=False),
            console=self._console,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=5,
        )

    @property
    def draws(self) -> bool:
        return not self._quiet and self._console.is_terminal

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text):
                self._console.print(f"Note: {printable(text)}", soft_wrap=True)
            case _ if self._quiet:
                pass
            case Progress(stage, done, total):
                self._advance(printable(stage), done, total, "")
            case RoundDone(round, total, metrics):
                self._advance("Training", round + 1, total, round_note(metrics))

    def _advance(self, stage: str, done: int, total: int, note: str) -> None:
        if self.draws:
            if stage not in self._tasks:
                self._tasks[stage] = self.bars.add_task(stage, note="")
            self.bars.update(self._tasks[stage], completed=done, total=total, note=note)
        elif done == total or time.monotonic() > self._logged + _LOG_SECONDS:
            self._console.print(f"{stage} {done}/{total}  {note}".rstrip(), soft_wrap=True)
            self._logged = time.monotonic()


@contextmanager
def logging_rounds(listener: Listener, period: int | None) -> Iterator[Listener]:
    """Yield `listener`, wrapped to get a notice of every `period` rounds and of the last one."""
    unreported: list[Notice] = []

    def pass_on(event: Event) -> None:
        listener(event)
        if isinstance(event, RoundDone) and period:
            notes = (round_note({name: scores}) for name, scores in event.metrics.items())
            unreported[:] = [RoundLine(f"Round {event.round}: {'; '.join(notes)}")]
            if event.round % period == 0:
                listener(unreported.pop())

    yield pass_on if period else listener
    for notice in unreported:
        listener(notice)


@contextmanager
def listening(progress: bool | Listener) -> Iterator[Listener]:
    """Yield the listener that `progress` asks for. Without bars, notices are still shown."""
    with (
        interrupted_in_brief() if in_notebook() else nullcontext(),
        keeping_interrupts(),
        _display(progress) as listener,
    ):
        yield worded(listener)


@contextmanager
def _display(progress: bool | Listener) -> Iterator[Listener]:
    if not isinstance(progress, bool):
        if not callable(progress):
            raise InputError(f"progress is {quoted(progress)}, not True, False or a function.")
        yield partial(_tell_user, progress)
    elif in_notebook():
        from orchestrator.display.notebook_progress import Live

        with closing(Live(show_progress=progress)) as live:
            yield live
    else:
        display = _Display(progress)
        with display.bars if display.draws else nullcontext():
            yield display


def _tell_user(progress: Listener, event: Event) -> None:
    if isinstance(event, RoundLine):
        progress(Notice(event.text))
    elif not isinstance(event, EarlierRounds):
        progress(event)
