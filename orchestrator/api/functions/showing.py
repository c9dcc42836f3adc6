"""The function that shows how data will be read. It needs neither a cluster nor XGBoost."""

from collections.abc import Mapping
from typing import Any, Unpack

from orchestrator.api.arguments import arrays
from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import DataOptions, Label, Table, dotted
from orchestrator.api.arguments.sources import workflow_of
from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location
from orchestrator.records.workflow import Workflow
from orchestrator.results.data import Profile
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
        given = described, resolved.split, frame
        objective = resolved.params.get("objective")
        return profile(*given, lambda text: listener(Notice(text)), objective)
