"""Results about tables, stores and files: profiles, datasets, scores, listings and exports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orchestrator.results.view import HasNotebookView

if TYPE_CHECKING:  # --help loads this module, and should not wait for the records
    from orchestrator.records.base import Metrics
    from orchestrator.records.lineage import Origin
    from orchestrator.records.parts import PartOf
    from orchestrator.records.schema import Dataset
    from orchestrator.records.workflow import Workflow


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    role: str
    type: str | None = None
    missing: float | None = None
    """The share of the rows that have no value."""
    levels: int | None = None
    """How many distinct values. None if there are more than 100,000, or the column is not read."""
    holds: str | None = field(default=None, compare=False)
    """Its logical type, such as "date" or "duration". `type` is how that is stored."""


@dataclass(frozen=True)
class Profile(HasNotebookView):
    """A description of how a table will be read.

    Attributes
    ----------
    rows, source_rows, files
        How many rows pass the filter, how many there were before it, and in how many files.
    columns
        Each column's `name`, `role`, `type`, what it `holds`, `missing` share and `levels`.
    warnings
        What looks wrong with the table.
    """

    rows: int
    source_rows: int
    files: int
    columns: list[ColumnProfile]
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class PreparedData(HasNotebookView):
    """A table that has been sorted into the store, which `train` takes as its data.

    Attributes
    ----------
    dataset, store
        The record of the stored rows, and the folder or URL of their store.
    workflow
        A workflow that names the dataset by its id, with the roles and split given to `prepare`.
    origin
        Its sources with their hashes, its filter, its upstream files and its warnings.
    """

    dataset: Dataset
    store: str
    workflow: Workflow
    origin: Origin | None = None

    @property
    def id(self) -> str:
        """The dataset's id, which is a hash of its content."""
        return self.dataset.id

    @property
    def rows(self) -> int:
        """The number of stored rows."""
        return self.dataset.rows

    def __repr__(self) -> str:
        return f"<dataset {self.id}: {self.rows:,} rows>"


@dataclass(frozen=True)
class Evaluation(HasNotebookView):
    """A model's metrics on labelled data.

    Attributes
    ----------
    model, dataset, rows
        The model's digest, and the id and the size of the data that it was scored on.
    metrics
        The values by name. None stands for undefined, such as the AUC of one class.
    """

    model: str
    dataset: str
    rows: int
    metrics: dict[str, float | None]


@dataclass(frozen=True)
class StoredRun(HasNotebookView):
    run: str
    objective: str | None
    model: str | None = None
    """The model's digest. None for a run that has not finished."""
    finished: str | None = None
    rounds: int | None = None
    metrics: Metrics | None = None
    label: str | None = None
    """The label column, or the columns with commas between."""
    user: str | None = None
    tags: dict[str, str] = field(default_factory=dict, hash=False)
    part_of: PartOf | None = None
    """The search or the cross-validation that last asked for it, unless it was asked for alone."""


class StoredRuns(HasNotebookView, list[StoredRun]):
    """A list of a store's runs, which a notebook shows as a table."""

    def __repr__(self) -> str:
        more = f", and {len(self) - 3:,} more" if len(self) > 3 else ""
        return f"[{', '.join(map(repr, self[:3]))}{more}]"


@dataclass(frozen=True)
class Collection(HasNotebookView):
    """The objects that `gc` removed or, in a dry run, would remove."""

    removed: list[str]
    bytes: int
    dry_run: bool
    running_jobs: int
    """How many jobs were running. What they may need was spared."""


@dataclass(frozen=True)
class Exported(HasNotebookView):
    """A zip file that has been written, with all that a replay needs."""

    manifest: str
    """The digest of the run's manifest. A search's run is its winner. For folds, cv.json's."""
    chunks: int
    parents: int
    bytes: int
    trials: int = 0
    """For a search, how many trials have a run in the zip."""
    search: str | None = None
    """The digest of the search's own manifest."""
    folds: int = 0
    """For a cross-validation, how many folds it has."""


@dataclass(frozen=True)
class ExportedOnnx(HasNotebookView):
    """An ONNX model that has been checked in onnxruntime, and written."""

    manifest: str
    """The manifest's digest."""
    model: str
    """The model's digest."""
    bytes: int
    stored_rows: int
    """How many training rows it was checked on."""
    made_rows: int
    """How many rows were made up for the check, from the splits, categories and markers."""
    largest_difference: float
    """The largest absolute difference from `predict`, in any value or probability."""
