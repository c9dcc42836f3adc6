"""MOVED"""

from orchestrator.training.recording import provenance_of as provenance_of  # MOVED
