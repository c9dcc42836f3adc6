"""How two runs differ."""

from dataclasses import asdict, dataclass
from typing import Any

from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class Difference:
    name: str
    a: Any
    """None where a run has no such thing."""
    b: Any


@dataclass(frozen=True)
class Effect:
    """On the predictions for some of one run's stored rows."""

    rows: int
    rows_of: str
    mean_change: float
    """The mean absolute difference, of the values or of the probabilities."""
    largest_change: float
    other_class: float | None
    """The share of the rows whose predicted class differs."""


@dataclass(frozen=True)
class RowChanges:
    added: int
    removed: int
    changed: int | None
    """None without `id` columns: an edited row then counts as one removed and one added."""
    unchanged: int
    """In the columns that both have."""
    chunks_read: int


@dataclass(frozen=True)
class Parting:
    round: int
    tree: int
    node: int
    """Its number in the first model."""
    path: str
    a: str
    b: str


@dataclass(frozen=True)
class Diff(HasNotebookView):
    same_model: bool
    a: str
    """The model digest."""
    b: str
    recipe: list[Difference]
    environment: list[Difference]
    schema: list[Difference]
    rows: dict[str, RowChanges]
    """For the training table, and a separate validation table, if it differs."""
    first_difference: Parting | None
    metrics: list[Difference]
    predictions: Effect | None
    notes: list[str]
    """What could not be compared."""

    def summary(self) -> dict[str, Any]:
        """What `orchestrator diff --json` prints."""
        return asdict(self)
