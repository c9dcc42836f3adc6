"""Reaching into Dask's scheduler: its recommended size, messages, tasks, workers and locks.

The scheduler imports this on its event loop, so keep it light.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from dask.typing import Key
from distributed import Client, Scheduler, Worker
from distributed.multi_lock import MultiLockExtension
from distributed.scheduler import TaskState, WorkerState

PLAIN_JOB_TASKS = "fn"
"""The prefix of the tasks in which `xgboost.dask` trains."""


def floor_adaptive_target(scheduler: Scheduler, floor: Callable[[], int]) -> None:
    """Make the scheduler recommend at least `floor()` workers to whatever scales the cluster.

    Dask goes by how long its tasks are expected to take, and no task can say that it needs others
    to run beside it. `cluster.adapt` asks through the handler, and Dask Gateway calls the method.
    """
    by_load = scheduler.adaptive_target

    def adaptive_target(target_duration: Any = None) -> int:
        return max(by_load(target_duration), floor())

    vars(scheduler)["adaptive_target"] = scheduler.handlers["adaptive_target"] = adaptive_target


def accept_notes(scheduler: Scheduler, name: str, handler: Callable[..., None]) -> None:
    """Have the scheduler call `handler` with each note of that name, and its sender as `client`."""
    scheduler.stream_handlers[name] = handler


def send_note(client: Client, name: str, **content: Any) -> None:
    """Send a note along with the client's tasks, in order, and without waiting for an answer.

    The scheduler must accept it, or it drops the connection. Dask's public calls all wait.
    """
    if client.status == "running":
        client._send_to_scheduler({"op": name, **content})


def connection_of(client: Client) -> object:
    """Return what stands for the client's connection. It is another once that is made again."""
    return client.scheduler_comm


def forget_events(scheduler: Scheduler, topic: str) -> None:
    """Drop the scheduler's copies of a topic's events. It would keep the last thousand for good."""
    scheduler._broker.truncate(topic)


async def evict(workers: list[str], *, dask_scheduler: Scheduler) -> None:
    """Have frozen workers replaced by their nannies. One that has no nanny is only removed."""

    async def replace(address: str) -> None:
        stimulus = f"frozen-{address}"
        worker = dask_scheduler.workers.get(address)
        if worker and worker.nanny:
            # The nanny may be frozen too, or complain that the process is slow to die.
            with suppress(Exception):
                killing = dask_scheduler.rpc(worker.nanny).kill(timeout=0.1, reason=stimulus)
                await asyncio.wait_for(killing, 3)
        await dask_scheduler.remove_worker(address, stimulus_id=stimulus)

    await asyncio.gather(*map(replace, workers))


def waited_on(keys: list[Key], attempt: str | None, *, dask_scheduler: Scheduler) -> list[str]:
    """Return the workers that run or hold what `keys`, or any task of client `attempt`, needs."""
    tasks = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    if attempt in dask_scheduler.clients:
        tasks += dask_scheduler.clients[attempt].wants_what
    workers: set[WorkerState] = set()
    for task in _reached(tasks, lambda task: () if task.who_has else task.dependencies):
        workers.update(task.who_has or ())
        if task.processing_on:
            workers.add(task.processing_on)
    return [worker.address for worker in workers]


def serving_others(
    workers: list[str],
    client: str,
    keys: Collection[Key],
    attempt: str | None,
    *,
    dask_scheduler: Scheduler,
) -> list[str]:
    """Return those of the `workers` that have a task or a result which is not only the run's.

    The run's are those of `client` that are among `keys`, and all those of client `attempt`.
    """

    def is_anothers(task: TaskState) -> bool:
        ours = {attempt, client} if task.key in keys else {attempt}
        return any(wanting.client_key not in ours for wanting in task.who_wants or ())

    def serves_others(address: str) -> bool:
        worker = dask_scheduler.workers[address]
        tasks = _reached([*worker.processing, *worker.has_what], lambda task: task.dependents)
        return any(map(is_anothers, tasks))

    return [a for a in workers if a in dask_scheduler.workers and serves_others(a)]


def _reached(
    start: Iterable[TaskState], onward: Callable[[TaskState], Iterable[TaskState]]
) -> Iterator[TaskState]:
    seen = set(start)
    left = list(seen)
    while left:
        task = left.pop()
        yield task
        new = [other for other in onward(task) if other not in seen]
        seen.update(new)
        left += new


class WorkerLocks:
    """The lock by which `xgboost.dask` keeps two jobs off one worker.

    It is a `MultiLock` on the workers' addresses. Dask does not release one when its client has
    gone, so we take ours on the scheduler, where it can be tied to a client.
    """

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
        now = time.monotonic()
        names = self._locks.requests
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
        return any(task.prefix.name == PLAIN_JOB_TASKS for task in tasks)


def runs_plain_job(worker: Worker) -> bool:
    """Tell whether a rank of a plain `xgboost.dask` job is running on this worker."""
    return any(task.prefix == PLAIN_JOB_TASKS for task in list(worker.state.executing))
