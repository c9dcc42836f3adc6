"""Building a recorded run's job again from its rows, for a replay or an audit."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import xgboost

from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.worker_checks import check_workers
from orchestrator.engines.job import Job
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location
from orchestrator.records.manifest import RELEASED_ARITHMETIC
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import Recipe, check_roles, pinned_by, resolve_params
from orchestrator.records.workflow import Source, Validation
from orchestrator.replaying import changes
from orchestrator.replaying.recorded_data import RecordedData
from orchestrator.results.verdicts import Change
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.store.store import MARKER, Store
from orchestrator.training.parent_state import ParentState
from orchestrator.training.reading import workspace
from orchestrator.training.user_functions import UserCode


@dataclass(frozen=True)
class ReplayRequest:
    """The options of a replay or an audit."""

    sources: Mapping[str, tuple[Source, Any]]
    """By set or holdout, a source and perhaps a frame to read in place of the store's rows."""
    store: Location | None
    """The store, if the user names one."""
    placement: Placement
    listener: Listener
    user_code: UserCode


@contextmanager
def set_up(
    opened: UnverifiedRun,
    request: ReplayRequest,
    parent_state: ParentState | None,
    engine: bool = True,
) -> Iterator[tuple[RecordedData, Job]]:
    """Check the manifest, connect to a cluster, and build the run's job anew from its rows.

    Without `engine`, XGBoost is to grow no trees. The workers are then CPU workers, and it does
    not matter which XGBoost and device the run had.
    """
    manifest, recorded = opened.manifest, opened.manifest.result.inputs
    listener = request.listener
    recipe = checked_recipe(opened)
    code = request.user_code.code(recipe.custom.named if recipe.custom else None)
    device = (request.placement.device or recorded.device) if engine else "cpu"
    placement = replace(request.placement, device=device)
    for what, was, now in (
        ("XGBoost", recorded.xgboost, xgboost.__version__),
        ("device", recorded.device, placement.device),
    ):
        if engine and was != now:
            listener(Notice(f"The run had {what} {was}, and this is {now}. The trees may differ."))
    if recorded.pinned:
        placement = placement.pinned_to(recorded.pinned.ranks, recorded.pinned.threads, listener)
    store = store_with_rows(opened, request)
    differences = list(changes.edits(manifest, store.inputs(manifest.result.run)))
    if code:
        differences += changes.of_code(recipe.custom, code.record)
        recipe = recipe.model_copy(update={"custom": code.record})
    if opened.holds_another_model():
        differences.append(
            Change("result", "the model file beside the manifest is not the recorded one")
        )
    with recorded_data(opened, replace(request, placement=placement), store, differences) as data:
        yield data, data.job(recipe, code, parent_state)


def store_with_rows(opened: UnverifiedRun, request: ReplayRequest) -> Store:
    """Return the run's store, and refuse one without the training rows unless those are given."""
    store = opened.store(request.store)
    if "train" in request.sources:
        return store
    if not store.exists(MARKER):
        raise InputError(
            f"There is no store at {store}. Say where it is, or give the data instead."
        )
    if opened.lacks_rows(store):
        bundle = opened.folder or "The search"
        raise InputError(f"{bundle} was exported without its rows. Give the data.")
    return store


@contextmanager
def recorded_data(
    opened: UnverifiedRun,
    request: ReplayRequest,
    store: Store,
    differences: list[Change],
    *,
    in_process: bool = False,
) -> Iterator[RecordedData]:
    """Connect to a cluster that can read the run's rows. Its reads add to `differences`."""
    with (
        connect(request.placement, request.listener, in_process=in_process) as cluster,
        ExitStack() as stack,
    ):
        if "train" not in request.sources:
            check_workers(cluster, store)
        scratch = cache(lambda: stack.enter_context(workspace(cluster, request.store)))
        allow_code = request.user_code.allow_code
        yield RecordedData(
            cluster, opened, store, request.sources, allow_code, scratch, differences
        )


def parent_state_in_model(opened: UnverifiedRun, store_at: Location | None) -> ParentState | None:
    """Return the parent's state from the run's own model file, which is taken on trust.

    An external model's own file is used instead, if the store has it.
    """
    result = opened.manifest.result
    link = result.inputs.parent
    if link is None:
        return None
    if link.external:
        store = opened.store(store_at)
        if store.exists(f"models/{link.model}.ubj"):
            return ParentState.external(store.model(link.model))
    return ParentState(link, result, opened.model(store_at))


def checked_recipe(opened: UnverifiedRun) -> Recipe:
    """Check a manifest's recipe, so that XGBoost sees nothing that a workflow could not say."""
    result = opened.manifest.result
    inputs, recipe = result.inputs, result.inputs.recipe
    if inputs.arithmetic not in RELEASED_ARITHMETIC:
        raise InputError(
            f"{opened.name} has arithmetic {inputs.arithmetic}, which this release does not know. "
            "Upgrade orchestrator."
        )
    try:
        schema = inputs.dataset.table_schema
        params = {"objective": "reg:squarederror", **normalise(recipe.params, lambda _: None)}
        params = resolve_params(params, schema, result.model.classes)
        recipe = recipe.model_copy(update={"params": params})
        check_roles(recipe, schema)
        split = recipe.split
        if (
            (inputs.guarantee == "portable") == bool(inputs.pinned)
            or (not inputs.pinned and pinned_by(params))
            or (inputs.pinned and recipe.custom)
            or (split and Validation.parse(split.plain(), "its split").split != split)
            or (inputs.parent and not params.get("base_score"))
            or (recipe.early_stopping and not (split or inputs.validation))
            or not (schema.features and schema.positions("label"))
        ):
            raise InputError("its inputs contradict each other.")
    except InputError as error:
        raise InputError(f"{opened.name} cannot be replayed: {error}") from None
    return recipe
