"""`show` and `prepare`: looking at a table, and storing it, before any training."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from orchestrator.api.arguments import arrays
from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import (
    DataOptions,
    Label,
    Table,
    TrainOptions,
    dotted,
    split_placement,
)
from orchestrator.api.arguments.sources import workflow_of
from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location
from orchestrator.records.workflow import Workflow
from orchestrator.results.data import PreparedData, Profile
from orchestrator.store.store import DEFAULT_STORE
from orchestrator.tables.profile import profile
from orchestrator.tables.readers.frames import is_dask


@documented
def show(
    data: Table = None,
    label: Label = None,
    *,
    workflow: Workflow | Location | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool | Listener = False,
    **options: Unpack[DataOptions],
) -> Profile:
    """Show how a table will be read: each column's role, type, missing share and levels.

    It also warns of what looks wrong. The label may be left out, and nothing is stored.
    """
    keys = dotted("data", {"label": label, **options}) | dict(settings or {})
    unlabelled = workflow is None and "data.label" not in keys and not arrays.is_paired(data)
    if unlabelled:
        keys = {"data.label": ""} | keys  # a workflow must have one
    resolved, frames = workflow_of(workflow, data, None, None, keys)
    described = resolved.data.model_copy(update={"label": ()}) if unlabelled else resolved.data
    frame = frames.get("train")
    if is_dask(frame):
        raise InputError(
            "show reads in this process. Give it a part of the Dask data, or its files."
        )
    if frame is None and not described.path:
        raise InputError("data.path is missing. A stored dataset's columns are in its manifest.")
    with listening(progress) as listener:
        return profile(
            described, resolved.split, frame, lambda text: listener(Notice(text)), resolved.params
        )


@documented
def prepare(
    data: Table = None,
    label: Label = None,
    *,
    validation: float | Mapping[str, Any] | None = None,
    workflow: Workflow | Location | Mapping[str, Any] | None = None,
    upstream: Sequence[Location] | None = None,
    store: Location = DEFAULT_STORE,
    progress: bool | Listener = True,
    **options: Unpack[TrainOptions],
) -> PreparedData:
    """Sort a table into the store once, to train on it many times.

    Give the result to `train`, or name it in a workflow as `data: {dataset: <id>, label: ...}`.
    The store keeps its sources, their hashes and the filter, and each run on it records them.

    Parameters
    ----------
    validation
        The validation split. A split by a column must be given here, so that the column is stored.
    """
    # Imported here, so that `show` loads neither Dask nor XGBoost.
    from orchestrator.training.prepare import prepare_data

    placement, columns = split_placement(options)
    keys = dotted("data", {"label": label, **columns})
    if upstream is not None:
        keys["upstream"] = upstream
    resolved, frames = workflow_of(workflow, data, validation, None, keys)
    if "validation" in frames:
        raise InputError("validation is a split here. Give a table of its own to train.")
    with listening(progress) as listener:
        return prepare_data(resolved, frames, store, placement, listener)
