"""Process-wide settings that threads hold for overlapping times."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedSettings:
    """Settings that the first thread to enter makes, and the last to leave puts back."""

    def __init__(self) -> None:
        self._lock, self._holders, self._stack = threading.Lock(), 0, ExitStack()

    def forget_holders(self) -> None:
        """In a forked process, which has none of their threads, have the settings made anew."""
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self, settings: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._stack.enter_context(settings())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()
