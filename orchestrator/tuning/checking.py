"""Checking a search or a cross-validation: its record against its runs, and each run by replay."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version

from orchestrator.cluster.connect import connect
from orchestrator.events import Listener, Notice, Progress, among_many
from orchestrator.records.cv_manifest import CvManifest
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest
from orchestrator.records.parts import REFIT, Part
from orchestrator.records.search_manifest import SearchResult
from orchestrator.replaying.recorded_job import ReplayRequest
from orchestrator.replaying.replay import Replayer, replay, replay_here
from orchestrator.replaying.verify import digest_problems, verify
from orchestrator.results.verdicts import (
    PROVENANCE,
    CrossValidationReplay,
    Replay,
    SearchReplay,
    Verification,
)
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
    gaps += _unchecked_of_folds(recorded)
    problems += digest_problems(manifest.digest, expect) + lead.problems
    return replace(
        lead, ok=not problems, manifest=manifest.digest, problems=problems, not_checked=gaps
    )


def _unchecked_of_folds(whole: UnverifiedExperiment) -> Iterator[str]:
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
    if _diverged(result):
        gap = f"trial(s) {', '.join(map(str, _diverged(result)))}, recorded as diverged"
        listener(Notice(f"Not checked: {gap}."))
        yield gap


def _diverged(result: SearchResult) -> list[int]:
    return [part.trial or 0 for part, run in result.runs.items() if run is None]


def _foreign_lead(search: UnverifiedExperiment) -> Iterator[str]:
    content = read_record(search.folder, MANIFEST) if search.folder else None
    if search.folder and content is not None:
        beside = UnverifiedRun(Manifest.from_json(content, MANIFEST), search.folder)
        if beside.manifest != search.lead.manifest or beside.holds_another_model():
            yield f"model: the run in {search.folder} is not the search's winner."


def replay_experiment(
    whole: UnverifiedExperiment,
    request: ReplayRequest,
    out: Location | None,
    parents: bool,
    replayer: Replayer = replay_here,
) -> SearchReplay | CrossValidationReplay:
    """Replay the lead, which `out` gets, and then each other run until one differs."""
    manifest, changes = whole.manifest, list(contradictions(whole))
    other_optuna = any(change.kind == "packages" for change in changes)
    distinct: dict[str, Part] = {}  # trials with the same parameters have one run
    for part in (manifest.result.lead, *whole.runs):
        distinct.setdefault(whole.runs[part].manifest.digest, part)
    replayed = _replay_each(whole, list(distinct.values()), request, out, parents, replayer)
    verdicts = list(replayed.values())
    lead, last = verdicts[0], verdicts[-1]
    changes = list(dict.fromkeys([*changes, *(c for v in verdicts for c in v.changes)]))
    rounds = sum(verdict.rounds for verdict in verdicts)
    verdict = replace(
        Replay.of(
            whole.lead.manifest, lead.model, last.first_difference, changes, rounds, lead.ranks
        ),
        parents=lead.parents,
        saved=lead.saved,
        recreate=last.recreate,
        replayed_under=list(dict.fromkeys(at for v in verdicts for at in v.replayed_under)),
        next_steps=last.next_steps,
    )
    gaps = [gap for v in verdicts for gap in v.not_checked if gap != PROVENANCE]
    gaps += _unchecked_of_folds(whole)
    differing = Part() if last.identical else list(replayed)[-1]
    left = len(distinct) - len(replayed)
    if isinstance(manifest, CvManifest):
        gaps += [f"the other {left} fold(s)"] if left else []
        verdict = CrossValidationReplay(
            **vars(verdict), folds=len(replayed), differing_fold=differing.fold
        )
    else:
        result, skipped = manifest.result, _diverged(manifest.result)
        if other_optuna:
            gaps.append("the sampler's choices of parameters, which need the recorded Optuna")
        if skipped:
            gaps.append(f"trial(s) {', '.join(map(str, skipped))}, which diverged")
        if left:
            gaps.append(f"the other {left} {'run' if result.search.folds else 'trial'}(s)")
        verdict = SearchReplay(
            **vars(verdict),
            trials=len({part.trial for part in replayed} - {None}),
            differing_trial=differing.trial,
            diverged=skipped,
            differing_fold=differing.fold,
            refit=result.refit is not None,
        )
    return replace(verdict, not_checked=[*dict.fromkeys(gaps), PROVENANCE])


def _replay_each(
    whole: UnverifiedExperiment,
    parts: list[Part],
    request: ReplayRequest,
    out: Location | None,
    parents: bool,
    replayer: Replayer,
) -> dict[Part, Replay]:
    """Replay runs on one cluster, up to one that differs. The first takes `out` and `parents`."""
    placement = request.placement
    listener = among_many(request.listener, "Training", "Scoring", "Choosing bins")
    inputs = [whole.runs[part].manifest.result.inputs for part in parts]
    ranks = max((run.pinned.ranks for run in inputs if run.pinned), default=0)
    placement = replace(
        placement,
        device=placement.device or inputs[0].device,
        workers=max(placement.workers or 0, ranks) or None,
    )
    stage = "Trials" if all(part.fold is None for part in parts) else "Folds"
    verdicts: dict[Part, Replay] = {}
    with ExitStack() as stack:
        if replayer is replay_here:  # any other has workers of its own
            cluster = stack.enter_context(connect(placement, listener))
            placement = replace(placement, client=cluster.client, scheduler=None)
        shared = replace(request, placement=placement, listener=listener)
        for part in parts:
            sources = dict(request.sources)
            if part == REFIT and whole.chosen[0].manifest.result.inputs.validation:
                # Its rows are those of two tables together, which only the store has.
                sources = {n: s for n, s in sources.items() if n not in ("train", "validation")}
            own = replace(shared, sources=sources)
            verdicts[part] = replay(whole.runs[part], own, out, parents, replayer)
            if not verdicts[part].identical:
                break
            out, parents = None, False
            listener(Progress(stage, len(verdicts), len(parts)))
    return verdicts
