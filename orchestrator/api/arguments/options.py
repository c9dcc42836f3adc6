"""The keyword arguments that several functions share. Each is declared and described once, here."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from numpy.typing import ArrayLike

from orchestrator.api.arguments.clients import active_client
from orchestrator.api.arguments.docstrings import COMMON
from orchestrator.cluster.local import persistent
from orchestrator.cluster.placement import Help, Placement, PlacementOptions
from orchestrator.events import Listener
from orchestrator.predicting.options import Output
from orchestrator.records.locations import Location
from orchestrator.records.workflow import FileFormat, Review, Workflow
from orchestrator.training.user_functions import UserCode, UserFunction

Table = Any
"""A path, folder, glob or URL, or a list of them; a Delta or Iceberg table or a database, by its
path or URL; a pandas, Polars, Dask or Arrow table; a NumPy, SciPy or Dask array; or a pair of such
a table or array and its labels."""
Label = str | Sequence[str] | ArrayLike | None
Column = str | ArrayLike


class ReadingOptions(TypedDict, total=False):
    """The options for how to read a table. They are keys of a workflow's `data`."""

    format: Annotated[FileFormat, Help("The file format, if the extension does not tell it.")]
    columns: Annotated[Sequence[str], Help("The column names of a text file with no header.")]
    missing: Annotated[Sequence[str | float], Help("Values that mean missing, such as -999.")]
    missing_in: Annotated[
        Literal["all", "features"], Help("Whether `missing` applies to all columns, or features.")
    ]
    separator: Annotated[str, Help("The delimiter between the cells of a text file.")]
    decimal: Annotated[Literal[".", ","], Help("The decimal mark in a text file.")]
    skip_rows: Annotated[int, Help("How many lines to skip at the top of a text file.")]
    skip_footer: Annotated[
        int, Help("How many lines to skip at the end of a text file. 0 says that all are rows.")
    ]
    encoding: Annotated[str, Help("The encoding of a text file. The default is UTF-8.")]
    date_format: Annotated[str, Help('The format of dates in a text file, such as "%d/%m/%Y".')]
    symbols: Annotated[Sequence[str], Help('Text to ignore in numbers, such as ["%", "$"].')]
    filter: Annotated[Sequence[Any], Help("The (column, operator, value) tests a row must pass.")]
    version: Annotated[int, Help("The Delta version or Iceberg snapshot id to read.")]
    schema_id: Annotated[int, Help("The id of the Iceberg schema to read it with.")]
    query: Annotated[str, Help("The SELECT to run, if the data is a database's URL or file.")]


class DataOptions(ReadingOptions, total=False):
    """The options for how to read a table, and for the role of each column."""

    features: Annotated[Sequence[str], Help("The features. By default, all columns with no role.")]
    drop: Annotated[Sequence[str], Help("Columns to leave out.")]
    categorical: Annotated[Sequence[str], Help("Columns to read as categories, even if numeric.")]
    id: Annotated[Column, Help("Columns or an array that name a row. Predictions carry them.")]
    keep: Annotated[Sequence[str], Help("Columns to store, but not to train on.")]
    weight: Annotated[Column, Help("A column or an array of row weights.")]
    base_margin: Annotated[Label, Help("Margins to start from: a column or array for each output.")]
    exposure: Annotated[Column, Help("A column or an array of exposures, for a log link.")]
    group: Annotated[Column, Help("A column or an array of groups, such as ranking queries.")]
    partition_by: Annotated[str, Help("A column, such as a day, whose values are stored apart.")]
    positive: Annotated[bool | int | float | str, Help("The label of the positive class.")]


class CodeOptions(TypedDict, total=False):
    """The options for a custom objective and metric: the functions, or permission to import."""

    objective: Annotated[
        UserFunction | None, Help("Your own function from (label, margin) to (gradient, hessian).")
    ]
    metric: Annotated[
        UserFunction | str | None, Help("Your own function from (label, prediction) to row scores.")
    ]
    allow_code: Annotated[
        bool, Help("Whether to run the functions and SQL that a run records.", default=False)
    ]


class SourceOptions(PlacementOptions, ReadingOptions): ...


class TrainOptions(PlacementOptions, DataOptions): ...


class RecordedTables(TypedDict, total=False):
    """The tables that stand in for those that a run has stored, besides the training rows."""

    validation: Annotated[Table, Help("A table to read in place of the stored validation table.")]
    holdouts: Annotated[
        Mapping[str, Table] | None, Help("Named tables to read in place of the stored holdouts.")
    ]


class ReplayOptions(RecordedTables, SourceOptions, CodeOptions): ...


class RefitOptions(PlacementOptions, CodeOptions): ...


class ValidateOptions(RecordedTables, SourceOptions, total=False):
    allow_code: Annotated[
        bool, Help("Whether to run the recorded query, on a database that is given.", default=False)
    ]


