"""What an export to ONNX reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExportedOnnx:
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
