"""The steps of training. Start reading at `train`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.compat.xgboost_versions import MISREADS_NON_ASCII
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.engines.retries import train_job
from orchestrator.ingest.datasets import check_chunks
from orchestrator.model.recorded import check_recorded
from orchestrator.records.lineage import cautions
from orchestrator.records.workflow import Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.cleanup import needs_of
from orchestrator.store.run_claims import note_begun
from orchestrator.store.store import Store
from orchestrator.training.cache import ALREADY_DONE
from orchestrator.training.leakage import find_overlap
from orchestrator.training.planning import Plan, choose_bins, make_plan
from orchestrator.training.recording import record
from orchestrator.training.session import Session


def train(session: Session) -> Bundle:
    """Take the session's request from its sources to a model and a manifest in the store."""
    request, tables = session.request, session.tables
    # Read: the workers encode the source, and sort its rows into chunks.
    table = tables.training(request.workflow, request.params)
    # Split and bins: one pass over the chunks sets the validation rows aside and finds the edges.
    rows = choose_bins(tables, table)
    # With the classes known, the recipe is settled, the rows are inspected, and gc is told.
    plan = inspect_rows(session, make_plan(tables, table, rows, request.code))
    needs = needs_of(plan.job.inputs, [held.dataset for held in plan.holdouts.values()])
    session.lease.renew(sorted(needs | {f"bins/{rows.bins.id}.json"}))
    # Rounds: an engine grows the trees, unless the store holds them already.
    trained = run_rounds(session, plan)
    # Record: the model file and the manifest go into the store.
    return record(session, plan, trained, request.out)


def plan_variant(session: Session, workflow: Workflow, params: Mapping[str, Any]) -> Plan:
    """Take the steps before the rounds for a fold or a trial, which shares the session's tables."""
    table = session.tables.training(workflow, params)
    rows = choose_bins(session.tables, table)
    return inspect_rows(session, make_plan(session.tables, table, rows, session.request.code))


def inspect_rows(session: Session, plan: Plan) -> Plan:
    """Add how stored tables were made, the warnings about columns, and any overlap of the sets."""
    tables, store, request = session.tables, session.request.store, session.request
    stored = {name: table.dataset for name, table in tables.ingested.items() if not table.files}
    prepared = {name: origin for name, d in stored.items() if (origin := store.origin(d))}
    prepared |= {"train": request.origin} if request.origin else {}
    training = tables.ingested["train"]
    if training.files and not store.origin(training.dataset):
        origin = training.origin(request.workflow.data, request.invocation.upstream)
        store.put_origin(training.dataset, origin)
    warnings = (prepared.get("train") or training).warnings or []
    overlap = find_overlap(tables, plan.job, plan.holdouts)
    tables.release()
    for text in cautions(warnings, overlap):
        session.cluster.notify(text)
    findings = {"prepared": prepared, "warnings": warnings, "overlap": overlap}
    return replace(plan, findings={name: found or None for name, found in findings.items()})


def run_rounds(session: Session, plan: Plan) -> TrainingResult | Bundle:
    """Train the plan's job, or return the finished run that the store has for it."""
    cluster, store, job = session.cluster, session.request.store, plan.job
    words = (word for vocabulary in job.bins.categories for word in vocabulary)
    if MISREADS_NON_ASCII and not all(map(str.isascii, words)):
        cluster.notify(
            "Some categories are not ASCII, and stock XGBoost before 3.4 misreads those from "
            "pandas. Predict with orchestrator, from an Arrow table, or with a later XGBoost."
        )
    if trained := session.made.unrecorded.pop(job.inputs.run_id, None):
        return trained
    if (finished := _finished(store, job)) is None:
        note_begun(store, job.inputs.run_id)
        store.begin_run(job.inputs)
        return train_job(cluster, job)
    if job.matrix_cache_key is None:  # a search does not pass over the rows for each trial
        own = filter(None, (job.inputs.dataset, job.inputs.validation))
        check_chunks(cluster, store, [*own, *(held.dataset for held in plan.holdouts.values())])
        cluster.listener(ALREADY_DONE)
    return finished


def _finished(store: Store, job: Job) -> Bundle | None:
    """Look for the job's run. A trial's may be a shorter one, which ends where it is pruned."""
    for end in (*(job.threshold.limits if job.threshold else ()), None):
        run = (job.ending_at(end) if end else job).inputs.run_id
        found = store.finished(run, check=check_recorded)
        if found and (job.threshold and job.threshold.stops(found[0].result.history)) == end:
            return Bundle(*found)
    return None
