"""The verdicts of the checks, as lines of plain text."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.results.verdicts import Replay
    from orchestrator.results.verification import Verification


def verdict(found: "Verification | Replay") -> tuple[bool, list[str]]:
    """Return whether a verification, a replay or an audit passed, and the lines that say so."""
    # Imported here, so that --help does not wait for the records.
    from orchestrator.display.verdicts.audit import audit_lines
    from orchestrator.display.verdicts.replay import replay_lines
    from orchestrator.display.verdicts.verification import verification_lines
    from orchestrator.results.audits import Audit
    from orchestrator.results.verification import Verification

    if isinstance(found, Verification):
        return found.ok, verification_lines(found)
    if isinstance(found, Audit):
        return found.identical, audit_lines(found)
    return found.identical, replay_lines(found)
