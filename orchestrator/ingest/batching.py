"""Fitting work to tasks: small items share a task, and a task with large ones uses idle threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from orchestrator.records.schema import ChunkRef, Dataset, Schema

T = TypeVar("T")

_TASK_CELLS = 2**20
_MOST_IN_A_TASK = 16
"""In a bucket each chunk takes a request for each of its files, so they must stay spread out."""
_TASKS_PER_THREAD = 8
_LIKELY_ENTRIES = 256
"""A dataset's record does not say how many entries its sparse rows have."""


def batched(items: Iterable[T], cells: Callable[[T], int]) -> list[list[T]]:
    """Cut the items, in order, into the work of one task each. A large item stays alone."""
    batches: list[list[T]] = []
    room = 0
    for item in items:
        size = cells(item)
        if size > room or not batches or len(batches[-1]) == _MOST_IN_A_TASK:
            batches.append([])
            room = _TASK_CELLS
        batches[-1].append(item)
        room -= size
    return batches


def spread(items: Sequence[T], threads: int) -> list[Sequence[T]]:
    """Cut items of unknown size into tasks. They share one only if each thread still gets many."""
    step = min(len(items) // (_TASKS_PER_THREAD * threads) + 1, _MOST_IN_A_TASK)
    return [items[start : start + step] for start in range(0, len(items), step)]


def likely_cells(schema: Schema) -> int:
    """Return about how many cells a row has."""
    return len(schema.columns) + min(schema.sparse or 0, _LIKELY_ENTRIES)


def chunk_batches(dataset: Dataset) -> list[list[ChunkRef]]:
    width = likely_cells(dataset.table_schema)
    return batched(dataset.chunks, lambda ref: ref.rows * width)


def in_threads(calls: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """Yield the calls' results in order. At most `threads` are under way, or wait to be taken."""
    if threads == 1:
        yield from (call() for call in calls)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[T]] = deque()
        for call in calls:
            pending.append(pool.submit(call))
            if len(pending) == threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
