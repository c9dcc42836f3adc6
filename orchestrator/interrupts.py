"""Raising an interrupt later, where it would do harm or be lost.

An import that is cut short leaves a package broken until Python restarts, and so does numba's
loading of a kernel. There an interrupt is *held* until the step ends.

Python cannot raise from a finaliser or from a callback of its garbage collector. Dask's scheduler
has such a callback, which is the first code to run after an interrupt during a collection. There an
interrupt is *kept* until the work next waits.
"""

import ctypes
import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import FrameType

_PATIENCE = 10.0
"""After an interrupt has been held for this many seconds, another is raised at once."""
_kept = threading.local()
_sigaction = (lambda *_: 0) if sys.platform == "win32" else ctypes.CDLL(None).sigaction


@contextmanager
def holding_interrupts() -> Iterator[None]:
    """Let the block finish before an interrupt is raised."""
    handler = signal.getsignal(signal.SIGINT)
    # A handler of ours is an outer block's, or that of a command, whose process ends anyway.
    is_handled = _is_ours(getattr(handler, "__module__", None))
    if is_handled or not callable(handler) or not _is_interruptible():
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
        with suppress(ValueError):  # as in a subinterpreter
            _set_handler(hold)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold:  # a module may have set one of its own
            _set_handler(handler)
        is_over = True
        if arrivals:
            handler(signal.SIGINT, sys._getframe())


def _set_handler(handler: Callable[[int, FrameType | None], object]) -> None:
    """Replace Python's handler alone. `signal.signal` also removes a native one, like Polars's."""
    action = (ctypes.c_uint64 * 64)()  # room for any system's struct sigaction
    _sigaction(signal.SIGINT, None, action)
    try:
        signal.signal(signal.SIGINT, handler)
    finally:
        _sigaction(signal.SIGINT, action, None)


def whole_import(name: str) -> AbstractContextManager[None]:
    """Hold interrupts if the module is ours, or if a call of ours has led to its import."""
    frame = sys._getframe().f_back
    while frame and _is_importing(frame):
        frame = frame.f_back
    while frame and not _is_importing(frame) and not _is_ours(name):  # an outer import has asked
        name, frame = frame.f_globals.get("__name__", ""), frame.f_back
    return holding_interrupts() if _is_ours(name) else nullcontext()


def _is_interruptible() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib._bootstrap")


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == __package__


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Keep a dropped interrupt for `raise_kept_interrupt`, or else for the end of the block."""
    if not _is_interruptible():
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
