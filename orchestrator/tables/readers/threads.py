"""Working on a stream of batches in several threads. Arrow and NumPy leave them the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map in order, at most `threads` items ahead of the caller. One item needs no thread."""
    items = iter(items)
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
