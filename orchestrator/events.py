"""What the engine tells a display. Events are plain data, so displays stay out of the engine."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Something the user should know, which does not stop the work."""

    text: str


@dataclass(frozen=True)
class Progress:
    """A stage has done `done` of its `total` steps."""

    stage: str
    done: int
    total: int


@dataclass(frozen=True)
class RoundDone:
    """Round `round`, counted from 0, is in the model. `metrics` is by set, then by name."""

    round: int
    total: int
    metrics: dict[str, dict[str, float | None]]


@dataclass(frozen=True)
class Dashboard:
    """Where the cluster can be watched. Only a notebook is told."""

    link: str


Event = Notice | Progress | RoundDone | Dashboard
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of someone who does not care."""


def among_many(listener: Listener, *stages: str) -> Listener:
    """For many runs at once: each notice only once, and none of their rounds or own `stages`."""
    told: set[Event] = set()

    def pass_on(event: Event) -> None:
        if isinstance(event, Notice | Dashboard):
            if event not in told:
                told.add(event)
                listener(event)
        elif isinstance(event, Progress) and event.stage not in stages:
            listener(event)

    return pass_on
