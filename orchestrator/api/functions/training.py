"""`train`, and the request that `train`, `cv` and `search` make of their arguments."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Unpack

from orchestrator.api.arguments.clients import in_place_of_xgboosts
from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import (
    Label,
    RunOptions,
    Table,
    TrainOptions,
    dotted,
    split_code,
    split_placement,
)
from orchestrator.api.arguments.sources import workflow_of
from orchestrator.api.arguments.xgboost_keywords import from_xgboost
from orchestrator.api.recorded import open_parent
from orchestrator.api.run import Run
from orchestrator.cluster.local import persistent
from orchestrator.display.progress import listening, logging_rounds
from orchestrator.errors import DivergedError, InputError, if_interrupted
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import absolute, parent
from orchestrator.records.parameters import canonical_name, normalise
from orchestrator.records.recipe import is_pinned
from orchestrator.records.workflow import Workflow
from orchestrator.results.data import PreparedData
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.runs.invocation import Invocation
from orchestrator.runs.output_folder import check_out
from orchestrator.runs.parents import adopt
from orchestrator.runs.saving import check_out_for_run, saved_in
from orchestrator.store.store import DEFAULT_STORE, Store
from orchestrator.training.request import Request, hash_upstream, with_parents_review
from orchestrator.training.train import train_or_reuse

_TOP_LEVEL = (
    *("rounds", "early_stopping", "min_delta", "eta_schedule", "column_sampling"),
    *("feature_weights", "watch", "log_every", "guarantee", "pinned", "guard", "upstream"),
    *("calibration", "threshold"),
)
_XGBOOSTS_BOUNDS = ["label_lower_bound", "label_upper_bound"]
_NOT_OF_THE_DATA = RunOptions.__annotations__.keys() - TrainOptions.__annotations__.keys()


@in_place_of_xgboosts("train(X, y, params=params, rounds=100, validation=(X_valid, y_valid))")
@documented
def train(data: Table = None, label: Label = None, **options: Unpack[RunOptions]) -> Run:
    """Train a model that replays exactly.

    A finished run is taken from the store, and an unfinished one resumes. `data` may also be what
    `prepare` returned. Most arguments have the name and the meaning of a workflow's key.
    One that is None leaves `workflow`'s as it is, but `validation=None` trains on all rows.
    """
    with requested(data, label, options) as request:
        return as_run(request, train_or_reuse)


def as_run(request: Request, work: Callable[[Request], Bundle]) -> Run:
    check_out_for_run(request.out)
    try:
        bundle = work(request)
        return Run(bundle, saved_in(request.out, bundle))
    except DivergedError as error:
        error.last_sound = error.last_sound and Run(error.last_sound)
        raise


@contextmanager
def requested(data: Table, label: Label, options: Mapping[str, Any]) -> Iterator[Request]:
    """Yield the request, checked as far as it can be without the data, and show its progress."""
    options = from_xgboost(options, RunOptions.__annotations__)
    base, store, out = options.get("workflow"), options.get("store"), options.get("out")
    file = absolute(base) if isinstance(base, str | os.PathLike) else None
    folder = parent(file) if file else "."
    user_code, others = split_code(options, folder)
    placement, others = split_placement(others)
    data_keys = {key: value for key, value in others.items() if key not in _NOT_OF_THE_DATA}
    origin = None
    if isinstance(data, PreparedData):
        store = store or data.store
        origin = data.origin
        if base is None:
            base = data.workflow
        else:
            data_keys["dataset"] = data.id
        data = None
    store = store or DEFAULT_STORE
    settings = _settings(label, data_keys, options)
    if "validation" in options and options["validation"] is None:
        settings = {"validation": None} | settings
    earlier = None if options.get("parent") is None else open_parent(options["parent"], store)
    workflow, frames = workflow_of(
        base,
        data,
        options.get("validation"),
        options.get("holdouts"),
        settings,
        targets=_has_targets(earlier),
        allow_code=user_code.allow_code,
    )
    custom = user_code.laid_over(workflow.custom, options.get("maximize"))
    workflow = workflow.model_copy(update={"custom": custom})
    code = user_code.code(custom)
    tags = options.get("tags") or {}
    invocation = Invocation(tags, folder, file, hash_upstream(workflow.upstream))
    with (
        listening(options.get("progress", True)) as display,
        logging_rounds(display, workflow.log_every) as listener,
        if_interrupted("resumes from what the store has kept"),
    ):
        workflow = _with_one_round_count(workflow, listener)
        params = normalise(workflow.params, lambda text: listener(Notice(text)))
        if not (workflow.data.path or workflow.data.dataset or "train" in frames):
            raise InputError("data.path is missing.")
        if not (earlier or workflow.parent):
            _check_two_labels(workflow.data.labels, params)
        check_out(out)
        placement = persistent.with_its_device(placement.filled_from(params))
        pinned = workflow.pinned
        if pinned and is_pinned(workflow, params):
            placement = placement.pinned_to(pinned.ranks, pinned.threads, listener)
        home = Store.prepare(store)
        earlier = earlier or workflow.parent
        if earlier:
            workflow = workflow.model_copy(update={"parent": adopt(home, earlier)})
            workflow = with_parents_review(workflow, earlier, home)
        yield Request(
            workflow, params, frames, home, out, placement, invocation, listener, code, origin
        )


def _with_one_round_count(workflow: Workflow, listener: Listener) -> Workflow:
    """Let the `rounds` in a search's `best_params` yield to any that are set besides."""
    params = dict(workflow.params)
    best = params.pop("rounds", None)
    others = [workflow.rounds, *(v for key, v in params.items() if canonical_name(key) == "rounds")]
    asked = next(filter(None, others), best)
    if best in (None, asked):
        return workflow
    listener(Notice(f"The rounds are set to {asked}, so params.rounds={best} is not used."))
    return workflow.model_copy(update={"params": params})


def _settings(
    label: Label, data_keys: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the dotted workflow keys that the arguments set."""
    keys = dotted("data", {"label": label})
    keys |= {key: options[key] for key in _TOP_LEVEL if options.get(key) is not None}
    keys |= dotted("data", data_keys) | dotted("params", options.get("params") or {})
    keys |= dotted("review", options.get("review") or {})
    for key, name in (("params.objective", "objective"), ("params.eval_metric", "metric")):
        if callable(keys.get(key)):
            raise InputError(f"{key} takes a name. Pass a function of your own as {name}=.")
    return keys | dict(options.get("settings") or {})


def _check_two_labels(labels: list[str], params: Mapping[str, Any]) -> None:
    """Refuse two labels, unless something tells two targets from a survival's bounds."""
    if len(labels) != 2 or "objective" in params:
        return
    is_aft = any(name.startswith("aft") for name in (*params, *params.get("eval_metric", ())))
    if not (is_aft or all(map(str.endswith, labels, _XGBOOSTS_BOUNDS))):
        raise InputError(
            "data.label has two columns, which could be two targets or the bounds of a survival "
            "time. Set params.objective: reg:squarederror or binary:logistic for two targets, "
            "or survival:aft for [lower, upper]."
        )


def _has_targets(parent: UnverifiedRun | bytes | str | None) -> bool:
    """Tell whether a parent is known to take two labels as targets, without loading XGBoost."""
    if isinstance(parent, UnverifiedRun):
        return bool(parent.manifest.result.inputs.dataset.table_schema.targets)
    return isinstance(parent, bytes) and b"survival:aft" not in parent
