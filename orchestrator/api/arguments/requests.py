"""The arguments that `train`, `cv` and `search` share, and the request that is made of them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from orchestrator.api.arguments.docstrings import COMMON
from orchestrator.api.arguments.options import (
    CodeOptions,
    Label,
    Table,
    TrainOptions,
    dotted,
    split_code,
    split_placement,
)
from orchestrator.api.arguments.recorded import open_parent
from orchestrator.api.arguments.sources import workflow_of
from orchestrator.api.arguments.xgboost_keywords import from_xgboost
from orchestrator.cluster.local import persistent
from orchestrator.cluster.placement import Help
from orchestrator.display.progress import listening, logging_rounds
from orchestrator.errors import InputError, if_interrupted
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location, absolute, parent
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import is_pinned
from orchestrator.records.workflow import Workflow
from orchestrator.results.data import PreparedData
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.invocation import Invocation
from orchestrator.runs.outputs.ownership import check_out
from orchestrator.runs.parents import adopt
from orchestrator.store.store import DEFAULT_STORE, Store
from orchestrator.training.request import Request
from orchestrator.training.reviews import with_parents_review
from orchestrator.training.upstream import hash_upstream

_TOP_LEVEL = (
    *("rounds", "early_stopping", "min_delta", "eta_schedule", "column_sampling"),
    *("feature_weights", "watch", "log_every", "guarantee", "pinned", "guard", "upstream"),
)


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


def _has_targets(parent: UnverifiedRun | bytes | str | None) -> bool:
    """Tell whether a parent is known to take two labels as targets, without loading XGBoost."""
    if isinstance(parent, UnverifiedRun):
        return bool(parent.manifest.result.inputs.dataset.table_schema.targets)
    return isinstance(parent, bytes) and b"survival:aft" not in parent


@contextmanager
def requested(data: Table, label: Label, options: Mapping[str, Any]) -> Iterator[Request]:
    """Yield the request, checked as far as it can be without the data, and show its progress."""
    options = from_xgboost(options, RunOptions.__annotations__)
    workflow, store = options.get("workflow"), options.get("store")
    file = absolute(workflow) if isinstance(workflow, str | os.PathLike) else None
    folder = parent(file) if file else "."
    user_code, others = split_code(options, folder)
    placement, others = split_placement(others)
    own = RunOptions.__annotations__.keys() - TrainOptions.__annotations__.keys()
    columns = {key: value for key, value in others.items() if key not in own}
    origin = None
    if isinstance(data, PreparedData):
        store, origin = store or data.store, data.origin
        if workflow is None:
            workflow = data.workflow
        else:
            columns["dataset"] = data.id
        data = None
    store = store or DEFAULT_STORE
    keys = dotted("data", {"label": label})
    keys |= {key: value for key in _TOP_LEVEL if (value := options.get(key)) is not None}
    keys |= dotted("data", columns) | dotted("params", options.get("params") or {})
    keys |= dotted("review", options.get("review") or {})
    for key, name in (("params.objective", "objective"), ("params.eval_metric", "metric")):
        if callable(keys.get(key)):
            raise InputError(f"{key} takes a name. Pass a function of your own as {name}=.")
    keys |= options.get("settings") or {}
    earlier = None if options.get("parent") is None else open_parent(options["parent"], store)
    scored = options.get("validation"), options.get("holdouts")
    resolved, frames = workflow_of(
        workflow,
        data,
        *scored,
        keys,
        targets=_has_targets(earlier),
        allow_code=user_code.allow_code,
    )
    named = user_code.laid_over(resolved.custom, options.get("maximize"))
    resolved, code = resolved.model_copy(update={"custom": named}), user_code.code(named)
    invocation = Invocation(
        options.get("tags") or {}, folder, file, hash_upstream(resolved.upstream)
    )
    with (
        listening(options.get("progress", True)) as display,
        logging_rounds(display, resolved.log_every) as listener,
        if_interrupted("resumes from what the store has kept"),
    ):
        params = normalise(resolved.params, lambda text: listener(Notice(text)))
        if not (resolved.data.path or resolved.data.dataset or "train" in frames):
            raise InputError("data.path is missing.")
        check_out(out := options.get("out"))
        placement = persistent.with_its_device(placement.filled_from(params))
        if (layout := resolved.pinned) and is_pinned(resolved, params):
            placement = placement.pinned_to(layout.ranks, layout.threads, listener)
        home = Store.prepare(store)
        if earlier := earlier or resolved.parent:
            resolved = resolved.model_copy(update={"parent": adopt(home, earlier)})
            resolved = with_parents_review(resolved, earlier, home)
        yield Request(
            resolved, params, frames, home, out, placement, invocation, listener, code, origin
        )
