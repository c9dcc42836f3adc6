"""The errors a user can expect. Each carries the exit code that the command line gives it."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class OrchestratorError(Exception):
    """The base class of all our errors. The message names the place, the cause and the remedy.

    Attributes
    ----------
    exit_code : int
        The status that the command line exits with.
    """

    exit_code = 3


class InputError(OrchestratorError):
    """The data, the workflow or a manifest is wrong or missing. Trying again will not help."""

    exit_code = 2


class DamagedError(InputError):
    """A stored object is missing, or is not what its hash says."""


class DivergedError(OrchestratorError):
    """Training blew up, and the guard stopped it.

    Attributes
    ----------
    last_sound : Run or None
        The run up to the round before the blow-up, if any round was sound.
    """

    exit_code = 1
    last_sound: Any = None


class EngineFault(DivergedError):
    """XGBoost or the device produced a tree that the mathematics rules out."""


class ClusterError(OrchestratorError):
    """The cluster could not do the work."""


class StoreError(OrchestratorError):
    """The store, or the output folder, could not be read or written."""


class InternalError(OrchestratorError):
    """A check inside XGBoost failed, and the input is not known to be the cause."""

    exit_code = 4


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, with a leading space, or no text."""
    spelled = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), spelled, n=1, cutoff=0.5)
    return f" Did you mean {quoted(spelled[nearest[0]])}?" if nearest else ""


def quoted(value: object, limit: int = 60) -> str:
    """Format a user's text for a message: in quotes, on one line, and of bounded length."""
    text = str(value)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return f'"{shown}{"..." if len(text) > limit else ""}"'


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, or else the name of its type."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
