"""Where a run takes place. None of this is part of a workflow."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError, quoted
from orchestrator.records.locations import public

if TYPE_CHECKING:
    from distributed import Client

WORKER_TIMEOUT = 45.0
TRACKER_TIMEOUT = 1800.0
_LONGEST_WAIT = 2_000_000
"""Seconds. XGBoost passes milliseconds to poll(), which takes 32 bits."""


@dataclass(frozen=True)
class Placement:
    client: "Client | None" = None
    scheduler: str | None = None
    workers: int | None = None
    threads: int | None = None
    device: str | None = None
    worker_timeout: float = WORKER_TIMEOUT
    """Seconds that a worker may be silent, or missing, before it is given up."""
    tracker_host: str | None = None
    """An address of the scheduler's host. The default is the one that faces the workers."""
    tracker_port: int | None = None
    tracker_timeout: float = TRACKER_TIMEOUT
    """Seconds that a rank waits for the tracker, or for another rank."""

    def __post_init__(self) -> None:
        if self.client is not None and self.scheduler is not None:
            raise InputError("Give a client or a scheduler address, not both.")
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None and (type(count) is not int or count < 1):
                raise InputError(f"{name} is {count}, but it should be a whole number above 0.")
        if self.device not in (None, "cpu", "cuda"):
            raise InputError(f"device is {quoted(self.device)}, but it should be cpu or cuda.")
        if not self.worker_timeout >= 2:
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

    def filled_from(self, params: Mapping[str, Any]) -> "Placement":
        """With `nthread` and `device` of pasted parameters, where nothing else was asked for."""
        threads = params.get("nthread", 0)
        return replace(
            self,
            threads=self.threads or (threads if threads > 0 else None),
            device=self.device or params.get("device"),
        )


def _is_one_host(host: object) -> bool:
    if not isinstance(host, str):
        return False
    with suppress(ValueError):
        return not ipaddress.ip_address(host).is_unspecified
    return re.fullmatch(r"[\w.-]+", host) is not None
