"""Freeing a rank that waits for a host that is gone.

A host that is cut off closes no connection. Its peers would stay in their allreduce, and keep
their rows in memory beside those of the next attempt, until the tracker timeout.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import get_worker

from orchestrator.compat.dask_workers import is_cancelled
from orchestrator.compat.sockets import native_sockets
from orchestrator.compat.xgboost_lock import runs_plain_job

_lock = threading.Lock()
_running: set["_Rank"] = set()


class _Rank:
    def __init__(self, hosts: frozenset[str]) -> None:
        self.worker = get_worker()
        self.key, self._hosts = self.worker.get_current_task(), hosts
        self._earlier = native_sockets()

    def disconnect(self) -> None:
        for link in native_sockets() - self._earlier:
            if link.remote and link.remote[0] in self._hosts - {link.local[0]}:
                link.shut_down()


def _free_the_cancelled() -> None:
    with _lock:
        for rank in [rank for rank in _running if is_cancelled(rank.worker, rank.key)]:
            if not runs_plain_job(rank.worker):  # its connections would be taken for the rank's
                _running.remove(rank)
                rank.disconnect()


@contextmanager
def freed_if_cancelled(hosts: frozenset[str]) -> Iterator[None]:
    """If this task is cancelled, break the connections that XGBoost has since made to `hosts`."""
    _free_the_cancelled()  # later, they would take this task's connections for their own
    rank, ended = _Rank(hosts), threading.Event()

    def watch() -> None:
        while not ended.wait(0.2):
            _free_the_cancelled()

    with _lock:
        _running.add(rank)
    threading.Thread(target=watch, daemon=True, name="orchestrator-rank").start()
    try:
        yield
    finally:
        ended.set()
        with _lock:
            _running.discard(rank)
