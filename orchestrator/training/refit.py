"""Refitting: training on all of a table's rows, with the parameters and rounds that were best.

A refit is an ordinary run with no validation. If it is calibrated, it keeps the earlier splits as
its `calibration_splits`, so that it needs nothing of the earlier runs to replay.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.errors import InputError, quoted
from orchestrator.ingest.joining import join_datasets, places_in
from orchestrator.records.lineage import Refit
from orchestrator.records.manifest import Manifest, refit_rounds
from orchestrator.records.parameters import DART, OF_OBJECTIVES, normalise
from orchestrator.records.workflow import Pin, Split, Validation, Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.training.pipeline import ingest_and_plan, train_planned
from orchestrator.training.planning import Plan
from orchestrator.training.request import Request
from orchestrator.training.session import Session, in_session
from orchestrator.training.train import with_result_saved

_AS_REQUESTED = (
    *("holdouts", "watch", "parent", "custom", "upstream", "review", "calibration", "threshold"),
)
"""The keys that are the request's, and not the earlier run's."""
_GIVE_ROWS = "Give refit all the rows to train on, as its data."


def refuse_refit(workflow: Workflow) -> None:
    """Refuse a workflow that stores rows which are not meant to be trained on."""
    if workflow.split and workflow.split.until is not None:
        raise InputError(
            "validation.until leaves rows out, and a refit would train on them too. "
            "Leave them out with data.filter instead, or give refit the rows as its data."
        )


def train_refit(request: Request, runs: Sequence[Manifest], source: Refit) -> Bundle:
    """Refit in a session of its own, and save the run in any `out`."""

    def work(session: Session) -> Bundle:
        return train_planned(session, plan_refit(session, runs, source))

    return with_result_saved(request, in_session(request, work))


def plan_refit(session: Session, runs: Sequence[Manifest], source: Refit) -> Plan:
    """Plan the refit of a run, or of all its folds, on the tables of the session's request."""
    asked, last = session.request.workflow, runs[-1]
    earlier, layout = last.provenance.workflow, last.result.inputs.pinned
    params = normalise(earlier.params, lambda _: None)
    # A search's workflow may have parameters that only its other trials read.
    unused = (DART | OF_OBJECTIVES).keys() - last.result.inputs.recipe.params.keys()
    params = {
        key: params[key] for key in params if key not in (*unused, "rounds", "early_stopping")
    }
    # The table is stored with its split's column, as the earlier runs had it.
    split = earlier.calibration_splits[0] if earlier.calibration_splits else earlier.split
    with_split = asked.model_copy(update={"validation": split and Validation(**split.plain())})
    table = session.tables.read_training(with_split, params)
    id = table.ingested.dataset.id
    if asked.validation and not asked.split:
        id, tables = _with_validation(session, last), session.tables
        others = {n: t for n, t in tables.ingested.items() if n not in ("train", "validation")}
        frames = {name: frame for name, frame in tables.frames.items() if name != "train"}
        session = replace(
            session,
            request=replace(session.request, origin=None),
            tables=replace(tables, ingested=others, frames=frames, origin=None),
        )
    splits = [each for run in runs for each in _splits(run)] if asked.calibration else None
    keys: dict[str, Any] = {key: getattr(asked, key) for key in _AS_REQUESTED}
    keys |= dict.fromkeys(("validation", "early_stopping", "min_delta"))
    keys |= {
        "data": table.workflow.data.stored_as(id),
        "params": params,
        "rounds": refit_rounds([run.result for run in runs]),
        "pinned": layout and Pin(**layout.plain()),
        "calibration_splits": splits,
        "search": asked.search,  # it tells which settings were there for the other trials
    }
    plan = ingest_and_plan(session, earlier.model_copy(update=keys), params)
    workflow = plan.workflow.model_copy(update={"search": None})
    findings = {**plan.findings, "refit": source}
    return replace(plan, workflow=workflow, findings=findings, takes_reference=True)


def _splits(run: Manifest) -> list[Split]:
    """Return the splits that stand for a run's held-out rows, with none set aside to stop early."""
    recipe, rows = run.result.inputs.recipe, run.result.rows
    if recipe.split:
        return [recipe.split.model_copy(update={"stop_fraction": None, "stop_from": None})]
    if recipe.calibration_splits:
        return recipe.calibration_splits
    return [Split(fraction=rows["validation"] / (rows["train"] + rows["validation"]), seed=0)]


def _with_validation(session: Session, run: Manifest) -> str:
    """Store the training rows together with those of the validation table, and return their id."""
    store, request, inputs = session.store, session.request, run.result.inputs
    training = session.tables.ingested["train"]
    named = request.workflow.validation and request.workflow.validation.dataset
    held = store.dataset(named) if named else inputs.validation
    assert held is not None
    overlap = (run.provenance.overlap or {}).get("validation")
    if overlap and overlap.group_rows and inputs.recipe.uses_queries:
        raise InputError(
            "The validation table has queries with the names of training queries, and a refit "
            f"would take each pair for one. {_GIVE_ROWS}"
        )
    with_ids = (run.provenance.with_ids or {}).get("validation")
    linked = store.with_ids(held)  # tables that differ only in their ids share a scored one
    table = next(iter(sorted(linked, key=lambda each: each != with_ids)), held)
    places = places_in(table.table_schema, training.dataset.table_schema)
    lacking = [column.name for column, at in places.items() if at is None]
    if lacking:
        raise InputError(
            f"The validation table is stored without the column {quoted(lacking[0])}, so a refit "
            f"cannot add it to the training rows. {_GIVE_ROWS}"
        )
    joined = join_datasets(session.cluster, store, [training.dataset, table])
    origin = request.origin or store.origin(training.dataset)
    if origin and not store.origin(joined):
        other = session.tables.ingested.get("validation")
        stored = store.origin(held)
        files = (other and other.files) or (stored and stored.sources) or []
        store.put_origin(joined, origin.model_copy(update={"sources": [*origin.sources, *files]}))
    return joined.id
