"""The verdicts of `replay`."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import recreating_command
from orchestrator.results.reported import Reportable

_CONTRADICTIONS = ("manifest", "recipe", "data", "result", "parent")
PROVENANCE = "the provenance, such as who trained it, when, and from which files"
"""The entry of `not_checked` that every replay has. Training again cannot show any of it."""
TRY_RECORDED_PACKAGES = "To replay under the recorded packages, use replay --recorded-packages."
TRY_INDEPENDENT = (
    "To check the trees under any XGBoost and on any hardware, use "
    "audit --independent --rounds all."
)


@dataclass(frozen=True)
class Change:
    kind: Literal["manifest", "recipe", "data", "packages", "hardware", "result", "parent"]
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


@dataclass(frozen=True)
class Replay(Reportable):
    """The verdict of a replay: whether training again gave the recorded run.

    Attributes
    ----------
    identical
        Whether the trees, the data, the recipe and the results are all as recorded.
    model, recorded_model
        The digest of what was trained until the replay stopped, and the digest in the manifest.
    first_difference
        The first round whose trees differ, or None.
    changes
        What else differs. Other packages or hardware alone do not make a replay differ.
    rounds, ranks, parents
        How many rounds were trained, on how many ranks, and how many earlier runs were replayed.
    recreate
        If the run differs and so do the packages, a command that installs the recorded ones.
    not_checked
        What the manifest says that `identical` does not speak for, in words.
    next_steps
        If the run differs and so do the packages or the hardware, the other ways to check it.
    replayed_under
        With the recorded packages, each Python and XGBoost that was used, from the earliest run on.
    saved
        Where the retrained run was saved, if it was.
    page, validation
        From `report`: where the page was written, and the figures on it.
    """

    identical: bool
    model: str | None
    recorded_model: str
    first_difference: int | None
    changes: list[Change]
    rounds: int
    ranks: int
    recreate: str | None
    parents: int
    not_checked: list[str] = field(default_factory=list, kw_only=True)
    next_steps: list[str] = field(default_factory=list, kw_only=True)
    replayed_under: list[str] = field(default_factory=list, kw_only=True)
    saved: str | None = field(default=None, kw_only=True)

    @staticmethod
    def of(
        manifest: Manifest,
        model: str | None,
        first: int | None,
        changes: list[Change],
        rounds: int,
        ranks: int,
    ) -> "Replay":
        kinds = {change.kind for change in changes}
        identical = first is None and kinds.isdisjoint(_CONTRADICTIONS)
        recreate = recreating_command(manifest) if "packages" in kinds and not identical else None
        recorded = manifest.result.model.digest
        steps = [TRY_RECORDED_PACKAGES] if recreate else []
        is_portable = manifest.result.inputs.guarantee == "portable"
        if is_portable and not identical and kinds & {"packages", "hardware"}:
            steps.append(TRY_INDEPENDENT)
        return Replay(
            identical, model, recorded, first, changes, rounds, ranks, recreate, 0, next_steps=steps
        )


@dataclass(frozen=True)
class SearchReplay(Replay):
    """The verdict on a search. `model` is the winner's, and `rounds` counts those of all trials.

    Attributes
    ----------
    trials, differing_trial
        How many trials were trained again, and the one in which `first_difference` lies.
    diverged
        The trials that left no run, and so were not checked.
    """

    trials: int
    differing_trial: int | None
    diverged: list[int]
