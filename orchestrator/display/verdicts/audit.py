"""An audit's verdict in words."""

from orchestrator.display.verdicts.replay import ONLY_TREES_MATCH, causes
from orchestrator.results.audits import Audit, spans


def audit_lines(audit: Audit) -> list[str]:
    flaws = [f"  {flaw}." for flaw in audit.flaws]
    # Flaws are cause enough, and `causes` would guess at one where nothing has changed.
    reasons = causes(audit) if audit.changes or not flaws else []
    checked = [f"  Checked: {what}." for what in audit.checked]
    gaps = [f"  Not checked: {what}." for what in audit.not_checked]
    return [_headline(audit), *flaws, *reasons, *checked, *gaps]


def _headline(audit: Audit) -> str:
    rounds = spans(audit.differing or audit.audited)
    if audit.differing:
        verdict = "Not proved" if audit.independent else "Not identical"
        return f"{verdict}: the rows do not give the trees of round(s) {rounds}."
    if not audit.independent:
        rebuilt = f"Identical: round(s) {rounds} were rebuilt from the trees before them."
        return rebuilt if audit.identical else ONLY_TREES_MATCH
    if audit.identical:
        return (
            f"Proved: the rows give the trees of round(s) {rounds}. XGBoost grew none of them here."
        )
    return f"Not proved: the trees of round(s) {rounds} are right, but not all else is."
