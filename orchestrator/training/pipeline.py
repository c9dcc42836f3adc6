"""The steps of training, in order. Cross-validation and search take the same ones for each run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.compat.xgboost_versions import MISREADS_NON_ASCII
from orchestrator.engines.job import Job
from orchestrator.engines.retries import train_job
from orchestrator.ingest.shards import RowSet
from orchestrator.model.recorded import check_recorded
from orchestrator.records.cautions import cautions
from orchestrator.records.locations import Location
from orchestrator.records.workflow import Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.cleanup import needs_of
from orchestrator.store.run_claims import note_begun
from orchestrator.store.store import Store
from orchestrator.training.leakage import find_overlap
from orchestrator.training.planning import (
    Plan,
    choose_bins,
    make_job,
    plan_calibration,
    read_sets_to_score,
    settle_recipe,
    stratified,
    with_calibration_splits,
    with_dataset_ids,
)
from orchestrator.training.recording import record, record_reuse
from orchestrator.training.session import Session
from orchestrator.training.split_points import with_plain_points
from orchestrator.training.with_ids import all_with_ids


def train(session: Session) -> Bundle:
    """Take the session's request from its sources to a model and a manifest in the store."""
    request = session.request
    return train_planned(session, ingest_and_plan(session, request.workflow, request.params))


def train_planned(session: Session, plan: Plan) -> Bundle:
    """Complete the session's only run."""
    # Lease the rows and the bins, so that gc may remove all else while the rounds go on.
    needs = needs_of(plan.job.inputs, [rows.dataset for rows in plan.holdouts.values()])
    session.lease.renew(sorted(needs | {f"bins/{plan.job.bins.id}.json"}))
    return complete_run(session, replace(plan, takes_reference=True), session.request.out)


def ingest_and_plan(
    session: Session, workflow: Workflow, params: Mapping[str, Any], *, warn: bool = True
) -> Plan:
    """Take the steps before the rounds. Without `warn`, what is found is only recorded."""
    cluster, store, tables = session.cluster, session.store, session.tables
    code = session.request.code
    # 1. Read: the workers encode the source, and sort its rows into chunks.
    as_given = stratified(tables.read_training(workflow, params))
    table = with_calibration_splits(tables, with_plain_points(tables, as_given))
    # 2. Split and bins: one pass over the chunks sets validation rows aside and finds the edges.
    rows = choose_bins(tables, table)
    if table.parent_state:  # the census has stored them without the parent's categories
        store.put_bins(rows.bins)
    table.ingested.remember(store)
    # 3. Job: with the classes known, settle the recipe and read the tables to be scored.
    recipe, guarantee = settle_recipe(table, rows, code, cluster.notify)
    scored = read_sets_to_score(tables, table, rows, recipe)
    job = make_job(cluster, table.workflow, rows, scored, recipe, guarantee, code)
    _store_origin(session)
    # 4. Inspect: warn of doubtful columns and of leakage.
    holdouts = {name: held for name, held in scored.items() if name != "validation"}
    findings = inspect_rows(session, job, holdouts)
    for text in cautions(findings["warnings"], findings["overlap"]) if warn else ():
        cluster.notify(text)
    tables.release()
    files = [file for ingested in tables.ingested.values() for file in ingested.files]
    job = replace(job, checkpoints=store)
    folds = plan_calibration(tables, table, job)
    return Plan(job, with_dataset_ids(as_given.workflow, tables), holdouts, files, findings, folds)


def complete_run(session: Session, plan: Plan, out: Location | None = None) -> Bundle:
    """Take the remaining steps. The sound rounds of a run that diverges are saved under `out`."""
    cluster, store, job = session.cluster, session.store, plan.job
    words = (word for vocabulary in job.bins.categories for word in vocabulary)
    if MISREADS_NON_ASCII and not all(map(str.isascii, words)):
        cluster.notify(
            "Some categories are not ASCII, and stock XGBoost before 3.4 misreads those from "
            "pandas. Predict with orchestrator, from an Arrow table, or with a later XGBoost."
        )
    # 5. Rounds: an engine grows the trees, unless an earlier attempt or the store has them.
    trained = session.unrecorded.pop(job.inputs.run_id, None)
    if trained is None:
        finished = _find_finished(store, job)
        if finished:
            return record_reuse(session, plan, finished)
        note_begun(store, job.inputs.run_id)
        store.begin_run(job.inputs)
        trained = train_job(cluster, job)
    # 6. Record: the model file and the manifest go into the store.
    return record(session, plan, trained, out)


def _store_origin(session: Session) -> None:
    """Store where the training rows came from, for later runs that name them by their id."""
    request, table = session.request, session.tables.ingested["train"]
    if table.files:
        table.note_origin(session.store, request.workflow.data, request.invocation.upstream)


def inspect_rows(session: Session, job: Job, holdouts: Mapping[str, RowSet]) -> dict[str, Any]:
    """Return how stored tables were made, the columns' types and warnings, and any overlap."""
    tables, request, store = session.tables, session.request, session.store
    stored = {name: table.dataset for name, table in tables.ingested.items() if not table.files}
    prepared = {name: origin for name, d in stored.items() if (origin := store.origin(d))}
    if request.origin:
        prepared["train"] = request.origin
    warnings = (prepared.get("train") or tables.ingested["train"]).warnings or []
    overlap = find_overlap(tables, job, holdouts)
    return {
        "prepared": prepared or None,
        "warnings": warnings or None,
        "overlap": overlap or None,
        "types": tables.types or {},
        "with_ids": all_with_ids(tables) or None,
    }


def _find_finished(store: Store, job: Job) -> Bundle | None:
    """Look for the job's run. A trial's may be a shorter one, which ends where it is pruned."""
    for end in (*(job.threshold.limits if job.threshold else ()), None):
        run = (job.ending_at(end) if end else job).inputs.run_id
        stored = store.finished(run, check=check_recorded)
        if stored and (job.threshold and job.threshold.stops(stored[0].result.history)) == end:
            return Bundle(*stored)
    return None
