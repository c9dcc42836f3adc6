"""The cache in which a worker keeps one loaded shard between the trials of a search."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 120
"""A shard is dropped after this long without a trial, in case its driver has died."""


@dataclass(frozen=True)
class _Entry:
    key: Hashable
    shard: Any
    stack: ExitStack
    expiry: threading.Timer


_cache: dict[str, _Entry] = {}
"""The entry of each worker address. A shard in use is taken out, so no two tasks hold it."""


def _take(address: str) -> _Entry | None:
    if entry := _cache.pop(address, None):
        entry.expiry.cancel()
    return entry


def release(address: str | None = None) -> None:
    for each in [address] if address else list(_cache):
        if entry := _take(each):
            entry.stack.close()


@contextmanager
def cached_shard(
    address: str, key: Hashable | None, load: Callable[[], AbstractContextManager[T]]
) -> Iterator[T]:
    """Yield the shard cached under `key`, or else load one. With no key it is not cached."""
    entry = _take(address)
    if entry and entry.key != key:
        entry.stack.close()
        entry = None
    with entry.stack if entry else ExitStack() as stack:
        shard = entry.shard if entry else stack.enter_context(load())
        yield shard
        if key is not None:
            release(address)
            expiry = threading.Timer(_IDLE_SECONDS, release, [address])
            expiry.daemon = True
            _cache[address] = _Entry(key, shard, stack.pop_all(), expiry)
            expiry.start()
