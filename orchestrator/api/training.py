"""Training, as a function."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from numpy.typing import ArrayLike

from orchestrator.api.arguments import Table, TrainOptions, split_placement, workflow_of
from orchestrator.api.run import Run
from orchestrator.display.progress import listening
from orchestrator.errors import DivergedError
from orchestrator.events import Listener
from orchestrator.records.locations import Location, absolute, parent
from orchestrator.records.workflow import Workflow
from orchestrator.runs import train as training
from orchestrator.runs.invocation import Invocation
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
    workflow: Workflow | Location | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    store: Location = DEFAULT_STORE,
    out: Location | None = None,
    tags: Mapping[str, str] | None = None,
    progress: bool | Listener = True,
    **options: Unpack[TrainOptions],
) -> Run:
    """Train a model that replays exactly. A finished run is taken from the store.

    The arguments have the names and meanings of a workflow's keys, and override those of
    `workflow`. `validation` may also be a fraction or a table, and a holdout may be a table.
    `label`, `weight`, `base_margin`, `exposure` and `group` may be arrays beside in-memory data.
    `settings` sets dotted keys, such as `{"params.eta": 0.1}`. With `out`, the run is saved there.
    `progress` is whether to show progress on stderr, or a function that is given each event.
    """
    placement, columns = split_placement(options)
    keys = {
        "data.label": label,
        "rounds": rounds,
        "early_stopping": early_stopping,
        "guarantee": guarantee,
        "pinned": pinned,
        "guard": guard,
        **{f"data.{key}": value for key, value in columns.items()},
        **{f"params.{key}": value for key, value in (params or {}).items()},
    }
    keys = {key: value for key, value in keys.items() if value is not None} | dict(settings or {})
    resolved, frames = workflow_of(workflow, data, validation, holdouts, keys)
    folder = parent(absolute(workflow)) if isinstance(workflow, str | os.PathLike) else "."
    invocation = Invocation(tags or {}, folder)
    with listening(progress) as listener:
        try:
            return Run(
                training.train(resolved, frames, store, out, placement, invocation, listener)
            )
        except DivergedError as error:
            error.last_sound = error.last_sound and Run(error.last_sound)
            raise
