"""A search's manifest. Each trial has an ordinary manifest, which this one names by its digest."""

from typing import Annotated, Any, Literal

from pydantic import Field

from orchestrator.records.base import Digest, Record, digest_of
from orchestrator.records.lineage import Upstream
from orchestrator.records.manifest import FORMAT, Git, Sealed
from orchestrator.records.search import Search
from orchestrator.records.workflow import Count, WorkflowInManifest

FILE = "search.json"


class Trial(Record):
    params: dict[str, Any]
    """The parameters that the search chose."""
    state: Literal["complete", "pruned", "diverged"]
    value: float | None = None
    """The metric of its saved model, on the validation rows."""
    rounds: Count | None = None
    """The number of rounds trained. A trial that diverged has none of the fields from here on."""
    run: Digest | None = None
    model: Digest | None = None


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


class SearchProvenance(Record):
    user: str
    started: str
    finished: str
    store: str
    workflow: WorkflowInManifest
    manifests: list[Digest | None]
    """The digest of each trial's manifest."""
    git: Git | None = None
    tags: dict[str, str] = {}
    upstream: list[Upstream] | None = None


class SearchManifest(Sealed):
    """The lineage of one search."""

    format: Literal[1]
    kind: Literal["search"]
    digest: Digest
    """SHA-256 of the canonical JSON of the other fields."""
    result: SearchResult
    provenance: SearchProvenance

    @classmethod
    def seal(cls, result: SearchResult, provenance: SearchProvenance) -> "SearchManifest":
        body = {"format": FORMAT, "kind": "search"}
        body |= {"result": result.plain(), "provenance": provenance.plain()}
        return cls.model_validate(body | {"digest": digest_of(body)})
