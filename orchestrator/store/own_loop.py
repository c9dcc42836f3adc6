"""Running zarr's coroutines on the calling thread.

zarr has one event loop for all threads, which hands each block on to yet another thread. Those
handovers take longer than a small block does, and the threads would queue for the loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar

T = TypeVar("T")


class _AtOnce(ThreadPoolExecutor):
    """An executor without threads. A loop's default executor must be of this class."""

    def submit(self, call: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        outcome: Future[T] = Future()
        outcome.set_result(call(*arguments, **options))
        return outcome


def awaited(start: Callable[[], Awaitable[T]]) -> T:
    """Return the result of the coroutine that `start` makes, which must wait for no other loop."""
    if not _may_run_a_loop():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: awaited(start)).result()
    with closing(asyncio.SelectorEventLoop()) as loop:
        loop.set_default_executor(_AtOnce())
        return loop.run_until_complete(start())


def _may_run_a_loop() -> bool:
    """A thread runs one loop at most, and an interrupt would leave the main one's tasks pending."""
    with suppress(RuntimeError):
        return not asyncio.get_running_loop()
    return threading.current_thread() is not threading.main_thread()
