"""The errors a user can expect. Each carries the exit code that the command line gives it."""

import errno
import sys
import traceback
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from ssl import SSLCertVerificationError
from typing import Any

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
    """The store or the output folder cannot be used, or a source's storage has an outage."""


class InternalError(OrchestratorError):
    """A check inside XGBoost failed, and the input is not known to be the cause."""

    exit_code = 4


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
    statuses = {status for cause in causes if (status := _http_status(cause))}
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
    if isinstance(response := getattr(error, "response", None), dict):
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


def quoted(value: object, limit: int = 60) -> str:
    """Format a user's text for a message: in quotes, on one line, and of bounded length."""
    text = str(value)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return f'"{shown}{"..." if len(text) > limit else ""}"'


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, or else the name of its type."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
