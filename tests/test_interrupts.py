"""An interrupt where Python cannot raise it."""

import gc
import signal
import sys
import weakref

import pytest

from orchestrator.interrupts import keeping_interrupts, raise_kept_interrupt


@pytest.fixture
def printed(monkeypatch):
    """The types of the errors that Python would print as ignored."""
    types = []
    monkeypatch.setattr(sys, "unraisablehook", lambda lost: types.append(lost.exc_type))
    return types


def test_an_interrupt_in_a_callback_of_the_collector_is_raised_once_and_prints_nothing(printed):
    started, signals = [], [signal.SIGINT]

    def timer(phase, info):
        """Like Dask's, it fails at the next full collection if it has missed the end of one."""
        if info["generation"] == 2 and phase == "start":
            assert not started
            started.append(phase)
        elif info["generation"] == 2:
            if signals:
                signal.raise_signal(signals.pop())
            started.clear()

    def collect():
        with keeping_interrupts():
            gc.callbacks.append(timer)
            gc.collect()

    try:
        with pytest.raises(KeyboardInterrupt):
            collect()
        gc.collect()
    finally:
        gc.callbacks.remove(timer)
    raise_kept_interrupt()
    assert printed == []


def test_other_errors_of_finalisers_are_still_printed(printed):
    hook = sys.unraisablehook
    with keeping_interrupts():
        weakref.finalize(set(), int, "x")
    assert printed == [ValueError]
    assert sys.unraisablehook is hook
