"""What the report knows of a run, and the marks for what it knows only from the manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.display.markup import Html, tag
from orchestrator.records.cv_manifest import CvManifest
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.verdicts import Audit, Replay, Verification

CLAIMED = tag("span.claim", "claimed")
"""The mark for a single thing that was not checked, as nothing in a provenance can be."""


@dataclass(frozen=True)
class Evidence:
    """All that the report knows of a run."""

    manifest: Manifest
    trainer: Manifest | None
    """For a cached run, the manifest of its training, if that is at hand."""
    search: SearchManifest | None
    """The search that the run won or is the refit of, if the report is on a search."""
    tables_to_supply: list[str]
    """The sets that a check has to be given, since the store lacks their rows."""
    ancestors: list[Manifest] | None
    """The runs that this one continues. None if they are left out, or their rows are gone."""
    verified: Verification
    replayed: Replay | None
    audited: Audit | None
    """The verdict of the independent check."""
    not_checked: list[str]
    """What none of these checks speaks for."""
    scored: frozenset[str]
    """The sets whose metrics a check has computed again."""
    importance: Mapping[str, float]
    assessment: ModelValidation | None
    why_not_assessed: str | None
    """If there is no assessment, a sentence that says why."""
    cv: CvManifest | None = None
    """The cross-validation, if the report is on one. The run is then its last fold."""
    folds: Sequence[tuple[Manifest, ModelValidation | None]] = ()
    """Its folds, or else the run alone, each with any assessment."""

    @property
    def digest(self) -> str:
        return (self.search or self.cv or self.manifest).digest

    @property
    def confirmed(self) -> list[str]:
        """The sets whose recorded metrics came out again in the assessment."""
        return self.assessment.confirmed if self.assessment else []


def claimed(*content: object) -> Html:
    """Frame a block of things that only the manifest says."""
    return tag("div.claims", tag("p", CLAIMED, " Only the manifest says this."), *content)
