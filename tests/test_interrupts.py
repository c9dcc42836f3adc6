"""An interrupt where it would do harm, or where Python cannot raise it."""

import faulthandler
import gc
import signal
import subprocess
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import orchestrator
from orchestrator import interrupts
from orchestrator.interrupts import holding_interrupts, keeping_interrupts, raise_kept_interrupt
from tests.generated import table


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


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A package whose import is interrupted between its two submodules."""
    (tmp_path / "halves").mkdir()
    (tmp_path / "halves/__init__.py").write_text(
        "import signal\nimport halves.first\nsignal.raise_signal(signal.SIGINT)\nimport halves.last"
    )
    (tmp_path / "halves/first.py").touch()
    (tmp_path / "halves/last.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("halves", "halves.first", "halves.last"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("load", [__import__, import_module])
def test_an_import_within_our_call_ends_before_the_interrupt_stops_the_call(load, library, train):
    handler, went_on = signal.getsignal(signal.SIGINT), []
    with pytest.raises(KeyboardInterrupt):
        train(table(50), "value", features=["x"], progress=lambda _: went_on.append(load("halves")))
    assert {"first", "last"} <= vars(sys.modules["halves"]).keys()
    assert not went_on
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_users_own_import_is_interrupted_at_once(library):
    with pytest.raises(KeyboardInterrupt):
        import_module("halves")
    assert "halves.last" not in sys.modules


def test_a_step_that_hangs_gives_way_to_a_later_interrupt(monkeypatch):
    times = [0, 1, 9, 11, 12]
    monkeypatch.setattr(interrupts, "time", SimpleNamespace(monotonic=lambda: times.pop(0)))

    @holding_interrupts()
    def hang():
        while times:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        hang()
    assert times == [12]


def test_the_programs_handler_gets_a_held_interrupt_once_and_may_be_replaced_meanwhile():
    steps = []
    earlier = signal.signal(signal.SIGINT, lambda *_: steps.append("handled"))
    try:
        with holding_interrupts():
            with holding_interrupts():
                signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            steps.append("ended")
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert steps == ["ended", "handled"]


def test_a_native_handler_outlasts_a_hold():
    """faulthandler's stands for that of Polars, by which a query can be interrupted."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryFile() as log:
        faulthandler.register(signal.SIGINT, log, all_threads=False, chain=True)
        try:
            with holding_interrupts():
                pass
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        finally:
            faulthandler.unregister(signal.SIGINT)
            signal.signal(signal.SIGINT, earlier)
        assert log.tell()


def test_another_thread_holds_nothing():
    with ThreadPoolExecutor(1) as pool:
        within = pool.submit(holding_interrupts()(signal.getsignal), signal.SIGINT).result()
    assert within is signal.getsignal(signal.SIGINT)


def test_numba_finishes_a_kernel_before_the_interrupt_is_raised():
    from numba.core import event

    from orchestrator.exact.kernels import inlined

    class Interrupting(event.Listener):
        def on_start(self, event):
            signal.raise_signal(signal.SIGINT)

        def on_end(self, event):
            pass

    double = inlined(lambda x: 2 * x)
    with event.install_listener("numba:compile", Interrupting()), pytest.raises(KeyboardInterrupt):
        double(1)
    assert len(double.dispatcher.signatures) == 1
    assert double(2) == 4


@pytest.mark.thorough
def test_a_first_session_survives_an_interrupt_in_each_import_and_in_the_clusters_start(
    train, tmp_path
):
    table(300)[["x", "tree", "value"]].to_csv(tmp_path / "rows.csv", index=False)
    script = Path(__file__).with_name("interrupted_session.py")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    calm = train(tmp_path / "rows.csv", "value", rounds=3)
    assert orchestrator.load(tmp_path / "run").manifest.result.model == calm.manifest.result.model
