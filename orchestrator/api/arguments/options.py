"""From the arguments of the public functions to records."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from numpy.typing import ArrayLike

from orchestrator.api.arguments import arrays
from orchestrator.cluster.local import persistent
from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError
from orchestrator.records.locations import Location, absolute
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Source, Workflow
from orchestrator.records.workflow_file import load_workflow, overridden
from orchestrator.runs.user_code.functions import UserCode, UserFunction
from orchestrator.tables.readers.frames import frame_name

if TYPE_CHECKING:
    from distributed import Client

Table = Any
"""A path, folder, glob or URL, or a list of them; a pandas, Polars, Dask or Arrow table; a NumPy,
SciPy or Dask array; or a pair of such a table or array and its labels."""


class Where(TypedDict, total=False):
    """Where the work runs. With none of these, on one local worker with all cores."""

    client: "Client | None"
    scheduler: str | None
    workers: int | None
    threads: int | None
    device: Literal["cpu", "cuda"] | None
    worker_timeout: float
    tracker_host: str | None
    tracker_port: int | None
    tracker_timeout: float


class ReadingOptions(TypedDict, total=False):
    """How to read a table. These are keys of a workflow's `data`."""

    format: Literal["parquet", "csv", "arrow", "libsvm"]
    columns: Sequence[str]
    missing: Sequence[str | float]
    separator: str
    decimal: Literal[".", ","]
    skip_rows: int
    encoding: str
    filter: Sequence[Any]


class SourceOptions(Where, ReadingOptions, total=False):
    """How to read a table, and where."""


class DataOptions(ReadingOptions, total=False):
    """Also the column roles of a workflow's `data`."""

    features: Sequence[str]
    drop: Sequence[str]
    categorical: Sequence[str]
    id: str | Sequence[str]
    keep: Sequence[str]
    weight: str | ArrayLike
    base_margin: str | ArrayLike
    exposure: str | ArrayLike
    group: str | ArrayLike
    partition_by: str
    positive: bool | int | float | str


class TrainOptions(Where, DataOptions, total=False):
    """The keys of a workflow's `data`, and where the work runs."""


class CodeOptions(TypedDict, total=False):
    """A run's own objective and metric: the functions themselves, or leave to import them."""

    objective: UserFunction | None
    metric: UserFunction | str | None
    allow_code: bool


class ReplayOptions(SourceOptions, CodeOptions, total=False):
    """How to read a table, where to train, and with which code."""


class ReportOptions(Where, CodeOptions, total=False):
    """Where to train, and with which code."""


def split_code(options: Mapping[str, Any], folder: str = ".") -> tuple[UserCode, dict[str, Any]]:
    code = {key: value for key, value in options.items() if key in CodeOptions.__annotations__}
    others = {key: value for key, value in options.items() if key not in code}
    return UserCode(**code, folders=(folder, ".")), others


def split_placement(options: Mapping[str, Any]) -> tuple[Placement, dict[str, Any]]:
    """The placement, and the other options."""
    where = {key: value for key, value in options.items() if key in Where.__annotations__}
    others = {key: value for key, value in options.items() if key not in where}
    if where.get("client") is None and where.get("scheduler") is None:
        where["client"] = persistent.users_client()
    return Placement(**where), others


def locate(table: Table) -> tuple[list[str] | None, Any]:
    """The absolute paths that `table` names, or else the frame that it is."""
    entries = table if isinstance(table, list | tuple) else [table]
    if entries and all(isinstance(entry, str | os.PathLike) for entry in entries):
        return [absolute(entry) for entry in entries], None
    frame_name(table[0] if arrays.is_paired(table) else table)
    return None, table


def source_of(table: Table, options: Mapping[str, Any], manifest: Manifest) -> tuple[Source, Any]:
    """Other data for the model of `manifest`."""
    paths, frame = locate(table)
    source = Source.parse({**options, "path": paths}, "Reading options")
    return source, arrays.joined(frame, manifest.provenance.workflow.data)


def workflow_of(
    base: Workflow | Location | Mapping[str, Any] | None,
    data: Table,
    validation: Any,
    holdouts: Mapping[str, Any] | None,
    settings: Mapping[str, Any],
) -> tuple[Workflow, dict[str, Any]]:
    """The workflow with the arguments laid over it, and the in-memory tables by set."""
    frames, placed = {}, dict[str, Any]()

    def section(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        paths, frame = locate(value)
        if frame is not None:
            frames[name] = frame
        return {"path": paths}

    settings = dict(settings)
    beside = {
        role: settings[f"data.{role}"]
        for role in arrays.ROLES
        if arrays.is_array(settings.get(f"data.{role}"))
    }
    if arrays.is_paired(data):
        data, paired = data
        beside |= paired if isinstance(paired, Mapping) else {"label": paired}
    if beside:
        if data is None or locate(data)[0]:
            raise InputError(f"{next(iter(beside))} can be an array only if the data is in memory.")
        names, data = arrays.default_names(beside, data), (data, beside)
        settings |= {f"data.{role}": name for role, name in names.items()}
    if data is not None:
        if isinstance(data, Mapping):
            frame_name(data)
        placed |= {"data.dataset": None, "data.path": section("train", data)["path"]}
    if validation is not None:
        fraction = isinstance(validation, int | float)
        placed["validation"] = (
            {"fraction": validation} if fraction else section("validation", validation)
        )
    if holdouts is not None:
        placed["holdouts"] = {str(name): section(str(name), v) for name, v in holdouts.items()}
    if base is None and data is None and "data.dataset" not in settings:
        raise InputError("Give the data and its label, or a workflow.")
    if isinstance(base, str | os.PathLike):
        workflow = load_workflow(base, placed | settings)
    else:
        content = base.plain() if isinstance(base, Workflow) else base or {}
        workflow = Workflow.parse(overridden(content, placed | settings), "The workflow")
    named = {name: arrays.joined(frame, workflow.data) for name, frame in frames.items()}
    return workflow.with_paths(absolute), named
