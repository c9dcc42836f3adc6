"""What a replay found."""

from dataclasses import asdict, dataclass
from typing import Any

from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import recreating_command
from orchestrator.results.view import HasNotebookView
from orchestrator.runs.replay.changes import Change

_CONTRADICTIONS = ("manifest", "recipe", "data", "result", "parent")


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
        parents: int = 0,
    ) -> "Replay":
        kinds = {change.kind for change in changes}
        identical = first is None and kinds.isdisjoint(_CONTRADICTIONS)
        recreate = recreating_command(manifest) if "packages" in kinds and not identical else None
        recorded = manifest.result.model.digest
        return Replay(identical, model, recorded, first, changes, rounds, ranks, recreate, parents)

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
