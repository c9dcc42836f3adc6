"""Telling an adaptive cluster how many workers an operation needs, and which it must not retire.

The scheduler imports this on its event loop, so keep it light.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from secrets import token_hex
from weakref import WeakSet

from distributed import Client, Scheduler, SchedulerPlugin
from distributed.scheduler import WorkerState

from orchestrator.cluster.on_worker import in_thread
from orchestrator.compat.dask_scheduler import (
    accept_notes,
    connection_of,
    floor_adaptive_target,
    send_note,
)
from orchestrator.errors import first_line
from orchestrator.records.locations import without_secrets

_heard: WeakSet[object] = WeakSet()
"""The connections whose scheduler is known to accept what a `Demand` sends."""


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

    def record(self, client: str, operation: str, count: int, kept: Sequence[str]) -> None:
        if count:
            self.by_operation[operation] = _Need(client, count, frozenset(kept))
        else:
            self.by_operation.pop(operation, None)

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


def _install(*, dask_scheduler: Scheduler) -> None:
    if _Needs.name not in dask_scheduler.plugins:
        needs = _Needs()
        dask_scheduler.add_plugin(needs, name=_Needs.name)
        floor_adaptive_target(dask_scheduler, needs.count)
        accept_notes(dask_scheduler, _Needs.name, needs.record)


class Demand:
    """The driver's side. A cluster of a fixed size takes no notice of it."""

    def __init__(self, client: Client, asked: int | None, timeout: float) -> None:
        """`asked` is the number of workers that the user asked for. None means all there are."""
        self._client, self._asked, self._timeout = client, asked, timeout
        self._operation = token_hex(16)
        self._lock = threading.Lock()
        self._count, self._kept = 0, frozenset[str]()
        self.refusal: str | None = None
        """Why the scheduler could not be told, if it could not."""

    def state(self, at_least: int, present: Sequence[str]) -> None:
        """Ask for `at_least` workers, and keep the `present` ones that would get a rank."""
        with self._lock:
            count = max(self._count, at_least, self._asked or 1)
            kept = self._kept.union(present[:count] if self._asked else present)
            if (count, kept) != (self._count, self._kept) and self._is_heard():
                self._count, self._kept = count, kept
                self._send(count, list(kept))

    def withdraw(self) -> None:
        if connection_of(self._client) in _heard:
            self._send(0, [])

    def _is_heard(self) -> bool:
        """Prepare the scheduler, once for each connection. Later operations wait for nothing."""
        connection = connection_of(self._client)
        if connection not in _heard and not self.refusal:
            try:
                in_thread(lambda: self._client.run_on_scheduler(_install)).result(self._timeout)
                _heard.add(connection)
            except Exception as error:  # the preflight checks say what is wrong with a scheduler
                self.refusal = without_secrets(first_line(error))
        return connection in _heard

    def _send(self, count: int, workers: list[str]) -> None:
        send_note(self._client, _Needs.name, operation=self._operation, count=count, kept=workers)
