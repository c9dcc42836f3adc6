"""Where a reader of the report finds the run, and what else its checks need."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Whereabouts:
    target: str
    """What the commands on the page call the run."""
