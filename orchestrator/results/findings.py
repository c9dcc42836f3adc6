"""What would change a decision on a model, and the one order in which it is told."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

Kind = Literal["check", "leak", "skill", "drift", "segment", "calibration", "data", "note"]
"""Worst first. A failed check or a leak undoes the figures that the others rest on."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    """All are warnings but a `note`, which does no harm or is too slight to decide on."""
    headline: str
    """One short sentence, which names the set."""
    detail: str = ""
    set: str | None = None
    subject: str = ""
    """What it is about. Findings of one kind and subject in several sets can be told as one."""
    size: float = 0.0
    """Among those of its kind, the larger is the worse."""
    claimed: bool = False
    """Whether only the manifest says it."""


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (get_args(Kind).index(each.kind), -each.size))


def warnings_among(findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in findings if each.kind != "note"]


def merged(findings: Iterable[Finding], places: str) -> list[Finding]:
    """Keep the worst of each kind and subject, and say in how many more `places` it was found."""
    alike: dict[tuple[Kind, str], list[Finding]] = {}
    for each in ranked(findings):
        alike.setdefault((each.kind, each.subject), []).append(each)
    return [
        replace(worst, headline=f"{worst.headline} Also in {len(others)} more {places}.")
        if others and worst.set
        else worst
        for worst, *others in alike.values()
    ]
