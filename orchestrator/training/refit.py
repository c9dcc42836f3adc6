"""Refitting: training on all of a table's rows, with the parameters and rounds that were best.

A refit is an ordinary run with no validation. If it is calibrated, it keeps the earlier splits as
its `calibration_splits`, so that it needs nothing of the earlier runs to replay.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.errors import InputError
from orchestrator.records.lineage import Refit
from orchestrator.records.manifest import Manifest
from orchestrator.records.parameters import normalise
from orchestrator.records.workflow import SELECTORS, Source, Split, Workflow
from orchestrator.training.pipeline import ingest_and_plan
from orchestrator.training.planning import Plan
from orchestrator.training.session import Session

_AS_REQUESTED = ("parent", "custom", "upstream", "review", "watch", "calibration", "threshold")
"""The keys that are the request's, and not the earlier run's. So are the tables."""


def refuse_refit(workflow: Workflow) -> None:
    """Refuse a workflow whose rows a refit could not tell."""
    if workflow.split and workflow.split.until is not None:
        raise InputError(
            "validation.until leaves rows out, and a refit would train on them too. Leave them "
            "out with data.filter instead, or give refit the rows to train on as its data."
        )
    if workflow.validation and not workflow.split:
        raise InputError(
            "validation is a table of its own, which a refit cannot add to the training rows. "
            "Give refit both tables as its data, or keep them in one and use a split."
        )


def plan_refit(
    session: Session, runs: Sequence[Manifest], source: Refit, rounds: int | None = None
) -> Plan:
    """Plan the refit of a run, or of all its folds, on the tables of the session's request.

    By default it has as many rounds as their models have on average.
    """
    asked, earlier = session.request.workflow, runs[-1].provenance.workflow
    params = normalise(earlier.params, lambda _: None)
    params = {key: params[key] for key in params if key not in ("rounds", "early_stopping")}
    # The table is stored with its split's column, as the earlier runs had it.
    validation = earlier.validation if earlier.split else None
    with_split = asked.model_copy(update={"validation": validation})
    table = session.tables.read_training(with_split, params)
    keys: dict[str, Any] = {key: getattr(asked, key) for key in (*_AS_REQUESTED, "holdouts")}
    keys |= dict.fromkeys(("validation", "early_stopping", "min_delta", "search"))
    keys |= {
        "data": stored(table.workflow.data, table.ingested.dataset.id),
        "params": params,
        "rounds": rounds or round(sum(run.result.model.rounds for run in runs) / len(runs)),
        "calibration_splits": asked.calibration and [s for run in runs for s in _splits(run)],
    }
    plan = ingest_and_plan(session, earlier.model_copy(update=keys), params)
    return replace(plan, findings={**plan.findings, "refit": source})


def stored(source: Source, id: str) -> Any:
    """Return `source` with its rows named by their dataset. Later tables inherit its options."""
    return source.model_copy(update=dict.fromkeys(("path", *SELECTORS)) | {"dataset": id})


def _splits(run: Manifest) -> list[Split]:
    """Return the splits that stand for a run's held-out rows, with none set aside to stop early."""
    recipe, rows = run.result.inputs.recipe, run.result.rows
    if recipe.split:
        return [recipe.split.model_copy(update={"stop_fraction": None, "stop_from": None})]
    if recipe.calibration_splits:
        return recipe.calibration_splits
    return [Split(fraction=rows["validation"] / (rows["train"] + rows["validation"]), seed=0)]
