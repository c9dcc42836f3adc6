"""The result of `diff`: how two runs differ."""

from dataclasses import asdict, dataclass, field
from typing import Any

from orchestrator.results.assessment import Estimate
from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class Difference:
    name: str
    a: Any
    """The value in the first run, as `b` is in the second. None if that run has no such thing."""
    b: Any


@dataclass(frozen=True)
class Effect:
    """The change in the predictions, measured on some of one run's stored rows."""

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
    """How many rows are equal in the columns that both tables have."""
    chunks_read: int


@dataclass(frozen=True)
class Parting:
    """The first node at which the trees of two models differ."""

    round: int
    tree: int
    node: int
    """The node's number in the first model."""
    path: str
    a: str
    b: str


@dataclass(frozen=True)
class Contest:
    """One metric of both models on the same rows."""

    metric: str
    a: Estimate
    b: Estimate
    difference: Estimate
    """B less A. Its interval is paired, so the noise that both share does not widen it."""
    better: str | None
    """`A` or `B`, if the interval of the difference leaves out 0."""


@dataclass(frozen=True)
class Comparison:
    """Both models on one table."""

    rows: int
    metrics: list[Contest]
    """The most telling comes first."""
    trained_on: dict[str, int | None]
    """For `A` and `B`, how many rows equal one of its training rows. None if those are gone."""
    notes: list[str]


@dataclass(frozen=True)
class Diff(HasNotebookView):
    """The differences between two runs.

    Attributes
    ----------
    same_model, a, b
        Whether the models are the same, and their digests.
    recipe, environment, schema, metrics
        The entries that differ, each with a `name` and the values `a` and `b`.
    rows
        The rows added, removed and changed, for each table that differs.
    first_difference, predictions
        The first node at which the trees differ, and how far the predictions move.
    notes
        What could not be compared.
    other_rows
        The sets whose recorded metrics are not of the same rows in both runs, each with the reason.
    comparison
        With a table, both models' metrics on it, and a paired interval for each difference.
    """

    same_model: bool
    a: str
    b: str
    recipe: list[Difference]
    environment: list[Difference]
    schema: list[Difference]
    rows: dict[str, RowChanges]
    first_difference: Parting | None
    metrics: list[Difference]
    predictions: Effect | None
    notes: list[str]
    other_rows: dict[str, str] = field(default_factory=dict)
    comparison: Comparison | None = None

    def summary(self) -> dict[str, Any]:
        """Return the fields that `orchestrator diff --json` prints."""
        return asdict(self)
