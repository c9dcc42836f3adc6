"""Training several runs at once, each on a worker of its own, or on a share of one."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import product
from secrets import token_hex
from typing import Any, TypeVar

from orchestrator.cluster.cluster import Cluster, Slot, Worker
from orchestrator.errors import ClusterError
from orchestrator.events import Event
from orchestrator.interrupts import raise_kept_interrupt

T = TypeVar("T")
R = TypeVar("R")


class OneWorkerView(Cluster):
    """A view of the cluster with one worker. With fewer workers than lanes, runs take turns."""

    def __init__(
        self, whole: Cluster, number: int, listener: Callable[[Event], None], ended: threading.Event
    ) -> None:
        super().__init__(whole.client, replace(whole.placement, workers=1), listener)
        self.stores, self.inspected = whole.stores, whole.inspected
        self.demand, self.deadlocks = whole.demand, whole.deadlocks
        self.heartbeats.silent_since = whole.heartbeats.silent_since
        self._number, self._ended = number, ended

    def workers(self, at_least: int = 1) -> list[Worker]:
        everyone = super().workers()
        return [everyone[self._number % len(everyone)]]

    def _worker_info(self) -> dict[str, Any]:
        if self._ended.is_set():
            raise ClusterError("The work beside this run has ended.")
        return super()._worker_info()


@dataclass(frozen=True)
class Sharing:
    """How many runs a worker trains at once, and the threads of each."""

    runs: int
    threads: int


def run_in_parallel(
    cluster: Cluster,
    workers: int,
    work: Callable[[Cluster, T], R],
    items: Sequence[T],
    sharing: Sharing | None = None,
) -> list[R]:
    """Call `work` on each item, on so many `workers` at a time, and return the results in order.

    Events reach the listener on the calling thread. The first error ends all of the work. The work
    on an item may wait for that on earlier ones, which has always begun.
    """
    events = queue.SimpleQueue[Event]()
    ended = threading.Event()
    free = queue.SimpleQueue[OneWorkerView]()
    batch = token_hex(16)
    for slot, number in product(range(sharing.runs if sharing else 1), range(workers)):
        view = OneWorkerView(cluster, number, events.put, ended)
        view.slot = Slot(batch, slot, sharing.threads) if sharing else None
        free.put(view)

    def in_lane(item: T) -> R:
        lane = free.get()
        try:
            return work(lane, item)
        finally:
            free.put(lane)

    pool = ThreadPoolExecutor(free.qsize(), "orchestrator-lane")
    futures: list[Future[R]] = []
    try:
        futures.extend(pool.submit(in_lane, item) for item in items)
        while True:
            done, pending = wait(futures, 0.1, FIRST_EXCEPTION)
            raise_kept_interrupt()
            while not events.empty():
                cluster.listener(events.get())
            results = [future.result() for future in futures if future in done]
            if not pending:
                return results
    finally:
        ended.set()
        while futures and futures.pop().cancel():  # from the last, and none before one that runs
            pass
        pool.shutdown()
