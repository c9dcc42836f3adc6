"""State on the scheduler: which client has reserved which workers, and its tracker.

All of it belongs to a client, and goes when that client does, so a killed driver leaves nothing.
"""

import asyncio
import errno
import ipaddress
import os
import socket
import time
from collections import Counter
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal, cast

from distributed import Scheduler, SchedulerPlugin
from distributed.comm.addressing import get_address_host

from orchestrator.cluster.cluster import Slot
from orchestrator.compat import xgboost_sockets
from orchestrator.compat.dask_scheduler import WorkerLocks, forget_events
from orchestrator.compat.xgboost_sockets import HANDOVER_SECONDS, Tracker
from orchestrator.errors import ClusterError, quoted

RANK_TOPICS = "orchestrator-ranks-"
"""How the topics begin on which ranks send their events to the driver."""


@dataclass
class _Reservation:
    workers: set[str]
    port: int | None
    """The tracker's port, if the user chose it."""
    slot: Slot | None
    lock: str
    """The owner of the lock on the workers. The runs that share a worker share that too."""
    tracker: Tracker | None = None
    stand_in: asyncio.Server | None = None

    def excludes(self, other: "_Reservation") -> bool:
        side_by_side = self.lock == other.lock and self.slot != other.slot
        same_port = self.port and self.port == other.port
        return bool(same_port or (self.workers & other.workers and not side_by_side))


class _Reservations(SchedulerPlugin):
    name = "orchestrator-reservations"

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.locks = WorkerLocks(scheduler)
        self.held: dict[str, _Reservation] = {}
        self._free_by: dict[int, float] = {}

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        reservation = self.held.pop(client, None)
        if reservation:
            if not self.holds(reservation.lock):
                self.locks.release(reservation.lock)
            self.stop_listening(reservation)

    def holds(self, lock: str) -> bool:
        return any(reservation.lock == lock for reservation in self.held.values())

    def log_event(self, topic: str, msg: Any) -> None:
        if topic.startswith(RANK_TOPICS):  # it has been passed on, and may hold a whole model
            forget_events(self._scheduler, topic)

    def stop_listening(self, reservation: _Reservation) -> None:
        if reservation.stand_in:
            reservation.stand_in.close()
        if reservation.tracker:
            reservation.tracker.stop()
            if reservation.port:
                self._free_by[reservation.port] = time.monotonic() + HANDOVER_SECONDS + 5
        reservation.stand_in = reservation.tracker = None

    async def listen(self, host: str, port: int) -> socket.socket:
        """Open a port, waiting for our last tracker on it, whose ranks may still be leaving."""
        while True:
            try:
                return xgboost_sockets.listen(host, port)
            except OSError as error:
                ours = time.monotonic() < self._free_by.get(port, 0)
                if error.errno != errno.EADDRINUSE or not ours:
                    raise _cannot_listen(host, port, error) from None
            await asyncio.sleep(0.05)


def _cannot_listen(host: str, port: int, error: OSError) -> ClusterError:
    if error.errno == errno.EADDRNOTAVAIL:
        return ClusterError(
            f"The tracker cannot listen on {host}: that is not an address of the scheduler's host. "
            "Set --tracker-host to one that is, or leave it out."
        )
    return ClusterError(
        f"The tracker cannot listen on {host}, port {port}, on the scheduler's host: "
        f"{os.strerror(error.errno or 0)}. Set another --tracker-port, or leave it out."
    )


def _reservations(scheduler: Scheduler) -> _Reservations:
    if _Reservations.name not in scheduler.plugins:
        scheduler.add_plugin(_Reservations(scheduler), name=_Reservations.name)
    return cast(_Reservations, scheduler.plugins[_Reservations.name])


