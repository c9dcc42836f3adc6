"""The command line: thin commands over the Python interface."""

from orchestrator.cli.entry import main

__all__ = ["main"]
