"""What we keep on the scheduler: who holds which workers, and their trackers.

All of it belongs to a client, and goes when that client does, so a killed driver leaves nothing.
"""

import asyncio
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.comm.addressing import get_address_host

_GOODBYE_SECONDS = 10
"""A rank that finds its tracker gone keeps calling it for a while, and holds its memory."""


def token() -> str:
    return secrets.token_hex(16)


@dataclass
class _Reservation:
    workers: set[str]
    tracker: Any = None


class _Reservations(SchedulerPlugin):
    name = "orchestrator-reservations"

    def __init__(self) -> None:
        self.held: dict[str, _Reservation] = {}

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        reservation = self.held.pop(client, None)
        if reservation is not None:
            _stop_tracker(reservation)


def _stop_tracker(reservation: _Reservation) -> None:
    """Ranks that still wait for it then give up."""
    if reservation.tracker is not None:
        threading.Thread(target=_free, args=[reservation.tracker], daemon=True).start()


def _free(tracker: Any) -> None:
    # These raise XGBoostError if ranks never arrived, or never said goodbye.
    with suppress(ValueError):
        tracker.wait_for(_GOODBYE_SECONDS)
    with suppress(ValueError):
        tracker.free()


def _reservations(scheduler: Scheduler) -> dict[str, _Reservation]:
    if _Reservations.name not in scheduler.plugins:
        scheduler.add_plugin(_Reservations(), name=_Reservations.name)
    plugin: Any = scheduler.plugins[_Reservations.name]
    held: dict[str, _Reservation] = plugin.held
    return held


def reserve(client: str, workers: list[str], *, dask_scheduler: Scheduler) -> bool:
    """Take all of the workers, or none. Runs therefore queue, and cannot deadlock."""
    held = _reservations(dask_scheduler)
    if any(reservation.workers.intersection(workers) for reservation in held.values()):
        return False
    held[client] = _Reservation(set(workers))
    return True


def start_tracker(client: str, *, dask_scheduler: Scheduler) -> dict[str, Any]:
    """A new tracker for the client's workers. Returns what a rank needs to join it."""
    from xgboost.tracker import RabitTracker

    reservation = _reservations(dask_scheduler)[client]
    _stop_tracker(reservation)
    # The scheduler's own address, which may not be the one that a driver reaches it by.
    host = get_address_host(dask_scheduler.address).partition("/")[0]
    tracker = RabitTracker(len(reservation.workers), host, sortby="task")
    tracker.start()
    reservation.tracker = tracker
    return tracker.worker_args()


async def evict(workers: list[str], *, dask_scheduler: Scheduler) -> None:
    """Have their nannies replace frozen workers. One that has no nanny is only removed."""

    async def replace(address: str) -> None:
        stimulus = f"frozen-{token()}"
        if (worker := dask_scheduler.workers.get(address)) and worker.nanny:
            # The nanny may be frozen too, or complain that the process is slow to die.
            with suppress(Exception):
                killing = dask_scheduler.rpc(worker.nanny).kill(timeout=0.1, reason=stimulus)
                await asyncio.wait_for(killing, 3)
        await dask_scheduler.remove_worker(address, stimulus_id=stimulus)

    await asyncio.gather(*map(replace, workers))
