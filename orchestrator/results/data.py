"""What was found of tables and stores: profiles, datasets, scores and listings."""

from dataclasses import dataclass

from orchestrator.records.base import Metrics
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Workflow
from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    role: str
    type: str | None = None
    missing: float | None = None
    """The share of the rows."""
    levels: int | None = None
    """Distinct values. None if there are more than 100,000, or the column is not read."""


@dataclass(frozen=True)
class Profile(HasNotebookView):
    rows: int
    """After the filter."""
    source_rows: int
    files: int
    columns: list[ColumnProfile]
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class PreparedData(HasNotebookView):
    """What `prepare` returns, and `train` takes as its data."""

    dataset: Dataset
    store: str
    workflow: Workflow
    """It names the dataset by its id, with the roles and the split that it was prepared with."""

    @property
    def id(self) -> str:
        return self.dataset.id

    @property
    def rows(self) -> int:
        return self.dataset.rows

    def __repr__(self) -> str:
        return f"<dataset {self.id}: {self.rows:,} rows>"


@dataclass(frozen=True)
class Evaluation:
    model: str
    dataset: str
    rows: int
    metrics: dict[str, float | None]


@dataclass(frozen=True)
class StoredRun:
    run: str
    objective: str | None
    model: str | None = None
    """The digest. None for a run that has not finished."""
    finished: str | None = None
    rounds: int | None = None
    metrics: Metrics | None = None


@dataclass(frozen=True)
class Collection:
    """What gc removed or, in a dry run, would remove."""

    removed: list[str]
    bytes: int
    dry_run: bool
    running_jobs: int
    """What these may need was spared."""
