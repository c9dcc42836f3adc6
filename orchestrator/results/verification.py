"""The verdict of `verify`."""

from dataclasses import dataclass

from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class Verification(HasNotebookView):
    """The verdict of `verify`: whether a run's files and rows match their hashes.

    Attributes
    ----------
    ok, problems
        Whether everything matches, and a sentence for each thing that does not.
    manifest, model, chunks
        The two digests that the manifest states, and how many chunks of rows were read.
    """

    ok: bool
    manifest: str
    model: str
    chunks: int
    problems: list[str]
