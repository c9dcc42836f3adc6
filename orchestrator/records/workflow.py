"""The workflow: what to train, on which data. Where it runs is not part of it."""

from collections.abc import Callable
from pprint import pformat
from typing import Annotated, Any, Literal, Self

import fsspec
from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator, model_validator
from ruamel.yaml import YAML

from orchestrator.errors import InputError, StoreError, first_line, quoted, suggesting_keywords
from orchestrator.records.base import Digest, Record
from orchestrator.records.calibration import Method, Threshold
from orchestrator.records.custom import NamedCode
from orchestrator.records.locations import Location, absolute, public, without_secrets
from orchestrator.records.search import Search
from orchestrator.records.workflow_values import (
    as_list,
    builtin,
    checked_date_format,
    checked_symbol,
    filter_alternatives,
    json_params,
    missing_markers,
    name_text,
    one_or_several,
)

MAX_FOLDS = 100


Name = Annotated[str, BeforeValidator(name_text)]
Names = Annotated[list[Name], BeforeValidator(lambda value: as_list(builtin(value)))]
Outputs = Annotated[Name | list[Name], BeforeValidator(one_or_several)]
Labels = Annotated[Name | tuple[Name, ...], BeforeValidator(one_or_several)]
Scalar = Annotated[bool | int | float | str, BeforeValidator(builtin)]
FileFormat = Literal["parquet", "csv", "arrow", "libsvm", "jsonl"]
Operator = Literal["=", "==", "!=", "<", "<=", ">", ">=", "in", "not in"]
Condition = tuple[Name, Operator, Scalar | list[Scalar] | None]
Conditions = Annotated[list[Condition], Field(min_length=1)]
Filter = Annotated[list[Conditions], BeforeValidator(filter_alternatives)]
Params = Annotated[dict[str, Any], BeforeValidator(json_params)]
Count = Annotated[int, BeforeValidator(builtin), Field(ge=1, strict=True)]
Version = Annotated[int, BeforeValidator(builtin), Field(ge=0, lt=2**63, strict=True)]
_Size = Annotated[float, Field(ge=0, le=3e38)]
Sizes = Annotated[list[_Size], BeforeValidator(builtin), Field(min_length=1)]
SizesByName = Annotated[dict[Name, _Size], BeforeValidator(builtin)]
SELECTORS = ("version", "schema_id", "query")
"""The keys that say what to read at one path. No other source inherits them."""


class Use(Record):
    """What a table is read for, as far as that decides its rows. No workflow can set it."""

    predicting: bool = False
    """Whether each line must give a row, so that predictions stay beside their input."""
    carrying: bool = False
    """Whether delimited cells are also wanted with the white space around them."""
    replaying: bool = False
    """Whether the rows are those of a recorded run, which no check may refuse."""
    released: bool = False
    """Whether to read as releases did whose manifests have no column types."""
    inherited: tuple[str, ...] = ()
    """The counts of lines that were set for another table, and so may not fit this one."""

    @property
    def replays_release(self) -> bool:
        return self.replaying and self.released


class Reading(Record):
    """The options for reading files."""

    format: FileFormat | None = None
    columns: Names | None = None
    missing: Annotated[list[Scalar], BeforeValidator(missing_markers)] | None = None
    missing_in: Literal["all", "features"] | None = None
    separator: Annotated[str, Field(min_length=1, max_length=4)] | None = None
    decimal: Literal[".", ","] | None = None
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    skip_footer: Annotated[int, Field(ge=0)] | None = None
    encoding: str | None = None
    date_format: Annotated[str, AfterValidator(checked_date_format)] | None = None
    symbols: (
        Annotated[list[Annotated[str, AfterValidator(checked_symbol)]], BeforeValidator(as_list)]
        | None
    ) = None

    @property
    def use(self) -> Use:
        return Use()

    @property
    def refuses_footers(self) -> bool:
        """Whether a note or a row of totals is refused. skip_footer=0 says that all are rows."""
        return self.skip_footer != 0 and not (self.use.predicting or self.use.replaying)

    @property
    def footer_key(self) -> str:
        """What a message calls skip_footer. That of `data` would cut the training rows."""
        return "data.skip_footer" if isinstance(self, Data) else "this table's own skip_footer"

    def for_role(self, role: str) -> Self:
        """Return the options for such a column: `missing` may be for the features alone."""
        if self.missing_in == "features" and role != "feature":
            return self.model_copy(update={"missing": None})
        return self


