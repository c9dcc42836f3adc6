"""Reaching into Dask's scheduler: the size that it recommends, and what it hears and keeps."""

from collections.abc import Callable
from typing import Any

from distributed import Client, Scheduler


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
