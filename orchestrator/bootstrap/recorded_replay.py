"""The process that replays runs in an environment with their recorded packages.

It reads one task from each line of its input, and answers with events and then a verdict.
"""

import logging
import os
import signal
import sys
import threading
from typing import Any, TextIO

from orchestrator.cluster.local import idle
from orchestrator.compat import startup
from orchestrator.compat.multiprocess import cool_down, warm_up
from orchestrator.errors import InternalError, OrchestratorError, first_line


def _serve(answers: TextIO) -> None:
    from orchestrator.replaying.recorded_packages import read_task, write_answer
    from orchestrator.replaying.replay import replay_here

    lock = threading.Lock()

    def send(answer: Any) -> None:
        with lock:
            answers.write(write_answer(answer))
            answers.flush()

    for line in sys.stdin:
        try:
            send(replay_here(*read_task(line, send)))
        except OrchestratorError as error:
            send(error)
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            send(InternalError(f"The replay failed under the recorded packages, with {cause}."))


def main() -> None:
    # Whatever a library or a user's function prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    logging.disable(logging.CRITICAL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent acts on Ctrl-C, and then stops it
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        warm_up()
        _serve(answers)
    finally:
        idle.stop()
        cool_down()
        startup.freeze_heap()


if __name__ == "__main__":
    main()
