"""The communicator, through which a rank talks to the other ranks and to the driver."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from distributed import get_worker
from xgboost import collective

from orchestrator.compat.dask_workers import is_cancelled
from orchestrator.compat.xgboost_sockets import on_loopback
from orchestrator.errors import ClusterError
from orchestrator.events import Event
from orchestrator.exact.arrays import I64, Array


class Abandoned(ClusterError):
    """The driver has given up this attempt, or another rank has failed and will say why."""


@dataclass(frozen=True)
class Kept:
    """Work that the driver is to keep, so that another attempt need not do it again."""

    work: Any


@dataclass(frozen=True)
class Communicator:
    rank: int
    size: int
    threads: int
    topic: str
    """The Dask topic on which the driver listens for events."""
    tracker: dict[str, Any] | None = None
    lane: int | None = None
    """Which of the runs that share its worker this is. None if it has the worker to itself."""

    def allreduce(self, array: Array) -> Array:
        """Sum `array` over all ranks. The collective is thread-local: call this from the task."""
        if self.size == 1:
            return array
        return collective.allreduce(array, collective.Op.SUM).reshape(array.shape)

    def allreduce_together(self, arrays: Sequence[I64]) -> Sequence[I64]:
        """Sum each of the `arrays` over all ranks, with the wait of a single call."""
        if self.size == 1:
            return arrays
        totals = self.allreduce(np.concatenate([array.ravel() for array in arrays]))
        parts = np.split(totals, np.cumsum([array.size for array in arrays[:-1]]))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def own_row(self, values: Array) -> Array:
        """Return a table with a row for each rank, which is 0 but for `values` in this rank's."""
        table = np.zeros((self.size, *values.shape), values.dtype)
        table[self.rank] = values
        return table

    def allgather(self, values: Array) -> Array:
        """Return the `values` of every rank, with one row for each rank."""
        return self.allreduce(self.own_row(values))

    def send(self, *events: Event | Kept) -> None:
        """Send events to the driver. All ranks have the same events, so only rank 0 sends."""
        if self.rank == 0 and events:
            get_worker().log_event(self.topic, pickle.dumps(events))

    @staticmethod
    def is_cancelled() -> bool:
        worker = get_worker()
        return is_cancelled(worker, worker.get_current_task())

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Join XGBoost's collective for the length of the block."""
        if self.is_cancelled():
            raise Abandoned
        if self.tracker is None:
            yield
            return
        from xgboost.dask import CommunicatorContext  # slow to load, and one rank can do without

        # Each rank's greeting, and its complaints about a lost peer, would go to stdout.
        with (
            xgboost.config_context(verbosity=0),
            on_loopback(self.tracker) as tracker,
            CommunicatorContext(**tracker),
        ):
            yield
