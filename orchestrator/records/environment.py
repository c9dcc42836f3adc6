"""The record of all that was installed where a run was trained."""

from orchestrator.records.base import Digest, Record


class Environment(Record):
    """What was installed on the driver. It holds names and versions, and never an address."""

    packages: dict[str, str]
    """The version of every installed package, by name."""
    code: Digest | None = None
    """A hash of orchestrator's own source files, which tells apart two copies of one version."""
    commit: str | None = None
    """Their git commit, if they ran from a clone or were installed from a repository."""
    dirty: bool | None = None
    """For a clone, whether a tracked file had changes."""