class Source(Reading):
    """Rows, from files, a table, a query, or a dataset that is already in the store."""

    path: Annotated[Names, Field(min_length=1)] | None = None
    dataset: Digest | None = None
    filter: Filter | None = None
    version: Version | None = None
    schema_id: Version | None = None
    query: Annotated[str, Field(pattern=r"\S")] | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.path is not None and self.dataset is not None:
            raise ValueError("give path or dataset, not both")
        return self

    def like(self, other: "Source") -> "Source":
        """Return this source with the reading options and filter of `other` where it has none."""
        options = [*Reading.model_fields, "filter"]
        inherited = {name: getattr(other, name) for name in options}
        own = {name: value for name, value in self._options.items() if value is not None}
        counts = tuple(n for n in ("skip_rows", "skip_footer") if inherited[n] and n not in own)
        use = self.use.model_copy(update={"inherited": (*self.use.inherited, *counts)})
        return Source(**inherited | own)._used(use)

    def stored_as(self, dataset: str) -> Self:
        """Return this source with its rows named by their dataset."""
        return self.model_copy(update=dict.fromkeys(("path", *SELECTORS)) | {"dataset": dataset})

    def used_for(self, **facts: bool) -> "Source":
        """Return this source with more facts of its `Use`."""
        return self._used(self.use.model_copy(update=facts))

    def in_place_of(self, recorded: "Source", released: bool) -> "Source":
        """Return this source, to be read as `recorded` was. See `Use` for `released`."""
        counts = tuple(name for name in recorded.use.inherited if getattr(self, name) is None)
        return self.like(recorded)._used(Use(replaying=True, released=released, inherited=counts))

    @property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Source.model_fields}

    def _used(self, use: Use) -> "Source":
        return Source(**self._options) if use == Use() else _UsedSource(**self._options, how=use)


class _UsedSource(Source):
    how: Use

    @property
    def use(self) -> Use:
        return self.how


class Data(Source):
    """The training table, and the role of each column."""

    label: Labels
    features: Names | None = None
    drop: Names | None = None
    categorical: Names | None = None
    id: Names | None = None
    keep: Names | None = None
    weight: Name | None = None
    base_margin: Outputs | None = None
    exposure: Name | None = None
    group: Name | None = None
    partition_by: Name | None = None
    positive: Scalar | None = None

    @property
    def labels(self) -> list[str]:
        return as_list(self.label)  # type: ignore[no-any-return]

    @property
    def names(self) -> list[str]:
        """The columns that it gives a role, drops or filters by."""
        lists = (self.features, self.drop, self.categorical, self.id, self.keep)
        single = (self.weight, self.exposure, self.group, self.partition_by)
        names = [*self.labels, *self.base_margins, *filter(None, single)]
        names += [name for each in lists for name in each or ()]
        return names + [name for conditions in self.filter or () for name, _, _ in conditions]

    def has_targets(self, objective: str | None) -> bool:
        """Tell whether there are several labels to predict, and not one label or its two bounds."""
        return len(self.labels) > (2 if objective in (None, "survival:aft") else 1)

    @property
    def base_margins(self) -> list[str]:
        """The columns of margins to start from: none, or one for each of the model's outputs."""
        return as_list(self.base_margin or [])  # type: ignore[no-any-return]


