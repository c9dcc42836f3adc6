"""MOVED"""

from orchestrator.results.verdicts import Signature as Signature  # MOVED
from orchestrator.results.verdicts import Verification as Verification  # MOVED

__all__ = ["Signature", "Verification"]  # MOVED
