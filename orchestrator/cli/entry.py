"""Running a command: signals, errors and exit codes."""

import json
import logging
import signal
import sys
from types import FrameType

from orchestrator.cli.commands import app
from orchestrator.cluster.spawning import cool_down
from orchestrator.display.text import printable
from orchestrator.errors import OrchestratorError


class _Signalled(BaseException):
    """Not a KeyboardInterrupt, which Typer would turn into an exit code of its own."""


def _stop(number: int, frame: FrameType | None) -> None:
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, signal.SIG_DFL)  # a second signal does not wait for the clean-up
    raise _Signalled(number)


def main() -> None:
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, _stop)
    # Dask logs a lost worker at length. We report it ourselves, in one line.
    logging.disable(logging.CRITICAL)
    try:
        app(prog_name="orchestrator")
    except OrchestratorError as error:
        _fail(str(error), error.exit_code)
    except _Signalled as signalled:
        _fail("Stopped. The same command takes the work up again.", 128 + signalled.args[0])
    finally:
        cool_down()


def _fail(message: str, code: int) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    if "--json" in sys.argv[1:]:
        print(json.dumps({"error": message, "exit_code": code}))
    sys.exit(code)
