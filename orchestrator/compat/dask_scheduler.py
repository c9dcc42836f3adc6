"""Reaching into Dask's scheduler: the size that it recommends, and the events that it keeps."""

from collections.abc import Callable
from typing import Any

from distributed import Scheduler


def floor_adaptive_target(scheduler: Scheduler, floor: Callable[[], int]) -> None:
    """Make the scheduler recommend at least `floor()` workers to whatever scales the cluster.

    Dask goes by how long its tasks are expected to take, and no task can say that it needs others
    to run beside it. `cluster.adapt` asks through the handler, and Dask Gateway calls the method.
    """
    by_load = scheduler.adaptive_target

    def adaptive_target(target_duration: Any = None) -> int:
        return max(by_load(target_duration), floor())

    vars(scheduler)["adaptive_target"] = scheduler.handlers["adaptive_target"] = adaptive_target


def forget_events(scheduler: Scheduler, topic: str) -> None:
    """Drop the scheduler's copies of a topic's events. It would keep the last thousand for good."""
    scheduler._broker.truncate(topic)
