"""Making a report: run the checks that were asked for, and write the page."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import xgboost

from orchestrator.auditing.audit import audit
from orchestrator.errors import InputError, OrchestratorError
from orchestrator.model import model_file
from orchestrator.model.boosters import gain_shares
from orchestrator.records.locations import Location, parent, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Dataset
from orchestrator.replaying.recorded_job import ReplayRequest
from orchestrator.replaying.replay import replay as replay_run
from orchestrator.reporting.evidence import Evidence
from orchestrator.reporting.overview import findings
from orchestrator.reporting.page import page
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.verdicts import Replay, Verification
from orchestrator.reviewing.assess import assess, stored_training_rows
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.experiments import UnverifiedExperiment, run_of
from orchestrator.runs.parents import ancestors, home_of
from orchestrator.store.folder import Folder
from orchestrator.store.store import MARKER, Store
from orchestrator.tuning.replaying import replay_experiment


@dataclass(frozen=True)
class ReportOptions:
    """What the page is to hold. The public `report` describes each."""

    replay: bool
    independent: bool
    assess: bool
    by: list[str] | None
    parents: bool


def check_and_write_report(
    recorded: UnverifiedRun | UnverifiedExperiment,
    path: str,
    request: ReplayRequest,
    options: ReportOptions,
    hashed: Verification,
    verified: Verification,
) -> Verification | Replay:
    """Write the page on a run or an experiment that has been rehashed, and return the verdict.

    `verified` adds the signatures to `hashed`. Every verdict lists what it leaves open of those.
    """
    signature_gaps = [gap for gap in verified.not_checked if gap not in hashed.not_checked]
    run = run_of(recorded)
    whole = None if isinstance(recorded, UnverifiedRun) else recorded
    search = whole.manifest if whole and whole.manifest.kind == "search" else None
    cv = whole.manifest if whole and whole.manifest.kind == "cv" else None
    models = whole.chosen if whole and cv else [run]
    audited = replayed = None
    if verified.ok and options.independent:
        audits = [audit(model, request, "all", None, True) for model in reversed(models)]
        audited = min(audits, key=lambda check: check.identical)
    if verified.ok and (options.replay or (request.sources and not options.independent)):
        again = partial(replay_experiment, whole) if whole else partial(replay_run, run)
        replayed = again(request, None, options.parents)
    assessed = [_assessment(model, request, options, hashed, verified) for model in models]
    assessment, why_not_assessed = assessed[-1]
    problems = [problem for each, _ in assessed if each for problem in each.contradictions]
    if problems:
        verified = replace(verified, ok=False, problems=[*verified.problems, *problems])

    checks = [_leaving_open(replayed, signature_gaps)] if replayed else []
    if audited:
        other_trials = ["the search's other trials"] if search else []
        checks.append(_leaving_open(audited, other_trials + signature_gaps))
    # Take `not_checked` from a check that passed, if there is one.
    gaps = max(checks, key=lambda check: check.identical, default=verified).not_checked
    store = run.store(request.store)
    evidence = Evidence(
        manifest=run.manifest,
        trainer=run.trainer(store if verified.chunks else None),
        search=search,
        tables_to_supply=_tables_to_supply(run, store, request),
        ancestors=_stored_ancestors(run.manifest, store) if options.parents else None,
        verified=verified,
        replayed=replayed,
        audited=audited,
        not_checked=gaps,
        scored=_confirmed_sets(run, request, replayed, audited),
        importance=_importance(run, request.store),
        assessment=assessment,
        why_not_assessed=why_not_assessed,
        cv=cv,
        folds=[(fold.manifest, each) for fold, (each, _) in zip(models, assessed, strict=True)],
    )
    Folder(parent(path)).write(path.rpartition("/")[2], page(evidence).encode())
    verdict = min(checks, key=lambda check: check.identical, default=verified)
    if not verified.ok and all(check.identical for check in checks):
        verdict = verified
    shown = None if cv else assessment
    return replace(verdict, page=public(path), validation=shown, findings=findings(evidence))


def _assessment(
    run: UnverifiedRun,
    request: ReplayRequest,
    options: ReportOptions,
    hashed: Verification,
    verified: Verification,
) -> tuple[ModelValidation | None, str | None]:
    """Return the assessment, or else why there is none. The page is still written then."""
    if not options.assess:
        return None, "It was not asked for."
    try:
        if verified.ok:
            return assess(run, request, options.by), None
        if hashed.ok:
            return None, "Its files match their hashes, but the check of its signature failed."
        if not (request.sources or stored_training_rows(run, request)):
            return None, "Its rows are not at hand."
        return None, "The run's files or rows are not the recorded ones."
    except InputError as error:
        return None, str(error)


def _leaving_open(check: Replay, gaps: list[str]) -> Replay:
    return replace(check, not_checked=[*check.not_checked, *gaps])


def _confirmed_sets(
    run: UnverifiedRun, request: ReplayRequest, replayed: Replay | None, audited: Replay | None
) -> frozenset[str]:
    """Return the sets whose metrics a check has computed again, and found as recorded."""
    result, inputs = run.manifest.result, run.manifest.result.inputs
    engine = (xgboost.__version__, request.placement.device or inputs.device)
    comparable = not inputs.pinned or engine == (inputs.xgboost, inputs.device)
    if inputs.recipe.calibration or inputs.recipe.threshold:  # an audit stops at the trees
        audited = None
    if not (comparable and any(check and check.identical for check in (replayed, audited))):
        return frozenset()
    store, held = run.store(request.store), result.holdouts.items()
    absent = {name for name, d in held if not _is_stored(d, store)}
    return frozenset(result.metrics.keys() - (absent - request.sources.keys()))


def _importance(run: UnverifiedRun, store: Location | None) -> dict[str, float]:
    try:
        schema = run.manifest.result.inputs.dataset.table_schema
        return gain_shares(model_file.load(run.model(store)), schema)
    except (InputError, ValueError):  # the verdict says what is wrong with the model
        return {}


def _is_stored(dataset: Dataset, store: Store) -> bool:
    return store.exists(f"datasets/{dataset.id}.json")


def _tables_to_supply(run: UnverifiedRun, store: Store, request: ReplayRequest) -> list[str]:
    """Return the sets that a reader has to give. A damaged one is left for a check to find."""
    result = run.manifest.result
    tables = {"train": result.inputs.dataset, "validation": result.inputs.validation}
    datasets = {name: dataset for name, dataset in (tables | result.holdouts).items() if dataset}
    with suppress(OrchestratorError):
        if store.exists(MARKER) and not run.lacks_rows(store):
            read = (name for name in request.sources if name in datasets)
            return [name for name in read if not store.lists_chunks_of(datasets[name])]
    return list(request.sources if "train" in request.sources else datasets)


def _stored_ancestors(manifest: Manifest, store: Store) -> list[Manifest] | None:
    """Return the runs that this one continues, or None unless all their rows are stored."""
    with suppress(OrchestratorError):
        manifests = [ancestor.manifest for ancestor in ancestors(store, manifest)]
        if all(_is_stored(m.result.inputs.dataset, home_of(m, store)) for m in manifests):
            return manifests
    return None
