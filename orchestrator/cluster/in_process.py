"""Threads of this process in place of a cluster, whose start would outlast most measurements."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar, cast
from weakref import WeakSet

import xgboost
from dask.system import CPU_COUNT
from distributed import get_worker

from orchestrator.cluster.cluster import Cluster, Worker, guarded
from orchestrator.cluster.collective.communicator import Communicator, Kept
from orchestrator.cluster.placement import Placement
from orchestrator.compat.joblib_workers import share_of_cores
from orchestrator.errors import OrchestratorError
from orchestrator.events import Event, Listener, Progress, ignore
from orchestrator.tables.readers.threads import given_up

T = TypeVar("T")

_in_pool = threading.local()


def task_threads() -> int:
    """Return the number of threads of the worker, or of the pool, that runs the calling task."""
    return getattr(_in_pool, "threads", 0) or int(get_worker().state.nthreads)


class _Task(Future[Any]):
    """A future that can be given up as Dask's can."""

    release = Future.cancel

    def __init__(self) -> None:
        super().__init__()
        self.given_up = threading.Event()


@dataclass(frozen=True)
class _OnlyRank(Communicator):
    listener: Listener = ignore

    def send(self, *events: Event | Kept) -> None:
        for event in events:
            self.listener(cast(Event, event))

    @staticmethod
    def is_cancelled() -> bool:
        return False


def _resolved(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(map(_resolved, argument))
    return argument.result() if isinstance(argument, _Task) else argument


class InProcess(Cluster):
    """One worker that cannot be lost. Tasks start in order, so none waits for one not begun."""

    def __init__(self, placement: Placement, listener: Listener) -> None:
        super().__init__(cast(Any, None), placement, listener)
        self._threads = threads = placement.threads or share_of_cores() or int(CPU_COUNT)
        self._pool = ThreadPoolExecutor(
            threads, "orchestrator", setattr, (_in_pool, "threads", threads)
        )
        self._tasks: WeakSet[_Task] = WeakSet()
        self.at_exit.callback(self._pool.shutdown)
        self.at_exit.callback(self._end_tasks)

    def workers(self, at_least: int = 1) -> list[Worker]:
        return [Worker("this process", "0", self._threads, "localhost", 0)]

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        task = _Task()

        def run() -> None:
            if task.set_running_or_notify_cancel():
                given_up.set(task.given_up)
                try:
                    task.set_result(guarded(function, *map(_resolved, arguments)))
                except BaseException as error:
                    task.set_exception(error)

        self._tasks.add(task)
        self._pool.submit(run)
        return task

    def scatter(self, value: Any) -> Any:
        return value

    def gather(self, futures: Sequence[Any], stage: str | None = None) -> list[Any]:
        results: list[Any] = []

        def report() -> None:
            if stage:
                self.listener(Progress(stage, len(results), len(futures)))

        try:
            for future in futures:
                report()
                results.append(future.result())
                if isinstance(results[-1], OrchestratorError):
                    raise results[-1]
        except BaseException:
            self._end_tasks()
            raise
        report()
        return results

    def _end_tasks(self) -> None:
        """No task may go on writing to a store that is about to be removed."""
        begun = [task for task in self._tasks if not task.cancel()]
        for task in begun:
            task.given_up.set()
        wait(begun)

    def run_rank(self, function: Callable[[Any, Communicator], T], job: Any) -> T:
        """Run `function(job, comm)` as the only rank, in the calling thread."""
        with xgboost.config_context(verbosity=0):
            return function(job, _OnlyRank(0, 1, self._threads, "", listener=self.listener))
