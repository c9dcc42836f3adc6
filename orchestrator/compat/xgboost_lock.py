"""The lock by which `xgboost.dask` keeps two jobs off one worker, as seen from the scheduler.

It is a `MultiLock` on the workers' addresses. Dask does not release one when its client has gone,
so we take ours on the scheduler, where it can be tied to a client.
"""

import time
from itertools import chain

from distributed import Scheduler, Worker
from distributed.multi_lock import MultiLockExtension

_THEIR_TASKS = "fn"
"""The prefix of the tasks in which `xgboost.dask` trains."""


class WorkerLocks:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._locks: MultiLockExtension = scheduler.extensions["multi_locks"]
        self._ours: set[str] = set()
        self._idle_since: dict[str, float] = {}

    async def acquire(self, owner: str, workers: list[str], patience: float) -> bool:
        """Lock all of the workers or none, without waiting.

        A job that has held its lock for `patience` seconds with no task is taken for dead.
        """
        if any(self._locks.locks.get(address) for address in workers):
            self._release_abandoned(workers, patience)
            return False
        if workers:
            self._ours.add(owner)
            await self._locks.acquire(workers, owner, None, len(workers))
        return True

    def release(self, owner: str) -> None:
        if owner in self._ours:
            self._ours.remove(owner)
            self._locks.release(owner)

    def _release_abandoned(self, workers: list[str], patience: float) -> None:
        now, names = time.monotonic(), self._locks.requests
        holders = [job for job, left in self._locks.requests_left.items() if not left]
        # Users take a MultiLock for other things too. XGBoost's names nothing but workers.
        holders = [job for job in holders if all("://" in str(name) for name in names[job])]
        idle = [job for job in holders if job not in self._ours and not self._has_tasks(job)]
        self._idle_since = {job: self._idle_since.get(job, now) for job in idle}
        for job, since in self._idle_since.items():
            if now - since > patience and not set(names[job]).isdisjoint(workers):
                self._locks.release(job)

    def _has_tasks(self, job: str) -> bool:
        """Tell whether the job still trains, or has a result that it has not yet fetched."""
        workers = filter(None, map(self._scheduler.workers.get, self._locks.requests[job]))
        tasks = (task for worker in workers for task in chain(worker.processing, worker.has_what))
        return any(task.prefix.name == _THEIR_TASKS for task in tasks)


def runs_plain_job(worker: Worker) -> bool:
    """Tell whether a rank of a plain `xgboost.dask` job is running on this worker."""
    return any(task.prefix == _THEIR_TASKS for task in list(worker.state.executing))
