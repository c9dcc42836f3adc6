"""Replay: train again from a manifest, and compare each round with the record."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import xgboost

from orchestrator.cluster.connect import connect
from orchestrator.cluster.machines import inspect_workers
from orchestrator.cluster.placement import Placement
from orchestrator.errors import EngineFault, InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location
from orchestrator.records.manifest import ARITHMETIC, Manifest, Result
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import Recipe, check_roles, resolve_params
from orchestrator.records.workflow import Source
from orchestrator.runs import changes
from orchestrator.runs.bundle import Bundle, Opened, check_out
from orchestrator.runs.changes import Change
from orchestrator.runs.invocation import Invocation
from orchestrator.runs.provenance import provenance_of
from orchestrator.runs.recorded_data import RecordedData
from orchestrator.runs.results import conclude, with_holdouts
from orchestrator.runs.train import pinned_to
from orchestrator.runs.workspace import workspace
from orchestrator.store.store import MARKER
from orchestrator.training.attempts import Trained, train_job

_CONTRADICTIONS = ("manifest", "recipe", "data", "result")


@dataclass(frozen=True)
class Replay:
    """The verdict of a replay."""

    identical: bool
    model: str | None
    """The digest of what was trained, up to the round at which the replay stopped."""
    recorded_model: str
    first_difference: int | None
    """The first round whose trees differ."""
    changes: list[Change]
    """What else differs. Other packages or hardware alone do not make a replay differ."""
    rounds: int
    ranks: int

    def summary(self) -> dict[str, Any]:
        """What `orchestrator replay --json` prints."""
        return asdict(self)


def replay(
    opened: Opened,
    sources: Mapping[str, tuple[Source, Any]],
    store_at: Location | None,
    out: Location | None,
    placement: Placement,
    listener: Listener,
) -> Replay:
    """`sources` holds, by set, where to read rows from in place of the store, and any frame."""
    invocation, manifest = Invocation(), opened.manifest
    recorded = manifest.result.inputs
    check_out(out)
    recipe = _checked_recipe(opened)
    placement = replace(placement, device=placement.device or recorded.device)
    for what, was, now in (
        ("XGBoost", recorded.xgboost, xgboost.__version__),
        ("device", recorded.device, placement.device),
    ):
        if was != now:
            listener(Notice(f"The run had {what} {was}, and this is {now}. The trees may differ."))
    if recorded.pinned:
        placement = pinned_to(placement, recorded.pinned.ranks, recorded.pinned.threads, listener)
    store = opened.store(store_at)
    if "train" not in sources and not store.exists(MARKER):
        raise InputError(
            f"There is no store at {store}. Say where it is, or give the data instead."
        )
    found = list(changes.edits(manifest, store.inputs(manifest.result.run)))
    with connect(placement, listener) as cluster, ExitStack() as stack:
        if store.exists(MARKER) and "train" not in sources:
            cluster.retrying(lambda: inspect_workers(cluster, cluster.workers(), store))
        scratch = cache(lambda: stack.enter_context(workspace(cluster, store_at)))
        data = RecordedData(cluster, manifest, store, sources, scratch)
        job = data.job(recipe)
        trained = train_job(cluster, job)
        found += [*data.changes, *changes.environment(manifest, job.inputs, trained.machines)]
        first, bundle = _first_difference(manifest.result, trained), None
        if first is None:
            result, model = conclude(cluster, job, trained.outcome)
            result = with_holdouts(cluster, result, model, job.coding, data.holdouts(job))
            found += changes.claims(manifest.result, result)
            kept = job.sets["train"].store if store_at else store
            provenance = provenance_of(
                invocation, kept, manifest.provenance.workflow, data.files, trained
            )
            bundle = Bundle(Manifest.seal(result, provenance), model)
    if bundle and out is not None:
        bundle.save(out)
    history = trained.outcome.trail.history
    last = history[-1].digest if history else None
    return Replay(
        identical=first is None and not any(change.kind in _CONTRADICTIONS for change in found),
        model=bundle.manifest.result.model.digest if bundle else last,
        recorded_model=manifest.result.model.digest,
        first_difference=first,
        changes=found,
        rounds=len(history),
        ranks=len(trained.workers),
    )


def _checked_recipe(opened: Opened) -> Recipe:
    """A manifest is input like any other: XGBoost sees nothing that a workflow could not say."""
    result = opened.manifest.result
    inputs, recipe = result.inputs, result.inputs.recipe
    if inputs.arithmetic != ARITHMETIC:
        raise InputError(
            f"{opened.name} has arithmetic {inputs.arithmetic}, which this release does not know. "
            "Upgrade orchestrator."
        )
    try:
        schema = inputs.dataset.layout
        given = {"objective": "reg:squarederror", **normalise(recipe.params, lambda _: None)}
        params = resolve_params(given, schema, result.model.classes, lambda _: None)
        recipe = recipe.model_copy(update={"params": params})
        check_roles(recipe, schema)
        validated = recipe.split is not None or inputs.validation is not None
        if (
            (inputs.guarantee == "pinned") != (inputs.pinned is not None)
            or (inputs.guarantee == "portable" and recipe.pinned_by)
            or (recipe.early_stopping and not validated)
            or not (schema.features and schema.positions("label"))
        ):
            raise InputError("its inputs contradict each other.")
    except InputError as error:
        raise InputError(f"{opened.name} cannot be replayed: {error}") from None
    return recipe


def _first_difference(recorded: Result, trained: Trained) -> int | None:
    trail = trained.outcome.trail
    if trail.failure and trail.failure.engine_fault:
        raise EngineFault(trail.failure.message)
    for round, (was, now) in enumerate(zip(recorded.history, trail.history, strict=False)):
        if was.digest != now.digest:
            return round
    same = len(recorded.history) == len(trail.history) and not trail.failure
    return None if same else min(len(recorded.history), len(trail.history))
