"""The errors a user can expect. Each carries the exit code that the command line gives it."""

import errno
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial, wraps
from ssl import SSLCertVerificationError
from typing import Any, Self, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_OUTAGE_ERRNOS = {
    getattr(errno, name)
    for name in (
        *("EIO", "EREMOTEIO", "EBUSY", "EAGAIN", "ESTALE", "ENOTCONN", "EMFILE", "ENFILE"),
        *("ENETDOWN", "ENETUNREACH", "ENETRESET", "EHOSTDOWN", "EHOSTUNREACH", "ETIMEDOUT"),
    )
    if hasattr(errno, name)
}
_OUTAGE_STATUSES = (408, 429, 500, 502, 503, 504)
_BROKEN_TRANSFERS = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "socket": ("gaierror",),
    "http.client": ("IncompleteRead",),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
}
"""By module, the errors for a request that got no whole answer. They need not have an errno."""


class OrchestratorError(Exception):
    """The base class of all our errors. The message names the place, the cause and the remedy.

    Attributes
    ----------
    exit_code : int
        The status that the command line exits with.
    """

    exit_code = 3
    _users_frames: "tuple[_Frame, ...]" = ()

    def detached(self) -> Self:
        """Return the error with no frames but the user's, to be sent from a worker."""
        frames = _users_frames(self)
        if frames:
            self._users_frames = frames
        return self.with_traceback(None)

    @property
    def _render_traceback_(self) -> Callable[[], list[str]]:
        """IPython's hook for the lines that it shows in place of a traceback.

        It is absent for a bug, and once the error has been handled, so that `%tb` shows it all.
        """
        if isinstance(self, InternalError) or sys.exception() is not self:
            raise AttributeError("_render_traceback_")
        return partial(_in_brief, self)


class InputError(OrchestratorError):
    """The data, the workflow or a manifest is wrong or missing. Trying again will not help."""

    exit_code = 2


class UnknownArgument(InputError, TypeError):
    """A keyword that a function does not take. Python itself would raise a TypeError."""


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
    """The store or the output folder cannot be used, or a source's storage has an outage."""


class InternalError(OrchestratorError):
    """A check inside XGBoost failed, and the input is not known to be the cause."""

    exit_code = 4


_Frame = tuple[str, int, str]
"""A file, a line in it, and a function's name."""


def _in_brief(error: OrchestratorError) -> list[str]:
    """Return the message, after the traceback of the user's function if that caused the error."""
    lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
    frames = error._users_frames or _users_frames(error)
    if frames:
        stack = "".join(traceback.format_list([(*_in_cell(each), None) for each in frames]))
        lines.insert(0, f"Traceback of your function (most recent call last):\n{stack.rstrip()}")
    calls = [
        f"Raised by line {line} of the cell. "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
    ]
    return [*lines, f"{''.join(calls[-1:])}%tb shows the full traceback."]


def _in_cell(frame: _Frame) -> _Frame:
    """Give a function's frame its cell back, since pickling for a worker drops the file's name."""
    file, line, name = frame
    code = getattr(vars(sys.modules["__main__"]).get(name), "__code__", None)
    if file.startswith("<") and code and any(line == at for _, _, at in code.co_lines()):
        return code.co_filename, line, name
    return frame


def _users_frames(error: BaseException) -> tuple[_Frame, ...]:
    """Return the frames of the error behind this one, from the first in the user's own code on."""
    installed = (os.path.dirname(__file__) + os.sep, sysconfig.get_path("stdlib") + os.sep)
    for cause in list(_causes(error))[1:]:
        steps = list(traceback.walk_tb(cause.__traceback__))
        frames = tuple((f.f_code.co_filename, line, f.f_code.co_name) for f, line in steps)
        for at, (file, _, _) in enumerate(frames):
            is_own = not file.startswith(installed) and f"-packages{os.sep}" not in file
            in_cell = steps[at][0].f_globals.get("__name__") == "__main__"
            if in_cell or (is_own and os.path.isfile(file)):
                return frames[at:]
    return ()


@contextmanager
def if_interrupted(again: str) -> Iterator[None]:
    """Tell an interrupt what the same call would do `again`, unless an inner block knows better."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        vars(interrupt).setdefault("_again", again)
        raise


@contextmanager
def interrupted_in_brief() -> Iterator[None]:
    """Have IPython show an interrupt as one line. It remains the same KeyboardInterrupt."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["_render_traceback_"] = partial(_stopped, vars(interrupt))
        raise


def _stopped(attributes: dict[str, Any]) -> list[str]:
    del attributes["_render_traceback_"]  # so that `%tb` shows where the work was
    advice = f" Running the cell again {attributes['_again']}." if "_again" in attributes else ""
    return [f"KeyboardInterrupt: Stopped.{advice}"]


def is_outage(error: BaseException) -> bool:
    """Tell whether storage failed or was busy, so that the same request may succeed later."""
    broken = tuple(
        getattr(sys.modules[module], name)
        for module, names in _BROKEN_TRANSFERS.items()
        for name in names
        if hasattr(sys.modules.get(module), name)
    )
    causes = list(_causes(error))
    if any(isinstance(cause, SSLCertVerificationError) for cause in causes):
        return False
    statuses = set(filter(None, map(_http_status, causes)))
    numbers = {cause.errno for cause in causes if isinstance(cause, OSError)}
    if statuses:  # s3fs gives EIO for each answer that it does not know, also for a refusal
        numbers.discard(errno.EIO)
    return bool(
        numbers & _OUTAGE_ERRNOS
        or statuses.intersection(_OUTAGE_STATUSES)
        or any(isinstance(cause, broken) for cause in causes)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        # An error that a caller further up is handling has nothing to do with this one.
        passed = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        caught = getattr(error.__context__, "__traceback__", None)
        related = caught is not None and caught.tb_frame in passed
        error = error.__cause__ or (error.__context__ if related else None)


def _http_status(error: BaseException) -> int | None:
    """Return the status in an error of botocore, aiohttp, Azure's client or gcsfs."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [vars(error).get(name) for name in ("status", "status_code", "code")]
    return next((status for status in found if isinstance(status, int) and status >= 400), None)


def read_error(error: BaseException, message: str) -> OrchestratorError:
    """Return our error for an input that could not be read because of `error`."""
    return StoreError(message) if is_outage(error) else InputError(message)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, with a leading space, or no text."""
    spelled = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), spelled, n=1, cutoff=0.5)
    return f" Did you mean {quoted(spelled[nearest[0]])}?" if nearest else ""


def refuse_unknown(given: Iterable[str], known: Collection[str], owner: str) -> None:
    """Refuse a keyword that `owner` does not take, and offer the nearest that it does."""
    for name in given:
        if name not in known:
            raise UnknownArgument(f"{owner} has no argument {quoted(name)}.{suggest(name, known)}")


def suggesting_keywords(function: F) -> F:
    """Have a function refuse a keyword that its signature lacks, unless it takes any."""
    parameters = inspect.signature(function).parameters
    if any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return function
    known = parameters.keys() - {"self"}
    owner = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        refuse_unknown(keywords, known, owner)
        return function(*arguments, **keywords)

    return cast(F, checked)


def quoted(value: object, limit: int = 60) -> str:
    """Format a user's text for a message: in quotes, on one line, and of bounded length."""
    text = str(value)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return f'"{shown}{"..." if len(text) > limit else ""}"'


def listed(texts: Sequence[str], limit: int) -> str:
    """Join texts with commas for a message, and cut them off after `limit`."""
    return ", ".join([*texts[:limit], "..."] if len(texts) > limit else texts)


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, or else the name of its type."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
