"""Verifying a search or a cross-validation as a whole."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version

from orchestrator.events import Listener, Notice, among_many
from orchestrator.records.cv_manifest import CvManifest
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import SearchResult
from orchestrator.replaying.verify import digest_problems, verify
from orchestrator.results.verdicts import Verification
from orchestrator.runs.bundle import MANIFEST, UnverifiedRun
from orchestrator.runs.experiments import UnverifiedExperiment
from orchestrator.runs.output_folder import PREDICTIONS, read_record
from orchestrator.tuning.contradictions import contradictions


def verify_run_or_experiment(
    recorded: UnverifiedRun | UnverifiedExperiment,
    expect: str | None,
    store_at: Location | None,
    listener: Listener,
    rows: bool,
) -> Verification:
    """Verify a run, or an experiment's record, its model files, and its lead's bins and rows."""
    if isinstance(recorded, UnverifiedRun):
        return verify(recorded, expect, store_at, listener, rows)
    manifest, runs = recorded.manifest, recorded.runs
    lead = verify(recorded.lead, None, store_at, listener, rows)
    problems = [f"{change}." for change in contradictions(recorded) if change.kind != "packages"]
    for part, run in runs.items():
        if not run.manifest.is_sealed:
            problems.append(f"manifest: that of {part} was edited.")
        if run is recorded.lead:
            continue
        if part in manifest.result.chosen:
            is_other = run.manifest.result.datasets != recorded.lead.manifest.result.datasets
            found = verify(run, None, store_at, among_many(listener), rows and is_other).problems
            problems += [f"In {part}, {problem}" for problem in found]
        elif run.holds_another_model():
            problems.append(f"model: the file of {part} is not the recorded one.")
    gaps = list(lead.not_checked)
    if isinstance(manifest, CvManifest):
        gaps.append("the bins of all but the last fold")
    else:
        problems += _foreign_lead(recorded)
        gaps += _unchecked_trials(manifest.result, listener)
    gaps += unchecked_of_folds(recorded)
    problems += digest_problems(manifest.digest, expect) + lead.problems
    return replace(
        lead, ok=not problems, manifest=manifest.digest, problems=problems, not_checked=gaps
    )


def unchecked_of_folds(whole: UnverifiedExperiment) -> Iterator[str]:
    split = whole.chosen[0].manifest.result.inputs.recipe.split
    if whole.chosen[1:] and split and split.train_through is not None:
        yield "the size of the gap between training and validation rows"
    if whole.manifest.kind == "cv" and whole.folder and whole.folder.exists(PREDICTIONS):
        yield f"{PREDICTIONS}, which follows the order of the source"


def _unchecked_trials(result: SearchResult, listener: Listener) -> Iterator[str]:
    if len(result.runs) > 1:
        yield "the other trials' bins and round digests"
    if result.optuna != version("optuna"):
        yield "the sampler's choices, which need the recorded version of Optuna"
    if diverged_trials(result):
        gap = f"trial(s) {', '.join(map(str, diverged_trials(result)))}, recorded as diverged"
        listener(Notice(f"Not checked: {gap}."))
        yield gap


def diverged_trials(result: SearchResult) -> list[int]:
    return [part.trial or 0 for part, run in result.runs.items() if run is None]


def _foreign_lead(search: UnverifiedExperiment) -> Iterator[str]:
    content = read_record(search.folder, MANIFEST) if search.folder else None
    if search.folder and content is not None:
        beside = UnverifiedRun(Manifest.from_json(content, MANIFEST), search.folder)
        if beside.manifest != search.lead.manifest or beside.holds_another_model():
            yield f"model: the run in {search.folder} is not the search's winner."
