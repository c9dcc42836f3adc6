"""From the arguments that `train`, `cv` and `search` share to a request."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from numpy.typing import ArrayLike

from orchestrator.api.arguments.options import (
    CodeOptions,
    Table,
    TrainOptions,
    split_code,
    split_placement,
    workflow_of,
)
from orchestrator.api.arguments.recorded import Recorded, is_id, open_recorded
from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.records.locations import Location, absolute, parent
from orchestrator.records.workflow import Workflow
from orchestrator.runs.lineage.invocation import Invocation
from orchestrator.runs.train.prepare import PreparedData
from orchestrator.runs.train.request import Request
from orchestrator.store.store import DEFAULT_STORE

Label = str | Sequence[str] | ArrayLike | None
_TOP_LEVEL = ("rounds", "early_stopping", "guarantee", "pinned", "guard")


class RunOptions(TrainOptions, CodeOptions, total=False):
    """The keyword arguments of `train`."""

    params: Mapping[str, Any] | None
    rounds: int | None
    validation: float | Mapping[str, Any] | Table
    holdouts: Mapping[str, Any] | None
    early_stopping: int | None
    guarantee: Literal["auto", "portable", "pinned"] | None
    pinned: Mapping[str, int] | None
    guard: Literal["repair", "stop", "off"] | None
    maximize: bool | None
    parent: Recorded | None
    workflow: Workflow | Location | Mapping[str, Any] | None
    settings: Mapping[str, Any] | None
    store: Location | None
    out: Location | None
    tags: Mapping[str, str] | None
    progress: bool | Listener


@contextmanager
def requested(data: Table, label: Label, options: Mapping[str, Any]) -> Iterator[Request]:
    """Progress is shown for as long as the block lasts."""
    workflow, store = options.get("workflow"), options.get("store")
    folder = parent(absolute(workflow)) if isinstance(workflow, str | os.PathLike) else "."
    user_code, others = split_code(options, folder)
    placement, others = split_placement(others)
    own = RunOptions.__annotations__.keys() - TrainOptions.__annotations__.keys()
    columns = {key: value for key, value in others.items() if key not in own}
    if isinstance(data, PreparedData):
        store = store or data.store
        if workflow is None:
            workflow = data.workflow
        else:
            columns["dataset"] = data.id
        data = None
    store = store or DEFAULT_STORE
    keys = {
        "data.label": label,
        **{key: options.get(key) for key in _TOP_LEVEL},
        **{f"data.{key}": value for key, value in columns.items()},
        **{f"params.{key}": value for key, value in (options.get("params") or {}).items()},
    }
    keys = {key: value for key, value in keys.items() if value is not None}
    for key, name in (("params.objective", "objective"), ("params.eval_metric", "metric")):
        if callable(keys.get(key)):
            raise InputError(f"{key} takes a name. Pass a function of your own as {name}=.")
    keys |= options.get("settings") or {}
    resolved, frames = workflow_of(
        workflow, data, options.get("validation"), options.get("holdouts"), keys
    )
    named = user_code.laid_over(resolved.custom, options.get("maximize"))
    resolved, code = resolved.model_copy(update={"custom": named}), user_code.code(named)
    earlier = options.get("parent")
    if earlier is not None:
        earlier = open_recorded(earlier, store if is_id(earlier) else None)
    invocation = Invocation(options.get("tags") or {}, folder)
    with listening(options.get("progress", True)) as listener:
        where = store, options.get("out"), placement
        yield Request.checked(resolved, frames, *where, invocation, listener, earlier, code)
