"""The manifest: what was computed (the result), and by which invocation (the provenance)."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from orchestrator.errors import InputError, first_line
from orchestrator.records.base import Digest, Metrics, Record, digest_of, unique_keys
from orchestrator.records.calibration import Calibration
from orchestrator.records.column_types import Types
from orchestrator.records.environment import Environment
from orchestrator.records.lineage import Origin, Overlap, Refit, SourceFile, Upstream
from orchestrator.records.parts import NO_ONE_MODEL, PartOf
from orchestrator.records.recipe import Guarantee, Recipe
from orchestrator.records.reference import Reference
from orchestrator.records.schema import ClassValue, Dataset
from orchestrator.records.workflow import Count, WorkflowInManifest

FORMAT = 1
ARITHMETIC = 1
"""The version of our keys, bins, gradients and sums that a new run gets."""
ROBUST_SCALE = 2
"""The version in which wild labels do not set the smoothing of the quantile and absolute losses."""
RECORDED_START = 3
"""The version in which a GPU starts from the recorded margin, and not from its own logarithm."""
GPU_START = 4
"""The version of a CPU's replay of an earlier GPU run, which starts as that GPU did."""
RELEASED_ARITHMETIC = {ARITHMETIC, ROBUST_SCALE, RECORDED_START, GPU_START}
"""The versions that replay. A change adds one, and the code chooses by `Inputs.arithmetic`."""

Device = Literal["cpu", "cuda"]


def arithmetic_of(recipe: Recipe, guarantee: Guarantee) -> int:
    """Return a new run's arithmetic. One that a later version would not change keeps its run id."""
    has_own_gradients = guarantee == "pinned" or (recipe.custom and recipe.custom.objective)
    is_smoothed = recipe.objective.loss in ("absolute", "quantile") and not has_own_gradients
    return ROBUST_SCALE if is_smoothed else ARITHMETIC


class Layout(Record):
    ranks: Count
    threads: Count


class Parent(Record):
    """The run that this one continues."""

    run: Digest
    model: Digest
    rounds: Count
    """The rounds of its model. They come first in this run's file, and are not in its history."""
    external: Literal[True] | None = None
    """Set if it is a model from elsewhere, not a run. Both digests are then its file's SHA-256."""


class Inputs(Record):
    """Everything that decides the model. Its hash is the run id."""

    dataset: Dataset
    validation: Dataset | None = None
    recipe: Recipe
    guarantee: Guarantee
    pinned: Layout | None = None
    arithmetic: int
    xgboost: str
    device: Device
    parent: Parent | None = None
    watched: dict[str, Dataset] | None = None
    """The holdouts that are scored in each round. They decide the history, but no tree."""

    @property
    def inherited_rounds(self) -> int:
        return self.parent.rounds if self.parent else 0

    @property
    def datasets(self) -> list[Dataset]:
        """The tables that the rounds read."""
        given = (self.dataset, self.validation, *(self.watched or {}).values())
        return [dataset for dataset in given if dataset]

    def _identity(self) -> dict[str, Any]:
        datasets = {"dataset": self.dataset, "validation": self.validation}
        ids = {name: dataset.id for name, dataset in datasets.items() if dataset}
        others = self.model_dump(mode="json", exclude_none=True, exclude={*datasets, "watched"})
        watched = {name: dataset.id for name, dataset in (self.watched or {}).items()}
        return others | ids | ({"watched": watched} if watched else {})

    @property
    def run_id(self) -> str:
        return digest_of(self._identity())

    @property
    def checkpoint_id(self) -> str:
        """The run id without what no round depends on. Runs that agree in it share rounds."""
        identity = self._identity()
        for name in ("rounds", "calibration", "calibration_splits", "threshold"):
            identity["recipe"].pop(name, None)
        return digest_of(identity)


class Round(Record):
    digest: Digest
    """The model digest after this round."""
    metrics: Metrics
    largest_leaf: float | None = None
    """The largest absolute value of a leaf. It is absent if a leaf is not finite."""


class Repair(Record):
    round: int
    eta: float
    """The learning rate that the round was retaken with."""
    retakes: int
    reason: str


class Model(Record):
    digest: Digest
    sha256: Digest
    """The hash of the file model.ubj."""
    rounds: Count
    classes: list[ClassValue] | None = None
    base_score: list[float]
    start_margin: list[float]
    """The margin that the booster derives from `base_score`."""
    calibration: Calibration | None = None
    """What turns the trees' probabilities into the run's. It is in neither digest above."""


class Result(Record):
    """What a run computed. It is the same for every invocation of that run."""

    run: Digest
    inputs: Inputs
    holdouts: dict[str, Dataset] = {}
    bins: Digest
    model: Model
    rows: dict[str, int]
    """The number of rows in each set."""
    metrics: Metrics
    """The metrics of the saved model, with any calibration and threshold."""
    history: Annotated[list[Round], Field(min_length=1)]
    """Every round that was trained, also those past the best one."""
    repairs: list[Repair]
    flagged_rounds: list[int]
    """Rounds whose largest leaf is far outside the run's usual size."""

    @property
    def datasets(self) -> list[Dataset]:
        given = (self.inputs.dataset, self.inputs.validation, *self.holdouts.values())
        return [dataset for dataset in given if dataset]


def refit_rounds(results: Sequence[Result]) -> int:
    """Return the rounds of a refit: those of a run's model, or their mean over its folds."""
    return round(sum(result.model.rounds for result in results) / len(results))


