"""The verdict of `audit`."""

from dataclasses import dataclass

from orchestrator.results.verdicts import Replay


@dataclass(frozen=True)
class Audit(Replay):
    """The verdict of an audit. `identical` speaks only of what was checked.

    Attributes
    ----------
    audited, differing
        The rounds that were rebuilt, and those of them whose trees are not the recorded ones.
    checked, not_checked
        What the audit covered and what it left out, in words.
    """

    audited: list[int]
    differing: list[int]
    checked: list[str]
    not_checked: list[str]