class Split(Record):
    """Which rows of the training table are set aside for validation."""

    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    by: Name | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    column: Name | None = None
    start: Scalar | None = Field(None, alias="from")
    until: Scalar | None = None
    """Rows from this value on are on neither side."""
    train_through: Scalar | None = None
    """The last value that is trained on. Rows between it and `from` are on neither side."""
    folds: Annotated[Count, Field(ge=2, le=MAX_FOLDS)] | None = None
    fold: Annotated[int, Field(ge=0, strict=True)] | None = None
    stratified: bool | None = None
    stop_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of the training rows that is set aside to decide early stopping."""
    stop_from: Scalar | None = None
    """The value of `column` from which on the training rows are set aside for that."""


class Validation(Split, Source):
    """A split of the training table, or a table of its own."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = set(self.plain())
        if "fraction" in given:
            form, allowed = "fraction", {"fraction", "by", "seed"}
        elif given & {"column", "from"}:
            form, allowed = "column and from", {"column", "from", "until", "train_through"}
            allowed.add("stop_from" if "stop_from" in given else "stop_fraction")
            if not {"column", "from"} <= given:
                raise ValueError("column and from go together")
        elif given & {"folds", "fold"}:
            form, allowed = "folds", {"folds", "fold", "by", "seed", "stratified", "stop_fraction"}
            if self.fold not in range(self.folds or 0):
                raise ValueError("folds and fold go together, and fold is counted from 0")
        else:
            form, allowed = "path", set(Source.model_fields)
        stray = sorted(given - allowed)
        if stray:
            raise ValueError(f"{stray[0]} does not go with the {form} form")
        return self

    @property
    def split(self) -> Split | None:
        given = {name: getattr(self, name) for name in Split.model_fields}
        if self.fraction or self.folds:
            return Split(**given | {"seed": self.seed or 0})
        return None if self.column is None else Split(**given)


def _whole_split(split: Split) -> Split:
    whole = Validation.model_validate(split.plain()).split
    if whole is None:
        raise ValueError("it should be a split, such as {fraction: 0.2}")
    return whole


Splits = Annotated[
    list[Annotated[Split, AfterValidator(_whole_split)]], Field(min_length=1, max_length=MAX_FOLDS)
]


class Pin(Record):
    """The layout that a pinned run is exact on."""

    ranks: Count | None = None
    threads: Count | None = None


class Review(Record):
    """What a report says of the model, and how it divides the rows. None of it changes a tree."""

    purpose: str | None = None
    owner: str | None = None
    limitations: Annotated[list[str], BeforeValidator(as_list)] | None = None
    by: Names | None = None


