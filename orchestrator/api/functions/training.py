"""The functions that prepare data and train on it."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import Label, Table, TrainOptions, dotted, split_placement
from orchestrator.api.arguments.requests import RunOptions, requested
from orchestrator.api.arguments.sources import workflow_of
from orchestrator.api.run import Run
from orchestrator.display.progress import listening
from orchestrator.errors import DivergedError, InputError
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.workflow import Workflow
from orchestrator.results.data import PreparedData
from orchestrator.runs.saving import check_for_training, saved_in
from orchestrator.store.store import DEFAULT_STORE
from orchestrator.training.entry import train_or_reuse


@documented
def train(data: Table = None, label: Label = None, **options: Unpack[RunOptions]) -> Run:
    """Train a model that replays exactly.

    A finished run is taken from the store, and an unfinished one resumes. `data` may also be what
    `prepare` returned. Most arguments have the name and the meaning of a workflow's key.
    """
    with requested(data, label, options) as request:
        check_for_training(request.out)
        try:
            bundle = train_or_reuse(request)
            return Run(bundle, saved_in(request.out, bundle))
        except DivergedError as error:
            error.last_sound = error.last_sound and Run(error.last_sound)
            raise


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
    # Imported here, so that `train` can return a finished run without loading Dask or XGBoost.
    from orchestrator.training.prepare import prepare_data

    placement, columns = split_placement(options)
    keys = dotted("data", {"label": label, **columns})
    keys |= {} if upstream is None else {"upstream": upstream}
    resolved, frames = workflow_of(workflow, data, validation, None, keys)
    if "validation" in frames:
        raise InputError("validation is a split here. Give a table of its own to train.")
    with listening(progress) as listener:
        return prepare_data(resolved, frames, store, placement, listener)
