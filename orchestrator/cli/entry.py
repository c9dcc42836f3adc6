"""Running a command: signals, errors and exit codes."""

import _thread
import json
import logging
import signal
import sys
import threading
import traceback
import weakref
from types import FrameType

# Each of these adds its commands, which --help lists in this order.
# isort: off
from orchestrator.cli import training, review, runs, erasure  # noqa: F401

# isort: on
from orchestrator.cli.app import app
from orchestrator.cluster.local import idle
from orchestrator.compat import allocators, startup
from orchestrator.compat.multiprocess import cool_down
from orchestrator.display.text import printable
from orchestrator.errors import OrchestratorError, first_line

_STOPPING = (signal.SIGINT, signal.SIGTERM)
_BUG = 4


class _Signalled(BaseException):
    """A signal has arrived. Typer would turn a KeyboardInterrupt into an exit code of its own."""


class _Signals:
    """Within the block, SIGINT and SIGTERM raise _Signalled."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._raised: weakref.ref[_Signalled] | None = None
        self._ended = threading.Event()

    def __enter__(self) -> None:
        for stopping in _STOPPING:
            signal.signal(stopping, self._stop)

    def __exit__(self, *error: object) -> None:
        self._ended.set()

    def _stop(self, number: int, frame: FrameType | None) -> None:
        if self._raised and self._raised():  # a second signal does not wait for the clean-up
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if self.received is None:
            self.received = number
            threading.Thread(target=self._insist, args=[number], daemon=True).start()
        if not self._ended.is_set():
            raise self._error()

    def _error(self) -> _Signalled:
        error = _Signalled()
        self._raised = weakref.ref(error)
        return error

    def _insist(self, number: int) -> None:
        """Raise again if the exception is lost, as in a finaliser or some libraries' imports."""
        while not self._ended.wait(0.2):
            if self._raised and not self._raised():
                _thread.interrupt_main(signal.Signals(number))


def _take_over_process() -> None:
    """Change process-wide settings, as only a program that owns its process may."""
    # Dask logs a lost worker at length. We report it ourselves, in one line.
    logging.disable(logging.CRITICAL)
    sys.unraisablehook = _unraisable
    startup.collect_rarely()
    allocators.share_heaps()
    if "--allow-code" not in sys.argv:  # the user's code may need it
        startup.hide_sklearn()


def main() -> None:
    _take_over_process()
    signals = _Signals()
    try:
        with signals:
            app(prog_name="orchestrator")
    except (_Signalled, Exception) as error:
        if signals.received:  # a library may have turned _Signalled into an error of its own
            _fail("Stopped. The same command takes the work up again.", 128 + signals.received)
        if isinstance(error, OrchestratorError):
            _fail(str(error), error.exit_code)
        traceback.print_exc()  # Python would exit 1, which is a verdict
        _fail(f"This is a bug in orchestrator: {first_line(error)}.", _BUG)
    finally:
        idle.stop()
        cool_down()
        startup.freeze_heap()


def _unraisable(lost: "sys.UnraisableHookArgs") -> None:
    if lost.exc_type is not _Signalled:
        sys.__unraisablehook__(lost)


def _fail(message: str, code: int) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    if "--json" in sys.argv[1:]:
        print(json.dumps({"error": message, "exit_code": code}))
    sys.exit(code)
