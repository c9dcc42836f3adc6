"""The settings for where a run takes place. None of them is part of a workflow."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypedDict

from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import public

if TYPE_CHECKING:
    from distributed import Client

WORKER_TIMEOUT = 45.0
TRACKER_TIMEOUT = 1800.0
_LONGEST_WAIT = 2_000_000
"""The longest timeout in seconds: XGBoost passes milliseconds to poll(), which takes 32 bits."""


class Help(NamedTuple):
    """How an option is described, in docstrings and in `--help` alike."""

    text: str
    metavar: str | None = None
    default: Any = None


class PlacementOptions(TypedDict, total=False):
    """The keyword arguments for where the work runs, from which the flags are made too."""

    client: Annotated["Client | None", Help("A Dask client, in place of a local cluster.")]
    scheduler: Annotated[
        str | None, Help("A Dask scheduler, in place of a local cluster.", "ADDRESS")
    ]
    workers: Annotated[
        int | None, Help("How many workers train. By default, all that a cluster has.", "N")
    ]
    threads: Annotated[int | None, Help("Threads for each worker. By default, its share.", "N")]
    device: Annotated[Literal["cpu", "cuda"] | None, Help("Whether to train on CPUs or GPUs.")]
    worker_timeout: Annotated[
        float, Help("How long a worker may be silent or missing.", "SECONDS", WORKER_TIMEOUT)
    ]
    tracker_host: Annotated[
        str | None,
        Help("The scheduler's address for ranks. By default, the one facing them.", "HOST"),
    ]
    tracker_port: Annotated[int | None, Help("The tracker's port. By default, any.", "PORT")]
    tracker_timeout: Annotated[
        float, Help("How long a rank waits for the tracker or a peer.", "SECONDS", TRACKER_TIMEOUT)
    ]


@dataclass(frozen=True)
class Placement:
    """The values of `PlacementOptions`, validated and with their defaults."""

    client: "Client | None" = None
    scheduler: str | None = None
    workers: int | None = None
    threads: int | None = None
    device: str | None = None
    worker_timeout: float = WORKER_TIMEOUT
    tracker_host: str | None = None
    tracker_port: int | None = None
    tracker_timeout: float = TRACKER_TIMEOUT
    is_implied: bool = False
    """Whether `client` was not asked for, but is Dask's active one."""

    def __post_init__(self) -> None:
        if self.client is not None and not hasattr(self.client, "scheduler_info"):
            raise InputError(f"client is {quoted(self.client)}, not a Dask client.")
        if not isinstance(self.scheduler, str | None):
            raise InputError(f"scheduler is {quoted(self.scheduler)}, not an address.")
        if self.client is not None and self.scheduler is not None:
            raise InputError("Give a client or a scheduler address, not both.")
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None and (type(count) is not int or count < 1):
                raise InputError(f"{name} is {count}, but it should be a whole number above 0.")
        if self.device is not None and str(self.device) not in ("cpu", "cuda"):
            raise InputError(f"device is {quoted(self.device)}, but it should be cpu or cuda.")
        if not (isinstance(self.worker_timeout, Real) and self.worker_timeout >= 2):
            raise InputError("The worker timeout should be at least 2 seconds.")
        self._check_tracker()

    def _check_tracker(self) -> None:
        host, port, timeout = self.tracker_host, self.tracker_port, self.tracker_timeout
        if host is not None and not _is_one_host(host):
            raise InputError(
                f"The tracker host is {quoted(public(str(host)))}, but it should be one name or "
                "address of the scheduler's host, with no port."
            )
        if port is not None and (type(port) is not int or not 0 < port < 2**16):
            raise InputError(f"The tracker port is {port}, but it should be from 1 to 65535.")
        if not (isinstance(timeout, int | float) and 1 <= timeout <= _LONGEST_WAIT):
            raise InputError(
                f"The tracker timeout is {timeout}, but it should be from 1 to "
                f"{_LONGEST_WAIT:,} seconds."
            )

    @property
    def asks_for_no_workers(self) -> bool:
        return not (self.client or self.scheduler or self.workers or self.device == "cuda")

    def filled_from(self, params: Mapping[str, Any]) -> "Placement":
        """Return a copy whose unset threads and device are taken from XGBoost's `params`."""
        nthread = params.get("nthread", 0)
        threads = self.threads or (nthread if nthread > 0 else None)
        return replace(self, threads=threads, device=self.device or params.get("device"))

    def pinned_to(self, ranks: int | None, threads: int | None, listener: Listener) -> "Placement":
        """Return this placement with a pinned run's layout, and say where that overrules it."""
        layout = {"rank": (ranks, self.workers), "thread": (threads, self.threads)}
        for name, (pinned, asked) in layout.items():
            if pinned and asked and pinned != asked:
                text = f"The run is pinned to {pinned} {name}(s), so it does not use {asked}."
                listener(Notice(text))
        return replace(self, workers=ranks or self.workers, threads=threads or self.threads)


def _is_one_host(host: object) -> bool:
    if not isinstance(host, str):
        return False
    with suppress(ValueError):
        return not ipaddress.ip_address(host).is_unspecified
    return re.fullmatch(r"[\w.-]+", host) is not None
