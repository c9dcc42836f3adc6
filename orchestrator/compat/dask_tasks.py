"""Reading the scheduler's graph of tasks: what a wait depends on, and whose work a worker has."""

from collections.abc import Callable, Collection, Iterable, Iterator

from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState


def waited_on(keys: list[Key], attempt: str | None, *, dask_scheduler: Scheduler) -> list[str]:
    """Return the workers that run or hold what `keys`, or any task of client `attempt`, needs."""
    tasks = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    if attempt in dask_scheduler.clients:
        tasks += dask_scheduler.clients[attempt].wants_what
    found: set[WorkerState] = set()
    for task in _reached(tasks, lambda task: () if task.who_has else task.dependencies):
        found.update(task.who_has or ())
        if task.processing_on:
            found.add(task.processing_on)
    return [worker.address for worker in found]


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
        yield (task := left.pop())
        new = [other for other in onward(task) if other not in seen]
        seen.update(new)
        left += new
