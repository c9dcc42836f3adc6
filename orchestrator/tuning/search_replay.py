"""Checking a search: its choices from its trials' results, and each trial by training it again."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version

from orchestrator.cluster.connect import connect
from orchestrator.events import Listener, Notice, Progress, among_many
from orchestrator.records.locations import Location
from orchestrator.records.manifest import Manifest
from orchestrator.replaying.one_run import Replayer, replay_here
from orchestrator.replaying.replay import replay
from orchestrator.replaying.setup import ReplayRequest
from orchestrator.replaying.verify import digest_problems, verify
from orchestrator.results.verdicts import PROVENANCE, Change, Replay, SearchReplay
from orchestrator.results.verification import Verification
from orchestrator.runs.bundle import MANIFEST, UnverifiedRun
from orchestrator.runs.outputs.layout import read_record
from orchestrator.runs.searches import UnverifiedSearch


def _contradictions(search: UnverifiedSearch) -> list[Change]:
    from orchestrator.tuning import search_checks

    trials = [trial.manifest if trial else None for trial in search.trials]
    return list(search_checks.contradictions(search.manifest, trials))


def verify_search(
    search: UnverifiedSearch,
    expect: str | None,
    store_at: Location | None,
    listener: Listener,
    rows: bool = True,
) -> Verification:
    """Verify the search's choices, its model files, and the winner's trees and rows."""
    found, digest = verify(search.winner, None, store_at, listener, rows), search.manifest.digest
    problems = [f"{change}." for change in _contradictions(search) if change.kind != "packages"]
    problems += [
        f"manifest: that of trial {number} was edited."
        for number, trial in enumerate(search.trials)
        if trial and not trial.manifest.is_sealed
    ]
    problems += _foreign_files(search)
    gaps = found.not_checked + ["the other trials' bins and round digests"] * bool(
        search.trials[1:]
    )
    if search.manifest.result.optuna != version("optuna"):
        gaps.append("the sampler's choices, which need the recorded version of Optuna")
    if diverged := [str(number) for number, trial in enumerate(search.trials) if not trial]:
        gaps.append(f"trial(s) {', '.join(diverged)}, recorded as diverged")
        listener(Notice(f"Not checked: trial(s) {', '.join(diverged)}, recorded as diverged."))
    problems += digest_problems(digest, expect) + found.problems
    return replace(found, ok=not problems, manifest=digest, problems=problems, not_checked=gaps)


def _foreign_files(search: UnverifiedSearch) -> Iterator[str]:
    for number, trial in enumerate(search.trials):
        if trial and trial is not search.winner and trial.holds_another_model():
            yield f"model: the file of trial {number} is not the recorded one."
    if search.folder and (content := read_record(search.folder, MANIFEST)) is not None:
        beside = UnverifiedRun(Manifest.from_json(content, MANIFEST), search.folder)
        if beside.manifest != search.winner.manifest or beside.holds_another_model():
            yield f"model: the run in {search.folder} is not the search's winner."


def replay_search(
    search: UnverifiedSearch,
    request: ReplayRequest,
    out: Location | None,
    parents: bool,
    replayer: Replayer = replay_here,
) -> SearchReplay:
    """Replay the winner, which `out` gets, and then each other trial until one differs."""
    best, placement = search.manifest.result.best, request.placement
    listener = among_many(request.listener, "Training", "Scoring", "Choosing bins")
    changes, done, differing = _contradictions(search), set[str](), None
    other_optuna = any(change.kind == "packages" for change in changes)
    trials = sorted(enumerate(search.trials), key=lambda pair: pair[0] != best)
    inputs = [trial.manifest.result.inputs for _, trial in trials if trial]
    ranks = max((each.pinned.ranks for each in inputs if each.pinned), default=0)
    placement = replace(
        placement,
        device=placement.device or inputs[0].device,
        workers=max(placement.workers or 0, ranks) or None,
    )
    verdicts: list[Replay] = []
    with ExitStack() as stack:
        if replayer is replay_here:  # any other has workers of its own
            cluster = stack.enter_context(connect(placement, listener))
            placement = replace(placement, client=cluster.client, scheduler=None)
        shared = replace(request, placement=placement, listener=listener)
        for at, (number, trial) in enumerate(trials, 1):
            if trial and trial.manifest.digest not in done:
                done.add(trial.manifest.digest)
                first = not verdicts
                kept = out if first else None
                verdict = replay(trial, shared, kept, parents and first, replayer)
                verdicts.append(verdict)
                changes += [change for change in verdict.changes if change not in changes]
                if not verdict.identical:
                    differing = number
                    break
            listener(Progress("Trials", at, len(trials)))
    winner, rounds = verdicts[0], sum(each.rounds for each in verdicts)
    manifest, first_at = search.winner.manifest, verdicts[-1].first_difference
    verdict = Replay.of(manifest, winner.model, first_at, changes, rounds, winner.ranks)
    skipped = [number for number, trial in enumerate(search.trials) if trial is None]
    gaps = [gap for each in verdicts for gap in each.not_checked if gap != PROVENANCE]
    if other_optuna:
        gaps.append("the sampler's choices of parameters, which need the recorded Optuna")
    if skipped:
        gaps.append(f"trial(s) {', '.join(map(str, skipped))}, which diverged")
    if left := {trial.manifest.digest for trial in search.trials if trial} - done:
        gaps.append(f"the other {len(left)} trial(s)")
    verdict = replace(
        verdict,
        parents=winner.parents,
        saved=winner.saved,
        recreate=verdicts[-1].recreate,
        replayed_under=list(dict.fromkeys(at for v in verdicts for at in v.replayed_under)),
        next_steps=verdicts[-1].next_steps,
        not_checked=[*dict.fromkeys(gaps), PROVENANCE],
    )
    return SearchReplay(
        **vars(verdict), trials=len(verdicts), differing_trial=differing, diverged=skipped
    )
