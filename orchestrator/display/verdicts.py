"""The verdicts of `verify`, `replay` and `audit`, as lines of plain text.

The results are imported where they are used, so that --help does not wait for the records.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrator.errors import quoted

if TYPE_CHECKING:
    from orchestrator.results.verdicts import Audit, Replay, Signature, Verification

_ONLY_TREES_MATCH = "Not identical: the trees are the recorded ones, but not all else is."


def verdict(result: Verification | Replay) -> tuple[bool, list[str]]:
    """Return whether a verification, a replay or an audit passed, and the lines that say so."""
    from orchestrator.results.verdicts import Audit, Verification

    if isinstance(result, Verification):
        return result.ok, _verification_lines(result)
    if isinstance(result, Audit):
        return result.identical, _audit_lines(result)
    return result.identical, list(_replay_lines(result))


def _verification_lines(verification: Verification) -> list[str]:
    signatures = [f"  {_signature_line(signature)}" for signature in verification.signatures]
    if not verification.ok:
        return ["Not verified:", *(f"  {line}" for line in verification.problems), *signatures]
    manifest, chunks = verification.manifest, verification.chunks
    headline = f"Verified: manifest {manifest}, its model and {chunks} chunk(s)."
    if not verification.model:
        headline = f"Verified: the record of erasure {manifest}."
    if verification.not_checked:
        headline += f" Not checked: {'; '.join(verification.not_checked)}."
    return [headline, *signatures]


def _signature_line(signature: Signature) -> str:
    who = f"{quoted(signature.signer)} on {signature.signed[:10]}"
    key = f"key {signature.key[:12]}" if signature.key else "a key that it does not name"
    on = f" It is on run {signature.parent[:12]}, which this continues." if signature.parent else ""
    if signature.verified:
        return f"Signed with {key}, by {who}.{on}"
    return f"Unverified: a signature that claims to be by {who}, with {key}.{on}"


def _replay_lines(replay: Replay) -> Iterator[str]:
    from orchestrator.results.verdicts import PROVENANCE

    # What is said of the model and went unchecked qualifies "Identical", so it shares that line.
    limits = [gap for gap in replay.not_checked if gap != PROVENANCE] if replay.identical else []
    yield _replay_headline(replay) + (f". Not checked: {'; '.join(limits)}." if limits else "")
    yield from _among_many(replay)
    yield from (f"  Replayed under {packages}." for packages in replay.replayed_under)
    yield from _causes(replay)
    yield from (f"  Not checked: {gap}." for gap in replay.not_checked if gap not in limits)
    if replay.saved:
        advice = "" if replay.identical else " diff shows how far it is from the record."
        yield f"  The retrained run is in {replay.saved}.{advice}"


def _among_many(replay: Replay) -> Iterator[str]:
    """Say which run of a search or a cross-validation the headline is about."""
    from orchestrator.records.parts import Part
    from orchestrator.results.verdicts import CrossValidationReplay, SearchReplay

    if isinstance(replay, SearchReplay):
        lead, others = "the refit" if replay.refit else "the winner", f"{replay.trials} trial(s)"
        others += " and the refit" if replay.refit else ""
        part = Part(replay.differing_trial, replay.differing_fold)
    elif isinstance(replay, CrossValidationReplay):
        lead, others = "the last fold", f"{replay.folds} folds"
        part = Part(fold=replay.differing_fold)
    else:
        return
    if replay.identical:
        yield f"  That is {lead}. The rounds are those of all {others}."
    elif part != Part() or replay.first_difference is not None:
        yield f"  That is in {part}."


def _replay_headline(replay: Replay) -> str:
    if replay.identical:
        return f"Identical: {replay.rounds} round(s) on {replay.ranks} rank(s) gave {replay.model}"
    if replay.first_difference is None:
        return _ONLY_TREES_MATCH
    return f"Not identical: the first difference is in round {replay.first_difference}."


def _causes(replay: Replay) -> list[str]:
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


def _audit_lines(audit: Audit) -> list[str]:
    flaws = [f"  {flaw}." for flaw in audit.flaws]
    # Flaws are cause enough, and `_causes` would guess at one where nothing has changed.
    reasons = _causes(audit) if audit.changes or not flaws else []
    checked = [f"  Checked: {what}." for what in audit.checked]
    gaps = [f"  Not checked: {what}." for what in audit.not_checked]
    return [_audit_headline(audit), *flaws, *reasons, *checked, *gaps]


def _audit_headline(audit: Audit) -> str:
    from orchestrator.results.verdicts import spans

    rounds = spans(audit.differing or audit.audited)
    if audit.differing:
        verdict = "Not proved" if audit.independent else "Not identical"
        return f"{verdict}: the rows do not give the trees of round(s) {rounds}."
    if not audit.independent:
        rebuilt = f"Identical: round(s) {rounds} were rebuilt from the trees before them."
        return rebuilt if audit.identical else _ONLY_TREES_MATCH
    if audit.identical:
        return (
            f"Proved: the rows give the trees of round(s) {rounds}. XGBoost grew none of them here."
        )
    return f"Not proved: the trees of round(s) {rounds} are right, but not all else is."
