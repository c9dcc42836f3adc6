"""Replaying a search or a cross-validation as a whole."""

from contextlib import ExitStack
from dataclasses import replace

from orchestrator.cluster.connect import connect
from orchestrator.events import Progress, among_many
from orchestrator.records.cv_manifest import CvManifest
from orchestrator.records.locations import Location
from orchestrator.records.parts import REFIT, Part
from orchestrator.replaying.recorded_job import ReplayRequest
from orchestrator.replaying.replay import Replayer, replay, replay_here
from orchestrator.results.verdicts import (
    PROVENANCE,
    CrossValidationReplay,
    Replay,
    SearchReplay,
)
from orchestrator.runs.experiments import UnverifiedExperiment
from orchestrator.tuning.checking import diverged_trials, unchecked_of_folds
from orchestrator.tuning.contradictions import contradictions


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
    gaps += unchecked_of_folds(whole)
    differing = Part() if last.identical else list(replayed)[-1]
    left = len(distinct) - len(replayed)
    if isinstance(manifest, CvManifest):
        gaps += [f"the other {left} fold(s)"] if left else []
        verdict = CrossValidationReplay(
            **vars(verdict), folds=len(replayed), differing_fold=differing.fold
        )
    else:
        result, skipped = manifest.result, diverged_trials(manifest.result)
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
