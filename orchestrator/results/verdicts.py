"""What a replay, an audit or a verification found."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import recreating_command
from orchestrator.results.view import HasNotebookView

_CONTRADICTIONS = ("manifest", "recipe", "data", "result", "parent")


@dataclass(frozen=True)
class Change:
    kind: Literal["manifest", "recipe", "data", "packages", "hardware", "result", "parent"]
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


@dataclass(frozen=True)
class Replay(HasNotebookView):
    """The verdict of a replay."""

    identical: bool
    model: str | None
    """The digest of what was trained, up to the round at which the replay stopped."""
    recorded_model: str
    first_difference: int | None
    """The first round whose trees differ."""
    changes: list[Change]
    """What else differs. Other packages or hardware alone do not make a replay differ."""
    rounds: int
    ranks: int
    recreate: str | None
    """If it differs and so do the packages, a command that installs the recorded ones."""
    parents: int
    """How many earlier runs of its line were replayed too."""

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
        return Replay(identical, model, recorded, first, changes, rounds, ranks, recreate, 0)

    def summary(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return asdict(self)


@dataclass(frozen=True)
class SearchReplay(Replay):
    """The verdict on a search. `model` is the winner's, and `rounds` counts those of all trials."""

    trials: int
    """How many were trained again."""
    differing_trial: int | None
    """The one that `first_difference` is of."""
    diverged: list[int]
    """Trials that left no run, and so were not checked."""


@dataclass(frozen=True)
class Audit(Replay):
    """The verdict of an audit. `identical` speaks only of what was checked."""

    audited: list[int]
    differing: list[int]
    checked: list[str]
    not_checked: list[str]


@dataclass(frozen=True)
class Verification(HasNotebookView):
    ok: bool
    manifest: str
    """The digest that the manifest states."""
    model: str
    chunks: int
    """How many were read."""
    problems: list[str]
