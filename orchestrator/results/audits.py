"""The verdict of `audit`."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from orchestrator.results.verdicts import Replay

FlawKind = Literal[
    "leaf", "split", "early stop", "too far", "constraint", "columns", "statistics", "repair"
]


@dataclass(frozen=True)
class Flaw:
    """Something in a recorded round that its rows and recipe rule out."""

    round: int
    tree: int | None
    """The tree within the round, unless the flaw is in the round as a whole."""
    kind: FlawKind
    detail: str

    def __str__(self) -> str:
        tree = "" if self.tree is None else f", tree {self.tree}"
        return f"Round {self.round}{tree}: {self.detail}"


@dataclass(frozen=True)
class Audit(Replay):
    """The verdict of an audit. `identical` speaks only of what was checked.

    Attributes
    ----------
    audited, differing
        The rounds that were checked, and those of them that the rows do not give.
    checked, not_checked
        What the audit covered and what it left out, in words.
    independent
        Whether the rounds were proved from the rows, and not grown again by XGBoost.
    flaws
        The first flaws that an independent check found, each with its round, tree, kind and detail.
    """

    audited: list[int]
    differing: list[int]
    checked: list[str]
    not_checked: list[str]
    independent: bool = False
    flaws: list[Flaw] = field(default_factory=list)


def spans(rounds: list[int]) -> str:
    """Return ascending rounds as text, such as "0 to 7, 12, 13"."""
    runs = groupby(enumerate(rounds), lambda pair: pair[1] - pair[0])
    parts = [[str(round) for _, round in run] for _, run in runs]
    return ", ".join(f"{p[0]} to {p[-1]}" if len(p) > 3 else ", ".join(p) for p in parts)
