"""Where a reader of the report finds the run, and what else its checks need.

A local path is relative to the page's folder if it is near, and no URL holds a secret.
"""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.records.custom import CodeRole


@dataclass(frozen=True)
class Place:
    """How a command names a run or a search."""

    target: str
    store: str | None = None
    """The store, unless the manifest leads to it."""


@dataclass(frozen=True)
class GivenTable:
    """A table that a check reads in place of stored rows."""

    paths: list[str] | None
    """None if the reader has to supply it."""
    reading: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OwnCode:
    """How a check gets a user's objective and metric. Functions are named `module:function`."""

    imported: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    """Where their modules are, if neither installed nor beside the page."""
    not_found: list[str] = field(default_factory=list)
    """The modules that the reader has to supply."""
    defined: dict[CodeRole, str] = field(default_factory=dict)
    """The functions that no import gives, such as those of a notebook's cell."""


@dataclass(frozen=True)
class Whereabouts:
    folder: str | None
    """The folder that the page was written to. None for a URL: all paths are then absolute."""
    subject: Place
    """The run or the search that the page is on."""
    run: Place
    """The run, or the search's winner."""
    rows_are_stored: bool
    tables: dict[str, GivenTable]
    """By set or holdout."""
    parents: bool
    """Whether a replay can start with the runs that this one continues."""
    replay_code: OwnCode
    run_code: OwnCode
    """The code of this run alone."""
    notes: list[str]
    """What else the reader has to know."""
