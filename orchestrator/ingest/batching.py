"""Keeping tasks few and light. Each costs the driver milliseconds, whatever the workers' number."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle

from orchestrator.records.schema import ChunkRef, Dataset, Schema

if TYPE_CHECKING:  # `rows` needs no Dask
    from orchestrator.cluster.cluster import Cluster

T = TypeVar("T")

_TASK_CELLS = 2**20
_MOST_IN_A_TASK = 16
"""In a bucket each chunk takes a request for each of its files, so they must stay spread out."""
_TASKS_PER_THREAD = 4
_LIKELY_ENTRIES = 256
"""A dataset's record does not say how many entries its sparse rows have."""


def spread(items: Sequence[T], cluster: "Cluster") -> list[Sequence[T]]:
    """Cut the items, in order, into the work of one task each, so that each thread gets a few."""
    step = 1
    if len(items) > _TASKS_PER_THREAD:
        tasks = _TASKS_PER_THREAD * sum(worker.threads for worker in cluster.workers())
        step = min(-(-len(items) // tasks), _MOST_IN_A_TASK)
    return [items[start : start + step] for start in range(0, len(items), step)]


def batched(
    items: Iterable[T], cells: Callable[[T], int], cluster: "Cluster | None" = None
) -> list[list[T]]:
    """Gather small items, in order, into a task's worth each. With a `cluster`, `spread` those."""
    batches: list[list[T]] = []
    room = 0
    for item in items:
        size = cells(item)
        if size > room or not batches or len(batches[-1]) == _MOST_IN_A_TASK:
            batches.append([])
            room = _TASK_CELLS
        batches[-1].append(item)
        room -= size
    return [[*chain(*some)] for some in spread(batches, cluster)] if cluster else batches


def likely_cells(schema: Schema) -> int:
    """Return about how many cells a row has."""
    return len(schema.columns) + min(schema.sparse or 0, _LIKELY_ENTRIES)


def chunk_batches(dataset: Dataset, cluster: "Cluster | None" = None) -> list[list[ChunkRef]]:
    width = likely_cells(dataset.table_schema)
    return batched(dataset.chunks, lambda ref: ref.rows * width, cluster)


@dataclass(frozen=True)
class Shared:
    """An argument of many tasks, which each process pickles or unpickles only once.

    The client, the scheduler and the worker would each go through all columns for every task.
    """

    @cached_property
    def _pickled(self) -> bytes:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return bytes(cloudpickle.dumps((type(self), values)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)


@lru_cache(2)
def _unpickled(pickled: bytes) -> Any:
    kind, values = pickle.loads(pickled)
    shared = kind(**values)
    vars(shared)["_pickled"] = pickled
    return shared
