"""Telling the user of ranks that deadlocked after a failed attempt. Their workers find them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from secrets import token_hex
from typing import Any

from distributed import Client

from orchestrator.cluster.on_worker import in_thread

_ANSWER_SECONDS = 2.0


class Deadlocks:
    def __init__(self, client: Client, notify: Callable[[str], None]) -> None:
        self._client, self._notify = client, notify
        self.topic = f"xgboost-deadlocks-{token_hex(16)}"
        """The Dask topic on which the workers report them."""
        self.are_possible = False
        """Whether an attempt has failed. Until then the scheduler is not asked."""
        self._told, self._lock = 0, threading.Lock()

    def report(self) -> None:
        """Give notice of each that has been found since the last call."""
        if not self.are_possible or self._client.status != "running":
            return
        events: tuple[tuple[float, dict[str, Any]], ...] = ()
        with suppress(Exception):  # the attempt may have failed for want of the scheduler
            events = in_thread(lambda: self._client.get_events(self.topic)).result(_ANSWER_SECONDS)
        with self._lock:
            new, self._told = events[self._told :], max(self._told, len(events))
        for _, found in new:
            if found["restarted"]:
                outcome = "The worker was restarted, to free that rank's rows."
            elif found["nanny"]:
                outcome = "The worker will restart once no task or data would be lost with it."
            else:
                outcome = (
                    "The worker has no nanny, so restart it yourself to free that rank's rows."
                )
            where = f"on worker {found['address']}"
            self._notify(f"XGBoost deadlocked {where} when a connection broke. {outcome}")
