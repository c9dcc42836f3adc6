"""Telling an adaptive cluster how many workers an operation needs, and which it must not retire.

The scheduler imports this on its event loop, so keep it light.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from secrets import token_hex
from typing import Any, cast

from distributed import Client, Scheduler, SchedulerPlugin
from distributed.scheduler import WorkerState

from orchestrator.cluster.on_worker import in_thread
from orchestrator.compat.dask_scheduler import floor_adaptive_target
from orchestrator.errors import first_line
from orchestrator.records.locations import without_secrets

_WITHDRAWAL_SECONDS = 2.0
"""The longest wait for the scheduler as an operation ends. It may have ended for want of one."""


@dataclass(frozen=True)
class _Need:
    client: str
    count: int
    workers: frozenset[str]


class _Needs(SchedulerPlugin):
    """What each operation needs. That goes with its client, so a killed driver holds no worker."""

    name = "orchestrator-demand"

    def __init__(self) -> None:
        self.by_operation: dict[str, _Need] = {}

    def count(self) -> int:
        """Runs take turns on the workers, so their needs do not add up."""
        return max((need.count for need in self.by_operation.values()), default=0)

    def valid_workers_downscaling(
        self, scheduler: Scheduler, workers: list[WorkerState]
    ) -> list[WorkerState]:
        kept = {address for need in self.by_operation.values() for address in need.workers}
        return [worker for worker in workers if worker.address not in kept]

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        needs = self.by_operation.items()
        self.by_operation = {name: need for name, need in needs if need.client != client}


def _record(operation: str, need: _Need | None, *, dask_scheduler: Scheduler) -> None:
    if _Needs.name not in dask_scheduler.plugins:
        dask_scheduler.add_plugin(new := _Needs(), name=_Needs.name)
        floor_adaptive_target(dask_scheduler, new.count)
    needs = cast(_Needs, dask_scheduler.plugins[_Needs.name]).by_operation
    if need and need.client in dask_scheduler.clients:
        needs[operation] = need
    else:
        needs.pop(operation, None)


class Demand:
    """The driver's side. A cluster of a fixed size takes no notice of it."""

    def __init__(self, client: Client, wanted: int | None, timeout: float) -> None:
        """`wanted` is the number of workers that the user asked for. None means all there are."""
        self._client, self._wanted, self._timeout = client, wanted, timeout
        self._operation, self._lock = token_hex(16), threading.Lock()
        self._need = _Need(client.id, 0, frozenset())
        self.refusal: str | None = None
        """Why the scheduler could not be told, if it could not."""

    def state(self, at_least: int, present: Sequence[str]) -> None:
        """Ask for `at_least` workers, and keep the `present` ones that would get a rank."""
        with self._lock:
            count = max(self._need.count, at_least, self._wanted or 1)
            kept = self._need.workers.union(present[:count] if self._wanted else present)
            if (need := _Need(self._client.id, count, kept)) != self._need:
                self._need = need
                self._send(need, self._timeout)

    def withdraw(self) -> None:
        with self._lock:
            if self._need.count and self._client.status == "running":
                self._send(None, _WITHDRAWAL_SECONDS)

    def _send(self, need: _Need | None, timeout: float) -> None:
        run: Callable[..., Any] = self._client.run_on_scheduler
        try:
            in_thread(lambda: run(_record, self._operation, need)).result(timeout)
        except Exception as error:  # the preflight checks say what is wrong with a scheduler
            self.refusal = without_secrets(first_line(error))
