"""MOVED"""

from orchestrator.results.verdicts import Audit as Audit  # MOVED
from orchestrator.results.verdicts import Flaw as Flaw  # MOVED
from orchestrator.results.verdicts import FlawKind as FlawKind  # MOVED
from orchestrator.results.verdicts import spans as spans  # MOVED

__all__ = ["Audit", "Flaw", "FlawKind", "spans"]  # MOVED
