"""A Dask cluster on which no wait outlasts a worker that has died or frozen.

Other programs may share it. A silent worker is passed over, and is killed only if the run cannot
leave it be and nobody else has work on it.
"""

import concurrent.futures
import pickle
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from secrets import token_hex
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from distributed import Client, Future, KilledWorker, LocalCluster

from orchestrator.cluster import on_worker
from orchestrator.cluster.demand import Demand
from orchestrator.cluster.liveness import Deadlocks, Heartbeats
from orchestrator.cluster.placement import Placement
from orchestrator.compat.dask_client import never_connected, worker_info
from orchestrator.compat.dask_scheduler import evict, serving_others, waited_on
from orchestrator.compat.dask_workers import rank_order
from orchestrator.compat.xgboost_stuck_ranks import is_due_to_restart
from orchestrator.errors import ClusterError, OrchestratorError, first_line
from orchestrator.events import Listener, Notice, Progress
from orchestrator.interrupts import raise_kept_interrupt
from orchestrator.records.locations import without_secrets
from orchestrator.store.store import Store
from orchestrator.tables.readers.parts import Part

T = TypeVar("T")

ATTEMPTS = 5
"""How often in a row a step may be interrupted without getting any further."""
_TICK = 0.02
_POLL = 0.5
_DEADLOCK_SECONDS = 10.0
"""How long a worker is given to confirm that its rank is deadlocked, and to leave."""
_BEAT_SECONDS = 5.0
"""A worker that keeps up sends its heartbeats more often than this."""
_answers: WeakKeyDictionary[Client, dict[tuple[object, str, str], Any]] = WeakKeyDictionary()


class Interrupted(ClusterError):
    """Work was lost with a worker. Trying again can help."""


@dataclass(frozen=True)
class Worker:
    address: str
    name: str
    threads: int
    host: str
    memory_limit: int
    """Dask's memory limit for the worker, in bytes, or 0 if it has none."""
    folder: str = ""
    """Its own temporary folder, which tells it from an earlier worker with the same address."""

    @classmethod
    def of(cls, address: str, info: Mapping[str, Any]) -> "Worker":
        size = info["nthreads"], info["host"], info["memory_limit"] or 0
        return cls(address, str(info["name"]), *size, info["local_directory"])


@dataclass(frozen=True)
class Slot:
    """A share of a worker. Runs of one `batch` may hold a worker together, in different slots."""

    batch: str
    number: int
    threads: int = 1


