"""XGBoost's tracker, which introduces the ranks to each other. It runs in the scheduler."""

import os
import socket
import threading
from contextlib import suppress
from typing import Any

from orchestrator.compat.sockets import native_sockets

_GOODBYE_SECONDS = 10
"""How long ranks get to leave. One that finds its tracker gone retries, and holds its memory."""
HANDOVER_SECONDS = 3
"""That time on a port that the user chose, which the next attempt is waiting for."""


class Tracker:
    def __init__(self, ranks: int, host: str, listener: socket.socket | None) -> None:
        """Start a tracker on the socket `listener`, or else on a port of its choice."""
        from xgboost.tracker import RabitTracker

        self._goodbye = HANDOVER_SECONDS if listener else _GOODBYE_SECONDS
        earlier = native_sockets() if listener else set()
        self._tracker = RabitTracker(ranks, host, sortby="task")
        if listener:
            # XGBoost binds without SO_REUSEADDR, so it could use a given port only once a minute.
            (own,) = (s for s in native_sockets() - earlier if s.local[0] == host and not s.remote)
            os.dup2(listener.fileno(), own.descriptor)
        self._tracker.start()
        self.arguments: dict[str, Any] = self._tracker.worker_args()
        """What a rank needs to join."""
        if listener:
            self.arguments["dmlc_tracker_port"] = listener.getsockname()[1]

    def stop(self) -> None:
        """Stop the tracker in the background. Ranks that still wait for it then give up."""
        threading.Thread(target=self._free, daemon=True).start()

    def _free(self) -> None:
        # These raise XGBoostError if ranks never arrived, or never said goodbye.
        with suppress(ValueError):
            self._tracker.wait_for(self._goodbye)
        with suppress(ValueError):
            self._tracker.free()
