"""What the driver knows of workers that have fallen silent, and of ranks that have deadlocked.

Heartbeats come from a worker's event loop, so they go on through a slow round. They stop when the
process freezes or is cut off, but also while any program's task holds the GIL.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from distributed import Client

from orchestrator.cluster.on_worker import in_thread

_ANSWER_SECONDS = 2.0


@dataclass
class Heartbeat:
    at: float
    """When the scheduler heard it, by its own clock."""
    waited: float = 0.0
    """How long the next has been awaited, since this one or since it was last overdue."""


class Heartbeats:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.latest: dict[str, Heartbeat] = {}
        self.silent_since: dict[str, float] = {}
        """The last heartbeat of each worker that has been overdue."""

    def overdue(self, present: Mapping[str, Any], elapsed: float) -> list[str]:
        """Count `elapsed` seconds. Return the workers that have kept silent for another timeout."""
        earlier, self.latest = self.latest, {}
        overdue = []
        for address, info in present.items():
            self.latest[address] = beat = Heartbeat(info["last_seen"])
            if address in earlier and earlier[address].at == beat.at:
                beat.waited = earlier[address].waited + elapsed
            if beat.waited > self._timeout:
                self.silent_since[address] = beat.at
                beat.waited = 0.0
                overdue.append(address)
        return overdue

    def silent(self, present: Mapping[str, Any]) -> list[str]:
        """Return the workers that have been overdue, and have not been heard from since."""
        return [a for a, info in present.items() if self.silent_since.get(a) == info["last_seen"]]


class Deadlocks:
    """Tells the user of ranks that deadlocked after a failed attempt. Their workers find them."""

    def __init__(self, client: Client, notify: Callable[[str], None]) -> None:
        self._client, self._notify = client, notify
        self.topic = f"xgboost-deadlocks-{token_hex(16)}"
        """The Dask topic on which the workers report them."""
        self.are_possible = False
        """Whether an attempt has failed. Until then the scheduler is not asked."""
        self._told = 0
        self._lock = threading.Lock()

    def report(self) -> None:
        """Give notice of each that has been found since the last call."""
        if not self.are_possible or self._client.status != "running":
            return
        events: tuple[tuple[float, dict[str, Any]], ...] = ()
        with suppress(Exception):  # the attempt may have failed for want of the scheduler
            events = in_thread(lambda: self._client.get_events(self.topic)).result(_ANSWER_SECONDS)
        with self._lock:
            new = events[self._told :]
            self._told += len(new)
        for _, deadlock in new:
            where = f"on worker {deadlock['address']}"
            if deadlock["gpu"]:
                cause, held = f"A rank {where} was left waiting for another GPU", "its GPU"
            else:
                cause = f"XGBoost deadlocked {where} when a connection broke"
                held = "that rank's rows"
            if deadlock["restarted"]:
                outcome = f"The worker was restarted, to free {held}."
            elif deadlock["nanny"]:
                outcome = "The worker will restart once no task or data would be lost with it."
            else:
                outcome = f"The worker has no nanny, so restart it yourself to free {held}."
            self._notify(f"{cause}. {outcome}")