class Cluster:
    def __init__(self, client: Client, placement: Placement, listener: Listener) -> None:
        self.client, self.placement, self.listener = client, placement, listener
        self._polled = time.monotonic()
        self.heartbeats = Heartbeats(placement.worker_timeout)
        self._futures: WeakKeyDictionary[Future[Any], list[str] | None] = WeakKeyDictionary()
        """The operation's futures, each with the workers that it is restricted to, if it is."""
        self._folders: dict[str, str] = {}
        """The folder of each worker that `workers` last gave. One that comes back has another."""
        self.attempt: str | None = None
        """The id of the client through which ranks run, while they do."""
        self._empty_for = 0.0
        self._news = threading.Event()
        self.most_workers = 0
        """The largest number of workers that the cluster has had at once."""
        self.stores: list[Store] = []
        """The stores that the run uses, which a worker that joins later must also see."""
        self.inspected: set[str] = set()
        """The addresses of the workers that have passed the preflight checks."""
        self.snapshots: dict[str, list[Part]] = {}
        """The parts of the tables and queries that the operation has read, as it first saw them."""
        self.at_exit = ExitStack()
        """What to clear away when the operation ends."""
        self.demand: Demand | None = None
        """What has been asked of a cluster that may be adaptive."""
        self.deadlocks = Deadlocks(client, self.notify)
        self.slot: Slot | None = None
        """The share of its one worker that a run reserves. None stands for whole workers."""

    @property
    def is_ours(self) -> bool:
        """Whether the run started this cluster itself, on this machine."""
        return self.placement.client is None and self.placement.scheduler is None

    @property
    def is_here(self) -> bool:
        """Whether the workers are this process's own. Within a Dask task they are not."""
        return self.is_ours and self.demand is None

    def notify(self, text: str) -> None:
        self.listener(Notice(text))

    def _worker_info(self) -> dict[str, Any]:
        workers = worker_info(self.client, self.placement.worker_timeout)
        if workers is None:
            raise ClusterError("The connection to the scheduler was lost.")
        self.most_workers = max(self.most_workers, len(workers))
        return workers

    def workers(self, at_least: int = 1) -> list[Worker]:
        """Wait for `at_least` workers, and return all in the order that xgboost.dask ranks them.

        Silent ones do not count, and are left out.
        """
        return self._answering(at_least)

    def _answering(self, at_least: int = 1) -> list[Worker]:
        deadline = time.monotonic() + self.placement.worker_timeout
        waited = 0
        while True:
            present = self._worker_info()
            silent = self.heartbeats.silent(present)
            answering = [
                Worker.of(address, w)
                for address, w in present.items()
                if not w["status"].startswith("clos") and address not in silent
            ]
            answering.sort(key=lambda worker: rank_order(worker.name, worker.address))
            if self.demand:
                self.demand.state(at_least + len(silent), [worker.address for worker in answering])
            if len(answering) >= at_least:
                self._folders = {worker.address: worker.folder for worker in answering}
                return answering
            spared = self._evict(silent)
            if time.monotonic() > deadline:
                raise self._too_few(at_least, len(answering), spared)
            waited += 1
            if waited == 10:
                self.notify(f"Waiting for {at_least} worker(s); the cluster has {len(answering)}.")
            time.sleep(0.2)

    def _too_few(self, needed: int, present: int, spared: list[str]) -> ClusterError:
        advice = ""
        if spared:
            advice = f" {_left_alone(spared[0])} If that work is only slow, raise --worker-timeout."
        elif self.demand and self.demand.refusal:
            advice = f" The scheduler could not be asked for more: {self.demand.refusal}."
        elif self.demand:
            advice = " If the cluster is adaptive, raise its maximum or --worker-timeout."
        return ClusterError(
            f"The run needs {needed} worker(s), and after "
            f"{self.placement.worker_timeout:g} s the cluster still has {present}. "
            f"Start {needed - present} more, then run the same command again.{advice}"
        )

    def workers_or_survivors(self) -> list[Worker]:
        """Wait for the workers that were asked for. After a loss, return those that are left."""
        asked = self.placement.workers
        return self.workers(asked if asked and self.most_workers < asked else 1)[:asked]

    def wait_out_deadlocks(self, workers: Sequence[Worker]) -> bool:
        """Let those of `workers` leave that a deadlocked rank will restart. Tell if there were any.

        An attempt that began on such a worker would be lost with it.
        """
        if not self.deadlocks.are_possible:
            return False
        addresses = [worker.address for worker in workers]
        replies = self.run(addresses, is_due_to_restart, self.deadlocks.topic)
        due = {address for address, reply in zip(addresses, replies, strict=True) if reply}
        deadline = time.monotonic() + _DEADLOCK_SECONDS
        self.wait_until(lambda: due.isdisjoint(self._worker_info()) or time.monotonic() > deadline)
        return bool(due)

    def check(self, needed: Collection[str] = (), awaited: Sequence[Future[Any]] = ()) -> None:
        """Raise Interrupted if a `needed` worker is gone, or a silent one holds up the wait."""
        # Time in which this process itself stood still is not held against a worker.
        elapsed = min(time.monotonic() - self._polled, 4 * _POLL)
        present = self._worker_info()
        timeout = self.placement.worker_timeout
        self._polled = time.monotonic()
        passed_over = self.heartbeats.silent(present)
        overdue = self.heartbeats.overdue(present, elapsed)
        if overdue:
            keys = [future.key for future in awaited]
            relied_on = {*needed, *self.client.run_on_scheduler(waited_on, keys, self.attempt)}
            frozen = [address for address in overdue if address in relied_on]
            if frozen:
                # A rank's peers would wait for it, and what a worker that was already passed over
                # holds is computed anew only once it is gone. Other work can simply go elsewhere.
                due = {*passed_over, *(needed if self.attempt else ())}
                for address in self._evict([a for a in frozen if a in due or not self.demand]):
                    self.notify(_left_alone(address))
                raise Interrupted(f"worker {frozen[0]} was silent for {timeout:g} s")
        for future, allowed in list(self._futures.items()):
            if allowed and present.keys().isdisjoint(allowed) and not future.done():
                raise Interrupted(f"worker {allowed[0]} was lost")
        folders = {address: info["local_directory"] for address, info in present.items()}
        same = {a for a, folder in folders.items() if self._folders.get(a, folder) == folder}
        lost = [address for address in needed if address not in same]
        if lost:
            raise Interrupted(f"worker {lost[0]} was lost")
        self._empty_for = 0.0 if present else self._empty_for + elapsed
        if self._empty_for > timeout:
            raise ClusterError(f"The cluster has had no worker for {timeout:g} s.")

    def _evict(self, silent: list[str]) -> list[str]:
        """Have silent workers replaced, but for those that others have work on. Return those."""
        if not silent:
            return []
        ours = self.client.id, {future.key for future in self._futures}, self.attempt
        spared: list[str] = self.client.run_on_scheduler(serving_others, silent, *ours)
        self.client.run_on_scheduler(evict, [a for a in silent if a not in spared])
        return spared

    def wait_until(
        self,
        done: Callable[[], bool],
        needed: Collection[str] = (),
        watched: Sequence[Future[Any] | concurrent.futures.Future[Any]] = (),
        awaited: Sequence[Future[Any]] = (),
    ) -> None:
        """Ask `done` again and again, and at once whenever one of the `watched` tasks ends."""
        for future in watched:
            future.add_done_callback(lambda _: self._news.set())
        while not done():
            raise_kept_interrupt()
            self._news.wait(_TICK)
            self._news.clear()
            if time.monotonic() - self._polled > _POLL:
                self.check(needed, awaited)

    def attend(
        self,
        call: Callable[[], T],
        needed: Collection[str] = (),
        tick: Callable[[], None] = lambda: None,
        awaited: Sequence[Future[Any]] = (),
    ) -> T:
        """Make a blocking call, and give it up when `check` raises."""
        outcome = on_worker.in_thread(call)

        def done() -> bool:
            finished = outcome.done()
            tick()
            return finished

        self.wait_until(done, needed, [outcome], awaited)
        try:
            return outcome.result()
        except KilledWorker:
            raise ClusterError(
                "A task was running each time that a worker died. It may need more memory."
            ) from None
        except (concurrent.futures.CancelledError, OSError):
            self.check(needed)
            raise Interrupted("data was lost with a worker") from None

    def run(self, addresses: list[str], function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run a quick function or a coroutine on each worker's event loop. Return the results."""
        replies = self.attend(
            lambda: self.client.run(function, *arguments, workers=addresses, on_error="return"),
            addresses,
        )
        for address in addresses:
            reply = replies[address]
            if isinstance(reply, OSError):
                raise self._unanswered(address, reply)
            if isinstance(reply, Exception):
                cause = without_secrets(first_line(reply))
                raise ClusterError(f"Worker {address} cannot run orchestrator: {cause}.")
        return [replies[address] for address in addresses]

    def ask(self, addresses: list[str], function: Callable[..., T], *arguments: Any) -> list[T]:
        """Run a slow function in a thread on each worker, blocking no task and no heartbeat."""
        return self.run(addresses, on_worker.call_pickled, pickle.dumps((function, arguments)))

    def ask_once(self, workers: Sequence[Worker], function: Callable[[], T]) -> list[T]:
        """Ask for what stays the same in a worker's life, unless this client has had the answer."""
        answers = _answers.setdefault(self.client, {})
        keys = [(function, worker.address, worker.folder) for worker in workers]
        new = [key for key in keys if key not in answers]
        if new:
            answers.update(zip(new, self.ask([key[1] for key in new], function), strict=True))
        return [answers[key] for key in keys]

    def has_answered(self, worker: Worker, function: Callable[[], object]) -> bool:
        return (function, worker.address, worker.folder) in _answers.get(self.client, ())

    def _unanswered(self, address: str, error: OSError) -> ClusterError:
        if not never_connected(error):
            return Interrupted(f"worker {address} did not answer")
        self.check([address])
        heard = self.heartbeats.latest[address]
        self.wait_until(lambda: self.heartbeats.latest[address].at != heard.at, [address])
        if heard.waited > _BEAT_SECONDS:
            return Interrupted(f"worker {address} was too busy to answer")
        return ClusterError(
            f"Worker {address} reaches the scheduler, but the scheduler cannot connect to it. "
            "Open that port, or start the worker with another --host or --contact-address."
        )

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start a task. It returns an error meant for the user, so that workers do not log it."""
        key = f"{function.__name__.strip('_')}-{token_hex(16)}"
        start = partial(self.client.submit, guarded, function, *arguments, key=key)
        return self._started(lambda workers: [start(workers=workers)])[0]

    def compute(self, tasks: list[Any]) -> list[Future[Any]]:
        """Start Dask's delayed `tasks`, as one graph."""
        return self._started(lambda workers: self.client.compute(tasks, workers=workers))

    def scatter(self, value: Any) -> Future[Any]:
        """Put a value on one of the workers."""
        anyone = [worker.address for worker in self._answering()]
        # Only local workers are sure to be in reach. For them, the scheduler need not pass it on.
        direct = isinstance(self.client.cluster, LocalCluster) or None
        send = partial(self.client.scatter, [value], hash=False, direct=direct)
        try:
            return self._started(lambda workers: self.attend(partial(send, workers), anyone))[0]
        except KeyError:  # the scheduler's answer when it is told of a worker that has just gone
            self.check(anyone)
            raise

    def _started(self, start: Callable[[list[str] | None], list[Future[Any]]]) -> list[Future[Any]]:
        """Call `start` with the workers to keep to, or None if none is silent. Note its futures."""
        allowed = None
        if self.heartbeats.silent_since and self.heartbeats.silent(self._worker_info()):
            allowed = [worker.address for worker in self._answering()]
        futures = start(allowed)
        self._futures.update(dict.fromkeys(futures, allowed))
        return futures

    def gather(self, futures: Sequence[Future[Any]], stage: str | None = None) -> list[Any]:
        """Return the results. If several tasks fail, always raise the error of the first listed."""
        results: list[Any] = []
        reported = -1

        def ready() -> bool:
            nonlocal reported
            done = len(results) + sum(future.done() for future in futures[len(results) :])
            if stage and done != reported:
                reported = done
                self.listener(Progress(stage, done, len(futures)))
            return bool(futures[len(results)].done())

        try:
            while len(results) < len(futures):
                waiting = list(futures[len(results) :])
                self.wait_until(ready, watched=waiting[:1], awaited=waiting)
                count = next((at for at, f in enumerate(waiting) if not f.done()), len(waiting))
                fetch = partial(self.client.gather, waiting[: max(count, 1)])
                for result in self.attend(fetch, awaited=waiting):
                    if isinstance(result, OrchestratorError):
                        raise result
                    results.append(result)
        except Interrupted:
            # A silent worker that was left alone would run them when it wakes.
            self.client.cancel([future for future in futures if not future.done()])
            raise
        if stage and reported != len(futures):
            self.listener(Progress(stage, len(futures), len(futures)))
        return results

    def starmap(
        self, function: Callable[..., T], calls: Iterable[Sequence[Any]], stage: str | None = None
    ) -> list[T]:
        """Run a task for each tuple of arguments in `calls`, and `gather` them."""
        return self.gather([self.submit(function, *arguments) for arguments in calls], stage)

    def retrying(self, step: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        """Call `step`, and again if a worker's loss interrupts it. It must be safe to repeat.

        A step that keeps part of its work says how much through `progress`.
        """
        failures, furthest = 0, progress()
        while True:
            try:
                return step()
            except Interrupted as error:
                failures = 1 if progress() > furthest else failures + 1
                furthest = progress()
                if failures == ATTEMPTS:
                    raise given_up(error) from None
                self.notify(f"Trying again, because {error}.")


def _left_alone(address: str) -> str:
    return f"Worker {address} does not answer, but has other work than this run's, so it is kept."


def given_up(error: Interrupted) -> ClusterError:
    return ClusterError(
        f"Giving up after {ATTEMPTS} attempts; the last ended because {error}. "
        "The same command will take up the work again."
    )


def guarded(function: Callable[..., T], *arguments: Any) -> T | OrchestratorError:
    """Call `function`, but return our errors as values, and pass on any that is an argument."""
    for argument in arguments:
        for item in argument if isinstance(argument, list) else [argument]:
            if isinstance(item, OrchestratorError):
                return item
    try:
        return function(*arguments)
    except OrchestratorError as error:
        return error.detached()
    except MemoryError:
        return ClusterError("A worker ran out of memory. Use more workers, or larger ones.")
