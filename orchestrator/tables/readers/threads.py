"""Working on a stream of batches in several threads. Arrow and NumPy leave them the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from itertools import chain, islice
from threading import Event
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

given_up: ContextVar[Event | None] = ContextVar("given_up", default=None)
"""The event that ends this thread's task at its next batch: a thread cannot be killed."""


class GivenUp(BaseException):
    """As with an interrupt, no reader may take it for a fault of its file."""


def unless_given_up(item: T) -> T:
    event = given_up.get()
    if event and event.is_set():
        raise GivenUp
    return item


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map in order, at most `threads` items ahead of the caller. One item needs no thread."""
    items = map(unless_given_up, items)
    first = list(islice(items, 2 if threads > 1 else 0))
    is_few, items = len(first) < 2, chain(iter(first), items)
    del first
    if is_few:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) == threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
