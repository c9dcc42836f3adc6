"""A replay's verdict in words."""

from collections.abc import Iterator

from orchestrator.results.verdicts import Replay, SearchReplay

ONLY_TREES_MATCH = "Not identical: the trees are the recorded ones, but not all else is."


def replay_lines(replay: Replay) -> list[str]:
    trials = _trial_lines(replay) if isinstance(replay, SearchReplay) else ()
    return [_replay_headline(replay), *trials, *causes(replay)]


def _replay_headline(replay: Replay) -> str:
    if replay.identical:
        return f"Identical: {replay.rounds} round(s) on {replay.ranks} rank(s) gave {replay.model}"
    if replay.first_difference is None:
        return ONLY_TREES_MATCH
    return f"Not identical: the first difference is in round {replay.first_difference}."


def _trial_lines(replay: SearchReplay) -> Iterator[str]:
    if replay.identical:
        yield f"  That is the winner. The rounds are those of all {replay.trials} trial(s)."
    elif replay.differing_trial is not None:
        yield f"  That is in trial {replay.differing_trial}."
    if replay.diverged:
        yield f"  Not checked: trial(s) {', '.join(map(str, replay.diverged))}, which diverged."


def causes(replay: Replay) -> list[str]:
    lines = [f"  Changed {change}." for change in replay.changes]
    if replay.parents and replay.identical:
        lines.append(f"  So did the {replay.parents} run(s) that it continues.")
    if replay.recreate:
        lines.append(f"  To install the recorded packages: {replay.recreate}")
    if not replay.identical and not replay.changes:
        lines.append(
            "  The data, recipe, packages and hardware are as recorded, "
            "so the manifest's digests are not those of this run."
        )
    return lines
