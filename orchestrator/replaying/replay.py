"""Replay: train a run again, after the runs that it continues."""

from dataclasses import replace

from orchestrator.errors import InputError
from orchestrator.events import Notice
from orchestrator.records.locations import Location
from orchestrator.replaying.one_run import OneRun, Replayer, replay_here
from orchestrator.replaying.setup import ReplayRequest
from orchestrator.results.verdicts import PROVENANCE, Change, Replay
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.parents import ancestors, home_of
from orchestrator.runs.saving import folder_for_replay


def replay(
    opened: UnverifiedRun,
    request: ReplayRequest,
    out: Location | None,
    parents: bool,
    replayer: Replayer = replay_here,
) -> Replay:
    """Replay a run. With `parents`, first replay those that it continues, from the earliest."""
    store_at, user_code = request.store, request.user_code
    target = None if out is None else folder_for_replay(out, opened.manifest)
    store = opened.store(store_at)
    line = list(ancestors(store, opened.manifest))[::-1] if parents else []
    latest_first = [opened.manifest, *(each.manifest for each in reversed(line))]
    codes = [manifest.result.inputs.recipe.custom for manifest in latest_first]
    user_code.refuse_unused(*codes)
    if line and store_at is None and opened.lacks_rows(store):
        raise InputError(
            f"{opened.folder} was exported without its rows, and those of the runs that it "
            "continues. Give the data, and say --no-parents."
        )
    earlier, parent = dict[str, Replay](), None
    for ancestor in line:
        run = ancestor.manifest.result.run[:12]
        request.listener(Notice(f"Replaying run {run}, which this one continues."))
        held_in = home_of(ancestor.manifest, store)
        home = UnverifiedRun(
            ancestor.manifest, name=f"run {run}", held_in=held_in, content=ancestor.model
        )
        theirs = user_code.meant_for(ancestor.manifest.result.inputs.recipe.custom, codes)
        from_store = replace(request, sources={}, store=None, user_code=theirs)
        earlier[ancestor.manifest.result.run] = replayer(OneRun(home, parent), from_store)
        parent = ancestor
    own = replayer(OneRun(opened, parent, target), request)
    return _of_the_line(earlier, own)


def _of_the_line(earlier: dict[str, Replay], own: Replay) -> Replay:
    """Join a run's verdict with those of its ancestors, which are given by their run ids."""
    found, gaps, verdicts = [], list(own.not_checked), [*earlier.values(), own]
    for run, verdict in earlier.items():
        gaps += [f"in run {run[:12]}, {gap}" for gap in verdict.not_checked]
        if not verdict.identical:
            at = verdict.first_difference
            where = "; ".join(map(str, verdict.changes)) if at is None else f"from its round {at}"
            found.append(Change("parent", f"run {run[:12]} does not replay identically ({where})"))
    return replace(
        own,
        identical=own.identical and not found,
        changes=found + own.changes,
        parents=len(earlier),
        recreate=next((each.recreate for each in reversed(verdicts) if each.recreate), None),
        replayed_under=list(dict.fromkeys(at for each in verdicts for at in each.replayed_under)),
        not_checked=[*gaps, PROVENANCE],
        next_steps=list(dict.fromkeys(step for each in verdicts for step in each.next_steps)),
    )
