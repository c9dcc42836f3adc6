"""What `drift` returns: how far a table's features and scores are from those of training."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from orchestrator.results.view import HasNotebookView

MODERATE, MAJOR = 0.1, 0.25
"""The usual marks for a population stability index."""

State = Literal["stable", "shifted", "chance", "expected", "unknown"]
Grade = State | Literal["moderate"]
"""An assessment has no threshold to choose. It tells a moderate shift from a major one."""


@dataclass(frozen=True)
class Shift:
    """One feature or score. All shares count rows."""

    name: str
    state: State
    """Past the threshold, it is `shifted`, unless `chance` in so few rows explains that, or it is
    `expected` of any new rows. It is `unknown` if the run holds too little to tell."""
    psi: float
    missing: float = 0.0
    missing_in_training: float = 0.0
    unseen: float = 0.0
    """The share with a category that the model does not know."""
    buckets: list[str] = field(default_factory=list)
    cuts: list[float] = field(default_factory=list)
    """For a number, the value at which each bucket but the first starts."""
    shares: dict[str, list[float]] = field(default_factory=dict)
    """The share in each bucket, of `train` and of `data`."""


@dataclass(frozen=True)
class DriftReport(HasNotebookView):
    """How far a table's features and scores have moved from a run's training rows.

    Attributes
    ----------
    ok, shifted
        Whether nothing has shifted, and the names of what has.
    model, threshold
        The model's digest, and the PSI from which a shift counts.
    rows, training_rows
        The rows of the table, and those that it is compared with.
    features, scores
        Each one's `state`, `psi`, `missing` and `unseen` shares, and `buckets` with their `shares`.
        Those that have shifted come first, and then the largest PSI.
    notes
        What was left out, and why.
    page
        The location of the page, if one was written.
    """

    ok: bool
    shifted: list[str]
    model: str
    threshold: float
    rows: int
    training_rows: int
    features: list[Shift]
    scores: list[Shift]
    notes: list[str]
    page: str | None = None

    def summary(self) -> dict[str, Any]:
        """Return the fields that `orchestrator drift --json` prints."""
        return asdict(self)
