"""Raising an interrupt later, where it would do harm or be lost.

An import that is cut short leaves a package broken until Python restarts, and so does numba's
loading of a kernel. There an interrupt is *held* until the step ends.

Python cannot raise from a finaliser or from a callback of its garbage collector. Dask's scheduler
has such a callback, which is the first code to run after an interrupt during a collection. There an
interrupt is *kept* until the work next waits.
"""

import gc
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import FrameType

_PATIENCE = 10.0
"""After an interrupt has been held for this many seconds, another is raised at once."""
_kept = threading.local()


@contextmanager
def holding_interrupts() -> Iterator[None]:
    """Let the block finish before an interrupt is raised."""
    handler = signal.getsignal(signal.SIGINT)
    # A handler of ours is an outer block's, or that of a command, whose process ends anyway.
    if not callable(handler) or _is_ours(getattr(handler, "__module__", None)):
        yield
        return
    arrivals: list[float] = []
    is_over = False

    def hold(number: int, frame: FrameType | None) -> None:
        arrivals.append(time.monotonic())
        if is_over or arrivals[-1] - arrivals[0] > _PATIENCE:
            arrivals.clear()
            handler(number, frame)

    try:
        with suppress(ValueError):  # only the main thread may, and no other is interrupted
            signal.signal(signal.SIGINT, hold)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold:  # a module may have set one of its own
            signal.signal(signal.SIGINT, handler)
        is_over = True
        if arrivals:
            handler(signal.SIGINT, sys._getframe())


def whole_import(name: str) -> AbstractContextManager[None]:
    """Hold interrupts if the module is ours, or if a call of ours has led to its import."""
    frame = sys._getframe().f_back
    while frame and _is_importing(frame):
        frame = frame.f_back
    while frame and not _is_importing(frame) and not _is_ours(name):  # an outer import has asked
        name, frame = frame.f_globals.get("__name__", ""), frame.f_back
    return holding_interrupts() if _is_ours(name) else nullcontext()


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib._bootstrap")


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == __package__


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
