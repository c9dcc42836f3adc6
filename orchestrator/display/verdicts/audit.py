"""An audit's verdict in words."""

from orchestrator.display.verdicts.replay import ONLY_TREES_MATCH, causes
from orchestrator.results.audits import Audit


def audit_lines(audit: Audit) -> list[str]:
    rounds = ", ".join(map(str, audit.differing or audit.audited))
    if audit.identical:
        headline = f"Identical: round(s) {rounds} were rebuilt from the trees before them."
    elif audit.differing:
        headline = f"Not identical: the rows do not give the trees of round(s) {rounds}."
    else:
        headline = ONLY_TREES_MATCH
    gaps = [f"  Not checked: {what}." for what in audit.not_checked]
    return [headline, *causes(audit), *(f"  Checked: {what}." for what in audit.checked), *gaps]
