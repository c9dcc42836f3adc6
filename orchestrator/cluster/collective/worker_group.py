"""The driver's side of the collective: workers reserved for one attempt, each with one rank."""

import math
import os
import pickle
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from secrets import token_hex
from typing import Any, TypeVar

import xgboost
from distributed import Client, Future
from distributed.comm.core import CommClosedError
from xgboost.core import XGBoostError

from orchestrator.cluster import spares
from orchestrator.cluster.cluster import Cluster, Interrupted, Worker, guarded
from orchestrator.cluster.collective import network, reservations
from orchestrator.cluster.collective.communicator import Abandoned, Communicator, Kept
from orchestrator.compat import xgboost_errors
from orchestrator.compat.xgboost_dask import AttemptClient, first_error
from orchestrator.errors import ClusterError, OrchestratorError

T = TypeVar("T")
RankTask = Callable[[Any, Communicator], T]
Keeper = Callable[[Any], None]
"""Is given the work that the ranks send as `Kept`."""

_INLINE_BYTES = 2**20
_GRACE = 3.0
"""Seconds to wait after a rank fails, since the first error to arrive may not be the cause."""


class WorkerGroup:
    def __init__(
        self, cluster: Cluster, client: AttemptClient, workers: Sequence[Worker], keep: Keeper
    ) -> None:
        self.cluster, self.client, self.workers, self._keep = cluster, client, workers, keep
        self.addresses = [worker.address for worker in workers]
        self.topic = reservations.RANK_TOPICS + token_hex(16)
        self._events: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        Client.subscribe_topic(client, self.topic, lambda event: self._events.put(event[1]))
        self._route: network.Route | None = None
        self._heard = time.monotonic()

    def relay(self) -> None:
        """Pass the ranks' events to the listener. After a long silence, check their connections."""
        while not self._events.empty():
            for event in pickle.loads(self._events.get()):
                if isinstance(event, Kept):
                    self._keep(event.work)
                else:
                    self.cluster.listener(event)
            self._heard = time.monotonic()
        if time.monotonic() > self._heard + self.cluster.placement.worker_timeout:
            self._check_links()
            self._heard = time.monotonic()

    def _check_links(self) -> None:
        """Raise Interrupted if two workers have lost each other, which the scheduler cannot see."""
        broken = self._route and network.broken_link(self.cluster, self._route)
        if broken:
            raise Interrupted(f"worker {broken}")

    def start_tracker(self) -> dict[str, Any]:
        """Start a tracker that all workers are known to reach. Return what a rank needs to join."""
        cluster, client = self.cluster, self.client
        self._route = route = self._route or network.find_route(cluster, client, self.workers)
        tracker: dict[str, Any] = self.attend(
            lambda: client.run_on_scheduler(reservations.start_tracker, client.id, route.tracker)
        )
        client.tracker = tracker | {"dmlc_timeout": math.ceil(cluster.placement.tracker_timeout)}
        client.hosts, client.deadlock_topic = route.hosts, cluster.deadlocks.topic
        client.on_gpus = cluster.placement.device == "cuda"
        return client.tracker

    def attend(self, call: Callable[[], T]) -> T:
        return self.cluster.attend(call, self.addresses, self.relay)

    def comm(self, rank: int, tracker: dict[str, Any] | None = None) -> Communicator:
        threads, slot = self.workers[rank].threads, self.cluster.slot
        lane = slot.number if slot else None
        return Communicator(rank, len(self.workers), threads, self.topic, tracker, lane)

    def start(
        self, function: RankTask[Any], job: Any, tracker: dict[str, Any] | None = None
    ) -> list[Future[Any]]:
        """Start `function(job, comm)` on each worker."""
        sent = pickle.dumps(job)
        if len(sent) > _INLINE_BYTES:
            scatter = partial(self.client.scatter, broadcast=True, hash=False)
            (sent,) = self.attend(lambda: scatter([sent], self.addresses))
        return [
            self.client.submit(
                _rank,
                function,
                sent,
                self.comm(rank, tracker),
                key=f"{function.__name__.strip('_')}-{token_hex(16)}",
                workers=[address],
            )
            for rank, address in enumerate(self.addresses)
        ]

    def run(self, function: RankTask[T], job: Any) -> list[T]:
        """Run `function(job, comm)` on each worker, with a tracker, and return the results."""
        tracker = self.start_tracker() if len(self.workers) > 1 else None
        return self.results(self.start(function, job, tracker))

    def results(
        self, futures: Sequence[Future[Any]], tick: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """Wait for the result of each rank. If any fails, raise the error that `blame` picks."""
        by_rank: dict[int, Any] = {}
        failed_at = None

        def settled() -> bool:
            nonlocal failed_at
            for rank, future in enumerate(futures):
                if rank not in by_rank and future.done():
                    by_rank[rank] = self.attend(future.result)
                    if isinstance(by_rank[rank], Exception):
                        failed_at = failed_at or time.monotonic()
            self.relay()
            tick()
            overdue = failed_at is not None and time.monotonic() > failed_at + _GRACE
            return overdue or len(by_rank) == len(futures)

        self.cluster.wait_until(settled, self.addresses, futures)
        results = [by_rank[rank] for rank in sorted(by_rank)]
        errors = [result for result in results if isinstance(result, Exception)]
        if errors:
            raise self.blame(errors)
        return results

    def blame(self, errors: Sequence[Exception]) -> Exception:
        """Return the error to raise for a failed attempt: the one that caused the others."""
        ranks = self.client.xgboost_ranks
        self._wait_briefly(until=lambda: all(rank.done() for rank in ranks))
        errors = [*errors, *(rank.exception() for rank in ranks if rank.status == "error")]
        for error in errors:
            if isinstance(error, OrchestratorError) and not isinstance(error, Abandoned):
                return error
        refusals = [error for error in errors if isinstance(error, XGBoostError)]
        for error in refusals:
            if not xgboost_errors.is_from_collective(error):
                return xgboost_errors.explained(error)
        if any(map(xgboost_errors.is_timeout, refusals)):
            self.cluster.run(self.addresses, os.getpid)  # a frozen worker is found out here
            self._check_links()
            return ClusterError(
                f"A rank waited over {self.cluster.placement.tracker_timeout:g} s for another, "
                "though all workers are alive and connected. Raise --tracker-timeout."
            )
        self._wait_briefly()  # a lost worker is found out here
        if refusals or isinstance(errors[0], Abandoned):
            return Interrupted(f"the ranks lost each other ({xgboost_errors.gist(errors[0])})")
        return errors[0]

    def _wait_briefly(self, until: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + _GRACE
        self.cluster.wait_until(lambda: until() or time.monotonic() > deadline, self.addresses)


def _rank(function: RankTask[T], job: bytes, comm: Communicator) -> T | Exception:
    try:
        # Dask starts workers with OMP_NUM_THREADS=1, which would cap XGBoost's nthread.
        with xgboost.config_context(nthread=comm.threads, verbosity=0):
            return guarded(function, pickle.loads(job), comm)
    except XGBoostError as error:
        return first_error(error)


@contextmanager
def _attempt_client(cluster: Cluster) -> Iterator[AttemptClient]:
    """Yield a client, and close it with all that it began. A lone rank that ends leaves nothing."""
    client = spares.take(cluster.client) or AttemptClient.beside(cluster.client)
    with ExitStack() as stack:
        stack.callback(client.close)
        yield client
        if client.tracker is None:
            with suppress(OSError):
                client.run_on_scheduler(reservations.release, client.id)
                stack.pop_all()
                spares.keep(cluster.client, client)


@contextmanager
def reserve_workers(
    cluster: Cluster, workers: Sequence[Worker], keep: Keeper = lambda work: None
) -> Iterator[WorkerGroup]:
    """Reserve `workers`, once no other job holds them. Leaving the block cancels what runs."""
    cluster.deadlocks.report()
    with _attempt_client(cluster) as client:
        worker_group = WorkerGroup(cluster, client, workers, keep)
        addresses, placement = worker_group.addresses, cluster.placement
        refused = 0
        port = None if cluster.slot else placement.tracker_port  # a lone rank has no tracker
        request = client.id, addresses, port, placement.worker_timeout, cluster.slot

        def reserved() -> bool:
            nonlocal refused
            holder = client.run_on_scheduler(reservations.reserve, *request)
            if holder is None:
                return True
            refused += 1
            if refused == 10:
                cluster.notify(f"Waiting for {holder} to finish with the workers.")
            time.sleep(0.1)
            return False

        try:
            cluster.wait_until(reserved, addresses)
            cluster.attempt = client.id
            yield worker_group
        except CommClosedError:
            cluster.deadlocks.are_possible = True
            cluster.check(addresses)
            raise Interrupted("a connection to the scheduler broke") from None
        except OrchestratorError:
            cluster.deadlocks.are_possible = True
            raise
        finally:
            cluster.attempt = None
            # Cancelled ranks report a few more rounds. The scheduler would log each with a
            # traceback, as a message to a client that has gone.
            if client.status == "running":
                Client.unsubscribe_topic(client, worker_group.topic)
