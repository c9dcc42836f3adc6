"""The verdicts of `verify`, `replay` and `audit`."""

from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any, Literal

from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import recreating_command
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.findings import Finding
from orchestrator.results.view import HasNotebookView

_CONTRADICTIONS = ("manifest", "recipe", "data", "result", "parent")
PROVENANCE = "the provenance, such as who trained it, when, and from which files"
"""The entry of `not_checked` that every replay has. Training again cannot show any of it."""
TRY_RECORDED_PACKAGES = "To replay under the recorded packages, use replay --recorded-packages."
TRY_INDEPENDENT = (
    "To check the trees under any XGBoost and on any hardware, use "
    "audit --independent --rounds all."
)
FlawKind = Literal[
    "leaf", "split", "early stop", "too far", "constraint", "columns", "statistics", "repair"
]


@dataclass(frozen=True)
class Reportable(HasNotebookView):
    """The fields that a verdict has when it comes from `report`."""

    page: str | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Where `report` wrote its page."""
    validation: ModelValidation | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    """The figures on that page, if it has any."""
    findings: list[Finding] = field(default_factory=list, kw_only=True, compare=False, repr=False)
    """The findings on that page, worst first."""

    def summary(self) -> dict[str, Any]:
        """Return the fields that the command prints with `--json`."""
        fields = asdict(self)
        of_report = {name: fields.pop(name) for name in ("page", "validation", "findings")}
        return fields | of_report if self.page else fields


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
    page, validation, findings
        From `report`: where the page was written, and the figures and the findings on it.
    """

    ok: bool
    manifest: str
    model: str
    chunks: int
    problems: list[str]
    not_checked: list[str] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)


@dataclass(frozen=True)
class Change:
    kind: Literal["manifest", "recipe", "data", "packages", "hardware", "result", "parent"]
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


@dataclass(frozen=True)
class Replay(Reportable):
    """The verdict of a replay: whether training again gave the recorded run.

    Attributes
    ----------
    identical
        Whether the trees, the data, the recipe and the results are all as recorded.
    model, recorded_model
        The digest of what was trained until the replay stopped, and the digest in the manifest.
    first_difference
        The first round whose trees differ, or None.
    changes
        What else differs. Other packages or hardware alone do not make a replay differ.
    rounds, ranks, parents
        How many rounds were trained, on how many ranks, and how many earlier runs were replayed.
    recreate
        If the run differs and so do the packages, a command that installs the recorded ones.
    not_checked
        What the manifest says that `identical` does not speak for, in words.
    next_steps
        If the run differs and so do the packages or the hardware, the other ways to check it.
    replayed_under
        With the recorded packages, each Python and XGBoost that was used, from the earliest run on.
    saved
        Where the retrained run was saved, if it was.
    page, validation, findings
        From `report`: where the page was written, and the figures and the findings on it.
    """

    identical: bool
    model: str | None
    recorded_model: str
    first_difference: int | None
    changes: list[Change]
    rounds: int
    ranks: int
    recreate: str | None
    parents: int
    not_checked: list[str] = field(default_factory=list, kw_only=True)
    next_steps: list[str] = field(default_factory=list, kw_only=True)
    replayed_under: list[str] = field(default_factory=list, kw_only=True)
    saved: str | None = field(default=None, kw_only=True)

    @staticmethod
    def of(
        manifest: Manifest,
        model: str | None,
        first: int | None,
        changes: list[Change],
        rounds: int,
        ranks: int,
    ) -> "Replay":
        kinds = {change.kind for change in changes}
        identical = first is None and kinds.isdisjoint(_CONTRADICTIONS)
        recreate = recreating_command(manifest) if "packages" in kinds and not identical else None
        recorded = manifest.result.model.digest
        steps = [TRY_RECORDED_PACKAGES] if recreate else []
        is_portable = manifest.result.inputs.guarantee == "portable"
        if is_portable and not identical and kinds & {"packages", "hardware"}:
            steps.append(TRY_INDEPENDENT)
        return Replay(
            identical, model, recorded, first, changes, rounds, ranks, recreate, 0, next_steps=steps
        )


@dataclass(frozen=True)
class SearchReplay(Replay):
    """The verdict on a search. `model` is the winner's, and `rounds` counts those of all trials.

    Attributes
    ----------
    trials, differing_trial
        How many trials were trained again, and the one in which `first_difference` lies.
    diverged
        The trials that left no run, and so were not checked.
    differing_fold
        With folds, the one of that trial.
    refit
        Whether the search ended with a refit. `model` is then that one's, and it is trained first.
    """

    trials: int
    differing_trial: int | None
    diverged: list[int]
    differing_fold: int | None = None
    refit: bool = False


@dataclass(frozen=True)
class CrossValidationReplay(Replay):
    """The verdict on a cross-validation. `model` is the last fold's, and `rounds` counts all.

    Attributes
    ----------
    folds, differing_fold
        How many folds were trained again, and the one in which `first_difference` lies.
    """

    folds: int
    differing_fold: int | None


@dataclass(frozen=True)
class Flaw:
    """Something in a recorded round that its rows and recipe rule out."""

    round: int
    tree: int | None
    """The tree within the round, unless the flaw is in the round as a whole."""
    kind: FlawKind
    detail: str

    def __str__(self) -> str:
        tree = "" if self.tree is None else f", tree {self.tree}"
        return f"Round {self.round}{tree}: {self.detail}"


@dataclass(frozen=True)
class Audit(Replay):
    """The verdict of an audit. `identical` speaks only of what was checked.

    Attributes
    ----------
    audited, differing
        The rounds that were checked, and those of them that the rows do not give.
    checked, not_checked
        What the audit covered and what it left out, in words.
    independent
        Whether the rounds were proved from the rows, and not grown again by XGBoost.
    flaws
        The first flaws that an independent check found, each with its round, tree, kind and detail.
    """

    audited: list[int]
    differing: list[int]
    checked: list[str]
    not_checked: list[str]
    independent: bool = False
    flaws: list[Flaw] = field(default_factory=list)


def spans(rounds: list[int]) -> str:
    """Return ascending rounds as text, such as "0 to 7, 12, 13"."""
    runs = groupby(enumerate(rounds), lambda pair: pair[1] - pair[0])
    parts = [[str(round) for _, round in run] for _, run in runs]
    return ", ".join(f"{p[0]} to {p[-1]}" if len(p) > 3 else ", ".join(p) for p in parts)
