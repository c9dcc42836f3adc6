"""The record of all that was installed where a run was trained."""

from orchestrator.records.base import Record


class Environment(Record):
    packages: dict[str, str]
    """The version of every installed package, by name."""