class RowsOptions(TypedDict, total=False):
    sets: Annotated[
        Sequence[str] | None,
        Help('The sets to give, such as "train", "validation" or a holdout. The default is all.'),
    ]
    predictions: Annotated[
        bool | Output,
        Help('Whether to add predictions. Or "margin", "contributions", "leaves".', default=False),
    ]
    lazy: Annotated[bool, Help("Whether to return a Dask frame of the chunks.", default=False)]
    store: Annotated[Location | None, Help(COMMON["store"])]
    progress: Annotated[bool | Listener, Help(COMMON["progress"], default=False)]


class RunOptions(TrainOptions, CodeOptions, total=False):
    """The keyword arguments of `train`, `cv` and `search`."""

    params: Annotated[Mapping[str, Any] | None, Help("XGBoost's parameters, by name.")]
    rounds: Annotated[int | None, Help("How many boosting rounds. The default is 100.")]
    validation: Annotated[Any, Help("Rows to score each round: a fraction, a split or a table.")]
    holdouts: Annotated[Mapping[str, Any] | None, Help("Named tables to score the final model on.")]
    early_stopping: Annotated[int | None, Help("Stop after this many rounds with no improvement.")]
    min_delta: Annotated[float | None, Help("How much better a round must be to improve.")]
    eta_schedule: Annotated[
        Sequence[float] | None, Help("The learning rate of each round. The last one holds on.")
    ]
    column_sampling: Annotated[
        Literal["xgboost", "keyed"] | None,
        Help('"keyed" draws the columns of `colsample_bytree` alike under every XGBoost.'),
    ]
    feature_weights: Annotated[
        Sequence[float] | Mapping[str, float] | None,
        Help("How likely each feature is to be drawn, in order or by name."),
    ]
    calibration: Annotated[
        Literal["isotonic", "sigmoid"] | None,
        Help('How to calibrate the probabilities on the validation rows: "isotonic" or "sigmoid".'),
    ]
    threshold: Annotated[
        float | None, Help("The probability above which the positive class is predicted.")
    ]
    watch: Annotated[Sequence[str] | None, Help("The holdouts to score in each round.")]
    log_every: Annotated[int | None, Help("Report the metrics of every this many rounds.")]
    guarantee: Annotated[
        Literal["auto", "portable", "pinned"] | None,
        Help('"portable" replays on any workers, "pinned" on the same number. "auto" chooses.'),
    ]
    pinned: Annotated[Mapping[str, int] | None, Help("The `ranks` and `threads` of a pinned run.")]
    guard: Annotated[
        Literal["repair", "stop", "off"] | None,
        Help('What to do when a round blows up: "repair" (the default), "stop" or "off".'),
    ]
    maximize: Annotated[bool | None, Help("Whether a higher value of your own metric is better.")]
    parent: Annotated[
        Any, Help("A run to add rounds to, or an XGBoost booster, estimator or model file.")
    ]
    workflow: Annotated[Workflow | Location | Mapping[str, Any] | None, Help(COMMON["workflow"])]
    settings: Annotated[Mapping[str, Any] | None, Help(COMMON["settings"])]
    store: Annotated[
        Location | None,
        Help("The store's folder or URL. By default the prepared data's, or else `.orchestrator`."),
    ]
    out: Annotated[Location | None, Help("A folder or URL to save the result in.")]
    upstream: Annotated[Sequence[Location] | None, Help(COMMON["upstream"])]
    tags: Annotated[Mapping[str, str] | None, Help("Notes to record in the manifest, by name.")]
    review: Annotated[
        Mapping[str, Any] | None,
        Help(
            "For the report: `purpose`, `owner`, `limitations`, and columns to give metrics `by`."
        ),
    ]
    progress: Annotated[bool | Listener, Help(COMMON["progress"], default=True)]


def _split(options: Mapping[str, Any], kind: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that the TypedDict `kind` declares, and the others."""
    declared = {key: value for key, value in options.items() if key in kind.__annotations__}
    return declared, {key: value for key, value in options.items() if key not in declared}


def split_code(options: Mapping[str, Any], folder: str = ".") -> tuple[UserCode, dict[str, Any]]:
    code, others = _split(options, CodeOptions)
    return UserCode(**code, folders=(folder, ".")), others


def split_placement(options: Mapping[str, Any]) -> tuple[Placement, dict[str, Any]]:
    where, others = _split(options, PlacementOptions)
    if where.get("client") is None and where.get("scheduler") is None:
        started = persistent.users_client()
        where["client"] = started or active_client()
        where["is_implied"] = where["client"] is not started
    return Placement(**where), others


def dotted(section: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not None as workflow keys, such as `data.label`."""
    return {f"{section}.{key}": value for key, value in options.items() if value is not None}


def segment_columns(by: str | Sequence[str] | None) -> list[str] | None:
    """Return the checked list of the columns to give metrics by."""
    return None if by is None else Review.parse({"by": by}, "The columns to give metrics by").by
