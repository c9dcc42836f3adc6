"""Telling from the scheduler's record of heartbeats which workers have fallen silent.

Heartbeats come from a worker's event loop, so they go on through a slow round. They stop when the
process freezes or is cut off, but also while any program's task holds the GIL.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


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
        earlier, self.latest, found = self.latest, {}, []
        for address, info in present.items():
            self.latest[address] = beat = Heartbeat(info["last_seen"])
            if address in earlier and earlier[address].at == beat.at:
                beat.waited = earlier[address].waited + elapsed
            if beat.waited > self._timeout:
                self.silent_since[address], beat.waited = beat.at, 0.0
                found.append(address)
        return found

    def silent(self, present: Mapping[str, Any]) -> list[str]:
        """Return the workers that have been overdue, and have not been heard from since."""
        return [a for a, info in present.items() if self.silent_since.get(a) == info["last_seen"]]