class RunRef(Record):
    """How a search or a cross-validation names one of its runs."""

    run: Digest
    model: Digest

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(run=result.run, model=result.model.digest)


class Machine(Record):
    host: str
    platform: str
    cpu: str
    cores: int
    memory: int
    gpu: str | None = None
    gpu_driver: str | None = None
    cuda: str | None = None
    """The CUDA version that XGBoost was built with. Like `nccl`, it is set only with a GPU."""
    nccl: str | None = None
    packages: dict[str, str]
    xgboost_build: Digest
    """A hash of XGBoost's build information."""


class Rank(Record):
    worker: str
    machine: int
    """An index into the provenance's machines."""
    threads: int
    rows: int
    on_disk: bool | None = None
    """True if its matrix did not fit in memory."""


class Restart(Record):
    from_round: int
    reason: str


class Git(Record):
    commit: str
    dirty: bool
    """Whether a tracked file has changes, or the workflow's file is not tracked."""


class Provenance(Record):
    """Who invoked a run, when and where. It has no part in the run id."""

    user: str
    started: str
    finished: str
    store: str
    workflow: WorkflowInManifest
    sources: list[SourceFile]
    machines: Annotated[list[Machine], Field(min_length=1)]
    """The driver's machine comes first."""
    ranks: list[Rank]
    restarts: list[Restart] = []
    resumed_from: int | None = None
    computed_by: Digest | None = None
    """For a cached result, the digest of the manifest that the computing invocation wrote."""
    git: Git | None = None
    tags: dict[str, str] = {}
    upstream: list[Upstream] | None = None
    prepared: dict[str, Origin] | None = None
    """For each set that was taken from the store, how it came there."""
    warnings: list[str] | None = None
    """What looks wrong with the training table's columns."""
    overlap: dict[str, Overlap] | None = None
    """For each validation or holdout set, how many of its rows were also trained on."""
    reference: Reference | None = None
    """How the features and the scores were distributed. A trial or a fold has none."""
    environment: Environment | None = None
    types: Types | None = None
    """The logical types of the training table's columns. Every later table is held to them."""
    refit: Refit | None = None
    with_ids: dict[str, Dataset] | None = None
    """For each validation or holdout table that had ids, its rows with those."""
    part_of: PartOf | None = None


class Sealed(Record):
    """A JSON file with a `format`, and a `digest` of its other fields."""

    @classmethod
    def from_json(cls, content: bytes, where: str) -> Self:
        try:
            value = json.loads(
                content,
                object_pairs_hook=unique_keys,
                parse_constant=_no_constant,
                parse_int=_whole,
            )
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where} is not a manifest: {error}.") from None
        version = value.get("format") if isinstance(value, dict) else None
        if not isinstance(version, int):
            raise InputError(f"{where} is not a manifest: it has no format version.")
        if version > FORMAT:
            raise InputError(
                f"{where} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade orchestrator."
            )
        if value.get("kind") == "search" and "kind" not in cls.model_fields:
            raise InputError(f"{where} is a search. Its winner is the manifest.json beside it.")
        if value.get("kind") == "cv" and "kind" not in cls.model_fields:
            raise InputError(f"{where} {NO_ONE_MODEL}")
        record = cls.parse(value, where)
        try:
            record.plain()
        except ValueError as error:  # it is nested too deeply, or has a key that is no Unicode
            raise InputError(f"{where} is not a manifest: {first_line(error)}.") from None
        return record

    def __repr__(self) -> str:
        digest = vars(self)["digest"][:12]
        return f"<{type(self).__name__} {digest}: read its .result and .provenance>"

    def to_json(self) -> bytes:
        return json.dumps(self.plain(), indent=1, allow_nan=False).encode() + b"\n"

    @classmethod
    def of_kind(cls, kind: str, **parts: Record) -> Self:
        """Seal a file that names its `kind`, as all but a run's manifest do."""
        body = {"format": FORMAT, "kind": kind, **{name: parts[name].plain() for name in parts}}
        return cls.model_validate(body | {"digest": digest_of(body)})

    @property
    def is_sealed(self) -> bool:
        """Whether the content is still what the digest was computed from."""
        body = self.plain()
        return bool(body.pop("digest") == digest_of(body))


class Manifest(Sealed):
    """A manifest records how one model was made, with all that a replay must know.

    Attributes
    ----------
    format : int
        The version of the file format.
    digest : str
        The SHA-256 of the canonical JSON of the other three fields.
    result : Result
        The inputs, the model's digests, the metrics and the history of each round.
    provenance : Provenance
        Who trained the run, when, from which files and on which machines.
    """

    format: Literal[1]
    digest: Digest
    result: Result
    provenance: Provenance

    @property
    def datasets(self) -> list[Dataset]:
        """All stored tables of the run."""
        return [*self.result.datasets, *(self.provenance.with_ids or {}).values()]

    @classmethod
    def seal(cls, result: Result, provenance: Provenance) -> "Manifest":
        body = {"format": FORMAT, "result": result.plain(), "provenance": provenance.plain()}
        return cls(format=1, digest=digest_of(body), result=result, provenance=provenance)


def json_schema(record: type[Sealed] = Manifest) -> dict[str, Any]:
    """Return the JSON Schema of a run's or a search's manifest."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | record.model_json_schema(mode="serialization")


def _whole(digits: str) -> int:
    if len(digits) > 300:  # no float could hold it
        raise ValueError("a number is too large")
    return int(digits)


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")
