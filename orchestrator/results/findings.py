"""What would change a decision on a model, and the one order in which it is told."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from orchestrator.records.cautions import Caution

Kind = Literal["check", "leak", "skill", "drift", "segment", "calibration", "data", "note"]
"""Worst first. A failed check or a leak undoes the figures that the others rest on."""
_OF_CAUTION: dict[str, Kind] = {"leak": "leak", "groups": "leak", "chosen": "leak", "idle": "note"}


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


def of_cautions(cautions: Iterable[Caution]) -> list[Finding]:
    """Return what was noticed about a run's rows when it was trained."""
    return [
        Finding(
            _OF_CAUTION.get(each.kind, "data"),
            each.headline,
            each.detail,
            each.set,
            subject=f"{each.kind} {each.set or each.headline}",
            size=each.share,
            claimed=True,
        )
        for each in cautions
    ]


def merged(places: Iterable[Iterable[Finding]], noun: str) -> list[Finding]:
    """Keep the worst of each kind and subject, and say how many more of the `places` have it."""
    alike: dict[tuple[Kind, str], dict[int, Finding]] = {}
    for at, found in enumerate(places):
        for each in ranked(found):
            alike.setdefault((each.kind, each.subject), {}).setdefault(at, each)
    told = []
    for by_place in alike.values():
        worst, *others = ranked(by_place.values())
        also = f" Also in {len(others)} more {noun}{'s' if others[1:] else ''}."
        is_repeated = others and worst.set
        told.append(replace(worst, headline=worst.headline + also) if is_repeated else worst)
    return ranked(told)


def across_folds(folds: Iterable[Iterable[Finding]]) -> list[Finding]:
    named = (
        [replace(f, headline=f"Fold {at}: {f.headline}") if f.set else f for f in found]
        for at, found in enumerate(folds)
    )
    return merged(named, "fold")
