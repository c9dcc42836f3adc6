"""What an export to a zip file or to ONNX reports."""

from dataclasses import dataclass

from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class Exported(HasNotebookView):
    """A zip file that has been written, with all that a replay needs."""

    manifest: str
    """The digest of the run's manifest. A search's run is its winner."""
    chunks: int
    parents: int
    bytes: int
    trials: int = 0
    """For a search, how many trials have a run in the zip."""
    search: str | None = None
    """The digest of the search's own manifest."""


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
