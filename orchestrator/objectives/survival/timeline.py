"""The order in time of a set's rows and events, over all ranks."""

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.exact.arrays import F32, I64, Mask
from orchestrator.exact.grid import on_grid
from orchestrator.exact.order import find_places
from orchestrator.ingest.shards import Rows


class Timeline:
    """This rank's rows and events in the order of time, with their places among all events.

    An event is a row of some weight that is known to have ended by a time. A row follows an event
    if it is known to have lasted longer: if it starts later, or at the same time and `is_late`.
    """

    def __init__(
        self, rows: Rows, starts: F32, is_late: Mask | bool, ends: F32, comm: Communicator
    ) -> None:
        """Sort the rows by their `starts` and the events by their `ends`, which may be infinite."""
        weight = np.ones(len(rows), np.float32) if rows.weight is None else rows.weight
        self.event_weight = on_grid(np.where(ends < np.inf, weight, np.float32(0)), comm.allreduce)
        """Each row's weight as an event, on a grid that makes every sum of them exact."""
        events, keys = np.flatnonzero(self.event_weight), _keys(starts) + is_late
        self.events = events[np.argsort(ends[events])]
        self.rows = np.argsort(keys)
        self.places = find_places(
            _keys(ends[self.events]), keys[self.rows], comm.allreduce, comm.rank, comm.size
        )


def event_times(label: F32) -> F32:
    """Return the time of each Cox label, or infinity if it is censored, that is, not above 0."""
    return np.where(label > 0, label, np.float32(np.inf))


def _keys(times: F32) -> I64:
    """Map the times' magnitudes to even integers in the same order."""
    return 2 * np.abs(times).view(np.int32).astype(np.int64)
