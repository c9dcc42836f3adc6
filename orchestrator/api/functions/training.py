"""Preparing data and training, as functions."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from numpy.typing import ArrayLike

from orchestrator.api.arguments.options import Table, TrainOptions, split_placement, workflow_of
from orchestrator.api.arguments.recorded import Recorded
from orchestrator.api.arguments.requests import RunOptions, requested
from orchestrator.api.run import Run
from orchestrator.display.progress import listening
from orchestrator.errors import DivergedError, InputError
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.records.workflow import Workflow
from orchestrator.runs.train import entry as training
from orchestrator.runs.train.prepare import PreparedData, prepare_data
from orchestrator.runs.user_code.functions import UserFunction
from orchestrator.store.store import DEFAULT_STORE


def train(
    data: Table = None,
    label: str | Sequence[str] | ArrayLike | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    rounds: int | None = None,
    validation: float | Mapping[str, Any] | Table = None,
    holdouts: Mapping[str, Any] | None = None,
    early_stopping: int | None = None,
    guarantee: Literal["auto", "portable", "pinned"] | None = None,
    pinned: Mapping[str, int] | None = None,
    guard: Literal["repair", "stop", "off"] | None = None,
    objective: UserFunction | None = None,
    metric: UserFunction | None = None,
    maximize: bool | None = None,
    allow_code: bool = False,
    parent: Recorded | None = None,
    workflow: Workflow | Location | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    store: Location | None = None,
    out: Location | None = None,
    tags: Mapping[str, str] | None = None,
    progress: bool | Listener = True,
    **options: Unpack[TrainOptions],
) -> Run:
    """Train a model that replays exactly. A finished run is taken from the store.

    The arguments have the names and meanings of a workflow's keys, and override those of
    `workflow`. `validation` may also be a fraction or a table, and a holdout may be a table.
    `label`, `weight`, `base_margin`, `exposure` and `group` may be arrays beside in-memory data.
    `data` may be what `prepare` returned. `parent` is an earlier run to add rounds to.
    `objective(label, margin)` gives each row's gradient and hessian, and perhaps its loss.
    `metric(label, prediction)` gives each row's value. `allow_code` lets a workflow name them.
    `store` is by default that of prepared data, or else `.orchestrator`.
    `settings` sets dotted keys, such as `{"params.eta": 0.1}`. With `out`, the run is saved there.
    `progress` is whether to show progress on stderr, or a function that is given each event.
    """
    given: RunOptions = {
        "params": params, "rounds": rounds, "validation": validation, "holdouts": holdouts,
        "early_stopping": early_stopping, "guarantee": guarantee, "pinned": pinned, "guard": guard,
        "objective": objective, "metric": metric, "maximize": maximize, "allow_code": allow_code,
        "parent": parent, "workflow": workflow, "settings": settings, "store": store, "out": out,
        "tags": tags, "progress": progress,
    }  # fmt: skip
    with requested(data, label, {**given, **options}) as request:
        try:
            return Run(training.train(request))
        except DivergedError as error:
            error.last_sound = error.last_sound and Run(error.last_sound)
            raise


def prepare(
    data: Table = None,
    label: str | Sequence[str] | ArrayLike | None = None,
    *,
    validation: float | Mapping[str, Any] | None = None,
    workflow: Workflow | Location | Mapping[str, Any] | None = None,
    store: Location = DEFAULT_STORE,
    progress: bool | Listener = True,
    **options: Unpack[TrainOptions],
) -> PreparedData:
    """Sort a table into the store once, to train on it many times.

    The arguments are those of `train`. A split by a column must be given here, so that the column
    is kept. A workflow names the result as `data: {dataset: <id>, label: ...}`.
    """
    placement, columns = split_placement(options)
    keys = {f"data.{key}": v for key, v in {"label": label, **columns}.items() if v is not None}
    resolved, frames = workflow_of(workflow, data, validation, None, keys)
    if "validation" in frames:
        raise InputError("validation is a split here. Give a table of its own to train.")
    with listening(progress) as listener:
        return prepare_data(resolved, frames.get("train"), store, placement, listener)
