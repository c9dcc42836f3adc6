"""The command line: thin commands over the Python interface.

training.py, review.py and runs.py have the commands, which app.py adds to the Typer application.
entry.py runs one.
"""

import os
import sys

from orchestrator.compat import startup
from orchestrator.compat.multiprocess import warm_up

_WITH_WORKERS = ("train", "cv", "search", "refit", "replay", "audit")
_OTHERWISE = ("--scheduler", "--workers", "--device", "--help", "-h")


def main() -> None:
    """Run the command. Its workers' imports take the longest, so they begin before our own."""
    # Jupyter passes on a backend that this Python may lack, and matplotlib would refuse to load.
    os.environ.pop("MPLBACKEND", None)
    startup.let_blas_sleep()
    command, *arguments = sys.argv[1:] or [""]
    if command in _WITH_WORKERS and not any(each.startswith(_OTHERWISE) for each in arguments):
        warm_up(for_one_rank=True)
    from orchestrator.cli import entry

    entry.main()
