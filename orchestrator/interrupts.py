"""Keeping an interrupt that Python would only print.

Python cannot raise from a finaliser or from a callback of its garbage collector. Dask's scheduler
has such a callback, which is the first code to run after an interrupt during a collection.
"""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_kept = threading.local()


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Keep a dropped interrupt for `raise_kept_interrupt`, or else for the end of the block."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier_hook = sys.unraisablehook
    cut_short: list[object] = []

    def hook(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            _kept.is_interrupted = True
            cut_short.append(lost.object)
        elif lost.object not in cut_short:
            earlier_hook(lost)

    sys.unraisablehook = hook
    try:
        yield
        raise_kept_interrupt()
    finally:
        try:
            if cut_short:
                gc.collect()  # Dask's callback fails once more, which no later cell should show
        finally:
            sys.unraisablehook = earlier_hook
            _kept.is_interrupted = False


def raise_kept_interrupt() -> None:
    if vars(_kept).pop("is_interrupted", False):
        raise KeyboardInterrupt
