"""A worker keeps one loaded share between the trials of a search."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 120
"""After this long without a trial, the driver is taken for dead."""


@dataclass(frozen=True)
class _Kept:
    key: Hashable
    shard: Any
    stack: ExitStack
    expiry: threading.Timer


_kept: dict[str, _Kept] = {}
"""By worker address. A share that is in use is not in here, so no two tasks hold it."""


def _take(address: str) -> _Kept | None:
    if kept := _kept.pop(address, None):
        kept.expiry.cancel()
    return kept


def release(address: str | None = None) -> None:
    for each in [address] if address else list(_kept):
        if kept := _take(each):
            kept.stack.close()


@contextmanager
def keeping(
    address: str, key: Hashable | None, load: Callable[[], AbstractContextManager[T]]
) -> Iterator[T]:
    """The share kept under `key`, or else a new one. With no key it is not kept."""
    kept = _take(address)
    if kept and kept.key != key:
        kept.stack.close()
        kept = None
    with kept.stack if kept else ExitStack() as stack:
        shard = kept.shard if kept else stack.enter_context(load())
        yield shard
        if key is not None:
            release(address)
            expiry = threading.Timer(_IDLE_SECONDS, release, [address])
            expiry.daemon = True
            _kept[address] = _Kept(key, shard, stack.pop_all(), expiry)
            expiry.start()
