"""A replay's verdict in words."""

from collections.abc import Iterator

from orchestrator.results.verdicts import PROVENANCE, Replay, SearchReplay

ONLY_TREES_MATCH = "Not identical: the trees are the recorded ones, but not all else is."


def replay_lines(replay: Replay) -> list[str]:
    trials = _trial_lines(replay) if isinstance(replay, SearchReplay) else ()
    # What is said of the model and went unchecked qualifies "Identical", so it shares that line.
    limits = [gap for gap in replay.not_checked if gap != PROVENANCE] if replay.identical else []
    headline = _replay_headline(replay) + (f". Not checked: {'; '.join(limits)}." if limits else "")
    gaps = [f"  Not checked: {gap}." for gap in replay.not_checked if gap not in limits]
    under = [f"  Replayed under {packages}." for packages in replay.replayed_under]
    return [headline, *trials, *under, *causes(replay), *gaps, *_saved_lines(replay)]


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


def _saved_lines(replay: Replay) -> Iterator[str]:
    if replay.saved:
        advice = " diff shows how far it is from the record." * (not replay.identical)
        yield f"  The retrained run is in {replay.saved}.{advice}"


def causes(replay: Replay) -> list[str]:
    lines = [f"  Changed {change}." for change in replay.changes]
    if replay.parents and replay.identical:
        lines.append(f"  So did the {replay.parents} run(s) that it continues.")
    lines += [f"  {step}" for step in replay.next_steps]
    if replay.recreate:
        lines.append(f"  To install the recorded packages yourself: {replay.recreate}")
    if not replay.identical and not replay.changes:
        lines.append(
            "  The data, recipe, packages and hardware are as recorded, "
            "so the manifest's digests are not those of this run."
        )
    return lines
