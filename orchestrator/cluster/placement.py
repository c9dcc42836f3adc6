"""Where a run takes place. None of this is part of a workflow."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError, quoted

if TYPE_CHECKING:
    from distributed import Client

WORKER_TIMEOUT = 45.0


@dataclass(frozen=True)
class Placement:
    client: "Client | None" = None
    scheduler: str | None = None
    workers: int | None = None
    threads: int | None = None
    device: str | None = None
    worker_timeout: float = WORKER_TIMEOUT
    """Seconds that a worker may be silent, or missing, before it is given up."""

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

    def filled_from(self, params: Mapping[str, Any]) -> "Placement":
        """With `nthread` and `device` of pasted parameters, where nothing else was asked for."""
        threads = params.get("nthread", 0)
        return replace(
            self,
            threads=self.threads or (threads if threads > 0 else None),
            device=self.device or params.get("device"),
        )
