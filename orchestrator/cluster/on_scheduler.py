"""What we keep on the scheduler: who holds which workers, and their trackers.

All of it belongs to a client, and goes when that client does, so a killed driver leaves nothing.
"""

import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.comm.addressing import get_address_host


def token() -> str:
    return secrets.token_hex(16)


@dataclass
class _Reservation:
    workers: set[str]
    earlier_locks: set[Any]
    tracker: Any = None


class _Reservations(SchedulerPlugin):
    name = "orchestrator-reservations"

    def __init__(self) -> None:
        self.held: dict[str, _Reservation] = {}

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        reservation = self.held.pop(client, None)
        if reservation is None:
            return
        if reservation.tracker is not None:
            threading.Thread(target=_free, args=[reservation.tracker], daemon=True).start()
        # xgboost.dask.train locks its workers, and the lock would outlive a client that is gone.
        locks = scheduler.extensions["multi_locks"]
        for request, names in locks.requests.items():
            if names == reservation.workers and request not in reservation.earlier_locks:
                locks.release(request)
                break


def _free(tracker: Any) -> None:
    with suppress(ValueError):  # XGBoostError, if ranks never arrived or never said goodbye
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
    held[client] = _Reservation(
        set(workers), set(dask_scheduler.extensions["multi_locks"].requests)
    )
    return True


def tracker_host(*, dask_scheduler: Scheduler) -> str:
    """The scheduler's own address, which may not be the one that a driver reaches it by."""
    return get_address_host(dask_scheduler.address).partition("/")[0]


def start_tracker(client: str, *, dask_scheduler: Scheduler) -> dict[str, Any]:
    """A new tracker for the client's workers. Returns what a rank needs to join it."""
    from xgboost.tracker import RabitTracker

    reservation = _reservations(dask_scheduler)[client]
    host = tracker_host(dask_scheduler=dask_scheduler)
    tracker = RabitTracker(len(reservation.workers), host, sortby="task")
    tracker.start()
    reservation.tracker = tracker
    return tracker.worker_args()


async def evict(workers: list[str], *, dask_scheduler: Scheduler) -> None:
    """Have their nannies replace frozen workers. One that has no nanny is only removed."""
    stimulus = f"frozen-{token()}"
    with suppress(OSError):
        await dask_scheduler.restart_workers(
            workers, timeout=3, wait_for_workers=False, on_error="return", stimulus_id=stimulus
        )
    for address in workers:
        await dask_scheduler.remove_worker(address, stimulus_id=stimulus)
