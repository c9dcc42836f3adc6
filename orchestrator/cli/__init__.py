"""The command line: thin commands over the Python interface.

training.py, review.py and runs.py have the commands, which app.py adds to the Typer application.
entry.py runs one.
"""

from orchestrator.cli.entry import main

__all__ = ["main"]