async def reserve(
    client: str,
    workers: list[str],
    port: int | None,
    patience: float,
    slot: Slot | None = None,
    *,
    dask_scheduler: Scheduler,
) -> Literal["another run", "an xgboost.dask job"] | None:
    """Reserve all of the workers and the port, or none, so that runs queue and cannot deadlock.

    Return who is in the way, or None if they are now the client's. The lock of an `xgboost.dask`
    job that has shown no sign of life for `patience` seconds is released.
    """
    reservations = _reservations(dask_scheduler)
    lock = " ".join([slot.batch, *workers]) if slot else client
    request = _Reservation(set(workers), port, slot, lock)
    if any(map(request.excludes, reservations.held.values())):
        return "another run"
    if not (reservations.holds(lock) or await reservations.locks.acquire(lock, workers, patience)):
        return "an xgboost.dask job"
    reservations.held[client] = request
    if client not in dask_scheduler.clients:  # it left while its request was on the way
        reservations.remove_client(dask_scheduler, client)
    return None


def release(client: str, *, dask_scheduler: Scheduler) -> None:
    _reservations(dask_scheduler).remove_client(dask_scheduler, client)


async def tracker_hosts(
    chosen: str | None, workers: list[str], *, dask_scheduler: Scheduler
) -> list[str]:
    """Return this host's addresses that the hosts in `workers` may reach, the likeliest first."""
    return await asyncio.to_thread(_tracker_hosts, chosen, workers, dask_scheduler.address)


def _tracker_hosts(chosen: str | None, workers: list[str], scheduler: str) -> list[str]:
    if chosen:
        try:
            return [str(socket.getaddrinfo(chosen, None)[0][4][0])]
        except (OSError, UnicodeError):
            raise ClusterError(
                f"The scheduler's host cannot resolve the tracker host {quoted(chosen)}. "
                "Set --tracker-host to one of its addresses, or leave it out."
            ) from None
    # A scheduler that listens on all interfaces goes by one of them, which may be the wrong one.
    facing = Counter(filter(None, map(_address_towards, workers)))
    advertised = _address_towards(get_address_host(scheduler).partition("/")[0]) or "127.0.0.1"
    hosts = [*dict.fromkeys([*(host for host, _ in facing.most_common()), advertised])]
    remote = [host for host in hosts if not ipaddress.ip_address(host).is_loopback]
    return hosts if set(facing).isdisjoint(remote) else remote


def _address_towards(host: str) -> str | None:
    """Return this host's address on the route to `host`, without sending anything."""
    with (
        suppress(OSError),
        socket.socket(xgboost_sockets.family_of(host), socket.SOCK_DGRAM) as probe,
    ):
        probe.connect((host, 1))
        return str(probe.getsockname()[0])
    return None


async def start_stand_in(client: str, host: str, *, dask_scheduler: Scheduler) -> int:
    """Start a server in the tracker's place that tells callers their address. Return its port."""

    def greet(_: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        with closing(caller):
            caller.write(f"{client} {caller.get_extra_info('peername')[0]}\n".encode())

    reservations = _reservations(dask_scheduler)
    reservation = reservations.held[client]
    reservations.stop_listening(reservation)
    listener = await reservations.listen(host, reservation.port or 0)
    port: int = listener.getsockname()[1]
    reservation.stand_in = await asyncio.start_server(greet, sock=listener)
    if client not in reservations.held:  # it left during the wait
        reservations.stop_listening(reservation)
    return port


async def start_tracker(client: str, host: str, *, dask_scheduler: Scheduler) -> dict[str, Any]:
    """Start a tracker for the client's workers, and return what a rank needs to join it."""
    reservations = _reservations(dask_scheduler)
    reservation = reservations.held[client]
    reservations.stop_listening(reservation)
    listener = await reservations.listen(host, reservation.port) if reservation.port else None
    with listener or nullcontext():
        reservation.tracker = tracker = Tracker(len(reservation.workers), host, listener)
    if client not in reservations.held:  # it left during the wait
        reservations.stop_listening(reservation)
    return tracker.arguments
