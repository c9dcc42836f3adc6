"""The verdict of `verify`, and the signatures that it lists."""

from dataclasses import dataclass, field

from orchestrator.results.reported import Reportable
from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class Signature(HasNotebookView):
    """One key's signature on a manifest.

    Attributes
    ----------
    key
        The key's id, which is the SHA-256 of the public key in DER form. Unless it is `verified`,
        this is what the signature says, and may be empty.
    signer, signed
        The name and the time that the signer gave.
    verified
        Whether it was checked against its key, and holds. If not, anyone may have written it.
    file
        Where it is, from the manifest's folder.
    parent
        If it is on a run that this one continues, that run's id.
    """

    key: str
    signer: str
    signed: str
    verified: bool
    file: str
    parent: str | None = None


@dataclass(frozen=True)
class Verification(Reportable):
    """The verdict of `verify`: whether a run's files and rows match their hashes.

    Attributes
    ----------
    ok, problems
        Whether everything matches, and a sentence for each thing that does not.
    manifest, model, chunks
        The two digests that the manifest states, and how many chunks of rows were read.
    not_checked
        What the manifest says that `ok` does not speak for, in words.
    signatures
        The signatures on this manifest, and in a zip on its parents, verified or not.
    page, validation
        From `report`: where the page was written, and the figures on it.
    """

    ok: bool
    manifest: str
    model: str
    chunks: int
    problems: list[str]
    not_checked: list[str] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)
