"""A search's manifest. Each of its runs has an ordinary one, which it names by its digest."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from orchestrator.records.base import Digest, Record
from orchestrator.records.lineage import Upstream
from orchestrator.records.manifest import Git, RunRef, Sealed
from orchestrator.records.parts import REFIT, Part
from orchestrator.records.search import Search
from orchestrator.records.workflow import Count, WorkflowInManifest

FILE = "search.json"


class Trial(Record):
    params: dict[str, Any]
    """The parameters that the search chose."""
    state: Literal["complete", "pruned", "diverged"]
    value: float | None = None
    """The metric of its saved model, on the validation rows. With folds, the mean of theirs."""
    rounds: Count | None = None
    """The number of rounds trained. A trial that diverged has none of the fields from here on."""
    run: Digest | None = None
    model: Digest | None = None
    folds: list[RunRef] | None = None
    """The folds that it was trained on, in place of `run` and `model`. `rounds` counts them all."""


class SearchResult(Record):
    """What a search found. It is the same on any cluster."""

    search: Search
    maximize: bool
    rounds: Count | None = None
    """The rounds of a trial that is not pruned, or None if the search chooses them."""
    dataset: Digest
    optuna: str
    trials: Annotated[list[Trial], Field(min_length=1)]
    best: Annotated[int, Field(ge=0)]
    """The number of the winning trial."""
    refit: RunRef | None = None

    @property
    def runs(self) -> dict[Part, str | None]:
        """The id of each run, in the order of the provenance's `manifests`, or None if diverged."""
        runs: dict[Part, str | None] = {}
        for number, trial in enumerate(self.trials):
            if trial.folds:
                runs |= {Part(number, at): fold.run for at, fold in enumerate(trial.folds)}
            else:
                runs[Part(number)] = trial.run
        return runs | {REFIT: self.refit.run} if self.refit else runs

    @property
    def chosen(self) -> list[Part]:
        """The winner's run, or its folds."""
        return [part for part in self.runs if part.trial == self.best]

    @property
    def lead(self) -> Part:
        """The run that the search's folder stands for: the refit, or the winner's last."""
        return REFIT if self.refit else self.chosen[-1]


class SearchProvenance(Record):
    user: str
    started: str
    finished: str
    store: str
    workflow: WorkflowInManifest
    manifests: list[Digest | None]
    """The digest of each run's manifest."""
    git: Git | None = None
    tags: dict[str, str] = {}
    upstream: list[Upstream] | None = None
    id: Digest | None = None
    """The id that its runs' manifests know it by."""


class SearchManifest(Sealed):
    """The lineage of one search."""

    file_name: ClassVar[str] = FILE
    noun: ClassVar[str] = "search"

    format: Literal[1]
    kind: Literal["search"]
    digest: Digest
    """SHA-256 of the canonical JSON of the other fields."""
    result: SearchResult
    provenance: SearchProvenance

    @property
    def id(self) -> str:
        return self.provenance.id or self.digest

    @classmethod
    def seal(cls, result: SearchResult, provenance: SearchProvenance) -> "SearchManifest":
        return cls.of_kind("search", result=result, provenance=provenance)
