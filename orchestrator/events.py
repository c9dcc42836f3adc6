"""The events that a `progress` function gets. They are plain data, which keeps displays apart."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """A notice tells the user of something that does not stop the work.

    Parameters
    ----------
    text : str
        The message.
    """

    text: str


@dataclass(frozen=True)
class Progress:
    """A stage of the work has advanced.

    Parameters
    ----------
    stage : str
        The stage's name, such as "Training".
    done, total : int
        How many of its steps are finished, and how many it has.
    """

    stage: str
    done: int
    total: int


@dataclass(frozen=True)
class RoundDone:
    """A boosting round has been added to the model.

    Parameters
    ----------
    round, total : int
        The round's number, counted from 0, and how many rounds were asked for.
    metrics : dict
        The values after this round, by set and then by metric. None means undefined.
    """

    round: int
    total: int
    metrics: dict[str, dict[str, float | None]]


@dataclass(frozen=True)
class Dashboard:
    """The cluster has a Dask dashboard. This event is sent only in a notebook.

    Parameters
    ----------
    link : str
        The dashboard's address.
    """

    link: str


@dataclass(frozen=True)
class EarlierRounds:
    """The metrics of the rounds that a run resumes after. Only our own displays get this event."""

    metrics: list[dict[str, dict[str, float | None]]]
    total: int


class RoundLine(Notice):
    """A round's metrics, for `log_every`. A `progress` function gets it as a plain notice."""


Event = Notice | Progress | RoundDone | Dashboard | EarlierRounds
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """Discard the event."""


def among_many(listener: Listener, *stages: str) -> Listener:
    """Wrap `listener` for many runs: pass each notice once, and drop rounds and these `stages`."""
    told: set[Event] = set()

    def pass_on(event: Event) -> None:
        if isinstance(event, Notice | Dashboard):
            if event not in told:
                told.add(event)
                listener(event)
        elif isinstance(event, Progress) and event.stage not in stages:
            listener(event)

    return pass_on
