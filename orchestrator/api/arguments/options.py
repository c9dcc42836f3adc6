"""The keyword arguments that several functions share. Each is declared and described once, here."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from numpy.typing import ArrayLike

from orchestrator.cluster.local import persistent
from orchestrator.cluster.placement import Help, Placement, PlacementOptions
from orchestrator.records.workflow import FileFormat
from orchestrator.runs.user_code.functions import UserCode, UserFunction

Table = Any
"""A path, folder, glob or URL, or a list of them; a pandas, Polars, Dask or Arrow table; a NumPy,
SciPy or Dask array; or a pair of such a table or array and its labels."""
Label = str | Sequence[str] | ArrayLike | None
Column = str | ArrayLike


class ReadingOptions(TypedDict, total=False):
    """How to read a table. These are keys of a workflow's `data`."""

    format: Annotated[FileFormat, Help("The format of files whose names do not tell it.")]
    columns: Annotated[Sequence[str], Help("The column names of a text file with no header.")]
    missing: Annotated[Sequence[str | float], Help("Values that mean missing, such as -999.")]
    separator: Annotated[str, Help("What separates the cells of a text file.")]
    decimal: Annotated[Literal[".", ","], Help("The decimal mark in a text file.")]
    skip_rows: Annotated[int, Help("How many lines stand above the table.")]
    encoding: Annotated[str, Help("The encoding of a text file. The default is UTF-8.")]
    filter: Annotated[Sequence[Any], Help("(column, operator, value) conditions that rows meet.")]


class DataOptions(ReadingOptions, total=False):
    """How to read a table, and the role of each column."""

    features: Annotated[Sequence[str], Help("The features. By default, all columns with no role.")]
    drop: Annotated[Sequence[str], Help("Columns to leave out.")]
    categorical: Annotated[Sequence[str], Help("Columns to take as categories in any case.")]
    id: Annotated[str | Sequence[str], Help("Columns that name a row. Predictions carry them.")]
    keep: Annotated[Sequence[str], Help("Columns to store, but not to train on.")]
    weight: Annotated[Column, Help("A column or an array of row weights.")]
    base_margin: Annotated[Column, Help("A column or an array of margins to start from.")]
    exposure: Annotated[Column, Help("A column or an array of exposures, for a log link.")]
    group: Annotated[Column, Help("A column or an array of groups, such as ranking queries.")]
    partition_by: Annotated[str, Help("A column whose values are each chunked on their own.")]
    positive: Annotated[bool | int | float | str, Help("The class that counts as yes.")]


class CodeOptions(TypedDict, total=False):
    """A run's own objective and metric: the functions themselves, or leave to import them."""

    objective: Annotated[UserFunction | None, Help("Yours: (label, margin) to gradient, hessian.")]
    metric: Annotated[UserFunction | str | None, Help("Yours: (label, prediction) to row values.")]
    allow_code: Annotated[bool, Help("Import the functions that a file names.", default=False)]


class SourceOptions(PlacementOptions, ReadingOptions): ...


class TrainOptions(PlacementOptions, DataOptions): ...


class ReplayOptions(SourceOptions, CodeOptions): ...


class ReportOptions(PlacementOptions, CodeOptions): ...


def split_code(options: Mapping[str, Any], folder: str = ".") -> tuple[UserCode, dict[str, Any]]:
    code = {key: value for key, value in options.items() if key in CodeOptions.__annotations__}
    others = {key: value for key, value in options.items() if key not in code}
    return UserCode(**code, folders=(folder, ".")), others


def split_placement(options: Mapping[str, Any]) -> tuple[Placement, dict[str, Any]]:
    """The placement, and the other options."""
    where = {
        key: value for key, value in options.items() if key in PlacementOptions.__annotations__
    }
    others = {key: value for key, value in options.items() if key not in where}
    if where.get("client") is None and where.get("scheduler") is None:
        where["client"] = persistent.users_client()
    return Placement(**where), others