class Workflow(Record):
    """A workflow describes a training run, with the keys of a workflow file.

    Parameters
    ----------
    data : mapping
        The training table, and the role of each column.
    validation : mapping, optional
        The rows that are scored in each round: a split of `data`, or a table of their own.
    holdouts : mapping, optional
        Tables, by name, that the saved model is scored on.
    params : mapping, optional
        XGBoost's parameters.
    rounds : int, optional
        The number of boosting rounds. The default is 100.
    early_stopping : int, optional
        Stop after this many rounds with no gain on the validation rows.
    min_delta : float, optional
        For early stopping, by how much a round must beat the best one to count as a gain.
    eta_schedule : list of float, optional
        The learning rate of each round. The last holds for all later rounds.
    column_sampling : {"xgboost", "keyed"}, optional
        Who draws the columns of `colsample_bytree`. A keyed draw is alike under every XGBoost.
    feature_weights : list or mapping, optional
        How likely each feature is to be drawn, in order or by name. One not named has 1.
    calibration : {"isotonic", "sigmoid"}, optional
        How to calibrate the probabilities, on the validation rows.
    calibration_splits : list of mapping, optional
        Calibrate on these splits of `data` instead, each by a model of its own. `refit` sets it.
    threshold : float, optional
        The probability above which the positive class is predicted. The default is 0.5.
    watch : list of str, optional
        The holdouts to score in each round, and not only at the end.
    log_every : int, optional
        Report the metrics of every this many rounds.
    guarantee : {"auto", "portable", "pinned"}
        Whether the run replays on any number of ranks and threads, or on the recorded ones.
    pinned : mapping, optional
        The `ranks` and `threads` of a pinned run.
    guard : {"repair", "stop", "off"}
        What to do when a round blows up.
    parent : str, optional
        The run to continue, by its manifest or its id in the store, or an XGBoost model's file.
    custom : mapping, optional
        Your own `objective` and `metric`, as `module:function`, and whether to `maximize` it.
        `per_query` lists those of the two that take one query's rows at a time.
    search : mapping, optional
        The parameters that `search` tries. Other functions do not use it.
    upstream : list of str, optional
        Files that the data was made from or by. Their hashes go into the manifest's provenance.
    review : mapping, optional
        For the report: the model's `purpose`, `owner` and `limitations`, and the columns to give
        metrics `by`.
    """

    data: Data
    validation: Validation | None = None
    holdouts: dict[Name, Source] | None = None
    params: Params = Field(default={})
    rounds: Count | None = None
    early_stopping: Count | None = None
    min_delta: Annotated[_Size, BeforeValidator(builtin)] | None = None
    eta_schedule: Sizes | None = None
    column_sampling: Literal["xgboost", "keyed"] | None = None
    feature_weights: Sizes | SizesByName | None = None
    calibration: Method | None = None
    calibration_splits: Splits | None = None
    threshold: Threshold | None = None
    watch: Names | None = None
    log_every: Count | None = None
    guarantee: Literal["auto", "portable", "pinned"] = "auto"
    pinned: Pin | None = None
    guard: Literal["repair", "stop", "off"] = "repair"
    parent: str | None = None
    custom: NamedCode | None = None
    search: Annotated[Search | None, BeforeValidator(builtin)] = None
    upstream: Names | None = None
    review: Review | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("train", "validation"):
            if name in (self.holdouts or {}):
                raise ValueError(f"a holdout cannot be called {quoted(name)}")
        unknown = set(self.watch or ()) - set(self.holdouts or ())
        if unknown:
            raise ValueError(
                f"watch names {quoted(min(unknown))}, which is not one of the holdouts"
            )
        if self.pinned and self.guarantee == "portable":
            raise ValueError("a portable run has no pinned layout; remove one of the two")
        return self

    @property
    def split(self) -> Split | None:
        return self.validation.split if self.validation else None

    @property
    def review_by(self) -> list[str]:
        return (self.review.by or []) if self.review else []

    def with_paths(self, change: Callable[[str], str]) -> "Workflow":
        """Return this workflow with `change` applied to every data path."""
        plain = self.plain()
        for source in (plain["data"], plain.get("validation"), *plain.get("holdouts", {}).values()):
            if source and "path" in source:
                source["path"] = [change(path) for path in source["path"]]
        if self.upstream:
            plain["upstream"] = list(map(change, self.upstream))
        return Workflow.model_validate(plain)

    def __repr__(self) -> str:
        """Spell the call that makes this workflow, with no defaults and no password in a path."""
        safe = self.with_paths(public)
        lines = []
        for key, value in safe.model_dump(mode="json", exclude_defaults=True).items():
            spelled = pformat(value, width=92 - len(key), compact=True, sort_dicts=False)
            lines.append(f"    {key}={spelled},".replace("\n", "\n" + " " * len(f"    {key}=")))
        return "\n".join(["Workflow(", *lines, ")"])

    __str__ = __repr__

    @suggesting_keywords
    def save(self, path: Location) -> None:
        """Write this workflow as a YAML file that `train` accepts."""
        yaml = YAML(typ="safe", pure=True)
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        location = absolute(path)
        if location.lower().endswith((".json", ".toml")):
            raise InputError(f"{public(location)}: a workflow's name should end in .yaml or .yml.")
        try:
            with fsspec.open(location, "wt", encoding="utf-8", expand=False) as file:
                yaml.dump(self.plain(), file)
        except Exception as error:  # every file system has its own errors
            cause = getattr(error, "strerror", None) or first_line(error)
            raise StoreError(without_secrets(f"Cannot write {location}: {cause}.")) from None


class RecordedWorkflow(Workflow):
    """A workflow that was read from a manifest. Anyone may have written its queries."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workflow) and vars(self) == vars(other)


def _marked_if_read(given: Any, parse: Callable[[Any], Workflow]) -> Workflow:
    workflow = parse(given)
    return workflow if given is workflow else RecordedWorkflow.model_construct(**vars(workflow))


WorkflowInManifest = Annotated[Workflow, WrapValidator(_marked_if_read)]
