"""Giving several small chunks to one task, because a task costs more than reading a small chunk."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from orchestrator.records.schema import ChunkRef, Dataset

T = TypeVar("T")

_TASK_CELLS = 2**20
_MOST_IN_A_TASK = 16
"""In a bucket each chunk takes a request for each of its files, so they must stay spread out."""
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


def chunk_batches(dataset: Dataset) -> list[list[ChunkRef]]:
    schema = dataset.table_schema
    width = len(schema.columns) + min(schema.sparse or 0, _LIKELY_ENTRIES)
    return batched(dataset.chunks, lambda ref: ref.rows * width)
